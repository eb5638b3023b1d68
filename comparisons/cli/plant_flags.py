"""How a command is told its plant: a built-in name or a file, with entries supplied by flags."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import tyro

from comparisons.cli.flags import Unset, given, override_flags, typed
from lqg.files.plants import read_operating_point
from lqg.named_plants import is_file, load_plant
from lqg.plant import Plant
from lqg.testbeds import PlantSettings
from objectives.support.errors import InputError


def _matrix(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        pass
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"'{text}' is neither a number nor a matrix such as [[1,0],[0,2]]") from None


MatrixFlag = Annotated[Any, typed(_matrix, "X|MATRIX"), tyro.conf.arg(help_behavior_hint="")]


@dataclass(frozen=True)
class PlantEntries:
    """These supply or override entries of a plant file. A number is that multiple of the identity."""

    Q: MatrixFlag = None
    """Weight on the state."""
    QT: MatrixFlag = None
    """Weight on the final state."""
    R: MatrixFlag = None
    """Weight on the inputs."""
    W: MatrixFlag = None
    """Covariance of the process noise, per step."""
    V: MatrixFlag = None
    """Covariance of the sensor noise."""
    S0: MatrixFlag = None
    """Covariance of the first state."""
    dt: Unset[float | None] = None
    """Sample time of a continuous plant."""


def _computed_default(name: str, value: Any) -> str:
    return "the plant's" if name == "horizon" else str(value)


PlantFlags = override_flags(PlantSettings, _computed_default)


@dataclass(frozen=True, kw_only=True)
class PlantOptions:
    plant: tyro.conf.Positional[str]
    """A .json, .npz or .mat file, or a built-in plant such as drift."""
    steady_state: bool = False
    """Average cost per step; needs no horizon and no S0."""
    continuous: bool = False
    """The file's A and B are in continuous time, and are discretised with --dt."""
    discrete: bool = False
    """The file's A and B are in discrete time, even if A is stable only as a continuous matrix."""
    built_in_plant: PlantFlags = PlantFlags()  # type: ignore[valid-type]
    plant_file: PlantEntries = PlantEntries()

    def load(self) -> Plant:
        if self.continuous and self.discrete:
            raise InputError("--continuous and --discrete contradict each other. Give one.")
        time_base = {"continuous": self.continuous} if self.continuous or self.discrete else {}
        return load_plant(
            self.plant, self.steady_state, given(self.built_in_plant) | given(self.plant_file) | time_base
        )

    def operating_point(self, plant: Plant) -> tuple[np.ndarray, np.ndarray]:
        """Where the plant's y and u are zero, in the units of its logs and controllers."""
        if is_file(self.plant):
            return read_operating_point(self.plant, plant)
        return np.zeros(plant.sensors), np.zeros(plant.inputs)
