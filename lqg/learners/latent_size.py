"""Choose the latent size on held-out data: the smallest that larger ones beat on none of the objective's losses.

Only the losses that reach the encoder count. Those that a regression can minimise are sized by it, here, in
a fraction of the time that training takes. `trained_size` sizes the others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from lqg.learners.cost_regression import cost_regression
from lqg.learners.quadratic import Samples, fit_form, unknowns
from lqg.learners.result import Learned
from lqg.learners.settings import LearnerSettings
from lqg.learners.subspace_regression import earlier_inputs, inverse_regression, recon_regression
from lqg.linear_algebra import least_squares, second_moment, whitener
from lqg.simulation import Trajectories, quadratic_form
from objectives import losses
from objectives.table import COST, INVERSE, RECONSTRUCTION, Loss, Objective, find_objective

LARGEST = 32
_ENOUGH = 100_000
_EPISODE = 12
Errors = Float[np.ndarray, "held"]
Pair = tuple[np.ndarray, np.ndarray]
"""Predictions from the latent state, fitted on the first `train` trajectories, and their targets."""


def _summed_costs(z: Samples, data: Trajectories, t: int, train: int, steps: int) -> Pair:
    steps = min(steps, data.horizon - t + 1)
    target = np.sum([data.state_cost(t + i) for i in range(steps)], axis=0)
    X = np.hstack([z, *(data.u[:, t + i] for i in range(steps - 1))])
    X = X @ whitener(second_moment(X[:train])).T
    predicted = quadratic_form(X, fit_form(X[:train], target[:train]))
    return predicted + (target - predicted)[:train].mean(), target


def _linear(X: Samples, Y: Samples, train: int) -> Pair:
    return X @ least_squares(X[:train], Y[:train]).T, Y


def _next_observations(z: Samples, data: Trajectories, t: int, train: int, steps: int) -> Pair:
    future, inputs = data.y[:, t + 1 : t + steps + 1], data.u[:, t : t + steps]
    return _linear(np.hstack([z, inputs.reshape(len(z), -1)]), future.reshape(len(z), -1), train)


def _last_inputs(z: Samples, data: Trajectories, t: int, train: int, steps: int) -> Pair:
    return _linear(z, earlier_inputs(data, t, steps), train)


@dataclass(frozen=True)
class _Regression:
    """The closed form of some of the built-in losses."""

    terms: tuple[Loss, ...]
    learn: Callable[[Trajectories, LearnerSettings], Learned]
    predict: Callable[[Samples, Trajectories, int, int, int], Pair]
    loss: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def covers(self, loss: Loss) -> bool:
        return any(loss.error is term.error for term in self.terms)


_REGRESSIONS = (
    _Regression(COST, cost_regression, _summed_costs, losses.cost),
    _Regression((RECONSTRUCTION,), recon_regression, _next_observations, losses.reconstruction),
    _Regression(
        (INVERSE,), inverse_regression, _last_inputs, lambda inferred, taken: losses.inverse(inferred, taken[0])
    ),
)


def choose_latent_size(data: Trajectories, objective: str | Objective, settings: LearnerSettings, seed: int = 0) -> int:
    """The largest of the sizes that the objective's losses ask for, judged on a quarter of the data."""
    objective = find_objective(objective)
    data = (as_episodes(data) if data.steady else data).part(0, _ENOUGH)
    train, width = 3 * data.samples // 4, data.u.shape[2] + data.y.shape[2]
    sizes = [size for size in range(1, LARGEST + 1) if size == 1 or 2 * unknowns(size + width) <= train]
    counted = [loss for loss in objective.encoder or COST if loss.weight_in(settings)]
    size = 1
    for regression in _REGRESSIONS:
        if len(sizes) > 1 and any(map(regression.covers, counted)):
            size = max(size, _regressed_size(regression, data, train, sizes, settings))
    others = [loss.name for loss in counted if not any(regression.covers(loss) for regression in _REGRESSIONS)]
    if not others or size == sizes[-1]:
        return size

    from lqg.learners.trained_size import search_trained_size  # torch takes seconds to load

    return search_trained_size(objective, others, data, train, sizes[size - 1 :], settings, seed)


def _regressed_size(
    regression: _Regression, data: Trajectories, train: int, sizes: list[int], settings: LearnerSettings
) -> int:
    """Grow the closed-form encoder until two more sizes in a row predict no better."""
    # Where future observations run out, a regression on them keeps all its features, whatever the size.
    ahead = 0 if regression.learn is cost_regression else settings.lookahead
    last = max(0, min(data.horizon, data.y.shape[1] - 1 - ahead))

    def held_out_errors(size: int) -> Iterator[Errors]:
        encoder = regression.learn(data.part(0, train), replace(settings, latent=size)).encoder
        for t, z in zip(range(last + 1), encoder.latents(data), strict=False):
            predicted, target = regression.predict(z, data, t, train, settings.lookahead)
            if target.size:  # no input comes before t = 0
                yield regression.loss(predicted[None, train:], target[None, train:])[0] / (target.var(0).mean() or 1)

    best, best_errors = 1, None
    for size in sizes:
        if size > best + 2:
            break
        errors = sum(held_out_errors(size), np.zeros(data.samples - train))
        gain = errors if best_errors is None else best_errors - errors
        if best_errors is None or gain.mean() > 2 * gain.std() / np.sqrt(len(gain)) + 1e-3 * errors.mean():
            best, best_errors = size, errors
    return best


def as_episodes(data: Trajectories) -> Trajectories:
    """One long trajectory cut into short ones."""
    n = data.samples // (_EPISODE + 1)
    y, u, cost = (
        x[0, : n * (_EPISODE + 1)].reshape(n, _EPISODE + 1, *x.shape[2:]) for x in (data.y, data.u, data.cost)
    )
    cost = cost.copy()
    cost[:, -1] -= quadratic_form(u[:, -1], data.R[0])
    return Trajectories(y, u[:, :-1], cost, np.repeat(data.R, _EPISODE, axis=0))
