"""Task modifiers: one wrapper for each way in which a challenge changes a task.

Each expects an environment with flat float32 observations and flat actions in [-1, 1]. Random ones draw from a
generator of their own, seeded by `reset`, so that adding a modifier changes no other random numbers.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from deep.envs.adapters import Step
from deep.envs.distractors import DistractorProcess
from deep.envs.images import render_rgb, resize_image
from objectives.distractors import PART

_GOAL_POLE = 0.995
"""The goal's autocorrelation from one decision to the next."""
_GOAL_REWARD_WIDTH = 0.5
"""Of the reward for being at the goal, in standard deviations of the goal."""


class _RandomModifier(gymnasium.Wrapper):
    _stream_index: int
    """Selects a child of the reset seed. The environment gets the seed itself, and shares no numbers with a child."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(self._stream_index,)))
        return self.env.reset(seed=seed, options=options)


class Distractors(_RandomModifier):
    """Add the signals of `process`, which the task ignores. Each controlled signal appends one action.

    Args:
        find_background: Returns a frame's background mask. If given, `render` paints the signals there. Otherwise
            they are appended to the observation.
    """

    _stream_index = 0

    def __init__(
        self,
        env: gymnasium.Env,
        process: DistractorProcess,
        find_background: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        super().__init__(env)
        self._process, self._find_background = process, find_background
        self._task_action_size = spaces.flatdim(env.action_space)
        self.action_space = spaces.Box(-1, 1, (self._task_action_size + process.action_count,))
        if not find_background:
            self.observation_space = _extend_space(env.observation_space, process.count)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        observation, info = super().reset(seed=seed, options=options)
        self._process.reset(self._rng)
        return self._add_signals(observation, info)

    def step(self, action: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action[: self._task_action_size])
        self._process.step(action[self._task_action_size :])
        observation, info = self._add_signals(observation, info)
        return observation, float(reward), terminated, truncated, info

    def render(self) -> Any:
        frame = render_rgb(self.env)
        return self._process.paint_background(frame, self._find_background(frame)) if self._find_background else frame

    def _add_signals(self, observation: np.ndarray, info: dict) -> tuple[np.ndarray, dict]:
        values = self._process.values
        observation = observation if self._find_background else np.concatenate([observation, values])
        return observation, _add_state_part(info, PART, values)


class Background(_RandomModifier):
    """Play one of `clips` behind the scene that `render` returns, at one frame per step.

    Each episode draws its clip, first frame and direction. At either end of the clip, the direction reverses.

    Args:
        clips: RGB frames with the axes (frame, height, width, 3).
        find_transparency: Returns for each pixel of a frame how much of the clip shows there, from 0 to 1.
    """

    _stream_index = 3

    def __init__(
        self, env: gymnasium.Env, clips: Sequence[np.ndarray], find_transparency: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        super().__init__(env)
        self._clips, self._find_transparency = clips, find_transparency
        self._clip, self._phase = clips[0], 0

    @property
    def _period(self) -> int:
        """The steps of playing the clip forwards and back."""
        return max(1, 2 * (len(self._clip) - 1))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        result = super().reset(seed=seed, options=options)
        self._clip = self._clips[int(self._rng.integers(len(self._clips)))]
        self._phase = int(self._rng.integers(self._period))
        return result

    def step(self, action: np.ndarray) -> Any:
        self._phase = (self._phase + 1) % self._period
        return self.env.step(action)

    def render(self) -> Any:
        scene = render_rgb(self.env)
        backdrop = resize_image(self._clip[min(self._phase, self._period - self._phase)], *scene.shape[:2])
        transparency = self._find_transparency(scene).astype(np.float32)[..., None]
        return (transparency * backdrop + (1 - transparency) * scene).round().astype(np.uint8)


class DriftingGoal(_RandomModifier):
    """Append a goal that drifts with standard deviation `std`, and that `observation[follower_index]` must track.

    The goal matters to the task and cannot be controlled.
    """

    _stream_index = 1

    def __init__(self, env: gymnasium.Env, std: float, follower_index: int = 0) -> None:
        super().__init__(env)
        self.position, self._std, self._follower_index = 0.0, std, follower_index
        self.observation_space = _extend_space(env.observation_space, 1)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        observation, info = super().reset(seed=seed, options=options)
        self.position = self._std * self._rng.standard_normal()
        return self._add_goal(observation, info)

    def step(self, action: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        follower = float(observation[self._follower_index])
        info = info | {"true_reward": self.compute_reward(info.get("true_reward", float(reward)), follower)}
        reward = self.compute_reward(float(reward), follower)
        noise = self._std * math.sqrt(1 - _GOAL_POLE**2) * self._rng.standard_normal()
        self.position = _GOAL_POLE * self.position + noise
        observation, info = self._add_goal(observation, info)
        return observation, reward, terminated, truncated, info

    def compute_reward(self, task_reward: float, follower: float) -> float:
        """Return `task_reward` at the goal. Far from it, a positive reward falls to 0 and a negative one doubles."""
        proximity = math.exp(-(((follower - self.position) / (_GOAL_REWARD_WIDTH * self._std)) ** 2) / 2)
        return task_reward - abs(task_reward) * (1 - proximity)

    def _add_goal(self, observation: np.ndarray, info: dict) -> tuple[np.ndarray, dict]:
        goal = np.array([self.position], np.float32)
        return np.concatenate([observation, goal]), _add_state_part(info, "goal", goal)


class RewardNoise(_RandomModifier):
    """Add Gaussian noise of standard deviation `std` to each reward. `info["true_reward"]` has none."""

    _stream_index = 2

    def __init__(self, env: gymnasium.Env, std: float) -> None:
        super().__init__(env)
        self._std = std

    def step(self, action: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        noisy_reward = float(reward) + self._std * self._rng.standard_normal()
        return observation, noisy_reward, terminated, truncated, {"true_reward": reward} | info


class HideEntries(gymnasium.ObservationWrapper):
    """Set the observation to 0 at `indices`."""

    def __init__(self, env: gymnasium.Env, indices: Sequence[int]) -> None:
        super().__init__(env)
        self._indices = list(indices)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        masked = observation.copy()
        masked[self._indices] = 0
        return masked


class RewardTransfer(gymnasium.Wrapper):
    """Switch to a second reward, from the first episode that starts after `transfer_step` environment steps.

    `reset(options={"reward_moved": ...})` selects the reward of one episode regardless of the step count.

    Args:
        compute_reward: Returns the second reward of one environment step. If None, the environment implements the
            second reward itself, and receives the option `reward_moved` at every reset.
    """

    def __init__(self, env: gymnasium.Env, transfer_step: int, compute_reward: Callable[[], float] | None) -> None:
        super().__init__(env)
        self._transfer_step, self._compute_reward = transfer_step, compute_reward
        self._is_moved, self._total_steps, self._episode_steps = False, 0, 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        options = dict(options or {})
        self._is_moved = bool(options.pop("reward_moved", self._total_steps >= self._transfer_step))
        self._episode_steps = 0
        if not self._compute_reward:
            options["reward_moved"] = self._is_moved
        return self.env.reset(seed=seed, options=options or None)

    def step(self, action: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        step_count = info.get("step_count", self._episode_steps + 1) - self._episode_steps
        self._episode_steps += step_count
        self._total_steps += step_count
        if self._is_moved and self._compute_reward:
            reward = step_count * self._compute_reward()
            info = info | {"true_reward": reward}
        return observation, float(reward), terminated, truncated, info


def _extend_space(space: spaces.Space, count: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (spaces.flatdim(space) + count,))


def _add_state_part(info: dict, name: str, values: np.ndarray) -> dict:
    return info | {"state_parts": info.get("state_parts", {}) | {name: values}}
