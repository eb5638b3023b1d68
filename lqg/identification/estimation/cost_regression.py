"""Q and R from the logged costs, by weighted regression on the filtered state and the input."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import nnls

from lqg.identification.costs import Costs
from lqg.identification.segments import Batches
from lqg.identification.state_space import StateSpace
from lqg.learners.quadratic import as_matrix
from lqg.linear_algebra import Matrices, Matrix, clip_to_semidefinite, generalised_inverse, whitener


@dataclass(frozen=True)
class CostStructure:
    schedule: str = "constant"
    """`constant` has one Q, `terminal` a terminal Q as well, and `varying` a Q and R for every step."""
    linear: bool = False
    """Whether the minimum may lie away from the log's operating point."""
    R: Matrices | None = None
    """If the user gave it."""
    memory: int = 0
    """The argument of `StateSpace.add_memory`."""


class _Sample(NamedTuple):
    """The costs of one step of one batch. `slot` is the step whose matrices apply: −1 for terminal costs."""

    slot: int
    step: int
    x: Float[np.ndarray, "x n"]
    u: Float[np.ndarray, "u n"]
    cost: np.ndarray
    weight: np.ndarray
    P: Matrix
    batch_index: int
    cells: tuple[int, np.ndarray]

    def compute_errors(self, costs: Costs) -> np.ndarray:
        return self.cost - costs.evaluate(self.slot, self.x, self.u) - np.sum(costs.Q[self.slot] * self.P)


def _iterate_samples(model: StateSpace, batches: Batches) -> Iterator[_Sample]:
    for batch_index, batch in enumerate(batches):
        _, _, x, P = model.filter_segments(batch)
        for t, terminal in np.ndindex(len(x), 2):
            if len(columns := np.flatnonzero((batch.cost_weight[t] > 0) & (batch.terminal[t] == terminal))):
                step = len(x) - 1 if batch.mid_episode else t
                slot, series = -1 if terminal else min(step, len(x) - 2), (batch.cost, batch.cost_weight)
                state, u, cost, weight = (array[t][..., columns] for array in (x, batch.commanded_u, *series))
                yield _Sample(slot, step, state, u, cost, weight, P[t], batch_index, (t, columns))


def _compute_monomials(x: np.ndarray) -> np.ndarray:
    rows, columns = np.triu_indices(len(x))
    return x[rows] * x[columns] * np.where(rows == columns, 1, 2**0.5)[:, None]


