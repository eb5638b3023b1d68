"""Maximum likelihood for a time-invariant model, by Levenberg-Marquardt or by preconditioned L-BFGS.

EM converges slowly along weakly observed directions, which real plants have.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize

from lqg.identification.estimation.cost_regression import CostStructure
from lqg.identification.segments import Batches, Segments
from lqg.identification.state_space import Array, StateSpace, run_filter, sum_losses
from lqg.linear_algebra import Matrix, clip_to_semidefinite

_COST_WEIGHT = 0.25
"""A step's cost error largely repeats the previous one, so it counts as this fraction of an independent error."""
_FACTORED = ("W", "V", "S0", "S1", "Q", "R")
_DAMPINGS = np.logspace(-11, 1, 13)
_MAX_JACOBIAN_ENTRIES = 3 * 10**6
_MAX_PARAMETER_ITERATIONS = 2500
"""Iterations times parameters. A large model is initialised by a smaller one, and needs fewer iterations."""


@dataclass(frozen=True)
class Estimate:
    """A model without its timing, and what is needed to fit it again to other data."""

    dynamics: StateSpace
    cost_weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Q, R and any linear terms q and r, if the logged costs are part of the likelihood."""
    cost_structure: CostStructure = field(default_factory=CostStructure)
    preconditioner: Matrix | None = None
    em_initial: StateSpace | None = None
    """The initial model of EM, if `dynamics` is time-varying."""

    def compute_losses(self, batches: Batches) -> np.ndarray:
        """Each segment's term of the loss that `maximize_likelihood` minimises."""
        matrices = {name: M[:, None] for name, M in (vars(self.dynamics) | dict(self.cost_weights)).items()}
        return np.concatenate([_compute_losses(matrices, batch)[0] for batch in batches])


class _Parameters:
    """The free entries of an estimate as one vector. Covariances and weights enter by their Cholesky factors."""

    def __init__(self, estimate: Estimate, affine: bool, batches: Batches) -> None:
        mid_episode = [batch.mid_episode for batch in batches]
        fixed = {"m0", "S0", "S1"} if all(mid_episode) else set() if any(mid_episode) else {"S1"}
        self.shapes, values, masks = dict[str, tuple[int, ...]](), list[float](), list[bool]()
        for name, (M,) in (vars(estimate.dynamics) | dict(estimate.cost_weights)).items():
            mask = np.full(M.shape, name not in fixed and (affine or name not in ("d", "m0")))
            if name in _FACTORED:  # a zero on the factor's diagonal would be a stationary point
                M, mask = clip_to_semidefinite(M), np.tril(mask)
                M = np.linalg.cholesky(M + np.diag(1e-9 * np.diag(M) + 1e-12 * np.trace(M) + 1e-100))
            self.shapes[name], values, masks = M.shape, [*values, *M.ravel()], [*masks, *mask.ravel()]
        self.values, self.free_indices = np.array(values), np.flatnonzero(masks)
        self.vector = self.values[self.free_indices]

    def unpack(self, vectors: Array) -> dict[str, Array]:
        xp: Any = torch if torch.is_tensor(vectors) else np
        values, matrices, stop = xp.asarray(np.tile(self.values, (len(vectors), 1))), {}, 0
        values[:, xp.asarray(self.free_indices)] = vectors
        for name, (rows, columns) in self.shapes.items():
            M = values[:, stop : (stop := stop + rows * columns)].reshape(1, -1, rows, columns)
            matrices[name] = M @ M.mT if name in _FACTORED else M
        return matrices


@np.errstate(all="ignore")
def _compute_residuals(matrices: Mapping[str, Array], segments: Segments) -> tuple[Array, Array]:
    """The filter's innovations and log scales. With Q in `matrices`, a last channel holds the cost's centered error."""
    errors, log_scales, x, _ = run_filter(matrices, segments, keep_states="Q" in matrices)
    if x is None:
        return errors, log_scales
    xp: Any = torch if torch.is_tensor(x) else np
    weight = _COST_WEIGHT * segments.cost_weight * ~segments.terminal
    u, cost, weight = (xp.asarray(array[:, None]) for array in (segments.commanded_u, segments.cost, weight))
    error = cost - ((matrices["Q"] @ x + matrices.get("q", 0)) * x).sum(2)
    error = error - ((matrices["R"] @ u + matrices.get("r", 0)) * u).sum(2)
    error = error - ((weight * error).sum(2) / (weight.sum(2) + 1e-300))[..., None]
    return xp.concatenate([errors, (weight**0.5 * error)[:, :, None]], axis=2), log_scales


def _compute_losses(matrices: Mapping[str, Array], segments: Segments) -> Array:
    return sum_losses(*_compute_residuals(matrices, segments), segments)


def _estimate_magnitudes(vector: np.ndarray) -> np.ndarray:
    return np.abs(vector) + 1e-2 * np.median(np.abs(vector)) + 1e-12


def _linearize(parameters: _Parameters, vector: np.ndarray, segments: Segments) -> tuple[Matrix, np.ndarray]:
    """The Gauss-Newton estimate of the Fisher information, and the gradient, both by finite differences."""
    steps = 1e-6 * _estimate_magnitudes(vector)
    matrices = parameters.unpack(vector + np.vstack([0 * steps, np.diag(steps)]))
    errors, log_scales = _compute_residuals(matrices, segments)
    weights = np.sqrt(segments.scored @ segments.multiplicity)[:, None, None]
    parts = errors[segments.scored.any(1)], log_scales * weights
    outputs = np.hstack([part.swapaxes(0, 1).reshape(len(vector) + 1, -1) for part in parts])
    jacobian = (outputs[1:] - outputs[0]) / steps[:, None]
    jacobian[~np.isfinite(jacobian)] = 0
    slopes = np.append(outputs[0, : -log_scales[:, 0].size], np.broadcast_to(weights, log_scales[:, :1].shape))
    return jacobian @ jacobian.T, jacobian @ slopes


