"""The one controller type, and the recursive filter inside it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from lqg.linear_algebra import Matrices, recurrence


@dataclass(frozen=True)
class Filter:
    """z_t = F_t z_{t−1} + G_t u_{t−1} + L_t y_t, from z_{−1} = 0 and u_{−1} = 0."""

    F: Matrices
    G: Matrices
    L: Matrices

    def run(self, y: Float[np.ndarray, "n T+1 y"], u: Float[np.ndarray, "n T u"]) -> Iterator[Float[np.ndarray, "n z"]]:
        """z_0, z_1, ... of each trajectory, for as long as the filter has matrices."""
        z = y[:, 0] @ self.L[0].T
        yield z
        for t in range(1, len(self.F)):
            z = z @ self.F[t].T + u[:, t - 1] @ self.G[t].T + y[:, t] @ self.L[t].T
            yield z

    def run_steady(self, y: Float[np.ndarray, "T+1 y"], u: Float[np.ndarray, "T u"]) -> Float[np.ndarray, "T+1 z"]:
        """All of z along one trajectory, with the first matrices at every step."""
        drive = y @ self.L[0].T
        drive[1:] += u @ self.G[0].T
        return recurrence(self.F[0], drive)

    def with_gains(self, K: Matrices, steady: bool = False) -> "Controller":
        T = len(K)
        return Controller(
            self.F[:T], self.G[:T], self.L[:T], K, np.zeros(self.L.shape[2]), np.zeros(K.shape[1]), steady
        )


@dataclass(frozen=True)
class Controller(Filter):
    """z_t = F_t z_{t−1} + G_t (u_{t−1} − u_offset) + L_t (y_t − y_offset),  u_t = u_offset + K_t z_t.

    A steady-state controller has a time axis of length 1, which serves at every step.
    """

    K: Matrices
    y_offset: Float[np.ndarray, "y"]
    u_offset: Float[np.ndarray, "u"]
    steady: bool = False
    outputs: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """The channels' names, where the log had some."""

    def moved(self, y: np.ndarray, u: np.ndarray) -> "Controller":
        """The same feedback around an operating point that lies further by y and u."""
        return replace(self, y_offset=self.y_offset + y, u_offset=self.u_offset + u)


def history_filter(rows: int, inputs: int, sensors: int, steps: int) -> Filter:
    """The filter whose state is the last `rows` pairs (u_{t−1}, y_t), oldest first, with zeros before t = 0."""
    width = inputs + sensors
    newest = np.eye(rows * width, width, k=-(rows - 1) * width)
    matrices = np.eye(rows * width, k=width), newest[:, :inputs], newest[:, inputs:]
    return Filter(*(np.broadcast_to(M, (steps, *M.shape)) for M in matrices))


def zero_controller(horizon: int, inputs: int, sensors: int, steady: bool = False) -> Controller:
    steps = 1 if steady else horizon
    idle = Filter(np.zeros((steps, 1, 1)), np.zeros((steps, 1, inputs)), np.zeros((steps, 1, sensors)))
    return idle.with_gains(np.zeros((steps, inputs, 1)), steady)
