"""The built-in plants, from their formulas."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from lqg.plant import MAX_HORIZON, MAX_SIZE, Plant, check_size, make_plant
from objectives.support.errors import unknown
from objectives.support.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class PlantSettings(Settings):
    horizon: int = setting(10, "Steps T of an episode.", 1, MAX_HORIZON)
    states: int = setting(4, "States of the `random` plant.", 1, MAX_SIZE)
    sensors: int = setting(3, "Sensors of the `random` plant.", 1, MAX_SIZE)
    inputs: int = setting(2, "Inputs of the `random` plant.", 1, MAX_SIZE)
    plant_seed: int = setting(0, "Seed that draws the `random` plant.")
    loudness: float = setting(3.0, "Deviation of the first state of `noisy-tv`'s TV.", 0, 1e6)


@dataclass(frozen=True)
class Testbed:
    build: Callable[[PlantSettings], Plant]
    horizon: int = 10
    settings: tuple[str, ...] = ()
    """The plant settings that it uses, besides the horizon."""
    parts: dict[str, slice] | None = None
    """The blocks of the state that are probed one by one."""


def rot(radius: float, angle: float) -> np.ndarray:
    return radius * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


_NOISE: dict[str, Any] = {"Q": 1, "S0": 1, "R": 0.1, "W": 0.1, "V": 0.1}
_A = np.array([[0.9, 0.3, 0], [-0.3, 0.85, 0.2], [0, 0, 0.8]])
_B = np.array([[0], [0.5], [1]])
_FIRST = np.array([1, 0, 0.5])


def _drift(settings: PlantSettings, **changes: Any) -> Plant:
    wobble = 0.05 * np.sin(np.arange(settings.horizon))[:, None, None] * [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]
    entries: dict[str, Any] = _NOISE | {"A": _A + wobble, "B": _B, "C": [[1, 0, 0], [0, 0, 1]]}
    return make_plant(horizon=settings.horizon, **(entries | changes))


def _orthogonal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    Q, R = np.linalg.qr(rng.standard_normal((*shape, shape[-1])))
    return Q * np.sign(np.diagonal(R, axis1=-2, axis2=-1))[..., None, :]


def _blocks(horizon: int, tv: list[np.ndarray], tv_start: float, tv_noise: float) -> Plant:
    """Controllable and relevant, controllable only, relevant only, and the TV. Block 1 must track block 3."""
    A = block_diag(rot(0.9, 0.4), rot(0.85, 0.9), rot(0.95, 0.2), *tv)
    size = len(A)
    B, Q = np.zeros((size, 2)), np.zeros((size, size))
    B[:2, 0] = B[2:4, 1] = 1, 0.5
    Q[:6, :6] = np.kron([[1.2, 0, -1], [0, 0, 0], [-1, 0, 1.2]], np.eye(2))
    C = _orthogonal(np.random.default_rng(0), size // 2) @ np.eye(size)[::2]
    W, S0 = np.diag([0.1] * 6 + [tv_noise] * (size - 6)), np.diag([1.0] * 6 + [tv_start] * (size - 6))
    return make_plant(A=A, B=B, C=C, Q=Q, R=0.1, W=W, V=0.05, S0=S0, horizon=horizon)


def _noisy_tv(settings: PlantSettings) -> Plant:
    tv = [rot(0.98, angle) for angle in (0.3, 0.6, 1, 1.4)]
    return _blocks(settings.horizon, tv, settings.loudness**2, 0.02 * settings.loudness**2)


_OSCILLATOR: dict[str, Any] = _NOISE | {"A": rot(0.95, 0.4), "B": [1, 0.5], "C": [1, 0], "V": 0.05}


def _tracking(settings: PlantSettings) -> Plant:
    """The oscillator must follow a target that turns slowly by itself. A sensor shows one state of each."""
    A, B, C = block_diag(_OSCILLATOR["A"], rot(0.98, 0.2)), [1, 0.5, 0, 0], np.eye(4)[::2]
    Q, S0 = np.outer([1, 0, -1, 0], [1, 0, -1, 0]), np.diag([0.2, 0.2, 1, 1])
    return make_plant(horizon=settings.horizon, **_OSCILLATOR | {"A": A, "B": B, "C": C, "Q": Q, "S0": S0, "W": 0.04})


def _random(settings: PlantSettings) -> Plant:
    check_size(settings.horizon, states=settings.states, sensors=settings.sensors, inputs=settings.inputs)
    rng = np.random.default_rng(settings.plant_seed)
    B = rng.standard_normal((settings.states, settings.inputs))
    C = rng.standard_normal((settings.sensors, settings.states))
    A = 0.95 * _orthogonal(rng, settings.horizon, settings.states)
    return make_plant(A=A, B=B, C=C, horizon=settings.horizon, **_NOISE)


_FOUR_BLOCKS = {"both": slice(2), "controllable": slice(2, 4), "relevant": slice(4, 6), "tv": slice(6, None)}
TESTBEDS = {
    "drift": Testbed(_drift),
    "steady": Testbed(lambda settings: _drift(settings, A=_A)),
    "slow-start": Testbed(
        lambda settings: _drift(settings, C=np.eye(3), S0=np.outer(_FIRST, _FIRST), W=0.1 * _B @ _B.T),
        horizon=5,
    ),
    "hidden-cost": Testbed(lambda settings: _drift(settings, Q=np.diag([3, 0, 0]), QT=1)),
    "four-blocks": Testbed(lambda settings: _blocks(settings.horizon, [rot(0.95, 0.6)], 1, 0.1), 8, (), _FOUR_BLOCKS),
    "noisy-tv": Testbed(_noisy_tv, 8, ("loudness",), _FOUR_BLOCKS),
    "oscillator": Testbed(lambda settings: make_plant(horizon=settings.horizon, **_OSCILLATOR), 8),
    "tracking": Testbed(_tracking, 8, (), {"state": slice(2), "goal": slice(2, 4)}),
    "random": Testbed(_random, settings=("states", "sensors", "inputs", "plant_seed")),
}


def built_in(name: str, **settings: Any) -> Plant:
    """A built-in plant; `settings` are fields of `PlantSettings`."""
    if name not in TESTBEDS:
        raise unknown("plant", name, TESTBEDS, "a .json, .npz or .mat file")
    return TESTBEDS[name].build(PlantSettings(**({"horizon": TESTBEDS[name].horizon} | settings)))


def state_parts(name: str) -> dict[str, slice]:
    """The blocks of the state that are probed one by one."""
    own = TESTBEDS[name].parts if name in TESTBEDS else None
    return own or {"state": slice(None)}
