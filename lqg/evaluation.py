"""The exact cost of any linear controller, from the joint moments of the plant's and the controller's state."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag, solve_discrete_lyapunov

from lqg.controller import Controller, zero_controller
from lqg.linear_algebra import Matrix, spectral_radius
from lqg.optimal import kalman, optimal_controller, riccati
from lqg.plant import Plant
from objectives.support.errors import InputError


@dataclass(frozen=True)
class Score:
    """J, J* and J0: totals over the horizon, or averages per step in steady state."""

    cost: float
    optimal_cost: float
    zero_control_cost: float

    @property
    def gap(self) -> float:
        """(J − J*)/(J0 − J*); NaN where J0 is infinite or control saves nothing."""
        return self.as_gap(self.cost - self.optimal_cost)

    @property
    def excess(self) -> float:
        """J/J* − 1; NaN where J* is 0."""
        return self.cost / self.optimal_cost - 1 if self.optimal_cost > 0 else math.nan

    def as_gap(self, extra_cost: float) -> float:
        saving = self.zero_control_cost - self.optimal_cost
        return extra_cost / saving if 1e-10 * self.optimal_cost < saving < math.inf else math.nan


def score(plant: Plant, controller: Controller, steady: bool | None = None) -> Score:
    """The one function that scores every controller. By default `steady` follows the controller."""
    steady = controller.steady if steady is None else steady
    return Score(exact_cost(plant, controller, steady), *baseline_costs(plant, steady))


def baseline_costs(plant: Plant, steady: bool = False) -> tuple[float, float]:
    """J* and J0."""
    idle = zero_controller(plant.horizon, plant.inputs, plant.sensors, steady)
    return exact_cost(plant, optimal_controller(plant, steady), steady), exact_cost(plant, idle, steady)


def exact_cost(plant: Plant, controller: Controller, steady: bool = False) -> float:
    """E Σ c_t, or with `steady` the average cost per step. A loop that diverges costs `inf`."""
    check_match(plant, controller, steady)
    if not all(np.isfinite(M).all() for M in (controller.F, controller.G, controller.L, controller.K)):
        return math.inf
    with np.errstate(over="ignore", invalid="ignore"):
        moments = _stationary_moment(plant, controller) if steady else _moments(plant, controller)
        total = sum(np.sum(_weight(plant, controller, t) * moment) for t, moment in enumerate(moments))
    return float(total) if np.isfinite(total) else math.inf


def is_stable(plant: Plant, controller: Controller) -> bool:
    """Whether the loop of a time-invariant plant and a steady-state controller settles."""
    return spectral_radius(_transition(plant, controller, 0)[0][:-1, :-1]) < 1 - 1e-12


def extra_cost_by_step(plant: Plant, controller: Controller) -> Float[np.ndarray, "T"]:
    """E‖u_t − K*_t x̂_t‖² in the metric R_t + B_t'P_{t+1}B_t. These add up to J − J*."""
    T, best, estimate = plant.horizon, riccati(plant.A, plant.B, plant.Q, plant.R), kalman(plant)
    both = Controller(
        np.array([block_diag(controller.F[t], estimate.F[t]) for t in range(T)]),
        np.concatenate([controller.G, estimate.G[:T]], axis=1),
        np.concatenate([controller.L, estimate.L[:T]], axis=1),
        np.concatenate([controller.K, 0 * best.K], axis=2),
        controller.y_offset,
        controller.u_offset,
    )
    deviation, inner = np.concatenate([controller.K, -best.K], axis=2), slice(plant.states, -1)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = zip(deviation, best.metric, _moments(plant, both), strict=False)
        extra = np.array([np.sum(D.T @ metric @ D * moment[inner, inner]) for D, metric, moment in steps])
    return np.where(np.isfinite(extra), extra, np.inf)


