"""Support for wrappers with running statistics, such as Gymnasium's `NormalizeObservation` and `NormalizeReward`.

They are recognised by an attribute with `mean`, `var`, `count` and `update`, so users' own copies of them work too.
"""

import re
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from deep.envs.adapters import Step
from deep.envs.spec import iterate_layers
from objectives.support.errors import InputError

_MOMENT_NAMES = ("mean", "var", "count")
_REWARD_PATTERN = re.compile(r"(?<![a-z])(ret|returns?|rew|rewards?)(?![a-z])")
"""Matches the attribute names under which wrappers keep the statistics of rewards, such as `return_rms`."""


class _SumRewards(gymnasium.RewardWrapper):
    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.total = 0.0

    def reward(self, reward: Any) -> Any:
        self.total += float(np.sum(reward))
        return reward


class ReportUnnormalisedReward(gymnasium.Wrapper):
    """Put the reward that enters the innermost reward normaliser of `env` into `info["unnormalised_reward"]`.

    Args:
        replace_reward: Whether `step` also returns that reward instead of the normalised one.
    """

    def __init__(self, env: gymnasium.Env, replace_reward: bool) -> None:
        super().__init__(env)
        normaliser = _find_reward_normalisers(env)[-1]
        self._sum = normaliser.env = _SumRewards(normaliser.env)
        self._replace_reward = replace_reward

    def step(self, action: np.ndarray) -> Step:
        self._sum.total = 0.0
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = self._sum.total if self._replace_reward else float(reward)
        return observation, reward, terminated, truncated, info | {"unnormalised_reward": self._sum.total}


def has_normalised_rewards(env: gymnasium.Env) -> bool:
    return bool(_find_reward_normalisers(env))


def has_observation_statistics(statistics: dict[str, Any]) -> bool:
    """Return whether the result of `get_statistics` holds any statistics other than those of rewards."""
    return any(not _REWARD_PATTERN.search(key) for key in statistics)


def freeze_statistics(env: gymnasium.Env) -> None:
    for _, _, moments in _iterate_moments(env):
        moments.update = _ignore_update


def get_statistics(env: gymnasium.Env) -> dict[str, Any]:
    """Return the running statistics of `env` as built-in types; an empty dictionary if it has none."""
    statistics: dict[str, Any] = {}
    for key, (owner, attribute) in _find_attributes(env).items():
        value = getattr(owner, attribute)
        is_numpy = isinstance(value, np.ndarray | np.generic)
        statistics[key] = {"values": value.tolist(), "dtype": str(value.dtype)} if is_numpy else value
    return statistics


def set_statistics(env: gymnasium.Env, statistics: dict[str, Any]) -> None:
    """Load the result of `get_statistics`. An empty dictionary leaves `env` unchanged."""
    attributes = _find_attributes(env)
    if statistics and statistics.keys() != attributes.keys():
        raise InputError(
            f"The agent was trained with the running statistics {list(statistics)}, and this environment has "
            f"{list(attributes)}. Use the same normalisation wrappers as in training."
        )
    for key, value in statistics.items():
        setattr(*attributes[key], np.array(value["values"], value["dtype"]) if isinstance(value, dict) else value)


def _ignore_update(*_: Any, **__: Any) -> None:
    """Replaces the `update` method of frozen statistics."""


def _iterate_moments(env: gymnasium.Env) -> Iterator[tuple[gymnasium.Env, str, Any]]:
    """Yield the layer, the attribute name and the value of each set of running statistics, outermost first."""
    for layer in iterate_layers(env):
        for name, value in vars(layer).items():
            fields = getattr(value, "__dict__", {})
            if all(moment in fields for moment in _MOMENT_NAMES) and hasattr(value, "update"):
                yield layer, name, value


def _find_reward_normalisers(env: gymnasium.Env) -> list[gymnasium.Wrapper]:
    layers = [layer for layer, name, _ in _iterate_moments(env) if _REWARD_PATTERN.search(name)]
    return [layer for layer in layers if isinstance(layer, gymnasium.Wrapper)]


def _find_attributes(env: gymnasium.Env) -> dict[str, tuple[object, str]]:
    """Map the key of each statistic to the object and the attribute that hold it."""
    attributes: dict[str, tuple[object, str]] = {}
    for index, (layer, name, moments) in enumerate(_iterate_moments(env)):
        attributes |= {f"{index}.{name}.{moment}": (moments, moment) for moment in _MOMENT_NAMES}
        if "discounted_reward" in vars(layer):  # `NormalizeReward` carries it from one episode to the next
            attributes[f"{index}.discounted_reward"] = (layer, "discounted_reward")
    return attributes
