"""Subspace estimates, which initialise maximum likelihood."""

import numpy as np

from lqg.identification.segments import Segments
from lqg.identification.state_space import StateSpace
from lqg.linear_algebra import Matrix, least_squares, pad, second_moment, square_root, whitener
from lqg.log import Log


def _find_canonical_directions(past: np.ndarray, future: np.ndarray, future_inputs: np.ndarray) -> Matrix:
    """The map from the past to the directions that best predict the future, best first (Larimore's CVA)."""
    past, future = (x - future_inputs @ least_squares(future_inputs, x).T for x in (past, future))
    on_past, on_future = (whitener(second_moment(x)) for x in (past, future))
    return np.linalg.svd(on_future @ future.T @ past @ on_past.T, full_matrices=False)[2] @ on_past


def _flatten(*series: np.ndarray) -> np.ndarray:
    return np.hstack([x.reshape(len(x), -1) for x in series])


def _regress(X: np.ndarray, Y: np.ndarray) -> tuple[Matrix, Matrix]:
    """The least-squares coefficients, and a positive definite covariance of the residuals."""
    M = least_squares(X, Y)
    noise = second_moment(Y - X @ M.T)
    return M, noise + 1e-2 * np.diag(np.diag(noise)) + 1e-9 * np.diag(np.square(Y).mean(0) + 1e-3)


class SubspaceEstimator:
    """Time-invariant models of each size, from windows of the log pooled over time."""

    def __init__(self, log: Log, affine: bool) -> None:
        limits = max(3, 12 // log.y.shape[1]), (log.horizon - 1) // 3, len(log.y) // (20 * log.channel_count)
        self.depth = depth = max(1, min(limits))
        self.y, self.u, _ = log.sample_windows(min(2 * depth, log.horizon), 30_000)
        self.constant, self.states = np.full((len(self.y), 1), float(affine)), list[np.ndarray]()
        if depth < self.y.shape[1]:
            past = [_flatten(self.y[:, i : i + depth], self.u[:, i : i + depth]) for i in (0, 1)]
            future = _flatten(self.y[:, depth:]), _flatten(self.u[:, depth:], self.constant)
            directions = _find_canonical_directions(past[0], *future)
            self.states = [x @ directions.T for x in past]

    def estimate_model(self, size: int) -> StateSpace | None:
        """None if the windows reveal fewer than `size` states."""
        if not self.states or size > self.states[0].shape[1]:
            return None
        (x, next_x), inputs = (states[:, :size] for states in self.states), [self.u[:, self.depth], self.constant]
        # In units of the state's own innovation, so that all parameters have a similar magnitude.
        noise = _regress(np.hstack([x, *inputs]), next_x)[1]
        basis = np.linalg.inv(square_root(noise + 0.05 * np.diag(np.diag(noise))))
        x, identity = x @ basis, np.eye(size)
        (dynamics, W), (C, V) = _regress(np.hstack([x, *inputs]), next_x @ basis), _regress(x, self.y[:, self.depth])
        A, B, d = np.split(dynamics, [size, -1], axis=1)
        matrices = A, B, d, W + 0.1 * identity, C, V / 2, 0 * d, 10 * identity, second_moment(x) + identity
        return StateSpace(*(M[None] for M in matrices))

    def estimate_scalar_model(self) -> StateSpace:
        dy, du, unit = self.y.shape[2], self.u.shape[2], np.ones((1, 1, 1))
        B, C, V = np.full((1, 1, du), 0.1), np.ones((1, dy, 1)), np.eye(dy)[None]
        return self.estimate_model(1) or StateSpace(0.5 * unit, B, 0 * unit, unit, C, V, 0 * unit, unit, unit)


def estimate_time_varying(episodes: Segments, size: int, affine: bool) -> StateSpace:
    """A model with its own matrices at each step, from the episodes of full length."""
    episodes = episodes.select(np.flatnonzero(episodes.scored[-1])[:5000])
    y, u, constant = episodes.y.transpose(2, 0, 1), episodes.u.transpose(2, 0, 1), episodes.constant[:, None] * affine
    depth, states, identity = max(2, -(-size // y.shape[2]) + 1), [], np.eye(size)[None]
    for t in range(y.shape[1]):
        past = _flatten(y[:, max(0, t - depth) : t + 1], u[:, max(0, t - depth) : t])
        future = y[:, t + 1 : t + 1 + depth] if t + depth < y.shape[1] else y[:, t:]
        directions = _find_canonical_directions(past, _flatten(future), _flatten(u[:, t : t + depth], constant))
        states.append(past @ pad(directions[:size], size, past.shape[1]).T)
    transitions = (_regress(np.hstack([x, u[:, t], constant]), states[t + 1]) for t, x in enumerate(states[:-1]))
    dynamics, W = map(np.array, zip(*transitions, strict=True))
    C, V = map(np.array, zip(*(_regress(x, y[:, t]) for t, x in enumerate(states)), strict=True))
    A, B, d = np.split(dynamics, [size, -1], axis=2)
    # EM never uses a state whose column of A is zero, as it is for those that the first or last steps cannot reveal.
    A = A + 0.05 * identity * (np.abs(A).sum(1, keepdims=True) == 0)
    return StateSpace(A, B, d, W + 0.01 * identity, C, V + 0.05 * np.eye(y.shape[2]), 0 * d[:1], identity, identity)
