"""`regression` for `cost`: CoReL on whitened recursive features, with a weighted refit."""

from dataclasses import dataclass, replace

import numpy as np

from lqg.learners.quadratic import Samples, Values, fit_form, noise_weights, normal_equations, unknowns
from lqg.learners.recursive import recursive_encoder
from lqg.learners.refit import refit
from lqg.learners.result import Encoder, Learned
from lqg.learners.settings import LearnerSettings
from lqg.linear_algebra import (
    Matrix,
    clip_to_semidefinite,
    least_squares,
    second_moment,
    top_factor,
    whitener,
)
from lqg.simulation import Trajectories, quadratic_form

LONGEST_WINDOW = 6
LONGEST_HISTORY = 4
_VISIBLE, _CLEAR = 2.0, 5.0


def cost_regression(data: Trajectories, settings: LearnerSettings) -> Learned:
    """With `history` on auto, the features are widened for as long as older history still explains the costs."""
    history = 0 if settings.history == "auto" else settings.history
    while True:
        encoder, windows = _encoder(data, settings, history)
        if settings.history != "auto" or not _can_widen(data, settings, history + 1):
            break
        if not _older_history_matters(encoder, windows, data, history):
            break
        history += 1
    return replace(refit(encoder, data), cost_windows=windows)


def _encoder(data: Trajectories, settings: LearnerSettings, history: int) -> tuple[Encoder, tuple[int, ...]]:
    windows = []

    def directions(t: int, white: Samples) -> Matrix:
        size, inputs, remaining = white.shape[1], data.u.shape[2], data.horizon - t + 1
        rank = min(settings.latent_size, size)
        fits = _fit_windows(data, t, white, [1 if settings.cost_window == "auto" else settings.cost_window])
        if settings.cost_window == "auto" and fits[0].strengths[rank - 1] < _CLEAR:
            longer = range(2, min(LONGEST_WINDOW, remaining) + 1)
            affordable = [k for k in longer if 3 * unknowns(size + (k - 1) * inputs) <= len(white)]
            fits += _fit_windows(data, t, white, affordable) if affordable else []
        visible = max(int((fit.strengths[:rank] > _VISIBLE).sum()) for fit in fits)
        best = max(fits, key=lambda fit: fit.strengths[visible - 1]) if visible else fits[0]
        windows.append(best.window)
        factor = top_factor(best.form, rank + best.regressors.shape[1] - size)
        z = np.hstack([white @ _factor(best.form, size, rank).T, best.regressors[:, size:]])
        predicted = quadratic_form(best.regressors, factor.T @ factor)
        target = best.target - _later_noise(data, t, best.window, white, z, best.target - predicted)
        return _factor(fit_form(best.regressors, target, noise_weights(z, predicted, target)), size, rank)

    encoder = recursive_encoder(data, history, directions)
    return encoder, tuple(windows)


@dataclass(frozen=True)
class _WindowFit:
    window: int
    regressors: Samples
    """The features, then the inputs inside the window: as regressors those are no longer noise."""
    target: Values
    form: Matrix
    strengths: np.ndarray
    """How clearly each direction of the features shows, in units of what noise alone would give."""


def _fit_windows(data: Trajectories, t: int, white: Samples, windows: list[int]) -> list[_WindowFit]:
    """One regression serves all the windows, which are in rising order."""
    (n, size), windows = white.shape, [min(window, data.horizon - t + 1) for window in windows]
    later = [data.u[:, t + i] for i in range(windows[-1] - 1)]
    X = np.hstack([white, *(u / np.sqrt(np.square(u).mean(0) + 1e-300) for u in later)])
    sums = np.cumsum([data.state_cost(t + i) for i in range(windows[-1])], axis=0)[np.subtract(windows, 1)]
    fits = []
    for window, target, form, deviation in zip(windows, sums, *normal_equations(X, sums.T).solve(), strict=True):
        used = size + (window - 1) * data.u.shape[2]
        strengths = np.linalg.svdvals(form[:used, :size]) / (deviation * np.sqrt(used / n))
        fits.append(_WindowFit(window, X[:, :used], target, form[:used, :used], strengths))
    return fits


def _later_noise(data: Trajectories, t: int, window: int, white: Samples, z: Samples, residual: Values) -> Values:
    """A control variate: the part z'Γν of a cost's noise that later surprises ν in y give away.

    ν is independent of the features, so taking this off the target changes the variance of N and not N.
    """
    steps = min(window + 2, data.horizon - t, len(z) // (30 * z.shape[1] * data.y.shape[2]))
    if not steps:
        return np.zeros(len(z))
    known = np.hstack([white, *(data.u[:, t + i] for i in range(steps))])
    later = np.hstack([data.y[:, t + 1 + i] for i in range(steps)])
    surprise = later - known @ least_squares(known, later).T
    surprise[:, np.square(surprise).sum(0) <= 1e-12 * np.square(later).sum(0)] = 0
    z, surprise = (x @ whitener(second_moment(x)).T for x in (z, surprise))
    coupling = (z * (residual - residual.mean())[:, None]).T @ surprise / len(z)
    return np.einsum("ij,ij->i", z @ coupling, surprise)


def _factor(form: Matrix, size: int, rank: int) -> Matrix:
    """M with M'M ≈ the features' block of `form`.

    Its directions come from the cross terms with later inputs too, where a weakly coupled state shows to
    first order and not to second. None is scaled to zero, since the next step may need it to filter with.
    """
    basis = np.linalg.svd(form[:, :size], full_matrices=False)[2][:rank]
    values, vectors = np.linalg.eigh(basis @ form[:size, :size] @ basis.T)
    return (vectors * np.sqrt(np.abs(values))).T[::-1] @ basis


def _can_widen(data: Trajectories, settings: LearnerSettings, history: int) -> bool:
    size = settings.latent_size + (history + 1) * (data.u.shape[2] + data.y.shape[2])
    return history <= min(LONGEST_HISTORY, data.horizon) and unknowns(size) <= min(data.samples / 10, 1500)


def _older_history_matters(encoder: Encoder, windows: tuple[int, ...], data: Trajectories, history: int) -> bool:
    """A score test: do the costs' residuals correlate with z_t times what the features miss of one more row?

    Errors in z_{t−1} alone make the statistic up to twice its degrees of freedom, whatever n is.
    """
    statistic, freedom, previous = 0.0, 0, np.empty(0)
    for t, z in enumerate(encoder.latents(data)):
        if t > history:
            features = np.hstack([previous, *(data.row(step) for step in range(t - history, t + 1))])
            older = data.row(t - history - 1)
            missed = older - features @ least_squares(features, older).T
            missed[:, missed.std(0) <= 1e-6 * older.std(0)] = 0
            white, missed = (x @ whitener(second_moment(x)).T for x in (z, missed))
            residual = _weighted_residual(white, np.sum([data.state_cost(t + i) for i in range(windows[t])], 0))
            scores = (white * residual[:, None]).T @ missed
            statistic += np.sum(np.square(scores) / (np.square(white * residual[:, None]).T @ np.square(missed)))
            freedom += scores.size
        previous = z
    return bool(statistic > 2 * freedom + 6 * np.sqrt(2 * freedom))


def _weighted_residual(white: Samples, target: Values) -> Values:
    predicted = quadratic_form(white, clip_to_semidefinite(fit_form(white, target)))
    return (target - predicted - (target - predicted).mean()) * noise_weights(white, predicted, target)
