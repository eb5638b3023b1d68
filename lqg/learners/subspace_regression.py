"""`regression` for `recon-only` and `inverse-only`: reduced-rank regressions that never see a cost."""

import numpy as np

from lqg.learners.quadratic import Samples
from lqg.learners.recursive import recursive_encoder
from lqg.learners.refit import refit
from lqg.learners.result import Encoder, Learned
from lqg.learners.settings import LearnerSettings
from lqg.linear_algebra import Matrix, least_squares, pad, second_moment, whitener
from lqg.simulation import Trajectories


def predictive_map(white: Samples, data: Trajectories, t: int, steps: int) -> tuple[Matrix, Samples] | None:
    """The coefficients of the features in the next `steps` observations, given the inputs on the way.

    Also returns those observations less the inputs' part. None where the trajectories end too soon.
    """
    if t + steps >= data.y.shape[1]:
        return None
    future = data.y[:, t + 1 : t + steps + 1].reshape(data.samples, -1)
    inputs = data.u[:, t : t + steps].reshape(data.samples, -1)
    on_features, on_inputs = np.split(least_squares(np.hstack([white, inputs]), future), [white.shape[1]], axis=1)
    return on_features, future - inputs @ on_inputs.T


def earlier_inputs(data: Trajectories, t: int, steps: int) -> Samples:
    return data.u[:, max(0, t - steps) : t].reshape(data.samples, -1)


def recon_regression(data: Trajectories, settings: LearnerSettings) -> Learned:
    """Keep the directions that predict the most of the next observations' variance, in their own units."""

    def directions(t: int, white: Samples) -> Matrix:
        if (found := predictive_map(white, data, t, settings.lookahead)) is None:
            return np.eye(white.shape[1])
        coefficients, future = found
        if settings.standardise_targets:
            coefficients = coefficients / np.where(future.std(0) > 0, future.std(0), 1)[:, None]
        return np.linalg.svd(coefficients, full_matrices=False)[2][: settings.latent_size]

    return refit(recursive_encoder(data, _history(data, settings), directions), data)


def inverse_regression(data: Trajectories, settings: LearnerSettings) -> Learned:
    """Estimate the state from the future that it predicts, then keep its directions that reveal earlier inputs.

    The history itself contains those inputs, so a regression on it would only copy them.
    """

    def state_directions(t: int, white: Samples) -> Matrix:
        if (found := predictive_map(white, data, t, settings.lookahead)) is None:
            return np.eye(white.shape[1])
        canonical = whitener(second_moment(found[1])) @ found[0]
        _, correlations, rows = np.linalg.svd(canonical, full_matrices=False)
        by_chance = (np.sqrt(canonical.shape).sum() + 2) / np.sqrt(data.samples)
        return rows[correlations > by_chance]

    state, size = recursive_encoder(data, _history(data, settings), state_directions), settings.latent_size
    readout = []
    for t, estimate in enumerate(state.latents(data)):
        W = whitener(second_moment(estimate))
        revealed = earlier_inputs(data, t, settings.lookahead).T @ estimate @ W.T
        rows = np.linalg.svd(revealed, full_matrices=False)[2][:size] @ W
        readout.append(pad(rows, size, estimate.shape[1]) @ state.readout[t])
    return refit(Encoder(state.filter, np.array(readout)), data)


def _history(data: Trajectories, settings: LearnerSettings) -> int:
    """On auto, up to three rows where the data afford them: a tight z_{t−1} is too small to filter with."""
    if settings.history != "auto":
        return settings.history
    return min(3, data.samples // (100 * (data.u.shape[2] + data.y.shape[2])))
