"""Learners for one long trajectory of a time-invariant plant: Part II's CoReL variants, and Ho-Kalman."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lqg.controller import Filter, history_filter
from lqg.learners.quadratic import Samples, Values, fit_cost, fit_form, unknowns
from lqg.learners.result import Encoder, LatentPlant, Learned, certainty_equivalent
from lqg.learners.settings import LearnerSettings
from lqg.linear_algebra import (
    Matrix,
    clip_to_semidefinite,
    generalised_inverse,
    least_squares,
    pad,
    recurrence,
    spectral_radius,
    square_root,
    top_factor,
    top_whitened_factor,
    whitener,
)
from lqg.optimal import riccati
from lqg.simulation import Trajectories, quadratic_form
from objectives.support.errors import InputError

LONGEST_HISTORY = 20
MAX_COREL_HISTORY = 60
"""Numbers in corel-e's and corel-i's window: 1,831 unknowns."""


def histories(data: Trajectories, rows: int) -> Samples:
    """The last `rows` pairs (u_{t−1}, y_t) for t from `rows` to T, as a view."""
    pairs = np.hstack([data.u[0], data.y[0, 1:]])
    return sliding_window_view(pairs.ravel(), rows * pairs.shape[1])[:: pairs.shape[1]]


def state_costs(data: Trajectories) -> Values:
    return data.cost[0] - np.append(quadratic_form(data.u[0], data.R[0]), 0)


def history_rows(data: Trajectories, settings: LearnerSettings, longest: int = LONGEST_HISTORY) -> int:
    """On auto, the order of a linear predictor of y by the Bayesian information criterion.

    It grows with log n, as the theorem's window does, and is at least what the latent size needs.
    """
    if settings.history != "auto":
        return settings.history + 1
    width, sensors = data.u.shape[2] + data.y.shape[2], data.y.shape[2]
    least = -(-settings.latent_size // sensors)
    longest = max(least, min(longest, data.samples // (10 * width)))
    moment = _moment(histories(data, longest + 1))
    now = whitener(moment[-sensors:, -sensors:]) @ np.eye(len(moment))[-sensors:]

    def criterion(rows: int) -> float:
        past = slice(-sensors - rows * width, -sensors)
        cross = now @ moment[:, past]
        residual = np.eye(len(now)) - cross @ generalised_inverse(moment[past, past]) @ cross.T
        fit = np.log(np.linalg.eigvalsh(residual).clip(1e-12)).sum()
        return data.samples * fit + np.log(data.samples) * cross.size

    return min(range(least, longest + 1), key=criterion)


def _moment(X: Samples) -> Matrix:
    chunks = (np.ascontiguousarray(X[start : start + 8192]) for start in range(0, len(X), 8192))
    return sum((chunk.T @ chunk for chunk in chunks), np.zeros((X.shape[1],) * 2)) / len(X)


def corel_steady(
    data: Trajectories, settings: LearnerSettings, implicit: bool = False, whiten: bool = False
) -> Learned:
    """CoReL-E fits the dynamics to z = Mh. CoReL-I, like MuZero, gets them from predicting the next costs.

    With `whiten`, the factorisations and the pseudo-inverse of M are those in whitened coordinates.
    """

    def fit_factor(X: Samples, target: Values) -> Matrix:
        N = fit_form(X, target)
        return top_whitened_factor(N, _moment(X), size) if whiten else top_factor(N, size)

    size, window, inputs, sensors = (
        settings.latent_size,
        settings.summed_costs,
        data.u.shape[2],
        data.y.shape[2],
    )
    affordable = [r for r in range(1, MAX_COREL_HISTORY) if 2 * unknowns(r * (inputs + sensors)) <= data.samples]
    rows = history_rows(data, settings, min(max(affordable, default=1), MAX_COREL_HISTORY // (inputs + sensors)))
    costs = state_costs(data)[rows:]
    summed = sliding_window_view(costs, window).sum(1)
    h, u = histories(data, rows)[: len(summed)], data.u[0, rows : rows + len(summed) - 1]
    M = fit_factor(h, summed)
    z = h @ M.T
    if implicit:
        joined = np.hstack([h[:-1], u])
        factor = fit_factor(joined, summed[1:])
        if settings.align:  # the two factors are each known only up to an orthogonal map
            factor = least_squares(joined @ factor.T, z[1:]) @ factor
        M_inverse = least_squares(z, h) if whiten else np.linalg.pinv(M)
        A, B = factor[:, :-inputs] @ M_inverse, factor[:, -inputs:]
    else:
        A, B = np.split(least_squares(np.hstack([z[:-1], u]), z[1:]), [size], axis=1)
    model = LatentPlant(A[None], B[None], clip_to_semidefinite(fit_form(z, costs[: len(z)]))[None])
    encoder = Encoder(history_filter(rows, inputs, sensors, 1), M[None])
    return Learned(certainty_equivalent(encoder, model, data), encoder, model, (window,))


def estimate_markov_parameters(data: Trajectories, rows: int, count: int) -> np.ndarray:
    """The response (lag, sensor, input then innovation) of y, from a least-squares predictor of order `rows`.

    Treating the innovations as further inputs also reveals the modes that no input moves.
    """
    inputs, sensors = data.u.shape[2], data.y.shape[2]
    moment, past = _moment(histories(data, rows + 1)), slice(inputs, -sensors)
    predictor = moment[-sensors:, past] @ generalised_inverse(moment[past, past])
    on_y, on_u = np.split(predictor.reshape(sensors, rows, -1).swapaxes(0, 1)[::-1], [sensors], axis=2)
    response = [np.hstack([np.zeros((sensors, inputs)), np.eye(sensors)])]
    for lag in range(1, count):
        direct = pad(on_u[lag - 1], sensors, inputs + sensors) if lag <= rows else 0 * response[0]
        response.append(direct + sum(on_y[i] @ response[lag - 1 - i] for i in range(min(lag, rows))))
    return np.array(response)


def realise(markov: np.ndarray, size: int) -> tuple[Matrix, Matrix, Matrix]:
    """(A, B, C) with `size` states whose Markov parameters are nearest to these (Ho and Kalman, 1966)."""
    depth, (sensors, inputs) = (len(markov) - 1) // 2, markov.shape[1:]
    hankel, shifted = (np.block([[markov[i + j + s] for j in range(depth)] for i in range(depth)]) for s in (1, 2))
    left, values, right = np.linalg.svd(hankel, full_matrices=False)
    size = min(size, int((values > 1e-10 * values[0]).sum()))
    left, root, right = left[:, :size], np.sqrt(values[:size]), right[:size]
    A = (left / root).T @ shifted @ (right.T / root)
    return A, root[:, None] * right[:, :inputs], left[:sensors] * root


def ho_kalman(data: Trajectories, settings: LearnerSettings) -> Learned:
    """Identify the predictor x̂_{t+1} = A x̂_t + B u_t + K (y_t − C x̂_t), then Q in its basis.

    The latent state is z_t = x̂_{t+1} − B u_t: A times the filtered estimate, which is all that the gain needs.
    """
    y, u, inputs, rows = data.y[0], data.u[0], data.u.shape[2], history_rows(data, settings)
    if settings.history == "auto":  # an order that is enough to predict with still biases the long lags
        rows = max(rows, min(2 * rows, data.samples // (10 * (inputs + y.shape[1]))))
    markov = estimate_markov_parameters(data, rows, 2 * max(rows, settings.latent_size) + 1)
    # In units of each channel's own spread, so that no choice of units decides which modes are kept.
    W, input_scale = whitener(np.atleast_2d(np.cov(y.T))), u.std(0)
    innovation = square_root(np.atleast_2d(np.cov(np.diff(y @ W.T, axis=0).T)))
    on_u, on_e = (
        W @ markov[..., :inputs] * input_scale,
        W @ markov[..., inputs:] @ np.linalg.pinv(W) @ innovation,
    )
    A, BK, C = realise(np.concatenate([on_u, on_e], axis=2), settings.latent_size)
    B, K = BK[:, :inputs] / input_scale, BK[:, inputs:] @ np.linalg.inv(innovation)
    F, L = A - K @ C, K @ W
    encoder, identity = Encoder(Filter(F[None], (F @ B)[None], L[None]), np.eye(len(A))[None]), np.eye(len(A))
    Q, gains = 0 * identity, np.full((1, inputs, len(A)), np.nan)
    if spectral_radius(F) < 1:
        predicted = recurrence(F, y[:-1] @ L.T + u @ B.T)
        regressors = np.hstack([predicted, y[1:] @ W.T - predicted @ C.T])[rows:]
        Q = fit_cost(regressors, state_costs(data)[1 + rows :])[: len(A), : len(A)]
        try:
            best = riccati(A[None], B[None], Q[None], data.R, steady=True)
            gains = -generalised_inverse(best.metric[0]) @ B.T @ best.P[:1]
        except InputError:
            pass  # a model without an optimum leaves the gains NaN, which scores inf
    model = LatentPlant(A[None], (A @ B)[None], Q[None])
    return Learned(encoder.filter.with_gains(gains, steady=True), encoder, model)
