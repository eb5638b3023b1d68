"""Plants from files, and from python-control or scipy state-space models."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy.linalg import expm

from lqg.files.arrays import check_file, read_entries
from lqg.linear_algebra import pad
from lqg.plant import Plant, make_plant, numbers, over_time, semidefinite
from lqg.restating import delayed, with_cross_weight
from objectives.support.errors import InputError
from objectives.support.files import replacing

SUFFIXES = (".json", ".npz", ".mat")
_MATRICES = ("A", "B", "C", "Q", "R", "W", "V", "S0")
_OFFSETS = ("y_offset", "u_offset")
KEYS = (*_MATRICES, "QT", "D", "N", "G", "delay", "horizon", "continuous", "dt", *_OFFSETS)


def read_plant(path: str | Path, steady: bool = False, **overrides: Any) -> Plant:
    """A plant file, with any of its entries supplied or overridden. `steady` needs no horizon and no S0."""
    path = Path(path)
    suffix = check_file(path, "plant", SUFFIXES)
    entries = read_entries(path, KEYS)
    if suffix == ".mat":
        entries = {name: np.moveaxis(M, -1, 0) if M.ndim == 3 else M for name, M in entries.items()}
    try:
        plant = plant_from_entries(entries := entries | overrides, steady)
        if entries.get("continuous") is None:
            _check_discrete(numbers("A", entries["A"]))
        return plant
    except InputError as error:
        message = f"{path.name}: {error}"
        if suffix == ".mat" and "shape" in message:
            message += " (Shapes are given with time first; in a MAT file it is last.)"
        raise InputError(message) from None


def _check_discrete(A: np.ndarray) -> None:
    """Refuse an A that is stable, or marginally stable, only as a continuous-time matrix."""
    poles = np.linalg.eigvals(np.atleast_2d(A))
    growth_rate, radius = poles.real.max().round(9), np.abs(poles).max().round(9)
    if growth_rate <= 0 and radius >= 1 and (growth_rate, radius) != (0, 1):
        raise InputError(
            f"A is stable as a continuous-time matrix, but has a spectral radius of {radius:.3g} as a discrete one. "
            "Give `continuous` and `dt`, or `discrete`; or set the key continuous to true or false in the file."
        )


def read_operating_point(path: str | Path, plant: Plant) -> tuple[np.ndarray, np.ndarray]:
    """The file's `y_offset` and `u_offset`, from which its plant's y and u are measured. By default they are zero."""
    return _operating_point(read_entries(Path(path), KEYS), plant)


def write_plant(path: str | Path, entries: Mapping[str, Any]) -> None:
    """`entries` are as in a JSON file: a matrix that varies has time first."""
    path, arrays = Path(path), {name: np.asarray(value) for name, value in entries.items()}
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise InputError(f"A plant is written as .json, .npz or .mat; '{path.name}' is none of them.")
    with replacing(path) as temporary, temporary.open("wb") as file:
        if suffix == ".json":
            lines = ",\n".join(f'  "{name}": {json.dumps(M.tolist())}' for name, M in arrays.items())
            file.write(f"{{\n{lines}\n}}\n".encode())
        elif suffix == ".npz":
            np.savez(file, allow_pickle=False, **arrays)
        else:
            scipy.io.savemat(file, {name: np.moveaxis(M, 0, -1) if M.ndim == 3 else M for name, M in arrays.items()})


def from_state_space(system: Any, steady: bool = False, **entries: Any) -> Plant:
    """A python-control or scipy `StateSpace`, with Q, R, W, V, S0, the horizon and, if it is continuous, dt."""
    continuous = system.dt is None or system.dt == 0
    if continuous and "dt" not in entries:
        raise InputError("The system is continuous, or has no sample time. Pass dt=..., or discretise it first.")
    if not continuous and "dt" in entries:
        raise InputError("The system is already discrete, so dt would not be used. Leave it out.")
    matrices = {name: getattr(system, name) for name in "ABCD"}
    return plant_from_entries(matrices | {"continuous": continuous} | entries, steady)


def plant_from_entries(entries: Mapping[str, Any], steady: bool = False) -> Plant:
    """G goes into W. A delay, D and N become further states, after the plant's own."""
    entries = {name: value for name, value in entries.items() if value is not None}
    if steady:
        matrices = (numbers(name, entries[name]) for name in (*_MATRICES, *"DNG") if name in entries)
        entries = {"S0": 0} | entries | {"horizon": max((len(M) for M in matrices if M.ndim == 3), default=1)}
    if missing := [name for name in (*_MATRICES, "horizon") if name not in entries]:
        settings = ", ".join(f"`{name}`" for name in missing if name not in "ABC")
        where = f", in the file or as {settings}" if settings else ""
        raise InputError(f"{', '.join(missing)} must be given{where}.")
    plant = _without_further_states(entries)
    _operating_point(entries, plant)
    D = _unless_zero("D", entries, (plant.sensors, plant.inputs), plant.horizon)
    N = _unless_zero("N", entries, (plant.states, plant.inputs), plant.horizon)
    if N is not None:
        _check_cross_weight(plant, N)
    delays = _delays(entries.get("delay", 0), plant.inputs)
    if D is not None or any(delays):
        plant = delayed(plant, delays, None if D is None else np.concatenate([D, D[-1:]]))
    return plant if N is None else with_cross_weight(plant, pad(N, plant.states, plant.inputs))


