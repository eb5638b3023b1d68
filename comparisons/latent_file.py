"""Read and validate a file of latent states, true states and actions that another program wrote."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from lqg.files.arrays import check_file, read_variables
from objectives.support.errors import InputError
from objectives.trajectory_diagnostics import LatentTrajectories
from reports.data import group_by

MAX_SIZE = 2048
"""Of a latent state, a true state or an action."""
MAX_PART_COUNT = 12
_MIN_ROW_COUNT, _MIN_ROWS_PER_LATENT = 20, 5
"""With fewer rows a probe overfits, and a sound latent state would appear to have collapsed."""
_END_FLAGS = ("terminals", "timeouts")
_KEYS = ("latents", "states", "actions", "episodes", "state_names", *_END_FLAGS)


def read_latent_file(path: Path) -> LatentTrajectories:
    """Return the file's trajectories. Its arrays have the axes (step, size), or all (episode, step, size)."""
    check_file(path, "latent state", (".npz",))
    arrays = {key.strip().lower(): value for key, value in read_variables(path)}
    if missing := [key for key in _KEYS[:2] if key not in arrays]:
        raise InputError(
            f"'{path.name}' has no array '{missing[0]}', only {list(arrays)}. Write it with "
            "np.savez(file, latents=..., states=..., actions=...)."
        )
    if ignored := [key for key in arrays if key not in _KEYS]:
        logging.getLogger(__name__).warning(f"Ignored in '{path.name}': {', '.join(ignored)}.")
    if not 1 <= np.ndim(arrays["latents"]) <= 3:
        raise InputError(f"'latents' has the shape {np.shape(arrays['latents'])}. Flatten it to (steps, size).")
    axis_count = 2 if arrays["latents"].ndim == 3 else 1
    latents, states = (_validate_array(key, arrays[key], axis_count) for key in _KEYS[:2])
    shape = latents.shape[:-1]
    _check_length("states", states.shape[:-1], [shape])
    if (row_count := int(np.prod(shape))) < (needed := max(_MIN_ROW_COUNT, _MIN_ROWS_PER_LATENT * latents.shape[-1])):
        raise InputError(
            f"'latents' has {row_count:,} rows, and probes of {latents.shape[-1]:,} latent dimensions need {needed:,}. "
            "Record more steps, with one row for each."
        )
    episodes = _find_episodes(arrays, shape)
    order = np.argsort(episodes, kind="stable")  # the rows of a vector environment's episodes are interleaved
    latents, states = (array.reshape(row_count, -1)[order] for array in (latents, states))
    if not np.ptp(states, axis=0).any():
        raise InputError("'states' is constant, so there is nothing to probe.")
    parts = _group_columns(arrays.get("state_names"), states.shape[1])
    actions = _align_actions(arrays["actions"], shape, episodes, order) if "actions" in arrays else None
    return LatentTrajectories(latents, states, parts, episodes[order], actions)


def _validate_array(key: str, value: Any, axis_count: int) -> np.ndarray:
    """Return `value` as floats with `axis_count` leading axes and one for its size."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or not array.size or array.ndim - axis_count not in (0, 1):
        axes = "(steps, size)" if axis_count == 1 else "(episodes, steps, size)"
        raise InputError(f"'{key}' must be real numbers of the shape {axes}, not {array.dtype} of {array.shape}.")
    array = array.reshape(*array.shape[:axis_count], -1).astype(np.promote_types(array.dtype, np.float32), copy=False)
    if array.shape[-1] > MAX_SIZE:
        raise InputError(f"'{key}' has the shape {array.shape}. Its last axis is the size, limited to {MAX_SIZE:,}.")
    if not (is_finite := np.isfinite(array)).all():
        index = tuple(map(int, np.unravel_index(is_finite.argmin(), array.shape)))
        raise InputError(f"'{key}' has NaN or infinite values, first at the index {index}. Remove those episodes.")
    return array


def _check_length(key: str, actual: tuple[int, ...], allowed: list[tuple[int, ...]]) -> None:
    if actual not in allowed:
        lengths = [" × ".join(f"{length:,}" for length in shape) for shape in (actual, *allowed)]
        raise InputError(
            f"The arrays have unequal lengths: '{key}' has {lengths[0]} rows, and 'latents' has {lengths[1]}. "
            f"'{key}' needs {' or '.join(lengths[1:])}."
        )


def _find_episodes(arrays: dict[str, Any], shape: tuple[int, ...]) -> np.ndarray:
    """Return the index of each row's episode."""
    markers = {key: _validate_array(key, arrays[key], len(shape)) for key in ("episodes", *_END_FLAGS) if key in arrays}
    for key, marker in markers.items():
        _check_length(key, marker.shape if marker.shape[-1] > 1 else marker.shape[:-1], [shape])
    if "episodes" in markers:
        if arrays["episodes"].dtype == bool:
            raise InputError("'episodes' must number each row's episode. Name flags 'terminals' or 'timeouts'.")
        return np.unique(arrays["episodes"].ravel(), return_inverse=True)[1]
    is_last = np.zeros(shape, bool)
    is_last[..., -1] = True
    for marker in markers.values():
        is_last |= marker[..., 0] != 0
    return np.cumsum(is_last) - is_last.ravel()


def _align_actions(value: Any, shape: tuple[int, ...], episodes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return an action for each transition. The file may omit the action at the last row of each episode."""
    actions, has_successor = _validate_array("actions", value, len(shape)), np.diff(episodes[order], append=-1) == 0
    allowed, transition_count = [shape], int(has_successor.sum())
    short_shape = (shape[0], shape[1] - 1) if len(shape) == 2 else (transition_count,)
    if np.prod(short_shape) == transition_count and (np.diff(episodes) >= 0).all():
        allowed.append(short_shape)
    _check_length("actions", actions.shape[:-1], allowed)
    actions = actions.reshape(-1, actions.shape[-1])
    return actions[order][has_successor] if len(actions) == len(order) else actions


def _group_columns(names: np.ndarray | None, column_count: int) -> dict[str, list[int]]:
    """Columns of one name form one part. Without names each column is one, unless there are too many."""
    if names is None:
        labels = [f"state[{index}]" if column_count <= MAX_PART_COUNT else "state" for index in range(column_count)]
    elif names.dtype.kind not in "SU" or names.shape != (column_count,):
        raise InputError(f"'state_names' must be {column_count} strings, one for each column of 'states'.")
    else:
        labels = [name.decode(errors="replace") if isinstance(name, bytes) else name for name in names.tolist()]
    if len(parts := group_by(range(column_count), labels.__getitem__)) > MAX_PART_COUNT:
        raise InputError(
            f"'state_names' has {len(parts)} different names, past the limit of {MAX_PART_COUNT}. "
            "Give related columns one name, and they are probed together."
        )
    return parts
