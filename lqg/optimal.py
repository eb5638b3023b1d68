"""The optimum of a known plant: the Kalman filter and the Riccati gains, over a horizon or in steady state."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_discrete_are

from lqg.controller import Controller, Filter
from lqg.linear_algebra import Matrices, Matrix, generalised_inverse, spectral_radius, symmetric
from lqg.plant import Plant
from objectives.support.errors import InputError


@dataclass(frozen=True)
class Kalman(Filter):
    """Its state is the estimate of x_t given y_t; L is the filter gain, not the predictor's."""

    covariances: Matrices
    """Of the error x_t − z_t."""


@dataclass(frozen=True)
class Regulator:
    K: Matrices
    """u_t = K_t x_t."""
    P: Matrices
    """The cost to go is x'P_t x."""
    metric: Matrices
    """R_t + B_t'P_{t+1}B_t: the price of a deviation from K_t x_t."""


def measurement_update(prior: Matrix, C: Matrix, V: Matrix) -> tuple[Matrix, Matrix]:
    """The gain L = Σ C'(C Σ C' + V)⁻¹, and the posterior covariance in Joseph's form, which stays semidefinite."""
    L = prior @ C.T @ generalised_inverse(C @ prior @ C.T + V)
    rest = np.eye(len(prior)) - L @ C
    return L, symmetric(rest @ prior @ rest.T + L @ V @ L.T)


def kalman(plant: Plant, steady: bool = False) -> Kalman:
    """z_t = (I − L_t C_t)(A_{t−1} z_{t−1} + B_{t−1} u_{t−1}) + L_t y_t, for t from 0 to T."""
    if steady:
        plant.require_time_invariant("Steady state")
        blind = "No steady filter exists: a mode that does not decay is {}."
        prior = _algebraic(
            plant.A[0].T,
            plant.C[0].T,
            plant.W[0],
            plant.V[0],
            blind.format("seen by no sensor (A and C are not detectable)"),
            blind.format("on the unit circle and gets no process noise, or V is singular; add a little to W or V"),
        )
        updates = [measurement_update(prior, plant.C[0], plant.V[0])]
        A, B = plant.A[:1], plant.B[:1]
    else:
        updates = [measurement_update(plant.S0, plant.C[0], plant.V[0])]
        for t in range(plant.horizon):
            prior = plant.A[t] @ updates[-1][1] @ plant.A[t].T + plant.W[t]
            updates.append(measurement_update(_finite(prior), plant.C[t + 1], plant.V[t + 1]))
        A, B = (np.concatenate([0 * M[:1], M]) for M in (plant.A, plant.B))
    L, covariances = map(np.array, zip(*updates, strict=True))
    rest = np.eye(plant.states) - L @ plant.C[: len(L)]
    return Kalman(rest @ A, rest @ B, L, covariances)


def riccati(A: Matrices, B: Matrices, Q: Matrices, R: Matrices, steady: bool = False) -> Regulator:
    """K_t = −(R + B'PB)⁻¹B'PA and P_t = Q + K'RK + (A + BK)'P(A + BK), backwards from P_T = Q_T."""
    if steady:
        final = _algebraic(
            A[0],
            B[0],
            Q[0],
            R[0],
            "No controller can stabilise this plant: a mode that does not decay is reached by no input.",
            "No stabilising optimum exists: a mode on the unit circle carries no cost, or R is singular; "
            "add a little to Q or R.",
        )
    else:
        final = Q[-1]
    P, K, metric = [final], [], []
    for t in reversed(range(1 if steady else len(A))):
        metric.append(symmetric(R[t] + B[t].T @ P[-1] @ B[t]))
        K.append(-generalised_inverse(metric[-1]) @ B[t].T @ P[-1] @ A[t])
        closed = A[t] + B[t] @ K[-1]
        P.append(_finite(symmetric(Q[t] + K[-1].T @ R[t] @ K[-1] + closed.T @ P[-1] @ closed)))
    return Regulator(np.array(K[::-1]), np.array(P[::-1]), np.array(metric[::-1]))


def optimal_controller(plant: Plant, steady: bool = False) -> Controller:
    """The Kalman filter, which uses y_t for u_t, with the Riccati gains."""
    if steady:
        plant.require_time_invariant("Steady state")
    gains = riccati(plant.A, plant.B, plant.Q, plant.R, steady).K
    return kalman(plant, steady).with_gains(gains, steady)


def _finite(M: Matrix) -> Matrix:
    if not np.abs(M).max(initial=0) < 1e150:
        raise InputError("The cost overflows: an unstable mode is out of sight or reach. Shorten the horizon.")
    return M


def _algebraic(A: Matrix, B: Matrix, Q: Matrix, R: Matrix, unreachable: str, marginal: str) -> Matrix:
    """The stabilising solution of the algebraic Riccati equation, or the reason that there is none."""
    try:
        P = solve_discrete_are(A, B, symmetric(Q), symmetric(R))
        if spectral_radius(A - B @ generalised_inverse(R + B.T @ P @ B) @ B.T @ P @ A) < 1 - 1e-9:
            return P
    except (np.linalg.LinAlgError, ValueError):
        pass
    lasting = [mode for mode in np.linalg.eigvals(A) if abs(mode) >= 1 - 1e-9]
    tests = (np.hstack([A - mode * np.eye(len(A)), B]) for mode in lasting)
    reached = all(np.linalg.matrix_rank(test, rtol=1e-8) == len(A) for test in tests)
    raise InputError(marginal if reached else unreachable)
