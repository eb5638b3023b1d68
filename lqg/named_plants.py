"""A plant from what a user calls it: a built-in name or the path of a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lqg.files.plants import KEYS, read_plant
from lqg.plant import Plant
from lqg.testbeds import TESTBEDS, built_in
from objectives.support.errors import refuse_unused


def is_file(plant: str) -> bool:
    return bool(Path(plant).suffix) or len(Path(plant).parts) > 1


def load_plant(plant: str, steady: bool, settings: Mapping[str, Any]) -> Plant:
    """`settings` are fields of `PlantSettings`, or entries of a file. One that this plant does not use is refused."""
    unused, when = ({"horizon", "S0", "QT"}, " in steady state") if steady else (set(), "")
    if is_file(plant):
        refuse_unused(list(settings), set(KEYS) - unused, f"this plant file{when}")
        return read_plant(plant, steady, **settings)
    if plant in TESTBEDS:
        used = {"horizon", *TESTBEDS[plant].settings} - unused
        refuse_unused(list(settings), used, f"the built-in plant '{plant}'{when}")
    return built_in(plant, **settings)
