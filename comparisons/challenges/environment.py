"""A challenge as a Gymnasium environment for any agent. This module does not import torch."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from comparisons.challenges.custom_tasks import CustomEnv, CustomPlant
from comparisons.challenges.planning import ChallengeSetup
from comparisons.planning import bridge
from comparisons.tasks import EnvTask
from deep import envs
from deep.envs.adapters import Step
from deep.settings import AgentSettings
from objectives.support.errors import InputError, unknown

DEEP_SETTINGS = ("bridge", "dmc")
_BOUND_TOLERANCE = 1e-5
"""For the rounding of an agent that rescales its actions in float32."""
_MAX_SEED = 2**32 - 1
"""The largest that dm_control accepts."""


class ActionError(InputError):
    """An agent's action does not fit the action space."""


def validate_action(action: Any, space: spaces.Space) -> np.ndarray:
    """Return `action` as a float32 vector in [-1, 1]. A value that is not finite raises `FloatingPointError`."""
    size = spaces.flatdim(space)
    try:
        if action is None:  # NumPy would convert it to NaN
            raise TypeError("it is None")
        vector = np.array(action, np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ActionError(
            f"The agent's action must be an array of shape ({size},), not a {type(action).__name__} ({error}). "
            "Return the action alone, as a NumPy array."
        ) from error
    if vector.size != size:
        raise ActionError(f"The agent's action has the shape {vector.shape}, and `env.action_space` has ({size},).")
    if not np.isfinite(vector).all():
        raise FloatingPointError(f"The agent's action {vector} is NaN or infinite.")
    if np.abs(vector).max() > 1 + _BOUND_TOLERANCE:
        raise ActionError(f"The agent's action {vector} is outside the bounds [-1, 1]. Clip or rescale it.")
    return vector.reshape(size).clip(-1, 1)


class ChallengeEnv(gymnasium.Env):
    """`task` with the modifiers in `settings`. One `step` is one decision, held for `settings.action_repeat` steps.

    It is not a `Wrapper`, so `unwrapped` keeps the modifiers. In training, `info` is empty: the true reward and
    state would undo the challenge.

    Attributes:
        step_budget: The calls of `step` that make `env_steps` environment steps.
    """

    def __init__(self, task: envs.Task, settings: AgentSettings, training: bool, env_steps: int) -> None:
        self._env, self._training = envs.make_env(task, settings, training=training), training
        self._needs_reset, self._is_closed = True, False
        self.observation_space, self.action_space = self._env.observation_space, self._env.action_space
        self.metadata = {"render_modes": []}
        self.step_budget = math.ceil(env_steps / settings.action_repeat)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is None or seed > _MAX_SEED:  # otherwise unseeded instances of a DeepMind Control task start alike
            seed = int(self.np_random.integers(_MAX_SEED))
        observation, info = self._env.reset(seed=seed, options=options)
        self._needs_reset = False
        return observation, self._filter_info(info)

    def step(self, action: Any) -> Step:
        if self._needs_reset:
            raise gymnasium.error.ResetNeeded("No episode is running. Call `env.reset()` before `env.step(action)`.")
        observation, reward, terminated, truncated, info = self._env.step(validate_action(action, self.action_space))
        self._needs_reset = terminated or truncated
        return observation, float(reward), terminated, truncated, self._filter_info(info)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._env.close()

    def _filter_info(self, info: dict) -> dict:
        return {} if self._training else {"state": info["state"]}


def resolve_challenge(challenge: str, setting: str, task: Any = None) -> tuple[envs.Task, AgentSettings, int]:
    """Return the task, its settings and the budget in environment steps. The arguments are those of `make_env`."""
    if setting not in DEEP_SETTINGS:
        raise unknown("setting for an environment:", str(setting), DEEP_SETTINGS)
    setup = ChallengeSetup(setting, challenge, {})
    if task is not None and not (isinstance(task, str) and task == setup.task):
        label = str(task) if isinstance(task, str | Path) else "task"
        custom = CustomPlant(label, task) if setting == "bridge" else CustomEnv(EnvTask.resolve(label, task, False))
        setup = replace(setup, custom_task=custom)
    env_task = bridge.make_env_factory(setup.plant, setup.values) if setting == "bridge" else setup.env_task.load()
    return env_task, setup.agent_settings, setup.values["steps"]


def create_challenge_env(
    challenge: str, setting: str = "dmc", task: Any = None, training: bool = True, render_mode: None = None
) -> ChallengeEnv:
    """The entry point of the registered ids."""
    if render_mode is not None:  # libraries that request a mode by default retry without one on TypeError
        raise TypeError(f"A challenge does not render, so `render_mode` must be None, not {render_mode!r}")
    env_task, settings, env_steps = resolve_challenge(challenge, setting, task)
    return ChallengeEnv(env_task, settings, training, env_steps)
