"""CoReL as published (Tian, Zhang, Tedrake and Sra, Part I), and its variants with N ⪰ 0 and with whitening."""

from collections.abc import Callable

import numpy as np

from lqg.controller import history_filter
from lqg.learners.quadratic import Samples, Values, fit_form, normal_equations
from lqg.learners.result import Encoder, LatentPlant, Learned, certainty_equivalent
from lqg.learners.settings import LearnerSettings
from lqg.linear_algebra import Matrix, clip_to_semidefinite, second_moment, top_factor, top_whitened_factor
from lqg.simulation import Trajectories


def history_size(t: int, inputs: int, sensors: int) -> int:
    return (t + 1) * sensors + t * inputs


def fit_semidefinite_form(X: Samples, target: Values) -> Matrix:
    """Least squares with N ⪰ 0, posed on the Cholesky factor of the Gram matrix so that n does not enter."""
    import cvxpy

    # Scaling the coordinates and the target leaves the solution as it is, and the solver's tolerances relative.
    scale, level = np.sqrt(np.square(X).mean(0)) + 1e-300, np.abs(target).mean() or 1.0
    equations = normal_equations(X / scale, target[:, None] / level)
    factor = np.linalg.cholesky(equations.regular_gram())
    N, offset = cvxpy.Variable((len(scale),) * 2, PSD=True), cvxpy.Variable(1)
    rows, columns = np.triu_indices(len(scale))
    coefficients = cvxpy.hstack([cvxpy.multiply(np.where(rows == columns, 1, 2**0.5), N[rows, columns]), offset])
    residual = factor.T @ coefficients - np.linalg.solve(factor, equations.cross[:, 0])
    problem = cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(residual)))
    problem.solve(solver=cvxpy.SCS, eps=1e-7)
    if N.value is None:
        raise FloatingPointError(f"The semidefinite regression was not solved: {problem.status}.")
    return level * np.asarray(N.value) / np.outer(scale, scale)


def corel(
    data: Trajectories,
    settings: LearnerSettings,
    regress: Callable[[Samples, Values], Matrix] = fit_form,
    whiten: bool = False,
) -> Learned:
    """Regress summed costs on the whole history, factor N ≈ M'M, and fit a model to z = Mh.

    N is noisiest in the directions in which h varies least. With `whiten`, the factorisation discounts those.
    """
    T, n, size, early = data.horizon, data.samples, settings.latent_size, settings.early_steps
    inputs, sensors = data.u.shape[2], data.y.shape[2]
    history = np.hstack([data.row(t) for t in range(T + 1)])[:, inputs:]
    windows = tuple(1 if t < early else min(settings.summed_costs, T - t + 1) for t in range(T + 1))
    readout = np.zeros((T + 1, size, (T + 1) * (inputs + sensors)))
    dynamics, Q, previous = [], [], np.empty(0)
    for t, window in enumerate(windows):
        h = history[:, : history_size(t, inputs, sensors)]
        N = regress(h, np.sum([data.state_cost(t + i) for i in range(window)], axis=0))
        M = top_whitened_factor(N, second_moment(h), size) if whiten else top_factor(N, size)
        if t < early:
            singular_values = np.sqrt(np.square(h @ M.T).mean(0)) if whiten else np.linalg.norm(M, axis=1)
            M[singular_values < settings.threshold * n**-0.25] = 0
        readout[t, :, -h.shape[1] :] = M
        z = h @ M.T
        Q.append(np.eye(size) if t < early or t == T else clip_to_semidefinite(fit_form(z, data.state_cost(t))))
        if t:
            dynamics.append(np.linalg.lstsq(np.hstack([previous, data.u[:, t - 1]]), z)[0].T)
        previous = z
    A, B = np.split(np.array(dynamics), [size], axis=2)
    encoder, model = (
        Encoder(history_filter(T + 1, inputs, sensors, T + 1), readout),
        LatentPlant(A, B, np.array(Q)),
    )
    return Learned(certainty_equivalent(encoder, model, data), encoder, model, windows)


def corel_psd(data: Trajectories, settings: LearnerSettings) -> Learned:
    return corel(data, settings, fit_semidefinite_form)
