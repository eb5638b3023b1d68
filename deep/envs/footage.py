"""A user's videos and images as clips of small frames, divided between training and evaluation."""

import re
import subprocess
from functools import lru_cache
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe
from jaxtyping import UInt8
from PIL import Image, ImageOps

from objectives.support.errors import InputError
from objectives.support.hashing import hash_data, hash_file

Clip = UInt8[np.ndarray, "frame side side 3"]
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ogv", ".wmv", ".gif")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff")
MAX_FRAME_COUNT = 10_000
"""Of all clips together. Each clip contributes its first frames, up to an equal fraction of this."""
MAX_CLIP_COUNT = 2_000
_FileState = tuple[Path, int, int]
"""A file with its size and modification time, so that a cached result ends when the file changes."""
_Listing = tuple[tuple[_FileState, ...], ...]


def hash_footage(location: str) -> str:
    """Return the hash of the clips' contents and order. It does not depend on where they are."""
    return hash_data(list(_hash_clips(_list_clips(location))))


def load_clips(location: str, side: int, training: bool) -> list[Clip]:
    """Return the clips for training or for evaluation, which has the last third of them in the order of their names.

    Args:
        location: A video, or a directory. There each video and each image is a clip, and so are the images of each
            subdirectory together. If there is only one clip, its frames are divided instead.
        side: The height and width to which every frame is resized.
    """
    clips = _decode_clips(_list_clips(location), side)
    if (count := len(clips) if len(clips) > 1 else len(clips[0])) < 2:
        raise InputError(
            f"`background` '{location}' has only one frame, and evaluation needs other frames than training. "
            "Name a video, or a directory with several videos or images."
        )
    boundary = count - max(1, count // 3)
    selection = slice(boundary) if training else slice(boundary, None)
    return clips[selection] if len(clips) > 1 else [clips[0][selection]]


def _list_clips(location: str) -> _Listing:
    root, suffixes = Path(location).expanduser().absolute(), VIDEO_SUFFIXES + IMAGE_SUFFIXES
    if not root.exists():
        raise InputError(f"`background`: there is no file or directory '{location}'.")
    files_by_clip: dict[Path, list[_FileState]] = {}
    for path in sorted(root.rglob("*"), key=_get_natural_key) if root.is_dir() else [root]:
        is_hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
        if path.suffix.lower() in suffixes and path.is_file() and not is_hidden:
            is_frame = path.suffix.lower() in IMAGE_SUFFIXES and root in path.parent.parents
            status = path.stat()
            files_by_clip.setdefault(path.parent if is_frame else path, []).append(
                (path, status.st_size, status.st_mtime_ns)
            )
    if not files_by_clip:
        raise InputError(
            f"`background` '{location}' {'holds' if root.is_dir() else 'is'} no video or image. "
            f"Their names must end in one of {', '.join(suffixes)}."
        )
    if len(files_by_clip) > MAX_CLIP_COUNT:
        raise InputError(
            f"`background` '{location}' has {len(files_by_clip):,} clips, past the limit of {MAX_CLIP_COUNT:,}."
        )
    return tuple(tuple(files[:MAX_FRAME_COUNT]) for files in files_by_clip.values())


def _get_natural_key(path: Path) -> str:
    """Numbers are compared by value, so that 2.png precedes 10.png."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()) + path.name


@lru_cache(maxsize=4)
def _hash_clips(listing: _Listing) -> dict[str, list[Path]]:
    """Map the hash of each clip to its files. A copy of a clip is dropped, or evaluation could show a training clip."""
    clips: dict[str, list[Path]] = {}
    for files in listing:
        paths = [path for path, *_ in files]
        clips.setdefault(hash_data(list(map(hash_file, paths))), paths)
    return clips


@lru_cache(maxsize=1)
def _decode_clips(listing: _Listing, side: int) -> list[Clip]:
    clips = list(_hash_clips(listing).values())
    frame_limit = MAX_FRAME_COUNT // len(clips)
    return [
        _decode_video(paths[0], side, frame_limit)
        if paths[0].suffix.lower() in VIDEO_SUFFIXES
        else np.stack([_decode_image(path, side) for path in paths[:frame_limit]])
        for paths in clips
    ]


def _decode_video(path: Path, side: int, frame_limit: int) -> Clip:
    command = [get_ffmpeg_exe(), "-loglevel", "error", "-i", str(path), "-frames:v", str(frame_limit)]
    command += ["-vf", f"scale={side}:{side}:flags=area", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if process.returncode or not process.stdout:
        reason = process.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it has no frames"
        raise InputError(f"`background`: '{path}' is no video that can be decoded ({reason}). Remove or replace it.")
    return np.frombuffer(process.stdout, np.uint8).reshape(-1, side, side, 3)


def _decode_image(path: Path, side: int) -> UInt8[np.ndarray, "side side 3"]:
    try:
        with Image.open(path) as image:
            return np.asarray(ImageOps.exif_transpose(image).convert("RGB").resize((side, side), Image.Resampling.BOX))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"`background`: '{path}' is no image that can be decoded ({error}). Remove or replace it."
        ) from error
