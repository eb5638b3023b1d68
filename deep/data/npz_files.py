"""Read a dataset in D4RL's layout: arrays with one row for each transition, in the order of time."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from deep.data.stored import DatasetHeader, StoredEpisode, check_transition_count
from objectives.support.errors import InputError

_REQUIRED_KEYS = ("observations", "actions", "rewards", "terminals", "timeouts")


def read_npz(path: Path) -> tuple[DatasetHeader, Iterator[StoredEpisode]]:
    arrays = _load_arrays(path)
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{key} {len(array):,}" for key, array in arrays.items())
        raise InputError(f"The arrays in '{path}' have unequal lengths: {lengths}. Each needs a row per transition.")
    for key in ("rewards", "terminals", "timeouts"):
        if arrays[key].size != len(arrays[key]):
            raise InputError(f"'{key}' in '{path}' must have one number per transition, not {arrays[key].shape[1:]}.")
        arrays[key] = arrays[key].ravel()
        if key != "rewards" and len(invalid := np.flatnonzero((arrays[key] != 0) & (arrays[key] != 1))):
            raise InputError(
                f"'{key}' in '{path}' must be 0 or 1, and is {arrays[key][invalid[0]]} in row {invalid[0]}."
            )
    observations = arrays["observations"]
    if observations.ndim > 3 and observations.dtype != np.uint8:
        raise InputError(f"The images in '{path}' must have the dtype uint8, from 0 to 255, not {observations.dtype}.")
    if (next_shape := arrays.get("next_observations", observations).shape) != observations.shape:
        raise InputError(f"'next_observations' in '{path}' has the shape {next_shape}, not {observations.shape}.")
    return DatasetHeader(path.stem), _split_episodes(path, arrays)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"'{path}' is neither an NPZ file nor a Minari dataset. Write it with numpy.savez.")
    try:
        with np.load(path, allow_pickle=False) as file:
            if missing := [key for key in _REQUIRED_KEYS if key not in file]:
                raise InputError(f"'{path}' lacks the arrays {', '.join(missing)}. It has: {', '.join(file)}.")
            check_transition_count(path.stem, len(np.atleast_1d(file["rewards"])))
            arrays = {key: np.atleast_1d(file[key]) for key in (*_REQUIRED_KEYS, "next_observations") if key in file}
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"'{path}' is corrupt, or has arrays of Python objects ({error}).") from error
    for key, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise InputError(f"'{key}' in '{path}' must hold real numbers, not {array.dtype}.")
    return arrays


def _split_episodes(path: Path, arrays: dict[str, np.ndarray]) -> Iterator[StoredEpisode]:
    """Rows after the last flag count as an episode that timed out."""
    observations, terminals = arrays["observations"], arrays["terminals"]
    stops = np.union1d(np.flatnonzero(np.logical_or(terminals, arrays["timeouts"])) + 1, [len(terminals)]).tolist()
    for start, stop in zip([0, *stops], stops if len(terminals) else [], strict=False):
        frames, terminated = observations[start:stop], bool(terminals[stop - 1])
        if "next_observations" in arrays:
            following = arrays["next_observations"][start:stop]
            matches = np.isclose(following[:-1], frames[1:], rtol=1e-3, atol=1e-6, equal_nan=True)
            if not matches.all():
                raise InputError(
                    f"In '{path}', row {start + np.argwhere(~matches)[0, 0]} of next_observations is not the next row "
                    "of observations. Keep the rows in the order of time, and mark each episode's end in terminals or "
                    "timeouts."
                )
            frames = np.concatenate([frames, following[-1:]])
        elif terminated:  # the last reward matters, and no value target reads the observation after it
            frames = np.concatenate([frames, frames[-1:]])
        if len(frames) > 1:
            rows = slice(start, start + len(frames) - 1)
            yield StoredEpisode(
                {"": frames}, arrays["actions"][rows], arrays["rewards"][rows], terminated, stop - start
            )