def _solve_weights(samples: list[_Sample], linear: bool, known_R: Matrices | None) -> tuple[np.ndarray, ...]:
    """One Q, q, R and r for `samples`, with an intercept for each step."""
    total_weight = sum(sample.weight.sum() for sample in samples)
    W = whitener(np.sum([(sample.x * sample.weight) @ sample.x.T for sample in samples], axis=0) / total_weight)
    dx, du, moments = len(W), len(samples[0].u), dict[int, np.ndarray]()
    for sample in samples:
        x, u = W @ sample.x, sample.u
        target = sample.cost - (0 if known_R is None else ((known_R[sample.slot] @ u) * u).sum(0))
        terms = _compute_monomials(x), x * linear, _compute_monomials(u) * (known_R is None), u * linear
        rows = np.vstack([*terms, target, np.ones_like(target)]) * np.sqrt(sample.weight)
        moments[sample.step] = moments.get(sample.step, 0) + rows @ rows.T
    centered = np.sum([M[:-1, :-1] - np.outer(M[-1, :-1], M[-1, :-1]) / M[-1, -1] for M in moments.values()], axis=0)
    covariance = generalised_inverse(centered[:-1, :-1])
    edges = np.cumsum([dx * (dx + 1) // 2, dx, du * (du + 1) // 2])
    Q, q, R, r = np.split(covariance @ centered[:-1, -1], edges)
    # An input whose weight is near zero by chance would be used without limit, so R is at least its standard error.
    min_R = np.sqrt(np.diag(as_matrix(np.diag(covariance)[edges[1] : edges[2]])).mean()) * np.eye(du)
    return W.T @ clip_to_semidefinite(as_matrix(Q)) @ W, W.T @ q, clip_to_semidefinite(as_matrix(R) - min_R) + min_R, r


def fit_costs(
    model: StateSpace, batches: Batches, structure: CostStructure, rng: np.random.Generator | None = None
) -> Costs:
    """E[c | history] = x̂'Qx̂ + u'Ru + tr(QP) + a constant, which holds the cost of states that the model lacks.

    For a bootstrap sample, `rng` draws the drift of that constant from its prior.
    """
    samples, slot_count = list(_iterate_samples(model, batches)), len(batches[0].y)
    slots, schedule = [*range(slot_count - 1), -1], structure.schedule
    groups = [slot if schedule == "varying" or (schedule == "terminal" and slot < 0) else 0 for slot in slots]
    known_R = None if structure.R is None else structure.R[np.arange(slot_count).clip(max=len(structure.R) - 1)]
    solutions = {
        group: _solve_weights([sample for sample in samples if groups[sample.slot] == group], structure.linear, known_R)
        for group in {groups[sample.slot] for sample in samples}
    }
    Q, q, R, r = map(np.array, zip(*(solutions.get(group, solutions[max(solutions)]) for group in groups), strict=True))
    costs, sums = Costs(Q, q, R if known_R is None else known_R, r, np.zeros(slot_count)), np.zeros((3, slot_count))
    for sample in samples:
        weight, trace = sample.weight.sum(), np.sum(Q[sample.slot] * sample.P)
        sums[:, sample.slot] += weight, sample.weight @ sample.compute_errors(costs) + weight * trace, weight * trace
    observed = np.flatnonzero(sums[0])
    weights, (levels, traces) = sums[0, observed], sums[1:, observed] / sums[0, observed]
    if schedule != "varying":
        steps = slice(-1) if schedule == "terminal" and len(observed) > 1 else slice(None)
        levels[steps] = _smooth_levels(levels[steps], weights[steps], rng)
    return replace(costs, constant=np.interp(np.arange(slot_count), observed, levels.clip(0) - traces))


def _smooth_levels(levels: np.ndarray, weights: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """Under a prior drift of 15% per step. On an unstable plant the last steps alone have a large variance."""
    changes = np.diff(np.eye(len(levels)), axis=0) / (0.15 * np.average(np.abs(levels), weights=weights) + 1e-100)
    drift = rng.standard_normal(len(changes)) if rng else np.zeros(len(changes))
    return np.linalg.lstsq(np.vstack([np.diag(weights**0.5), changes]), np.append(weights**0.5 * levels, drift))[0]


def compute_cost_errors(model: StateSpace, train: Batches, test: Batches, structure: CostStructure) -> list[np.ndarray]:
    """Logged less predicted cost in each batch of `test`, for weights that are fitted on `train`."""
    model, errors = model.add_memory(structure.memory), [np.zeros_like(batch.cost) for batch in test]
    costs = fit_costs(model, train, structure)
    for sample in _iterate_samples(model, test):
        errors[sample.batch_index][sample.cells] = sample.compute_errors(costs)
    return errors


def weigh_costs(model: StateSpace, batches: Batches, structure: CostStructure) -> Batches:
    """Set each cost's weight to 1/variance, where the variance is a fitted polynomial in the predicted cost."""
    batches = [replace(batch, cost_weight=(batch.cost_weight > 0) * 1.0) for batch in batches]
    for batch in batches:
        mean_square = np.square(batch.cost).sum(1) / np.maximum(batch.cost_weight.sum(1), 1)
        batch.cost_weight[:] /= np.where(mean_square > 0, mean_square, 1)[:, None]
    for _ in range(3):
        costs, samples = fit_costs(model, batches, structure), list(_iterate_samples(model, batches))
        level = np.concatenate([((costs.Q[sample.slot] @ sample.x) * sample.x).sum(0) for sample in samples])
        squares = np.concatenate([sample.compute_errors(costs) for sample in samples]) ** 2 + 1e-12 * np.mean(level**2)
        if not (level.any() and squares.any()):
            break
        powers = np.vander(level / np.median(level[level > 0]), 3, increasing=True)
        variance = np.median(squares) * (1 + powers[:, 1])
        for _ in range(3):
            design = powers / variance[:, None]
            coefficients = nnls(design.T @ design, design.T @ (squares / variance))[0]
            variance = powers @ coefficients + 0.05 * coefficients.sum()
        for sample, stop in zip(samples, np.cumsum([len(sample.cost) for sample in samples]), strict=True):
            batches[sample.batch_index].cost_weight[sample.cells] = 1 / variance[stop - len(sample.cost) : stop]
    return batches
