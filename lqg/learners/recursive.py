"""Encoders built one step at a time on the whitened features (z_{t−1}, recent history, u_{t−1}, y_t)."""

from collections.abc import Callable

import numpy as np

from lqg.controller import Filter, history_filter
from lqg.learners.quadratic import Samples
from lqg.learners.result import Encoder
from lqg.linear_algebra import Matrix, pad, second_moment, whitener
from lqg.simulation import Trajectories

Directions = Callable[[int, Samples], Matrix]
"""From the time and the whitened features to the rows M of z_t = M f_t."""


def recursive_encoder(data: Trajectories, history: int, directions: Directions) -> Encoder:
    """Time and memory are linear in the horizon. The filter's state is z_t, then `history` rows of history."""
    T, inputs, sensors = data.horizon, data.u.shape[2], data.y.shape[2]
    z, maps = np.empty((data.samples, 0)), []
    for t in range(T + 1):
        features = np.hstack([z, *(data.row(step) for step in range(t - history, t + 1))])
        W = whitener(second_moment(features))
        white = features @ W.T
        M = directions(t, white)
        maps.append(np.split(M @ W, np.cumsum([z.shape[1], history * (inputs + sensors), inputs]), axis=1))
        z = white @ M.T

    size, recent = max(1, *(len(parts[0]) for parts in maps)), history_filter(history, inputs, sensors, T + 1)
    state = size + recent.F.shape[1]
    F, G, L = (np.zeros((T + 1, state, columns)) for columns in (state, inputs, sensors))
    F[:, size:, size:], G[:, size:], L[:, size:] = recent.F, recent.G, recent.L
    for t, (on_z, on_history, on_u, on_y) in enumerate(maps):
        rows = len(on_z)
        F[t, :rows], G[t, :rows], L[t, :rows] = np.hstack([pad(on_z, rows, size), on_history]), on_u, on_y
    return Encoder(Filter(F, G, L), np.broadcast_to(np.eye(size, state), (T + 1, size, state)))
