"""From an environment's observations to the single arrays that an agent stores."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from jaxtyping import Float, UInt8

from deep.envs import images
from deep.envs.adapters import Step, check_finite
from deep.envs.spec import RGB_PLANES, EnvSpec, contains_image, get_entry_indices, get_vector_size, join_path
from objectives.support.errors import InputError


class FlattenState(gymnasium.Wrapper):
    """Flatten the observation into a float32 vector without its images, which `render` returns instead.

    `info["state_parts"]` gets the quantities that probes regress on, unless the environment supplies them.

    Args:
        newest: For an observation that holds a history, the indices of its newest element. Only those are probed.
    """

    def __init__(self, env: gymnasium.Env, newest: tuple[int, ...] = ()) -> None:
        super().__init__(env)
        self._space, size = env.observation_space, get_vector_size(env.observation_space)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self._has_image = contains_image(self._space)
        self._part_indices = get_entry_indices(self._space)
        if newest:
            self._part_indices = {"observation": np.array([index for index in newest if index < size])}
        self._vector = np.zeros(size, np.float32)
        self._image = np.empty(0, np.uint8)
        self._parts: dict[str, np.ndarray] = {}

    @property
    def render_mode(self) -> str | None:  # type: ignore[override]
        return "rgb_array" if self._has_image else self.env.render_mode

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        return self._flatten(*self.env.reset(seed=seed, options=options), terminated=False)

    def step(self, action: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        vector, info = self._flatten(observation, info, terminated)
        return vector, float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self._image if self._has_image else self.env.render()

    def _flatten(self, observation: Any, info: dict, terminated: bool) -> tuple[np.ndarray, dict]:
        try:
            leaves = list(_iterate_leaves(self._space, observation))
            vectors = [spaces.flatten(space, value) for space, value in leaves if not images.is_image(space)]
            vector = _concatenate_vectors(vectors)
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(
                f"The environment's observation does not fit its observation_space ({type(error).__name__}: {error}). "
                "Make the two agree."
            ) from error
        parts = info.get("state_parts")
        if terminated and not np.isfinite(vector).all():
            # No value target reads a terminal observation, so simulators may leave it undefined.
            vector, parts = np.where(np.isfinite(vector), vector, self._vector), parts and self._parts
        check_finite(vector, "an observation", info["step_count"])
        if self._has_image:
            self._image = images.tile_images([np.asarray(value) for space, value in leaves if images.is_image(space)])
        if not parts:
            parts = {name: vector[indices] for name, indices in self._part_indices.items()}
            parts |= {"thumbnail": images.compute_thumbnail(self._image)} if self._has_image else {}
        self._vector, self._parts = vector, {str(name): np.array(part) for name, part in parts.items()}
        return vector, info | {"state_parts": self._parts}


class PixelObservation(gymnasium.ObservationWrapper):
    """Replace the observation with the rendered frame, resized to `shape`.

    If `shape` has more than three planes, the others hold the bytes of the float32 vector that was replaced.
    """

    def __init__(self, env: gymnasium.Env, shape: tuple[int, ...]) -> None:
        super().__init__(env)
        self._shape = shape
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return _pack_planes(images.render_rgb(self.env), observation, self._shape)


def convert_observation(observation: Any, spec: EnvSpec) -> np.ndarray:
    """Return the array that the agent reads for an observation of the unwrapped task.

    A state is an array or a dictionary. For pixels it is the newest image as (height, width, 3) uint8, or the
    dictionary or tuple that contains the images.
    """
    values = dict(_iterate_values(observation, "", spec.entries))
    if spec.entries and "" not in values:
        if missing := [path for path in spec.entries if path not in values]:
            raise InputError(f"The observation lacks the entries {missing}. The agent needs {list(spec.entries)}.")
        values = {path: values[path] for path in spec.entries}
    for path, start, count in spec.categories:
        if path in values and values[path].size == 1:
            values[path] = values[path] == np.arange(start, start + count)
    is_bare_image = spec.is_pixels and "" in values
    frames = [value for value in values.values() if is_bare_image or (spec.is_pixels and images.is_image(value))]
    vectors = [value for value in values.values() if not any(value is frame for frame in frames)]
    vector = _concatenate_vectors(vectors)
    if spec.is_pixels and not frames:
        raise InputError("The agent reads pixels, and the observation has no image of dtype uint8.")
    if len(vector) != (size := spec.vector_size if spec.is_pixels else spec.shape[0]):
        remedy = "the whole observation" if spec.is_pixels else "what gymnasium.spaces.flatten gives for it"
        raise InputError(f"The observation has {len(vector)} numbers, and the agent needs {size}. Pass {remedy}.")
    if spec.is_pixels:
        return _pack_planes(images.tile_images(frames), vector, spec.shape)
    vector[list(spec.hidden)] = 0
    return vector


def _concatenate_vectors(vectors: list[Any]) -> Float[np.ndarray, "size"]:
    return np.concatenate(vectors, axis=None, dtype=np.float32) if vectors else np.empty(0, np.float32)


def _pack_planes(
    image: np.ndarray, vector: Float[np.ndarray, "size"], shape: tuple[int, ...]
) -> UInt8[np.ndarray, "planes side side"]:
    planes = np.zeros(shape, np.uint8)
    planes[:RGB_PLANES] = images.convert_to_frame(image, shape[-1])
    if shape[0] > RGB_PLANES:
        planes[RGB_PLANES:].reshape(-1)[: vector.nbytes] = vector.view(np.uint8)
    return planes


def _iterate_leaves(space: spaces.Space, observation: Any) -> Iterator[tuple[spaces.Space, Any]]:
    """Yield each leaf of `space` with its value. Only shapes are checked: values outside a Box's bounds are common."""
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from _iterate_leaves(child, observation[key])
    elif isinstance(space, spaces.Tuple):
        for child, value in zip(space, observation, strict=True):
            yield from _iterate_leaves(child, value)
    elif space.shape in (None, shape := np.shape(observation)) or _squeeze_shape(shape) == _squeeze_shape(space.shape):
        yield space, observation
    else:
        raise ValueError(f"it has shape {shape}, and the space {space.shape}")


def _squeeze_shape(shape: tuple[int, ...] | None) -> list[int]:
    return [length for length in shape or () if length != 1]


def _iterate_values(value: Any, path: str, entries: tuple[str, ...]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the path and array of each leaf of an observation. A tuple is a container only if `entries` index it."""
    is_container = isinstance(value, tuple | list) and any(
        f"{entry}/".startswith(f"{join_path(path, 0)}/") for entry in entries
    )
    if is_container or isinstance(value, Mapping):
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _iterate_values(child, join_path(path, key), entries)
    else:
        yield path, np.asarray(value)
