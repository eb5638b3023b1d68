"""Short random rollouts that detect the properties of a user's environment that it does not declare."""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import flatdim

from deep.envs.spec import get_action_bounds

MAX_PROBE_STEPS = 10_000
"""The longest episode whose end is detected."""
_MAX_INTERLEAVED_STEPS = 2_000
_HISTORY_STEPS = 20
_CONFIRMATION_COUNT = 8
"""Repetitions of a difference that rule out an environment's unseeded noise as its cause."""


def never_ends(env: gymnasium.Env) -> bool:
    """Return whether an episode of random actions is still running after `MAX_PROBE_STEPS` steps."""
    bounds, rng = get_action_bounds(env), np.random.default_rng(0)
    with suppress(Exception):  # training reports the error with its context
        env.reset(seed=0)
        actions = (rng.uniform(bounds.low, bounds.high).astype(bounds.dtype) for _ in range(MAX_PROBE_STEPS))
        return not any(any(env.step(action)[2:4]) for action in actions)
    return False


def find_shared_state(create_env: Callable[[], gymnasium.Env]) -> str | None:
    """Return which result of an episode changes when a second instance is stepped in between, or None.

    Args:
        create_env: Returns a new environment with array observations and actions in [-1, 1].
    """
    with suppress(Exception), closing(create_env()) as env, closing(create_env()) as other_env:
        expected = _record_episode(env)
        suspects = list(expected)
        for _ in range(_CONFIRMATION_COUNT):
            interleaved = _record_episode(env, other_env)
            if not (suspects := [name for name in suspects if interleaved[name] != expected[name]]):
                return None
            alone = _record_episode(env)
            if not (suspects := [name for name in suspects if alone[name] == expected[name]]):
                return None
        return suspects[0]
    return None


def depends_on_history(create_env: Callable[[], gymnasium.Env]) -> bool:
    """Return whether a seeded episode is the same in every new instance, but different after an earlier episode."""
    with suppress(Exception):
        expected = None
        for _ in range(_CONFIRMATION_COUNT):
            with closing(create_env()) as env:
                first, second = (_record_episode(env, step_count=_HISTORY_STEPS) for _ in range(2))
            if first == second or first != (expected := expected or first):
                return False
        return True
    return False


def _record_episode(
    env: gymnasium.Env, other_env: gymnasium.Env | None = None, step_count: int = _MAX_INTERLEAVED_STEPS
) -> dict[str, Any]:
    actions = np.random.default_rng(0).uniform(-1, 1, (step_count, flatdim(env.action_space)))
    observations, rewards, other_is_done = [hash(env.reset(seed=0)[0].tobytes())], [], True
    for action in actions.astype(np.float32):
        if other_env:
            if other_is_done:
                other_env.reset(seed=1)
            other_is_done = any(other_env.step(-action)[2:4])
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(hash(observation.tobytes()))
        rewards.append(reward)
        if terminated or truncated:
            break
    return {"length": len(rewards), "rewards": rewards, "observations": observations}