def _without_further_states(entries: Mapping[str, Any]) -> Plant:
    horizon = _number("horizon", entries["horizon"])
    if not horizon.is_integer():
        raise InputError(f"horizon must be a whole number of steps, not {horizon}.")
    continuous, dt = entries.get("continuous"), entries.get("dt")
    if continuous is None and dt is not None:
        raise InputError(
            "dt is given without continuous. Give `continuous` to discretise A and B, or set that key to false."
        )
    own: dict[str, Any] = {name: entries[name] for name in (*_MATRICES, "QT") if name in entries}
    own["horizon"] = int(horizon)
    if "G" in entries:
        own["W"] = 0
        own["W"] = _noise_on_the_state(make_plant(**own), numbers("G", entries["G"]), entries["W"])
    plant = make_plant(**own)
    if continuous is None or not _truth(continuous):
        return plant
    if dt is None or not (step := _number("dt", dt)) > 0:
        raise InputError("A continuous plant needs a sample time dt above 0, in the file or as `dt`.")
    steps = slice(None) if {"A", "B"} & set(plant.varying()) else 0
    own["A"], own["B"] = zero_order_hold(plant.A[steps], plant.B[steps], step)
    return make_plant(**own)


def zero_order_hold(A: np.ndarray, B: np.ndarray, dt: float) -> tuple[np.ndarray, np.ndarray]:
    """The first rows of exp(dt [[A, B], [0, 0]])."""
    top, states = np.concatenate([A, B], axis=-1), A.shape[-1]
    bottom = np.zeros((*top.shape[:-2], B.shape[-1], top.shape[-1]))
    with np.errstate(over="ignore", invalid="ignore"):
        held = expm(dt * np.concatenate([top, bottom], axis=-2))
    return held[..., :states, :states], held[..., :states, states:]


def _noise_on_the_state(plant: Plant, G: np.ndarray, W: Any) -> np.ndarray:
    """G W G', where G has a column for each source of noise."""
    if G.size == 1 and G.ndim < 3:
        G = G.item() * np.eye(plant.states)
    elif G.ndim == 1:
        G = G.reshape((1, -1) if plant.states == 1 else (-1, 1))
    sources = G.shape[-1]
    G = over_time("G", G, (plant.states, sources), plant.horizon)
    return G @ semidefinite("W, which with G is the covariance of its sources,", W, sources, plant.horizon) @ G.mT


def _unless_zero(name: str, entries: Mapping[str, Any], shape: tuple[int, int], horizon: int) -> np.ndarray | None:
    """A matrix over time. A flat list serves for a single row or column."""
    if name not in entries or not (M := numbers(name, entries[name])).any():
        return None
    if M.ndim < 2 and min(shape) == 1 and M.size == max(shape):
        M = M.reshape(shape)
    return over_time(name, M, shape, horizon)


def _check_cross_weight(plant: Plant, N: np.ndarray) -> None:
    try:
        semidefinite("N", np.block([[plant.Q[:-1], N], [N.mT, plant.R]]), plant.states + plant.inputs, plant.horizon)
    except InputError:
        raise InputError(
            "With this N, the cost x'Qx + 2x'Nu + u'Ru can be negative. Make N smaller, or Q and R larger. For a "
            "weight Qy on y = Cx + Du, give Q = C'QyC and N = C'QyD, and add D'QyD to R."
        ) from None


def _delays(value: Any, inputs: int) -> list[int]:
    delays = numbers("delay", value).ravel()
    if delays.size not in (1, inputs):
        raise InputError(f"delay has {delays.size} values, and needs one, or one for each of the {inputs} inputs.")
    if (delays < 0).any() or (delays % 1).any():
        raise InputError(
            f"delay counts whole steps from 0, also in a continuous plant, and is {delays.tolist()}. Divide a time by "
            "dt; if a fraction remains, choose a dt that divides the delay."
        )
    return [int(delay) for delay in np.broadcast_to(delays, inputs)]


def _operating_point(entries: Mapping[str, Any], plant: Plant) -> tuple[np.ndarray, np.ndarray]:
    points = []
    for name, size in zip(_OFFSETS, (plant.sensors, plant.inputs), strict=True):
        point = np.zeros(size) if entries.get(name) is None else numbers(name, entries[name]).ravel()
        if point.size != size:
            raise InputError(f"{name} has {point.size} values, and needs {size}: one for each channel.")
        points.append(point)
    return points[0], points[1]


def _number(name: str, value: Any) -> float:
    if (array := numbers(name, value)).size != 1:
        raise InputError(f"{name} must be one number, and has shape {array.shape}.")
    return array.item()


def _truth(value: Any) -> bool:
    word = str(np.squeeze(value)).strip().lower()
    if word not in ("true", "false", "1", "0", "1.0", "0.0"):
        raise InputError(f"continuous must be true or false, not '{word}'.")
    return word in ("true", "1", "1.0")
