"""`EnvSpec`: the sizes and conventions of an environment that an agent needs, inferred from its spaces."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import ClipAction

from deep.envs.images import convert_to_rgb, is_image
from deep.settings import FRAME_STACK, AgentSettings
from objectives.support.errors import InputError, unknown

MAX_STATE_SIZE = 20_000
RGB_PLANES = 3
_MAX_ACTION_BOUND = 1e10
"""MuJoCo reports a missing bound as this value."""
_RENAMED_KEYS = {"can_end": "can_terminate", "toys": "distractor_action_count", "frames": "frame_count"}
"""The keys of formats 1 and 2, with the fields that replace them."""


@dataclass(frozen=True)
class EnvSpec:
    """What an agent must know about an environment. It holds only built-in types, so a checkpoint can store it."""

    shape: tuple[int, ...]
    """Of one stored observation: (size,) of float32 for states, (planes, side, side) of uint8 for pixels."""
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    action_shape: tuple[int, ...]
    can_terminate: bool
    """Whether an episode can terminate before its time limit."""
    entries: tuple[str, ...] = ()
    """The keys of a dictionary observation in flattening order. Nested keys are joined by "/"."""
    newest: tuple[int, ...] = ()
    """For a state that holds a history, the indices of its newest observation. Empty means all indices."""
    past_actions: tuple[int, ...] = ()
    """The indices of the past actions that a state shows, oldest first."""
    hidden: tuple[int, ...] = ()
    """The indices of a state that the agent reads as 0."""
    distractor_action_count: int = 0
    """Actions that follow the task's own, and move the controlled distractors."""
    frame_count: int = 0
    """Consecutive observations that the encoder reads. 0 is replaced by the default for this kind of observation."""
    action_dtype: str = "float32"
    vector_size: int = 0
    """Numbers observed beside an image. The bytes of their float32 values fill the planes after the first three."""
    categories: tuple[tuple[str, int, int], ...] = ()
    """The key, first value and number of values of each Discrete entry, which is one-hot encoded."""

    def __post_init__(self) -> None:
        if not self.frame_count:
            object.__setattr__(self, "frame_count", FRAME_STACK if self.is_pixels or self.hidden else 1)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Return the spec for the result of `asdict`, from a checkpoint of any format."""
        values = {_RENAMED_KEYS.get(key, key): value for key, value in stored.items()}
        values["entries"] = tuple(map(str, values.get("entries", ())))
        return cls(**values)

    @property
    def action_size(self) -> int:
        return len(self.action_low) + self.distractor_action_count

    @property
    def is_pixels(self) -> bool:
        return len(self.shape) == 3

    @property
    def target_size(self) -> int:
        """The length of a reconstruction target: the RGB frame, or the newest observation of a state."""
        return RGB_PLANES * math.prod(self.shape[1:]) if self.is_pixels else len(self.newest) or self.shape[0]


def rescale_action(action: np.ndarray, spec: EnvSpec) -> np.ndarray:
    """Map `action` from [-1, 1] to the environment's bounds, shape and dtype, and drop the distractors' actions."""
    low, high, centre, radius = _compute_action_range(spec.action_low, spec.action_high, spec.action_dtype)
    scaled = np.minimum(np.maximum(centre + action[: len(low)] * radius, low), high)
    return scaled.astype(spec.action_dtype).reshape(spec.action_shape)


@lru_cache(maxsize=16)
def _compute_action_range(lows: tuple[float, ...], highs: tuple[float, ...], dtype: str) -> tuple[np.ndarray, ...]:
    low, high = np.array([lows, highs], np.promote_types(dtype, np.float32))
    return low, high, (high + low) / 2, (high - low) / 2


def iterate_layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Yield `env` and each environment that it wraps, from the outermost to the unwrapped one."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def get_leaf_spaces(space: spaces.Space, path: str = "") -> dict[str, spaces.Space]:
    """Map the path of each leaf of nested Dict and Tuple spaces to that leaf, in flattening order."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {path: space}
    leaves: dict[str, spaces.Space] = {}
    for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        leaves |= get_leaf_spaces(child, join_path(path, key))
    return leaves


def join_path(path: str, key: object) -> str:
    return f"{path}/{key!s}" if path else str(key)


def get_vector_size(space: spaces.Space) -> int:
    """Return the flattened size of `space` without its images."""
    return sum(spaces.flatdim(leaf) for leaf in get_leaf_spaces(space).values() if not is_image(leaf))


def contains_image(space: spaces.Space) -> bool:
    return any(map(is_image, get_leaf_spaces(space).values()))


def get_entry_indices(space: spaces.Space) -> dict[str, np.ndarray]:
    """Map each top-level entry of `space` to its indices in the flattened vector, which excludes images."""
    entries = space.spaces if isinstance(space, spaces.Dict) else {"observation": space}
    return assign_indices({str(key): size for key, entry in entries.items() if (size := get_vector_size(entry))})


