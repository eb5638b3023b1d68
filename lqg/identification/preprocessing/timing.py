"""When the inputs act: after a dead time, or already in their own row. Short ARX models decide, by their BIC."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from lqg.identification.arx import MIN_HORIZON, LagRegression, find_max_lag
from lqg.identification.state_space import StateSpace
from lqg.linear_algebra import Matrix
from lqg.log import Log
from lqg.restating import with_past_inputs

_MAX_DELAY, _ALPHA, _ORDERS = 100, 1e-4, (1, 2, 3, 4, 6, 10)
_EVIDENCE = 6.0
"""A decrease of BIC that counts as strong evidence."""


@dataclass(frozen=True)
class Timing:
    """x' = A x + B u(t − delay) + w and y = C x + D u + v. A log with a direct term D is taken to have no delay."""

    delays: tuple[int, ...]
    D: Matrix | None = None

    def trim_log(self, log: Log) -> Log:
        """The rows whose acting inputs are in the log."""
        return log.trim_episodes(max(self.delays), int(self.D is not None))

    def align_log(self, log: Log) -> Log:
        """Those rows, as a plant without delay or direct term would have given them."""
        u = np.column_stack([np.roll(column, delay) for column, delay in zip(log.u.T, self.delays, strict=True)])
        return self.trim_log(replace(log, y=log.y if self.D is None else log.y - log.u @ self.D.T, u=u))

    def list_controller_views(self, log: Log) -> list[Log]:
        """The log as a controller sees it, which reads the outputs before it changes the inputs.

        A direct term has two interpretations: a true one, which shows the last input, or outputs logged a row early.
        """
        if self.D is None:
            return [log]
        views = log.y + (np.roll(log.u, 1, axis=0) - log.u) @ self.D.T, np.roll(log.y, 1, axis=0)
        return [replace(log, y=y).trim_episodes(1, 1) for y in views]

    def augment_model(self, model: StateSpace) -> StateSpace:
        """A model of the aligned log, with the past inputs as further states."""
        A, B, C = with_past_inputs(model.A, model.B, model.C, self.delays, self.D)
        return replace(model.pad_states(A.shape[1]), A=A, B=B, C=C)


def find_delays(log: Log, has_direct_term: bool) -> tuple[int, ...]:
    """First one delay for all inputs, and then each input's own."""
    max_lag, input_count = min(find_max_lag(log), _MAX_DELAY + _ORDERS[-1]), log.u.shape[1]
    if log.horizon < MIN_HORIZON or not (orders := [order for order in _ORDERS if 2 * order <= max_lag]):
        return (0,) * input_count
    regression = LagRegression(log, max_lag)
    spans = list(product(range(max_lag - orders[-1] + 1), orders))  # an input's delay, and its number of lags

    def compute_loss(input_spans: tuple[tuple[int, int], ...], y_order: int) -> float:
        regressors, delays = regression.index_past(y_order, 0), {delay for delay, _ in input_spans} - {0}
        for j, (delay, order) in enumerate(input_spans):
            regressors += regression.index_u(range(delay + 1, delay + order + 1), [j])
        regressors += regression.index_u([0] if has_direct_term and not delays else [])
        return regression.compute_loss(regression.index_y([0]), regressors) + _EVIDENCE * len(delays)

    shortlist = sorted(spans, key=lambda span: compute_loss((span,) * input_count, max(span[1], orders[-1] // 2)))[:30]
    best, y_order = min(product([(span,) * input_count for span in shortlist], orders), key=lambda c: compute_loss(*c))
    for j in range(input_count if input_count > 1 else 0):
        best = min(((*best[:j], span, *best[j + 1 :]) for span in spans), key=lambda new: compute_loss(new, y_order))
    return tuple(delay for delay, _ in best)


def find_direct_term(log: Log) -> Matrix | None:
    """D, if the inputs move the outputs of their own row.

    Feedback ties the same two together. So the inputs must not follow earlier outputs, and D must lower the BIC.
    """
    orders = [order for order in (0, *_ORDERS) if order <= find_max_lag(log)]
    regression = LagRegression(log, orders[-1])
    y, u = regression.index_y([0]), regression.index_u([0])

    def search(targets: list[int], current: list[int], y_orders: list[int] = orders) -> tuple[float, list[int]]:
        candidates = (current + regression.index_past(*pair) for pair in product(y_orders, orders))
        return min((regression.compute_loss(targets, regressors), regressors) for regressors in candidates)

    (direct_loss, regressors), open_loop_loss = search(y, u), search(u, [], [0])[0]
    feedback_loss = search(y, [])[0] + min(search(u, y)[0], open_loop_loss)
    if direct_loss + open_loop_loss + _EVIDENCE > feedback_loss or search(u, [])[0] + _EVIDENCE < open_loop_loss:
        return None
    return regression.fit_model(regressors).coefficients[:, u]


def find_timing(log: Log) -> Timing:
    delays = find_delays(log, (D := find_direct_term(log)) is not None)
    return Timing(delays, None if any(delays) else D)


def detect_feedback(log: Log, timing: Timing) -> bool:
    """Whether the outputs predict the inputs (Granger's test), or an ARX model's residuals depend on future inputs.

    The first has more power, but the outputs also predict a held or band-limited input, as a long filter of its past.
    """
    swapped = LagRegression(Log(log.u, log.y, None, log.lengths), order := min(10, find_max_lag(log)))
    own_past, outputs = swapped.index_past(order, 0), swapped.index_u(range(timing.D is not None, order + 1))
    is_held = (np.diff(log.u, axis=0) == 0).mean(0).max() > 0.3
    if order and not is_held and np.abs(np.diag(swapped.fit_model(own_past).noise)).min() > 0.25:
        return swapped.test_regressors(own_past, outputs)[0] < _ALPHA
    lead, delay = min(6, find_max_lag(log) // 4), max(timing.delays)
    order = max(0, min(16, find_max_lag(log) - delay - lead))
    advanced = replace(log, u=np.roll(log.u, -lead, axis=0)).trim_episodes(0, lead)
    regression, first_past = LagRegression(advanced, order + delay + lead), lead + (timing.D is None)
    past = regression.index_past(order, 0) + regression.index_u(range(first_past, order + delay + lead + 1))
    return regression.test_regressors(past, regression.index_u(range(first_past)))[0] < _ALPHA
