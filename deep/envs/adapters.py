"""Wrappers that give any Gymnasium environment the interface that an agent expects. None changes the task."""

import math
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from deep.envs.control_suite import ControlSuiteEnv
from deep.envs.spec import EnvSpec, rescale_action
from objectives.support.errors import InputError

Step = tuple[Any, float, bool, bool, dict[str, Any]]
"""The observation, reward, terminated, truncated and info."""


class EnvError(RuntimeError):
    """A failure of the environment. Unlike a FloatingPointError, it is not a divergence of the run."""


def check_finite(value: np.ndarray | float, description: str, step_count: int) -> None:
    """Raise FloatingPointError if `value` overflowed, as when an agent destabilises a plant, and EnvError for NaN."""
    if math.isfinite(value) if isinstance(value, float) else np.isfinite(value).all():
        return
    if np.isinf(value).any():
        raise FloatingPointError(f"The environment returned {description} that is infinite at step {step_count}.")
    raise EnvError(f"The environment returned {description} that is NaN at step {step_count}.")


class CheckApi(gymnasium.Wrapper):
    """Raise InputError where `reset` or `step` break Gymnasium's API, and return the reward and flags as built-ins."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        result = self.env.reset(seed=seed, **({"options": options} if options else {}))
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError("The environment's reset must return two values: the observation and a dictionary.")
        return result

    def step(self, action: np.ndarray) -> Step:
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except ValueError as error:
            if "(expected 5, got 4)" not in str(error):  # raised here, or by an inner wrapper
                raise
            raise InputError(
                "The environment's step returned four values, as in the old Gym. It must return five: the "
                "observation, the reward, terminated, truncated and a dictionary."
            ) from error
        try:
            return observation, float(np.asarray(reward).item()), bool(terminated), bool(truncated), info
        except (TypeError, ValueError) as error:
            raise InputError(
                "The environment's reward, terminated and truncated must be one number each, not "
                f"{reward!r}, {terminated!r} and {truncated!r}."
            ) from error


class ActionRepeat(gymnasium.Wrapper):
    """Apply each action `repeat` times, sum the rewards, and truncate the episode after `step_limit` steps.

    `info["step_count"]` counts the episode's steps before repetition. `info["true_reward"]` is the reward that
    returns are reported in, which later wrappers leave free of noise.

    Args:
        cut_warning: A warning to issue if `step_limit` ends an episode that the environment would have continued.
    """

    def __init__(self, env: gymnasium.Env, repeat: int, step_limit: int, cut_warning: str = "") -> None:
        super().__init__(env)
        self.step_limit = step_limit
        self._repeat, self._cut_warning, self._step_count = repeat, cut_warning, 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        self._step_count = 0
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, info | {"step_count": 0}

    def step(self, action: np.ndarray) -> Step:
        count = max(1, min(self._repeat, self.step_limit - self._step_count))
        repeat_step = self.env.repeat_step if isinstance(self.env, ControlSuiteEnv) else self._repeat_step
        observation, reward, terminated, truncated, info, count = repeat_step(action, count)
        self._step_count += count
        check_finite(reward, "a reward", self._step_count)
        if self._step_count >= self.step_limit and not truncated:
            truncated = True
            if self._cut_warning and not terminated:
                warnings.warn(self._cut_warning, stacklevel=1)
        true_reward = info.get("unnormalised_reward", reward)
        info = info | {"step_count": self._step_count, "true_reward": true_reward}
        return observation, reward, terminated, truncated, info

    def _repeat_step(self, action: np.ndarray, count: int) -> tuple[Any, float, bool, bool, dict, int]:
        total, unnormalised_total, step_count, terminated, truncated = 0.0, 0.0, 0, False, False
        while step_count < count and not (terminated or truncated):
            # An environment may modify its argument in place, so each step gets a copy.
            observation, reward, terminated, truncated, info = self.env.step(action.copy())
            total += float(reward)
            unnormalised_total += info.get("unnormalised_reward", reward)
            step_count += 1
        info = info | {"unnormalised_reward": unnormalised_total}
        return observation, total, terminated, truncated, info, step_count


class NormaliseAction(gymnasium.ActionWrapper):
    """Accept flat actions in [-1, 1], and pass them on with the bounds, shape and dtype in `env_spec`."""

    def __init__(self, env: gymnasium.Env, env_spec: EnvSpec) -> None:
        super().__init__(env)
        self._env_spec = env_spec
        self.action_space = spaces.Box(-1, 1, (len(env_spec.action_low),))

    def action(self, action: np.ndarray) -> np.ndarray:
        return rescale_action(action, self._env_spec)


class RecordState(gymnasium.Wrapper):
    """The outermost wrapper. It holds the `EnvSpec`, and concatenates `info["state_parts"]` into `info["state"]`.

    Args:
        episode_steps: The environment steps of every episode, or None if they may vary.
    """

    def __init__(self, env: gymnasium.Env, env_spec: EnvSpec, episode_steps: int | None) -> None:
        super().__init__(env)
        self.env_spec, self.episode_steps = env_spec, episode_steps
        self.state_parts: dict[str, np.ndarray] = {}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._add_state(info)

    def step(self, action: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, float(reward), terminated, truncated, self._add_state(info)

    def _add_state(self, info: dict) -> dict:
        self.state_parts = info["state_parts"]
        return info | {"state": np.concatenate(list(self.state_parts.values()), axis=None, dtype=np.float32)}


class GlobalGenerators:
    """A private state of the global generators of NumPy, Python and, if it is loaded, torch on the CPU."""

    def __init__(self, seed: int) -> None:
        # All three are Mersenne Twisters, which would give related numbers from one seed.
        numpy_seed, python_seed, self._torch_seed = np.random.SeedSequence([seed, 1]).generate_state(3).tolist()
        self._states: dict[str, Any] = {
            "numpy": np.random.RandomState(numpy_seed).get_state(),
            "python": random.Random(python_seed).getstate(),
        }

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Install the private state, and restore the caller's on exit."""
        accessors: dict[str, tuple[Any, Any]] = {
            "numpy": (np.random.get_state, np.random.set_state),
            "python": (random.getstate, random.setstate),
        }
        if torch := sys.modules.get("torch"):
            accessors["torch"] = (torch.get_rng_state, torch.set_rng_state)
            if "torch" not in self._states:
                self._states["torch"] = torch.Generator().manual_seed(self._torch_seed).get_state()
        caller_states = {name: get_state() for name, (get_state, _) in accessors.items()}
        for name, (_, set_state) in accessors.items():
            set_state(self._states[name])
        try:
            yield
        finally:
            for name, (get_state, set_state) in accessors.items():
                self._states[name] = get_state()
                set_state(caller_states[name])


class IsolateGlobalGenerators(gymnasium.Wrapper):
    """Give an environment that draws from global generators its own copy of them, seeded by `reset`."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._generators = GlobalGenerators(0)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self._generators = GlobalGenerators(seed)
        with self._generators.activate():
            return self.env.reset(seed=seed, options=options)

    def step(self, action: np.ndarray) -> Any:
        with self._generators.activate():
            return self.env.step(action)

    def render(self) -> Any:
        with self._generators.activate():
            return self.env.render()
