"""Controllers as NPZ files."""

from pathlib import Path
from typing import Any

import numpy as np

from lqg.controller import Controller
from lqg.files.arrays import check_file, read_entries
from lqg.plant import numbers
from objectives.support.errors import InputError
from objectives.support.files import replacing

FORMAT_VERSION = 1
_ARRAYS = ("F", "G", "L", "K", "y_offset", "u_offset")


def write_controller(path: str | Path, controller: Controller) -> None:
    """The matrices have a first axis of length T; a steady-state controller has plain ones."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"A controller file must end in .npz; '{path}' does not.")
    contents: dict[str, Any] = {name: getattr(controller, name) for name in _ARRAYS}
    contents |= {name: contents[name][0] for name in "FGLK"} if controller.steady else {}
    contents["outputs"] = np.array(controller.outputs or [f"y{i + 1}" for i in range(len(controller.y_offset))])
    contents["inputs"] = np.array(controller.inputs or [f"u{i + 1}" for i in range(len(controller.u_offset))])
    with replacing(Path(path)) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **contents)


def read_controller(path: str | Path) -> Controller:
    """One of ours or one made by hand, in which the offsets, names and version may be left out."""
    check_file(path := Path(path), "controller", (".npz",))
    entries = read_entries(path, (*_ARRAYS, "outputs", "inputs", "format_version"))
    if (version := np.squeeze(entries.get("format_version", FORMAT_VERSION)).tolist()) != FORMAT_VERSION:
        raise InputError(f"'{path.name}' has format version {version}, and this latentbench reads {FORMAT_VERSION}.")
    if missing := [name for name in "FGLK" if name not in entries]:
        raise InputError(f"'{path.name}' is not a controller: it lacks {', '.join(missing)}.")
    arrays = {name: numbers(f"{name} in '{path.name}'", entries[name]) for name in _ARRAYS if name in entries}
    K, L = arrays["K"], arrays["L"]
    if K.ndim not in (2, 3) or L.ndim != K.ndim:
        raise InputError(f"In '{path.name}', K and L have shapes {K.shape} and {L.shape}; both need 2 axes, or both 3.")
    (*time, du, dz), dy = K.shape, L.shape[-1]
    shapes = {"F": (*time, dz, dz), "G": (*time, dz, du), "L": (*time, dz, dy), "y_offset": (dy,), "u_offset": (du,)}
    for name, shape in shapes.items():
        if arrays.setdefault(name, np.zeros(shape)).shape != shape:
            raise InputError(f"In '{path.name}', {name} has shape {arrays[name].shape}, and needs {shape}.")
    F, G, L, K = (arrays[name] if time else arrays[name][None] for name in "FGLK")
    outputs, inputs = (tuple(map(str, np.ravel(entries.get(name, [])))) for name in ("outputs", "inputs"))
    return Controller(F, G, L, K, arrays["y_offset"], arrays["u_offset"], not time, outputs, inputs)
