"""Read and write datasets through the `minari` package. Nothing is downloaded."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator

from deep.data.stored import DatasetHeader, StoredEpisode, check_transition_count
from deep.envs import EnvSpec, Episode, Task, make_env
from deep.envs.spec import join_path
from deep.settings import TASK_SETTINGS, AgentSettings
from objectives.support.errors import InputError
from objectives.support.files import PARTIAL

_METADATA_FILE, _METADATA_KEY = "metadata.json", "latentbench"
_ENTRY_POINT = f"{__name__}:make_collection_env"
"""Datasets store this name, so it must stay importable."""


def find_data_directory(source: Path) -> Path | None:
    """Return the directory with the metadata of a Minari dataset, given by its path or by its local id."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    candidates = [source / "data", source] if source.exists() else [root / source / "data"]
    candidates += [source.parent] if source.name in (_METADATA_FILE, "main_data.hdf5") else []
    return next((candidate for candidate in candidates if (candidate / _METADATA_FILE).is_file()), None)


@contextmanager
def _convert_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ImportError, OSError, ValueError, LookupError, TypeError, AssertionError, gymnasium.error.Error) as error:
        raise InputError(f"Minari cannot read the dataset '{path}' ({type(error).__name__}: {error}).") from error


def read_minari(path: Path) -> tuple[DatasetHeader, Iterator[StoredEpisode]]:
    """`path` is the result of `find_data_directory`. Episodes are read one at a time."""
    import minari  # only offline runs need it

    with _convert_errors(path):
        metadata = json.loads((path / _METADATA_FILE).read_bytes())
        if not {"observation_space", "action_space"} <= metadata.keys():  # Minari then makes the environment
            _parse_registration(metadata["env_spec"])
        dataset = minari.MinariDataset(path)
        check_transition_count(dataset.id, dataset.total_steps)
        space, bounds, recorded = dataset.action_space, None, metadata.get(_METADATA_KEY, {})
        if not isinstance(space, spaces.Box):
            raise InputError(f"The agent needs continuous actions (a Box of floats); the dataset '{path}' has {space}.")
        if space.is_bounded():
            bounds = tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist())
        env_spec = "" if recorded else metadata.get("eval_env_spec") or metadata.get("env_spec") or ""
        task = f"gym:{json.loads(env_spec)['id']}" if env_spec else recorded.get("task", "")
        header = DatasetHeader(dataset.id, task, env_spec, bounds, recorded.get("settings", {}))

    def iterate_episodes() -> Iterator[StoredEpisode]:
        with _convert_errors(path):
            for episode in dataset.iterate_episodes():
                observations = dict(_iterate_entries(dataset.observation_space, episode.observations, ""))
                if np.any(episode.terminations[:-1]) or np.any(episode.truncations[:-1]):
                    raise InputError(f"Episode {episode.id} of '{path}' goes on after a termination or a truncation.")
                if length := len(episode.rewards):
                    terminated = bool(episode.terminations[-1])
                    yield StoredEpisode(observations, episode.actions, episode.rewards, terminated, length)

    return header, iterate_episodes()


def _iterate_entries(space: spaces.Space, values: Any, path: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the path and the rows of each leaf of `space`. Categories are one-hot encoded, as in an environment."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _iterate_entries(child, values[key], join_path(path, key))
    elif isinstance(space, spaces.Box):
        yield path, np.asarray(values)
    else:
        yield path, np.array([spaces.flatten(space, value) for value in values])


def _parse_registration(env_spec: str) -> Registration:
    """Return the registration in a dataset. A file could name any function, so its entry points must be classes."""
    stored = json.loads(env_spec)
    for key in ("autoreset", "apply_api_compatibility"):  # Gymnasium 1.0 removed them
        stored.pop(key, None)
    registration = Registration.from_json(json.dumps(stored))
    known = {_ENTRY_POINT, *(str(spec.entry_point) for spec in gymnasium.registry.values())}
    for entry_point in (registration.entry_point, *(spec.entry_point for spec in registration.additional_wrappers)):
        creator = None if entry_point in known else load_env_creator(str(entry_point))
        if creator and not (isinstance(creator, type) and issubclass(creator, gymnasium.Env)):
            raise InputError(
                f"The dataset's environment would be made by calling {entry_point}, which is no Gymnasium class and "
                "is not registered. Name the environment with `task`, or set `task=none`."
            )
    return registration


def recover_task(header: DatasetHeader) -> Task:
    """Return the task of a dataset that declares one: its name, if that alone makes the same environment."""
    if not header.env_spec:
        return header.task
    try:
        registration = _parse_registration(header.env_spec)
        gymnasium.make(registration).close()
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot make {header.task}, the environment of the dataset '{header.name}' ({type(error).__name__}: "
            f"{error}). Install it, name it with `task`, or set `task=none` to score held-out predictions instead."
        ) from error
    registration.kwargs.pop("render_mode", None)
    registered, names = gymnasium.registry.get(registration.id), ("entry_point", "kwargs", "max_episode_steps")
    is_registered = registered and all(getattr(registered, name) == getattr(registration, name) for name in names)
    if is_registered and not registration.additional_wrappers:
        return header.task
    return partial(_make_recorded_env, header.env_spec)


def _make_recorded_env(env_spec: str) -> gymnasium.Env:
    return gymnasium.make(_parse_registration(env_spec), disable_env_checker=True)


def make_collection_env(task: str, settings: Mapping[str, Any]) -> gymnasium.Env:
    """Return the environment of a dataset from `write_minari`, for Minari's `recover_environment`."""
    return make_env(task, AgentSettings(**settings), training=False)


def write_minari(
    path: Path, episodes: Iterable[Episode], spec: EnvSpec, task: str, settings: AgentSettings, algorithm: str
) -> None:
    """Write `episodes` as the agent sees them, without loss, to the new directory `path`.

    Args:
        task: The name from which the environment can be made again, or "".
        algorithm: How the actions were chosen.
    """
    import minari  # only offline runs need it
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    def convert_episode(episode: Episode) -> EpisodeBuffer:
        is_last = np.arange(1, len(episode.actions) + 1) == len(episode.actions)
        ends = {"terminations": is_last & episode.terminated, "truncations": is_last & (not episode.terminated)}
        arrays = {"observations": episode.observations, "actions": episode.actions, "rewards": episode.rewards}
        return EpisodeBuffer(**(arrays | ends))

    name = re.sub(r"[^-\w]+", "-", path.absolute().name)
    dataset_id = name if re.search(r".-v\d+$", name) else f"{name}-v0"
    recorded = {"task": task, "settings": {key: getattr(settings, key) for key in TASK_SETTINGS}}
    registration = Registration(f"latentbench/{dataset_id}", _ENTRY_POINT, kwargs=recorded, disable_env_checker=True)
    observation_space = (
        spaces.Box(0, 255, spec.shape, np.uint8) if spec.is_pixels else spaces.Box(-np.inf, np.inf, spec.shape)
    )
    action_space = spaces.Box(-1, 1, (spec.action_size,))
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as temporary:
        (directory := Path(temporary, "dataset")).mkdir()
        storage = MinariStorage.new(
            directory / "data", observation_space, action_space, registration if task else None, jpeg_encoding=False
        )
        storage.update_episodes(map(convert_episode, episodes))
        metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__, "algorithm_name": algorithm}
        storage.update_metadata(metadata | {_METADATA_KEY: recorded})
        directory.rename(path)