def _diagonalize(fisher: Matrix, vector: np.ndarray) -> tuple[np.ndarray, Matrix]:
    """Eigenvalues and axes after diagonal scaling. A parameter without effect may move by about its magnitude."""
    scale = 1 / np.sqrt(np.diag(fisher) + 1e-2 / _estimate_magnitudes(vector) ** 2 + 1e-2)
    values, axes = np.linalg.eigh(fisher * np.outer(scale, scale))
    return values.clip(0), scale[:, None] * axes


def _run_levenberg_marquardt(parameters: _Parameters, segments: Segments, iterations: int) -> np.ndarray:
    """Each iteration tries all of `_DAMPINGS` in one batch."""
    vector, stall_count = parameters.vector, 0
    for _ in range(iterations):
        fisher, gradient = _linearize(parameters, vector, segments)
        values, axes = _diagonalize(fisher, vector)
        steps = (axes.T @ gradient / (values + _DAMPINGS[:, None])) @ axes.T
        points = vector - np.vstack([0 * vector, steps, steps / 3])
        losses = _compute_losses(parameters.unpack(points), segments).sum(1)
        vector, stall_count = points[losses.argmin()], 0 if losses[0] > losses.min() + 0.25 else stall_count + 1
        if stall_count == 2:
            break
    return vector


def _make_preconditioner(parameters: _Parameters, vector: np.ndarray, batches: Batches) -> Matrix:
    """P with P'FP ≈ I, for the Fisher information F on a sample of the segments."""
    fisher, rng = np.zeros((len(vector),) * 2), np.random.default_rng(0)
    for batch in batches:
        errors_per_segment = (1 if "Q" in parameters.shapes else batch.y.shape[1]) * batch.scored.sum(0).mean()
        sample = batch.select(rng.permutation(len(batch))[: max(16, round(4 * len(vector) / errors_per_segment))])
        fisher += _linearize(parameters, vector, sample)[0] * (len(batch) / len(sample))
    values, axes = _diagonalize(fisher, vector)
    return axes / np.sqrt(values + 1e-6 + 0.1 * np.square(axes).sum(0))


def _run_lbfgs(
    compute_loss: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, P: Matrix, iterations: int
) -> tuple[np.ndarray, float]:
    """The new point, and the decrease of the loss. The first step of L-BFGS is scaled to half a Newton step."""
    initial = compute_loss(start)
    if not (np.isfinite(initial[0]) and np.isfinite(initial[1]).all()):
        return start, 0.0
    scale = np.linalg.norm(P.T @ initial[1]) / 2 + 1e-9

    def compute_scaled_loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = compute_loss(start + scale * P @ step) if step.any() else initial
        if not (loss < initial[0] + 100 * scale**2 and np.isfinite(gradient).all()):
            return 100.0, 0 * step  # any high value makes the line search backtrack
        return (loss - initial[0]) / scale**2, P.T @ gradient / scale

    options = {"maxiter": iterations, "maxfun": 2 * iterations, "maxcor": 20, "ftol": 0, "gtol": 0.02 / scale}
    result = minimize(compute_scaled_loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return start + scale * P @ result.x, -result.fun * scale**2


def maximize_likelihood(initial: Estimate, batches: Batches, affine: bool, rounds: int) -> Estimate:
    """Up to `rounds` of L-BFGS, each with a new preconditioner. With 0, one round with that of `initial`."""
    parameters, P = _Parameters(initial, affine, batches), initial.preconditioner
    vector, reduced = parameters.vector, batches if initial.cost_weights else [batch.compress() for batch in batches]
    entry_count = len(vector) * sum(batch.y.size for batch in reduced)

    @np.errstate(all="ignore")
    def compute_loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        if entry_count <= 25_000 * len(reduced[0].y):  # finite differences are faster than torch's overhead
            steps = 1e-7 * _estimate_magnitudes(vector)
            matrices = parameters.unpack(vector + np.vstack([0 * steps, np.diag(steps)]))
            losses = np.sum([_compute_losses(matrices, batch).sum(1) for batch in reduced], axis=0)
            return losses[0], (losses[1:] - losses[0]) / steps
        matrices = parameters.unpack(point := torch.from_numpy(vector)[None].requires_grad_())
        loss = torch.stack([_compute_losses(matrices, batch).sum() for batch in reduced]).sum()
        return loss.item(), torch.autograd.grad(loss, point)[0][0].numpy()

    is_small = len(batches) == 1 and entry_count <= _MAX_JACOBIAN_ENTRIES
    if is_small and batches[0].mid_episode and not initial.cost_weights:
        iterations = min(2 + 2 * rounds, max(5, _MAX_PARAMETER_ITERATIONS // len(vector)))
        vector = _run_levenberg_marquardt(parameters, reduced[0], iterations)
    else:
        for _ in range(max(rounds, 1)):
            P = _make_preconditioner(parameters, vector, batches) if rounds or P is None else P
            vector, decrease = _run_lbfgs(compute_loss, vector, P, 8 if rounds else 10)
            if decrease < 0.5 + 0.01 * len(vector):
                break
    matrices = {name: M[0] for name, M in parameters.unpack(vector[None]).items()}
    weights = {name: matrices.pop(name) for name in initial.cost_weights}
    return replace(initial, dynamics=StateSpace(**matrices), cost_weights=weights, preconditioner=P)
