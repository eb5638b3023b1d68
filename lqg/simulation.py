"""Trajectories of a plant under random input: all that a learner ever sees of it."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_discrete_lyapunov

from lqg.controller import Controller
from lqg.linear_algebra import Matrices, Matrix, recurrence, spectral_radius, square_root
from lqg.plant import Plant
from objectives.support.errors import InputError

MAX_NUMBERS = 5 * 10**8
"""The most numbers (4 GB) that a set of trajectories may hold."""
_CHUNK = 8192


@dataclass(frozen=True)
class Trajectories:
    """n episodes of T steps, or in steady state one long one. `y` and `u` may run on past the last cost."""

    y: Float[np.ndarray, "n T+1 y"]
    u: Float[np.ndarray, "n T u"]
    cost: Float[np.ndarray, "n T+1"]
    R: Matrices
    """The input weight, which learners are told; in steady state one matrix."""
    steady: bool = False

    @property
    def horizon(self) -> int:
        return self.cost.shape[1] - 1

    @property
    def samples(self) -> int:
        """Trajectories, or in steady state steps."""
        return self.horizon if self.steady else len(self.y)

    def part(self, start: int, stop: int) -> "Trajectories":
        """Samples `start` to `stop`, without copying."""
        if self.steady:
            states = slice(start, stop + 1)
            return replace(self, y=self.y[:, states], u=self.u[:, start:stop], cost=self.cost[:, states])
        return replace(self, y=self.y[start:stop], u=self.u[start:stop], cost=self.cost[start:stop])

    def with_noisy_costs(self, deviation: float, rng: np.random.Generator) -> "Trajectories":
        return replace(self, cost=self.cost + rng.normal(0, deviation, self.cost.shape)) if deviation else self

    def state_cost(self, t: int) -> Float[np.ndarray, "n"]:
        """c_t − u_t'R_t u_t."""
        return self.cost[:, t] - (quadratic_form(self.u[:, t], self.R[t]) if t < self.horizon else 0)

    def row(self, t: int) -> Float[np.ndarray, "n u+y"]:
        """What step t adds to the history: (u_{t−1}, y_t), with zeros for what comes before the start."""
        u = self.u[:, t - 1] if t > 0 else np.zeros_like(self.u[:, 0])
        return np.hstack([u, self.y[:, t] if t >= 0 else np.zeros_like(self.y[:, 0])])


def quadratic_form(x: Float[np.ndarray, "n size"], M: Matrix) -> Float[np.ndarray, "n"]:
    return np.einsum("ij,ij->i", x @ M, x)


def check_simulation(plant: Plant, n: int, steady: bool = False) -> None:
    """Refuse what could not be simulated, before allocating it."""
    per_sample = (plant.sensors + plant.inputs + 1) * (1 if steady else plant.horizon + 1)
    if not 1 <= n <= MAX_NUMBERS // per_sample:
        raise InputError(f"`n` must be from 1 to {MAX_NUMBERS // per_sample:,} for this plant (4 GB), not {n:,}.")
    if steady:
        plant.require_time_invariant("Steady state")
        if spectral_radius(plant.A[0]) >= 1:
            raise InputError("This plant is not stable, so under random input it has no steady state to learn from.")


def simulate(
    plant: Plant,
    n: int,
    rng: np.random.Generator,
    exploration: float = 1.0,
    controller: Controller | None = None,
    overrun: int = 0,
) -> Trajectories:
    """n trajectories with u ~ N(0, exploration² I), added to the controller's action if there is one.

    With `overrun`, y and u (never the cost) go on for that many further steps under the last matrices.
    """
    longer, T = plant.extended(overrun), plant.horizon
    check_simulation(longer, n)
    # Stored time-major, since every learner works through one step at a time.
    y, u = np.empty((T + overrun + 1, n, plant.sensors)), np.empty((T + overrun, n, plant.inputs))
    cost = np.empty((T + 1, n))
    first, process, sensor = square_root(plant.S0), square_root(longer.W), square_root(longer.V)
    # A generator per chunk, so that an overrun changes none of the steps before it.
    for start, own in zip(range(0, n, _CHUNK), rng.spawn(-(-n // _CHUNK)), strict=True):
        some, count = slice(start, start + _CHUNK), min(_CHUNK, n - start)
        x = own.standard_normal((count, plant.states)) @ first
        z = np.zeros((count, controller.F.shape[1] if controller else 0))
        with np.errstate(over="ignore", invalid="ignore"):
            for t in range(T + overrun + 1):
                y[t, some] = x @ longer.C[t].T + own.standard_normal((count, plant.sensors)) @ sensor[t]
                if t <= T:
                    cost[t, some] = quadratic_form(x, plant.Q[t])
                if t == T + overrun:
                    break
                u[t, some] = exploration * own.standard_normal((count, plant.inputs))
                if controller and t < T:
                    i = 0 if controller.steady else t
                    z = z @ controller.F[i].T + (y[t, some] - controller.y_offset) @ controller.L[i].T
                    z += (u[t - 1, some] - controller.u_offset) @ controller.G[i].T if t else 0
                    u[t, some] += controller.u_offset + z @ controller.K[i].T
                if t < T:
                    cost[t, some] += quadratic_form(u[t, some], plant.R[t])
                x = x @ longer.A[t].T + u[t, some] @ longer.B[t].T + own.standard_normal(x.shape) @ process[t]
        if not np.abs(cost[:, some]).max() < 1e100:
            raise InputError("The plant's state overflows within the horizon. Shorten the horizon.")
    return Trajectories(y.swapaxes(0, 1), u.swapaxes(0, 1), cost.T, plant.R)


def simulate_steady(plant: Plant, steps: int, rng: np.random.Generator, exploration: float = 1.0) -> Trajectories:
    """One trajectory of a stable time-invariant plant under random input, from its stationary distribution."""
    check_simulation(plant, steps, steady=True)
    A, B, W = plant.A[0], plant.B[0], plant.W[0]
    u = exploration * rng.standard_normal((steps, plant.inputs))
    noise = rng.standard_normal((steps + 1, plant.states))
    stationary = solve_discrete_lyapunov(A, W + exploration**2 * B @ B.T)
    x = recurrence(A, np.vstack([noise[0] @ square_root(stationary), noise[1:] @ square_root(W) + u @ B.T]))
    y = x @ plant.C[0].T + rng.standard_normal((steps + 1, plant.sensors)) @ square_root(plant.V[0])
    cost = quadratic_form(x, plant.Q[0]) + np.append(quadratic_form(u, plant.R[0]), 0)
    return Trajectories(y[None], u[None], cost[None], plant.R[:1], steady=True)
