"""A dataset beside a task: check that it belongs to the task, and convert its episodes to what the agent reads."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from deep.data.dataset import Dataset
from deep.data.stored import StoredEpisode
from deep.envs import EnvSpec, Episode, convert_observation, get_env_spec, get_step_limit, normalisation
from deep.envs.adapters import Step
from deep.envs.images import is_image
from deep.settings import AgentSettings
from objectives.support.errors import InputError

_MIN_SPLIT_TRANSITIONS = 200
_BOUND_TOLERANCE = 1e-5
"""As a fraction of an action's range. It allows for rounding to float32."""


class PlaceholderEnv(gymnasium.Env):
    """The task of a dataset that has no environment. It has the dataset's spaces, and repeats its first observation.

    It gives the agent its sizes, and lets an update be timed. No score comes from it.
    """

    def __init__(self, dataset: Dataset) -> None:
        entries = {
            entry: spaces.Box(0, 255, x.shape, np.uint8) if is_image(x) else spaces.Box(-np.inf, np.inf, x.shape)
            for entry, x in dataset.first_observation.items()
        }
        self._observation = dataset.first_observation.get("", dataset.first_observation)
        self.observation_space = entries[""] if "" in entries else spaces.Dict(list(entries.items()))
        low, high = np.array(dataset.header.action_bounds or dataset.action_range, np.float32)
        self.action_space = spaces.Box(low - (low == high), high + (low == high))
        self.metadata = {"terminates": dataset.can_terminate, "episode_steps": 10, "self_contained": True}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        return self._observation, {}

    def step(self, action: np.ndarray) -> Step:
        return self._observation, 0.0, False, False, {}


def check_dataset(dataset: Dataset, env: gymnasium.Env, settings: AgentSettings) -> None:
    """Raise `InputError` unless `dataset` could have come from `env`, the result of `make_env` with `settings`."""
    spec, subject = get_env_spec(env), f"The dataset '{dataset.header.name}'"
    if mismatch := _describe_mismatch(dataset, env):
        raise InputError(f"{subject} is of another task: it has {mismatch}. Check `task` and its modifiers.")
    (low, high), (smallest, largest) = _get_action_bounds(dataset, spec), np.array(dataset.action_range)
    margin = _BOUND_TOLERANCE * (high - low)
    for index in np.flatnonzero((smallest < low - margin) | (largest > high + margin)):
        raise InputError(
            f"{subject} has actions outside the task's bounds: action {index} ranges from {smallest[index]:.6g} to "
            f"{largest[index]:.6g}, and the task allows {low[index]:.6g} to {high[index]:.6g}. Store the actions "
            "that the environment applied, in its own units."
        )
    if dataset.can_terminate and not spec.can_terminate:
        raise InputError(f"{subject} has terminal states, and the task has none. Mark a time limit as a timeout.")
    if normalisation.has_observation_statistics(normalisation.get_statistics(env)):
        raise InputError(
            f"The task normalises its observations with running statistics, which the dataset '{dataset.header.name}' "
            "lacks. Use a dataset and a `task` without that wrapper, or set `task=none`."
        )
    if not isinstance(env.unwrapped, PlaceholderEnv):
        _check_action_repeat(dataset, get_step_limit(env), settings.action_repeat)
    elif dataset.transition_count < _MIN_SPLIT_TRANSITIONS:
        raise InputError(
            f"{subject} has {dataset.transition_count} transitions, and held-out errors need {_MIN_SPLIT_TRANSITIONS}."
        )


def _describe_mismatch(dataset: Dataset, env: gymnasium.Env) -> str | None:
    spec, first, header = get_env_spec(env), dataset.first_observation, dataset.header
    names = spec.entries if spec.is_pixels else _get_entry_order(env)
    size = sum(value.size for value in first.values() if not is_image(value))
    expected_size = spec.vector_size if spec.is_pixels else spec.shape[0]
    if dataset.has_images != spec.is_pixels:
        return "images, and the agent reads states" if dataset.has_images else "states, and the agent reads pixels"
    if names and "" not in first and set(names) != set(first):
        return f"the observation entries {list(first)}, and the task {list(names)}"
    if size != expected_size and not _is_converted(first, spec):
        return f"observations of {size} numbers, and the task {expected_size}"
    if len(dataset.action_range[0]) != spec.action_size:
        return f"actions of {len(dataset.action_range[0])} numbers, and the task {spec.action_size}"
    bounds = _get_action_bounds(dataset, spec)
    if header.action_bounds and not np.allclose(header.action_bounds, bounds):
        return f"the action bounds {np.array(header.action_bounds).tolist()}, and the task {bounds.tolist()}"
    return None


def _check_action_repeat(dataset: Dataset, step_limit: int, action_repeat: int) -> None:
    """An agent that holds its actions longer than the dataset did would plan with a wrong model, without any error."""
    length, expected_length = dataset.timeout_length, math.ceil(step_limit / action_repeat)
    is_stated = bool(dataset.action_repeat)
    if length and length != expected_length and (not is_stated or length > expected_length < step_limit):
        raise InputError(
            f"The episodes of the dataset '{dataset.header.name}' have up to {length:,} transitions. With "
            f"`action_repeat={action_repeat}`, those of the task have {expected_length:,}. State the environment steps "
            f"in one transition: whole episodes would mean `action_repeat={math.ceil(step_limit / length)}`."
        )


def _get_entry_order(env: gymnasium.Env) -> Sequence[str]:
    return get_env_spec(env).entries or tuple(env.metadata.get("entries", ()))


def _is_converted(observation: dict[str, np.ndarray], spec: EnvSpec) -> bool:
    """Whether a pixel observation is already the array that the agent stores."""
    return spec.is_pixels and "" in observation and observation[""].shape == spec.shape


def _get_action_bounds(dataset: Dataset, spec: EnvSpec) -> np.ndarray:
    """Return the task's lower and upper bounds, in the units of the dataset."""
    bounds = np.repeat([[-1.0], [1.0]], spec.action_size, axis=1)
    if not dataset.header.settings:
        bounds[:, : len(spec.action_low)] = spec.action_low, spec.action_high
    return bounds


def convert_episodes(dataset: Dataset, env: gymnasium.Env, settings: AgentSettings) -> Iterator[Episode]:
    """Yield the episodes of a dataset that `check_dataset` accepts, as if the agent had played them in `env`."""
    spec, first = get_env_spec(env), dataset.first_observation
    order = names if set(names := _get_entry_order(env)) == set(first) else list(first)
    low, high = _get_action_bounds(dataset, spec)
    centre, radius = (high + low) / 2, np.where(high > low, (high - low) / 2, 1)
    image_spec = replace(spec, entries=(), categories=())

    def convert_observations(episode: StoredEpisode) -> np.ndarray:
        entries = [episode.observations[entry] for entry in order]
        if _is_converted(first, spec):
            return entries[0]
        if spec.is_pixels:
            steps = (dict(zip(order, values, strict=True)) for values in zip(*entries, strict=True))
            return np.stack([convert_observation(step, image_spec) for step in steps])
        states = np.concatenate([rows.reshape(len(rows), -1) for rows in entries], axis=1)
        states[:, list(spec.hidden)] = 0
        return states

    for episode in dataset.iterate_episodes():
        actions = ((episode.actions - centre) / radius).clip(-1, 1).astype(np.float32)
        steps = len(actions) * settings.action_repeat
        yield Episode(convert_observations(episode), actions, episode.rewards, episode.terminated, steps)
