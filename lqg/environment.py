"""Any plant as a Gymnasium environment, so that an agent can be scored where the optimum is known."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from jaxtyping import Float
from scipy.optimize import brentq
from scipy.special import erfc

from lqg.evaluation import action_variances
from lqg.linear_algebra import square_root
from lqg.optimal import kalman, optimal_controller
from lqg.plant import Plant
from objectives.support.errors import InputError

SATURATION = 1e-4
"""The share of steps at which an input of the optimal controller would meet its bound, at most."""
MAX_WINDOW = 200
_LARGEST = float(np.finfo(np.float32).max)


def shows_time(plant: Plant) -> bool:
    """Whether a matrix changes with time, or the last state has a weight of its own."""
    return bool(plant.varying()) or not np.array_equal(plant.Q[-1], plant.Q[0])


def action_bounds(plant: Plant) -> Float[np.ndarray, "u"]:
    """Bounds that the optimal controller's inputs, which are Gaussian, pass at one step in 10,000 at most.

    Every input may spend as much as the costliest one, or the bounds would tell which inputs are useless.
    """
    deviations = np.sqrt(action_variances(plant, optimal_controller(plant)))
    if not (largest := deviations.max()) > 0:
        raise InputError("The optimal input of this plant is always 0, so there is nothing for an agent to learn.")

    def bound(own: np.ndarray) -> float:
        return brentq(lambda b: erfc(b / own / np.sqrt(2)).mean() - SATURATION, 0, 10 * own.max())

    needed = np.array([bound(own) for own in deviations.clip(1e-9 * largest).T])
    prices = np.sqrt(np.diagonal(plant.R.mean(0)))
    return (needed * prices).max() / prices if prices.all() else np.full_like(needed, needed.max())


class PlantEnv(gymnasium.Env):
    """The reward is −c_t. The agent sees the last `window` of y and of u, oldest first, with zeros before t = 0.

    Where time matters the agent sees t/T too, and the episode terminates with the terminal cost in its last
    reward. Otherwise the horizon is a time limit, and the terminal cost is in `info["cost"]` alone.
    `info["state_parts"]` holds the Kalman estimate, block by block, for probes. The noise depends on the seed
    alone, so two controllers can be compared on the same noise.

    `moved` is the same plant with another cost. It takes over from `reset(options={"reward_moved": True})` on.
    """

    def __init__(
        self, plant: Plant, window: int = 4, parts: Mapping[str, slice] | None = None, moved: Plant | None = None
    ) -> None:
        if not 1 <= window <= MAX_WINDOW:
            raise InputError(f"`window` must be from 1 to {MAX_WINDOW}, not {window:,}.")
        self.plant, self.window, self.timed = plant, window, shows_time(plant)
        self.metadata = {
            "render_modes": [],
            "terminates": self.timed,
            "episode_steps": plant.horizon,
            "self_contained": True,
            "moves_reward": moved is not None,
        }
        self._plants = plant, moved or plant
        self._parts, self._filter = parts or {"state": slice(None)}, kalman(plant)
        self._first, self._process, self._sensor = (square_root(M) for M in (plant.S0, plant.W, plant.V))
        bounds = action_bounds(plant).astype(np.float32)
        self.action_space: spaces.Box = spaces.Box(-bounds, bounds)
        entries: dict[str, spaces.Space] = {
            "observations": spaces.Box(-_LARGEST, _LARGEST, (window, plant.sensors)),
            "actions": spaces.Box(np.tile(-bounds, (window, 1)), np.tile(bounds, (window, 1))),
        }
        self.observation_space = spaces.Dict(entries | ({"time": spaces.Box(0, 1, (1,))} if self.timed else {}))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        if options and "reward_moved" in options:
            self.plant = self._plants[options["reward_moved"]]
        plant, self._t = self.plant, 0
        self._x, self._estimate = self._first @ self.np_random.standard_normal(plant.states), np.zeros(plant.states)
        self._y, self._u = np.zeros((self.window, plant.sensors)), np.zeros((self.window, plant.inputs))
        return self._observe(np.zeros(plant.inputs), {})

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        plant, t, x = self.plant, self._t, self._x
        u = np.clip(action, self.action_space.low, self.action_space.high).astype(float)
        cost = float(x @ plant.Q[t] @ x + u @ plant.R[t] @ u)
        self._x = plant.A[t] @ x + plant.B[t] @ u + self._process[t] @ self.np_random.standard_normal(plant.states)
        self._t += 1
        last = self._t == plant.horizon
        whole = cost + (float(self._x @ plant.Q[-1] @ self._x) if last else 0.0)
        seen, info = self._observe(u, {"cost": whole})
        return seen, -(whole if self.timed else cost), last and self.timed, last and not self.timed, info

    def _observe(self, u: np.ndarray, info: dict[str, Any]) -> tuple[dict, dict]:
        t, estimator = self._t, self._filter
        y = self.plant.C[t] @ self._x + self._sensor[t] @ self.np_random.standard_normal(self.plant.sensors)
        self._estimate = estimator.F[t] @ self._estimate + estimator.G[t] @ u + estimator.L[t] @ y
        self._y, self._u = np.vstack([self._y[1:], y]), np.vstack([self._u[1:], u])
        seen: dict[str, np.ndarray] = {
            "observations": self._y.astype(np.float32),
            "actions": self._u.astype(np.float32),
        }
        if self.timed:
            seen["time"] = np.array([t / self.plant.horizon], np.float32)
        return seen, info | {"state_parts": {name: self._estimate[part] for name, part in self._parts.items()}}