def assign_indices(sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Map each key to consecutive indices, as many as its size."""
    ends = np.cumsum(list(sizes.values()))
    return {key: np.arange(end - size, end) for (key, size), end in zip(sizes.items(), ends, strict=True)}


def get_action_bounds(env: gymnasium.Env) -> spaces.Box:
    """Return the bounded action space of `env`. `ClipAction` declares infinite bounds, so its inner ones are used."""
    space = env.action_space
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise InputError(f"The agent needs continuous actions (a Box of floats); this task has {space}.")
    for layer in iterate_layers(env):
        inner = layer.action_space
        if isinstance(inner, spaces.Box) and float(np.abs([inner.low, inner.high]).max()) < _MAX_ACTION_BOUND:
            return inner
        inherits_space = isinstance(layer, gymnasium.Wrapper) and inner is layer.env.action_space
        if not isinstance(layer, ClipAction) and (isinstance(layer, gymnasium.ActionWrapper) or not inherits_space):
            break
    remedy = "Give the Box finite bounds"
    if any(isinstance(layer, ClipAction) for layer in iterate_layers(env)):
        remedy += ", and remove the ClipAction wrapper, which replaces them with infinite ones"
    raise InputError(f"The agent needs bounded actions; this task has {space}. {remedy}.")


def infer_env_spec(env: gymnasium.Env, settings: AgentSettings) -> EnvSpec:
    """Return the spec of the unmodified environment `env` after the modifiers in `settings` are applied."""
    bounds, space = get_action_bounds(env), env.observation_space
    if not space.is_np_flattenable:
        raise InputError(f"The agent needs observations of a fixed size; this task has {space}.")
    leaves = get_leaf_spaces(space)
    for leaf in leaves.values():
        if isinstance(leaf, spaces.Box) and is_image(leaf):
            convert_to_rgb(leaf.low)  # refuses a stack of frames
    is_pixels, own_size = settings.obs == "pixels" or contains_image(space), get_vector_size(space)
    vector_size = own_size if contains_image(space) else 0
    size = vector_size if is_pixels else own_size + bool(settings.goal) + settings.distractors
    if size > MAX_STATE_SIZE:
        raise InputError(
            f"A state of {size:,} numbers is past the limit of {MAX_STATE_SIZE:,}. Images count as a state unless "
            "their dtype is uint8. To learn from rendered frames instead, set `obs=pixels`."
        )
    shape: tuple[int, ...] = (size,)
    newest = past_actions = np.empty(0, int)
    if is_pixels:
        if settings.hide or settings.goal:
            raise InputError("`hide` and `goal` work on states. From pixels, `stack=1` hides the velocities.")
        side = settings.image_size
        shape = (RGB_PLANES + math.ceil(4 * vector_size / side**2), side, side)
    elif isinstance(space, spaces.Dict):
        past_actions = get_entry_indices(space).get("actions", past_actions)
        if (window := _get_window_indices(space)) is not None:
            newest = np.append(window[-1], np.arange(own_size, size))
        elif len(past_actions):
            newest = np.setdiff1d(np.arange(size), past_actions)
    if len(past_actions) and settings.stack > 1:
        raise InputError("This task shows its own history, so `stack` must be 1. On a plant, set `window`.")
    return EnvSpec(
        shape=tuple(map(int, shape)),
        action_low=tuple(bounds.low.ravel().tolist()),
        action_high=tuple(bounds.high.ravel().tolist()),
        action_shape=tuple(map(int, bounds.shape)),
        can_terminate=bool(env.metadata.get("terminates", True)),
        entries=tuple(path for path in leaves if path),
        newest=tuple(newest.tolist()),
        past_actions=tuple(past_actions.tolist()),
        hidden=_parse_hidden_indices(env, settings.hide) if settings.hide else (),
        distractor_action_count=settings.controlled_distractors,
        frame_count=1 if len(past_actions) else settings.stack,
        action_dtype=str(bounds.dtype),
        vector_size=int(vector_size),
        categories=tuple(
            (path, int(leaf.start), int(leaf.n)) for path, leaf in leaves.items() if isinstance(leaf, spaces.Discrete)
        ),
    )


def _get_window_indices(space: spaces.Space) -> np.ndarray | None:
    """Return the indices of the entry `observations`, with one row for each time step, if it is a matrix."""
    if not isinstance(space, spaces.Dict) or "observations" not in space.spaces:
        return None
    shape = space["observations"].shape or ()
    return get_entry_indices(space)["observations"].reshape(shape) if len(shape) == 2 else None


def _parse_hidden_indices(env: gymnasium.Env, hide: str) -> tuple[int, ...]:
    """In a state that holds a window of observations, an index selects that element of each of them."""
    space = env.observation_space
    by_name = assign_indices(env.metadata.get("entries", {})) or get_entry_indices(space)
    window = _get_window_indices(space)
    by_number = np.arange(spaces.flatdim(space))[:, None] if window is None else window.T
    if velocities := [indices for name, indices in by_name.items() if "vel" in name.lower()]:
        by_name["velocities"] = np.concatenate(velocities)
    hidden: set[int] = set()
    for token in hide.replace(",", " ").split():
        if token.isdecimal() and int(token) < len(by_number):
            hidden.update(by_number[int(token)].tolist())
        elif token in by_name:
            hidden.update(by_name[token].tolist())
        else:
            raise unknown("part to `hide`:", token, by_name, f"positions from 0 to {len(by_number) - 1}")
    return tuple(sorted(hidden))
