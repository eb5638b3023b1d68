"""Conversion of images, whether an environment renders them or returns them as observations."""

from collections.abc import Sequence

import gymnasium
import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float, UInt8
from PIL import Image

from objectives.support.errors import InputError

_MIN_IMAGE_SIDE = 16
_THUMBNAIL_SIDE = 8


def is_image(value: spaces.Space | np.ndarray) -> bool:
    """Return whether an array, or every element of a space, is uint8 with at least two long axes."""
    is_uint8 = isinstance(value, spaces.Box | np.ndarray) and value.dtype == np.uint8
    return is_uint8 and sum(side >= _MIN_IMAGE_SIDE for side in value.shape or ()) >= 2


def convert_to_rgb(image: np.ndarray) -> UInt8[np.ndarray, "height width 3"]:
    """Convert a grey, RGB or RGBA image, with its channels first or last."""
    if image.ndim == 2:
        image = image[..., None]
    elif image.ndim == 3 and image.shape[0] in (1, 3) and image.shape[2] > 4:
        image = np.moveaxis(image, 0, -1)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] not in (1, 3, 4):
        raise InputError(
            f"An image must be one grey or colour frame of dtype uint8, not {image.dtype} of shape {image.shape}. "
            "The agent stacks frames itself."
        )
    return image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3]


def tile_images(images: Sequence[np.ndarray]) -> UInt8[np.ndarray, "height width 3"]:
    """Return the images side by side as one new RGB image, each resized to the size of the first."""
    first, *others = map(convert_to_rgb, images)
    return np.hstack([first, *(resize_image(image, *first.shape[:2]) for image in others)])


def convert_to_frame(image: np.ndarray, side: int) -> UInt8[np.ndarray, "3 side side"]:
    """Resize an image of any size to the frame that the agent stores."""
    return np.ascontiguousarray(resize_image(convert_to_rgb(image), side, side).transpose(2, 0, 1))


def compute_thumbnail(image: UInt8[np.ndarray, "height width 3"]) -> Float[np.ndarray, "cell"]:
    """Return the brightness, from 0 to 1, of each cell of a coarse grid."""
    grey = Image.fromarray(image).convert("F")
    return np.asarray(grey.resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BOX)).ravel() / 255


def find_modal_colour(frame: UInt8[np.ndarray, "height width 3"]) -> Bool[np.ndarray, "height width"]:
    """Return the mask of the most frequent colour, which counts as the background where no segmentation exists."""
    colours = frame @ np.array([1 << 16, 1 << 8, 1])
    unique_colours, counts = np.unique(colours, return_counts=True)
    return colours == unique_colours[counts.argmax()]


def render_rgb(env: gymnasium.Env) -> UInt8[np.ndarray, "height width 3"]:
    """Return `env.render()` as an RGB image, or raise InputError if the environment cannot produce one."""
    try:
        frame = env.render() if env.render_mode == "rgb_array" else None
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"The environment cannot render: {error}") from error
    if not isinstance(frame, np.ndarray):
        raise InputError("Pixels and video need an environment that renders with render_mode='rgb_array'.")
    return convert_to_rgb(frame)


def resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