def action_variances(plant: Plant, controller: Controller) -> Float[np.ndarray, "T u"]:
    """E u_t² of each input in the closed loop."""
    steps = zip(range(plant.horizon), _moments(plant, controller), strict=False)
    return np.array(
        [np.diag((action := _action(plant, controller, t)) @ moment @ action.T) for t, moment in steps]
    ).clip(0)


def check_match(plant: Plant, controller: Controller, steady: bool) -> None:
    found, needed = (controller.L.shape[2], controller.K.shape[1]), (plant.sensors, plant.inputs)
    if found != needed:
        raise InputError(
            f"The controller has {found[0]} sensors and {found[1]} inputs, and the plant {needed[0]} and {needed[1]}."
        )
    if steady:
        plant.require_time_invariant("Steady state")
        if not controller.steady:
            raise InputError("This controller is for a finite horizon, so it has no average cost in steady state.")
    elif not controller.steady and len(controller.K) != plant.horizon:
        raise InputError(
            f"The controller is for {len(controller.K)} steps, and the plant's horizon is {plant.horizon}."
        )


# The loop's state is (x_t, z_t, 1): the constant carries the controller's offsets.


def _at(controller: Controller, t: int) -> int:
    return min(t, len(controller.K) - 1)


def _action(plant: Plant, controller: Controller, t: int) -> Matrix:
    idle = np.zeros((plant.inputs, plant.states))
    return np.hstack([idle, controller.K[_at(controller, t)], controller.u_offset[:, None]])


def _weight(plant: Plant, controller: Controller, t: int) -> Matrix:
    action = _action(plant, controller, t)
    weight = action.T @ plant.R[t] @ action if t < plant.horizon else np.zeros((action.shape[1],) * 2)
    weight[: plant.states, : plant.states] += plant.Q[t]
    return weight


def _observe(plant: Plant, controller: Controller, t: int) -> tuple[Matrix, Matrix]:
    """Adding L_t (y_t − y_offset) to z: the map on the loop's state, and the noise that it lets in."""
    dx, L = plant.states, controller.L[_at(controller, t)]
    size = dx + len(L) + 1
    update, noise = np.eye(size), np.zeros((size, size))
    update[dx:-1, :dx], update[dx:-1, -1] = L @ plant.C[t], -L @ controller.y_offset
    noise[dx:-1, dx:-1] = L @ plant.V[t] @ L.T
    return update, noise


def _transition(plant: Plant, controller: Controller, t: int) -> tuple[Matrix, Matrix]:
    """The map from step t to t + 1, and the covariance of the noise that it adds."""
    dx, now, following = plant.states, _at(controller, t), _at(controller, t + 1)
    update, noise = _observe(plant, controller, t + 1)
    move = np.eye(len(update))
    move[:dx] = plant.B[t] @ _action(plant, controller, t)
    move[:dx, :dx] = plant.A[t]
    move[dx:-1, dx:-1] = controller.F[following] + controller.G[following] @ controller.K[now]
    return update @ move, noise + update[:, :dx] @ plant.W[t] @ update[:, :dx].T


def _moments(plant: Plant, controller: Controller) -> Iterator[Matrix]:
    update, noise = _observe(plant, controller, 0)
    moment = update @ block_diag(plant.S0, 0 * controller.F[0], 1) @ update.T + noise
    yield moment
    for t in range(plant.horizon):
        move, noise = _transition(plant, controller, t)
        moment = move @ moment @ move.T + noise
        yield moment


def _stationary_moment(plant: Plant, controller: Controller) -> Iterator[Matrix]:
    move, noise = _transition(plant, controller, 0)
    loop = move[:-1, :-1]
    if spectral_radius(loop) >= 1 - 1e-12:
        yield np.full_like(move, np.inf)
        return
    mean = np.append(np.linalg.solve(np.eye(len(loop)) - loop, move[:-1, -1]), 1)
    yield block_diag(solve_discrete_lyapunov(loop, noise[:-1, :-1]), 0) + np.outer(mean, mean)
