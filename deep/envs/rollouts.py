"""Episodes and rollouts, and how they are recorded from one environment."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import gymnasium
import numpy as np
from jaxtyping import Float, Shaped

Policy = Callable[[np.ndarray], np.ndarray]
"""Maps observations of shape (runs, episodes, *spec.shape) to actions in [-1, 1] of shape (runs, episodes, size)."""


@dataclass(frozen=True)
class Episode:
    observations: Shaped[np.ndarray, "decisions+1 ..."]
    actions: Float[np.ndarray, "decisions action"]
    rewards: Float[np.ndarray, "decisions"]
    """As the learner sees them: in training they include the reward noise."""
    terminated: bool
    """True if the task ended the episode, and False if a time limit did."""
    steps: int
    """Environment steps, counted before action repeat."""


@dataclass(frozen=True)
class Rollout:
    """An episode with its reset seed, from which its actions reproduce it, and its probed states."""

    episode: Episode
    seed: int
    states: Float[np.ndarray, "decisions+1 state"]
    total_reward: float
    """The sum of the true rewards."""


class RolloutRecorder:
    """Reset an environment from `make_env`, and record one episode of at most `max_steps` environment steps."""

    def __init__(self, env: gymnasium.Env, seed: int, max_steps: float = math.inf, options: dict | None = None) -> None:
        self._env, self._seed, self._max_steps = env, int(seed), max_steps
        observation, info = env.reset(seed=self._seed, options=options)
        self._observations, self._states = [observation], [info["state"]]
        self._actions: list[np.ndarray] = []
        self._rewards: list[float] = []
        self._true_rewards: list[float] = []
        self._step_count, self._terminated, self.is_done = 0, False, False

    @property
    def observation(self) -> np.ndarray:
        return self._observations[-1]

    def step(self, action: np.ndarray) -> None:
        action = np.array(action, np.float32)  # the policy may reuse its buffer
        if not np.isfinite(action).all():
            raise FloatingPointError("The planner's action is not finite.")
        observation, reward, self._terminated, truncated, info = self._env.step(action)
        self._observations.append(observation)
        self._states.append(info["state"])
        self._actions.append(action)
        self._rewards.append(float(reward))
        self._true_rewards.append(info["true_reward"])
        self._step_count = info["step_count"]
        self.is_done = self._terminated or truncated or self._step_count >= self._max_steps

    def build_rollout(self) -> Rollout:
        observations, actions = np.stack(self._observations), np.stack(self._actions)
        episode = Episode(
            observations, actions, np.array(self._rewards, np.float32), self._terminated, self._step_count
        )
        return Rollout(episode, self._seed, np.stack(self._states), sum(self._true_rewards))


def collect_rollout(env: gymnasium.Env, policy: Policy, seed: int, max_steps: float = math.inf) -> Rollout:
    """Return one episode of an environment from `make_env`. `policy` gets a batch of one run and one episode."""
    recorder = RolloutRecorder(env, seed, max_steps)
    while not recorder.is_done:
        recorder.step(policy(recorder.observation[None, None].copy())[0, 0])
    return recorder.build_rollout()
