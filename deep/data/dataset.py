"""`Dataset`: the validated summary of a Minari or NPZ dataset, with a hash of its contents. It imports no torch."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from deep.data.minari_files import find_data_directory, read_minari
from deep.data.npz_files import read_npz
from deep.data.stored import DatasetHeader, StoredEpisode
from deep.envs.images import is_image
from objectives.support.errors import InputError

_DIGEST_LENGTH = 10


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """It holds no transitions, so it is cheap to send to a worker. A transition is one decision."""

    path: Path
    digest: str
    """Of the transitions, whichever way the file stores them."""
    header: DatasetHeader = field(compare=False)
    first_observation: dict[str, np.ndarray] = field(compare=False)
    """By entry. Images are uint8, and everything else is float32."""
    action_range: tuple[tuple[float, ...], tuple[float, ...]]
    """The smallest and the largest value of each action."""
    episode_count: int
    transition_count: int
    timeout_length: int
    """The decisions of the longest episode that did not terminate; 0 if all did."""
    can_terminate: bool
    action_repeat: int = 0
    """The environment steps in a transition; 0 if neither the dataset nor the user has stated them."""

    @property
    def label(self) -> str:
        return f"{self.header.name} ({self.digest})"

    @property
    def row_count(self) -> int:
        """Its observations: each episode has one more than it has transitions."""
        return self.transition_count + self.episode_count

    @property
    def has_images(self) -> bool:
        return any(map(is_image, self.first_observation.values()))

    def iterate_episodes(self) -> Iterator[StoredEpisode]:
        """Yield the validated episodes, and raise `InputError` unless they are those that were scanned."""
        digest, row_count = hashlib.sha256(), 0
        for episode in _open_dataset(self.path)[1]:
            _update_digest(digest, episode)
            if (row_count := row_count + len(episode.actions) + 1) > self.row_count:
                break
            yield episode
        if digest.hexdigest()[:_DIGEST_LENGTH] != self.digest:
            raise InputError(f"The dataset '{self.path}' changed after the command started. Run it again.")


def scan_dataset(source: str | Path) -> Dataset:
    """Read and validate a dataset: an NPZ file, or a Minari dataset by its path or local id."""
    source = Path(source).expanduser()
    if not (path := find_data_directory(source) or (source if source.is_file() else None)):
        raise InputError(
            f"'{source}' is no NPZ file, no directory of a Minari dataset, and no id of a local one. latentbench "
            "downloads nothing: fetch a remote dataset first, with Minari's download command."
        )
    header, episodes = _open_dataset(path)
    digest, first, lengths, timeout_lengths = hashlib.sha256(), dict[str, np.ndarray](), list[int](), list[int]()
    low, high = np.float32(np.inf), np.float32(-np.inf)
    for episode in episodes:
        _update_digest(digest, episode)
        first = first or {entry: rows[0].copy() for entry, rows in episode.observations.items()}
        low, high = np.minimum(low, episode.actions.min(0)), np.maximum(high, episode.actions.max(0))
        lengths.append(len(episode.actions))
        timeout_lengths += [] if episode.terminated else [episode.recorded_length]
    if not lengths:
        raise InputError(f"The dataset '{source}' has no transition with a next observation.")
    return Dataset(
        path=path.absolute(),
        digest=digest.hexdigest()[:_DIGEST_LENGTH],
        header=header,
        first_observation=first,
        action_range=(tuple(np.ravel(low).tolist()), tuple(np.ravel(high).tolist())),
        episode_count=len(lengths),
        transition_count=sum(lengths),
        timeout_length=max(timeout_lengths, default=0),
        can_terminate=len(timeout_lengths) < len(lengths),
        action_repeat=header.settings.get("action_repeat", 0),
    )


def _open_dataset(path: Path) -> tuple[DatasetHeader, Iterator[StoredEpisode]]:
    header, episodes = read_minari(path) if path.is_dir() else read_npz(path)
    return header, (_validate_episode(episode, index, header.name) for index, episode in enumerate(episodes))


def _validate_episode(episode: StoredEpisode, index: int, name: str) -> StoredEpisode:
    """Return the episode with flat actions, and with float32 values except in images."""
    location, length = f"Episode {index} of the dataset '{name}'", len(episode.rewards)
    observation_counts = {len(rows) for rows in episode.observations.values()}
    if len(episode.actions) != length or observation_counts != {length + 1}:
        raise InputError(
            f"{location} has arrays of unequal lengths: {' or '.join(map(str, observation_counts))} observations, "
            f"{len(episode.actions)} actions and {length} rewards. It needs one more observation than the others."
        )
    if episode.actions.dtype.kind != "f":
        raise InputError(f"The agent needs continuous actions, and the dataset '{name}' has {episode.actions.dtype}.")

    def convert_rows(rows: np.ndarray, key: str) -> np.ndarray:
        with np.errstate(over="ignore"):
            converted = np.ascontiguousarray(rows, np.float32)
        if not (is_finite := np.isfinite(converted)).all():
            position = tuple(np.argwhere(~is_finite)[0])
            value = "NaN" if np.isnan(rows[position]) else f"{rows[position]}, which is no finite float32,"
            raise InputError(f"{location} has {value} in its {key} at step {position[0]}. Repair or remove it.")
        return converted

    observations = {
        entry: np.ascontiguousarray(rows) if is_image(rows[0]) else convert_rows(rows, "observations")
        for entry, rows in episode.observations.items()
    }
    actions = convert_rows(episode.actions, "actions").reshape(length, -1)
    return replace(
        episode, observations=observations, actions=actions, rewards=convert_rows(episode.rewards, "rewards")
    )


def _update_digest(digest: "hashlib._Hash", episode: StoredEpisode) -> None:
    shapes = [(entry, rows.shape) for entry, rows in episode.observations.items()]
    digest.update(repr([shapes, episode.actions.shape, episode.terminated]).encode())
    for array in (*episode.observations.values(), episode.actions, episode.rewards):
        digest.update(array.data)
