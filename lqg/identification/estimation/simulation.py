"""How well a model simulates held-out outputs from the inputs alone, compared with the best ARX model."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from lqg.identification.arx import ORDERS, ArxModel, find_max_lag, fit_arx
from lqg.identification.segments import MAX_UNSPLIT_HORIZON, assign_blocks, is_held_out, make_batches
from lqg.identification.state_space import StateSpace
from lqg.log import Log

Runs = Float[np.ndarray, "run step channel"]
_MAX_STEPS, _MAX_RUNS = 2000, 300


class HeldOutRuns:
    """Runs of the held-out part. Their first `burn_in` rows give a model its state, and the rest is simulated."""

    def __init__(self, log: Log, logged_y: np.ndarray, spectral_radius: float) -> None:
        """`logged_y` includes any direct term. On an unstable plant, a run ends when an error has doubled."""
        held_out = is_held_out(assign_blocks(log))
        self.burn_in = max(1, min(MAX_UNSPLIT_HORIZON, int(np.repeat(log.lengths, log.lengths)[held_out].max()) // 3))
        is_simulated = held_out & (log.times >= self.burn_in)
        edges = np.flatnonzero(np.diff(is_simulated, prepend=False, append=False)).reshape(-1, 2)
        steps = min(int(np.diff(edges).max()), _MAX_STEPS)
        if spectral_radius > 1:
            steps = min(steps, max(5, round(math.log(2) / math.log(spectral_radius))))
        starts = np.concatenate([np.arange(first, stop - steps + 1, steps) for first, stop in edges])[:_MAX_RUNS]
        rows = starts[:, None] + np.arange(-self.burn_in, steps)
        self.y, self.u, self.measured = log.y[rows], log.u[rows], logged_y[rows[:, self.burn_in :]]
        self.train = log.select_rows(~held_out)

    @np.errstate(all="ignore")
    def score_errors(self, errors: Runs) -> Float[np.ndarray, "y"]:
        """100 (1 − ‖error‖/‖y − mean‖) for each output: 100 is perfect, and the mean scores 0."""
        relative_error = np.sqrt(np.square(errors).mean((0, 1))) / self.measured.std((0, 1))
        return np.where(np.isfinite(relative_error), 100 * (1 - relative_error), -np.inf)

    @np.errstate(all="ignore")
    def compute_errors(self, model: StateSpace) -> Runs:
        """Simulated less measured outputs."""
        run_count, row_count, _ = self.y.shape
        y, u = (x[:, : self.burn_in].reshape(run_count * self.burn_in, -1) for x in (self.y, self.u))
        (history,) = make_batches(Log(y, u, None, np.full(run_count, self.burn_in)))
        x = model.filter_segments(replace(history, mid_episode=self.train.horizon > MAX_UNSPLIT_HORIZON)).x[-1]
        model, simulated = model if model.is_time_varying else model.unroll(row_count), []
        for t in range(self.burn_in, row_count):
            x = model.A[t - 1] @ x + model.B[t - 1] @ self.u[:, t - 1].T + model.d[t - 1]
            simulated.append(model.C[t] @ x)
        return np.transpose(simulated, (2, 0, 1)) - self.y[:, self.burn_in :]

    @np.errstate(all="ignore")
    def _compute_arx_errors(self, arx: ArxModel) -> Runs:
        signals, (lag_count, dy, _) = np.concatenate([self.y, self.u], axis=2), arx.by_lag.shape
        weights, constant = np.vstack(list(arx.by_lag[:0:-1].mT)), arx.coefficients[:, -1]
        for t in range(self.burn_in, signals.shape[1]):
            signals[:, t, :dy] = signals[:, t - lag_count + 1 : t].reshape(len(signals), -1) @ weights + constant
        return (signals[..., :dy] - self.y)[:, self.burn_in :]

    @cached_property
    def best_arx(self) -> tuple[int, Runs]:
        """The order that simulates these runs best, and its errors."""
        max_order = max(1, min(self.burn_in, find_max_lag(self.train)))
        errors = {order: self._compute_arx_errors(fit_arx(self.train, order)) for order in ORDERS if order <= max_order}
        return max(errors.items(), key=lambda item: self.score_errors(item[1]).mean())

    def compute_deficit(self, model: StateSpace) -> float:
        """The most points by which an output's fit is below the best ARX model's. Negative fits count as 0."""
        arx_fit, fit = (self.score_errors(errors).clip(0) for errors in (self.best_arx[1], self.compute_errors(model)))
        return float((arx_fit - fit).max())
