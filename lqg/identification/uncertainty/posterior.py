"""The posterior of a high-order ARX model, in the frequency domain.

A low-order state-space model extrapolates to frequencies that the inputs never excited, and so do its bootstrap
samples. The ARX model has a free coefficient at every lag, so its uncertainty is large at those frequencies.
"""

from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag

from lqg.controller import Controller
from lqg.evaluation import is_stable
from lqg.frequency import Response, controller_response, frequencies, response
from lqg.identification.arx import ArxModel
from lqg.identification.model import IdentifiedModel
from lqg.linear_algebra import Matrix
from lqg.optimal import kalman

_MAX_ERROR_GAIN = 1 / 3
"""The loop is stable while the loop gain of the model's error is below 1, which is then three deviations away."""
_SAMPLE_COUNT = 100


class ArxPosterior:
    """A loop's `signals` are the response of (y, u) to the whitened noise, at each of `angles`."""

    def __init__(self, arx: ArxModel, model: IdentifiedModel, output_weight: Matrix | None) -> None:
        """`output_weight` is a stated Qy. A logged cost weighs the state, which the filter of `model` estimates."""
        self.arx, self.plant, self.output_weight, plant = arx, arx.to_plant(), output_weight, model.plant
        poles = np.linalg.eigvals(self.plant.A[0])
        self.is_open_loop_stable, self.angles = np.abs(poles).max() < 1, frequencies(poles)
        self.z, Q, R = np.exp(1j * self.angles), plant.Q[0], plant.R[0]
        self.constant_cost = float(model.unrolled[1].evaluate(0, *model.equilibrium))
        if output_weight is not None:
            self.weight = block_diag(output_weight, R)[None]
            self.constant_cost = max(self.constant_cost - np.sum(output_weight * model.dynamics.V[0]), 0)
        else:
            estimate = kalman(plant, steady=True)
            state = response(estimate.F[0], np.hstack([estimate.L[0], estimate.G[0]]), np.eye(len(Q)), self.angles)
            state[..., : plant.sensors] *= self.z[:, None, None]
            self.weight = state.conj().mT @ Q @ state + block_diag(0 * arx.noise, R)
            self.constant_cost += np.sum(Q * estimate.covariances[0])
        # For a sinusoid s in (y, u), the model's whitened error has the variance s* `leverage` s.
        lag_count, _, width = arx.by_lag.shape
        covariance = (arx.error_factor[:-1] @ arx.error_factor[:-1].T).reshape(lag_count, width, lag_count, width)
        offsets = np.arange(1 - lag_count, lag_count)
        by_offset = [np.trace(covariance, offset, 0, 2) for offset in offsets]
        self.leverage = np.tensordot(self.z[:, None] ** -offsets, by_offset, 1)
        G = np.linalg.solve(*arx.evaluate_polynomials(self.z))
        self.input_signals = np.concatenate([G, np.tile(np.eye(plant.inputs), (len(G), 1, 1))], axis=1)

    @cached_property
    def samples(self) -> list[ArxModel]:
        rng = np.random.default_rng(0)
        return [self.arx.sample_posterior(rng) for _ in range(_SAMPLE_COUNT)]

    def average(self, values: np.ndarray) -> np.ndarray:
        """Over frequency, which is the last axis."""
        return np.trapezoid(values, self.angles) / np.pi

    def compute_signals(self, arx: ArxModel, feedback: Response) -> Response:
        A, B = arx.evaluate_polynomials(self.z)
        y = np.linalg.solve(A - B @ feedback, arx.noise[None])
        return np.concatenate([y, feedback @ y], axis=1)

    def compute_robust_cost(self, controller: Controller) -> float:
        """The cost, increased by the model's uncertainty; `inf` unless the loop is robustly stable."""
        signals = self.compute_signals(self.arx, controller_response(controller, self.angles))
        variance = compute_power(self.leverage, signals).sum(1)
        if self.is_open_loop_stable:  # then only the part of the signals that the inputs cause closes a loop
            caused = self.input_signals @ signals[:, len(self.arx.noise) :]
            variance = np.minimum(variance, compute_power(self.leverage, caused).sum(1))
        if not (variance.max() <= _MAX_ERROR_GAIN**2 and is_stable(self.plant, controller)):
            return np.inf
        return float(self.constant_cost + self.average(compute_power(self.weight, signals).sum(1) * (1 + variance)))

    def compute_costs(self, arx: ArxModel, feedback: Response, point: np.ndarray) -> tuple[float, float]:
        """The cost under noise; and that plus the offset's, which remains if `point` is no equilibrium of `arx`."""
        signals = self.compute_signals(arx, feedback)
        imbalance = arx.by_lag.sum(0) @ point + arx.coefficients[:, -1] - point[: len(arx.noise)]
        offset = signals[:1] @ np.linalg.solve(arx.noise, imbalance)[:, None]
        cost = float(self.constant_cost + self.average(compute_power(self.weight, signals).sum(1)))
        return cost, cost + compute_power(self.weight[:1], offset).item()


def compute_power(weight: Response, signals: Response) -> Float[np.ndarray, "frequency column"]:
    """s* `weight` s for each column s of `signals`."""
    return (signals.conj() * (weight @ signals)).sum(1).real
