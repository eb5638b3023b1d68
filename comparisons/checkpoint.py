"""A deep run's checkpoint: one file that is replaced, and a file per replay episode that never is."""

import io
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from comparisons.store.migrations.checkpoints import upgrade_checkpoint
from comparisons.store.records import UNFINISHED, CorruptionError
from comparisons.store.run_directory import RunDirectory
from deep.agent import Agent
from deep.envs import Episode
from objectives.support.errors import InputError
from objectives.support.files import replacing
from objectives.table import Objective

CHECKPOINT_VERSION = 2


def _make_corruption_error(path: Path, error: Exception) -> InputError:
    return CorruptionError(
        f"'{path}' is truncated or corrupt ({type(error).__name__}). Delete the run's directory to redo it."
    )


def save_checkpoint(directory: Path, state: dict[str, Any], new_episodes: Sequence[Episode] = ()) -> None:
    """Episodes go first, so that a checkpoint never names one that is not on disk."""
    for index, episode in enumerate(new_episodes, start=state.get("counts", {}).get("episodes", 0) - len(new_episodes)):
        with replacing(_get_episode_path(directory, index)) as temporary:
            np.savez_compressed(temporary, **vars(episode))
    # Through memory, since torch reports a full disk as a fault of its own.
    torch.save({"format_version": CHECKPOINT_VERSION, **state}, buffer := io.BytesIO())
    with replacing(directory / "checkpoint.pt") as temporary:
        temporary.write_bytes(buffer.getbuffer())


def load_checkpoint(directory: Path) -> dict[str, Any] | None:
    """Its tensors arrive on the CPU, whichever device wrote them."""
    if not (path := directory / "checkpoint.pt").exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch reads past a wrong checksum
                raise zipfile.BadZipFile
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, KeyError, IndexError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise _make_corruption_error(path, error) from error
    if state["format_version"] not in (1, CHECKPOINT_VERSION):
        raise InputError(f"'{path}' has format version {state['format_version']}. Upgrade latentbench to read it.")
    return upgrade_checkpoint(state) if state["format_version"] == 1 else state


def load_episodes(directory: Path, count: int) -> Iterator[Episode]:
    for index in range(count):
        try:
            with np.load(path := _get_episode_path(directory, index), allow_pickle=False) as stored:
                episode = {name: array if array.ndim else array.item() for name, array in stored.items()}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise _make_corruption_error(path, error) from error
        yield Episode(**episode)


def drop_replay(directory: Path) -> None:
    """Keep the agent alone. A longer run then starts afresh."""
    if (state := load_checkpoint(directory)) and "counts" in state:
        save_checkpoint(directory, {"agent": state["agent"]})
    for episode in directory.glob("replay/episode-*.npz"):
        episode.unlink()
    with suppress(OSError):  # it is gone, or holds something of the user's
        (directory / "replay").rmdir()


def load_agent(job: str | Path, device: str = "cpu", objective: Objective | None = None) -> Agent:
    """Return the agent whose scores a run's directory shows, or that of its last checkpoint if it has never finished.

    Args:
        job: The directory of one deep run, under an output directory's `jobs/`.
        device: Where to put the agent.
        objective: The run's objective, needed only to call heads that are modules of its own.
    """
    directory = RunDirectory(Path(job))
    if directory.exists() and directory.read().record.status == UNFINISHED:
        directory = directory.get_last_snapshot()
    if (state := load_checkpoint(directory.path)) is None:
        raise InputError(f"'{job}' has no checkpoint. Name the directory of one deep run, under the output's jobs/.")
    return Agent.from_state_dict(state["agent"], device, objective)


def _get_episode_path(directory: Path, index: int) -> Path:
    return directory / "replay" / f"episode-{index:07d}.npz"
