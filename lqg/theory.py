"""What each pure objective keeps with unlimited data, and the controller that follows, from a plant's matrices alone.

Such an objective is a reduced-rank problem on the Kalman estimate x̂_t, whose covariance Σ_t under exploration is
known exactly. The encoder keeps the leading eigenvectors of Σ^½ M Σ^½, for a matrix M that belongs to the objective.
Below, Φ_i is the transition from step t to step t + i, and sums run over the unroll.

| keeps | objective | M |
|---|---|---|
| relevant | `cost` | Σ Φ_i' Q Φ_i |
| observable | `recon-only` | Σ ρ^i Φ_i' C'C Φ_i |
| controllable | `inverse-only` | Σ ρ^(i−1) Φ_i' C'K_i' K_i C Φ_i, where K_i estimates u_t from y_{t+i} − C Φ_i x̂_t |
| predictable | `consistency-only` | Σ ρ^(i−1) Φ_i' Σ_{t+i}⁻¹ Φ_i: the canonical correlations with later estimates |
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lqg.controller import Controller
from lqg.learners.settings import LearnerSettings
from lqg.linear_algebra import Matrices, Matrix, generalised_inverse, pad, symmetric, whitener
from lqg.optimal import kalman, riccati
from lqg.plant import Plant
from objectives.objective import Kept

_RANK_TOLERANCE = 1e-9


@dataclass(frozen=True)
class _Exploration:
    """A plant under inputs u ~ N(0, σ²I), with the covariances of its estimate and of that estimate's error."""

    plant: Plant
    input_variance: float
    estimate_covariances: Matrices
    error_covariances: Matrices

    def iterate_transitions(self, t: int, unroll: int) -> Iterator[tuple[int, Matrix]]:
        """Yield i and Φ_i, for i from 0 to `unroll`."""
        transition = np.eye(self.plant.states)
        for i in range(unroll + 1):
            yield i, transition
            transition = self.plant.A[t + i] @ transition


def _explore_plant(plant: Plant, exploration: float) -> _Exploration:
    state_covariances = [plant.S0]
    for A, B, W in zip(plant.A, plant.B, plant.W, strict=True):
        state_covariances.append(symmetric(A @ state_covariances[-1] @ A.T + exploration**2 * B @ B.T + W))
    error_covariances = kalman(plant).covariances
    return _Exploration(plant, exploration**2, np.array(state_covariances) - error_covariances, error_covariances)


def _weigh_costs(data: _Exploration, t: int, settings: LearnerSettings) -> Matrix:
    return np.sum(
        [Phi.T @ data.plant.Q[t + i] @ Phi for i, Phi in data.iterate_transitions(t, settings.unroll)], axis=0
    )


def _weigh_observations(data: _Exploration, t: int, settings: LearnerSettings) -> Matrix:
    terms = []
    for i, Phi in data.iterate_transitions(t, settings.unroll):
        C, V = data.plant.C[t + i], data.plant.V[t + i]
        variances = np.diag(C @ (data.estimate_covariances[t + i] + data.error_covariances[t + i]) @ C.T + V)
        scales = np.where(variances > 0, variances, 1) ** -0.5 if settings.standardise_targets else np.ones(len(C))
        output = scales[:, None] * C @ Phi
        terms.append(settings.rho**i * output.T @ output)
    return np.sum(terms, axis=0)


def _weigh_inverse_errors(data: _Exploration, t: int, settings: LearnerSettings) -> Matrix:
    """The inverse head uses z_t to subtract from y_{t+i} what u_t did not cause. M is the price of failing to."""
    plant, terms = data.plant, []
    covariance, response = data.error_covariances[t], plant.B[t]  # of x_{t+i} given x̂_t, and to u_t
    for i, Phi in data.iterate_transitions(t, settings.unroll):
        if i:
            A, B, C = plant.A[t + i - 1], plant.B[t + i - 1], plant.C[t + i]
            covariance = A @ covariance @ A.T + data.input_variance * B @ B.T + plant.W[t + i - 1]
            response = A @ response if i > 1 else response
            gain = (C @ response).T @ generalised_inverse(C @ covariance @ C.T + plant.V[t + i])
            terms.append(settings.rho ** (i - 1) * (gain @ C @ Phi).T @ (gain @ C @ Phi))
    return np.sum(terms, axis=0)


def _weigh_predictability(data: _Exploration, t: int, settings: LearnerSettings) -> Matrix:
    terms = [
        settings.rho ** (i - 1) * Phi.T @ generalised_inverse(data.estimate_covariances[t + i]) @ Phi
        for i, Phi in data.iterate_transitions(t, settings.unroll)
        if i
    ]
    return np.sum(terms, axis=0)


_WEIGHTS: Mapping[Kept, Callable[[_Exploration, int, LearnerSettings], Matrix]] = {
    "relevant": _weigh_costs,
    "observable": _weigh_observations,
    "controllable": _weigh_inverse_errors,
    "predictable": _weigh_predictability,
}


def compute_readouts(
    plant: Plant, kept: Kept, settings: LearnerSettings, exploration: float = 1.0
) -> tuple[Matrices, Matrices]:
    """Return E_t, for which z_t = E_t x̂_t is white, and G_t, for which E[x_t | z_t] = G_t z_t, from t = 0 to T.

    Latent coordinates that the objective has no use for are zero.
    """
    data, readouts = _explore_plant(plant.extended(settings.unroll + 1), exploration), []
    for t in range(plant.horizon + 1):
        W = whitener(data.estimate_covariances[t])
        root = data.estimate_covariances[t] @ W.T
        values, vectors = np.linalg.eigh(symmetric(root.T @ _WEIGHTS[kept](data, t, settings) @ root))
        useful = vectors.T[values > _RANK_TOLERANCE * values.max(initial=0)][::-1]
        readouts.append(pad(useful[: settings.latent_size] @ W, settings.latent_size, plant.states))
    E = np.array(readouts)
    return E, data.estimate_covariances[: len(E)] @ E.mT


def predict_controller(
    plant: Plant, kept: Kept, settings: LearnerSettings, exploration: float = 1.0, moved: Plant | None = None
) -> Controller:
    """Return the controller of that encoder, with the latent model refitted on exact moments.

    With `moved`, the encoder is still that of `plant`, and the cost is that of `moved`.
    """
    moved = moved or plant
    E, G = compute_readouts(plant, kept, settings, exploration)
    gains = riccati(E[1:] @ plant.A @ G[:-1], E[1:] @ plant.B, G.mT @ moved.Q @ G, moved.R).K
    return kalman(plant).with_gains(gains @ E[:-1])
