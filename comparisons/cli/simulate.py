"""`latentbench simulate PLANT`: trajectories under random input."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from comparisons.cli.flags import Count, run_command
from comparisons.cli.outputs import writing
from comparisons.cli.plant_flags import PlantOptions
from lqg.files.logs import SUFFIXES, write_log
from lqg.simulation import simulate, simulate_steady
from objectives.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Options(PlantOptions):
    """Write a log of a plant under random input."""

    steady_state: bool = False
    """One long episode of --n steps, from the stationary distribution."""
    n: Count = 10_000
    """Episodes."""
    exploration: float = 1.0
    """Deviation of each input."""
    seed: Count = 0
    """Seed of the noise and the inputs."""
    out: Path = Path("log.npz")
    """A .npz, .mat or .csv file."""
    overwrite: bool = False
    """Replace the file even if latentbench did not write it."""


def write_simulation(options: Options, command: str = "") -> int:
    if options.seed < 0 or not 0 <= options.exploration < math.inf:
        raise InputError("--seed and --exploration must be at least 0.")
    with writing(options.out, "log", SUFFIXES[:3], options.overwrite, options.plant):
        plant, rng = options.load(), np.random.default_rng(options.seed)
        data = (simulate_steady if options.steady_state else simulate)(plant, options.n, rng, options.exploration)
        y, u = options.operating_point(plant)
        write_log(options.out, replace(data, y=data.y + y, u=data.u + u))
    print(f"Wrote {len(data.y):,} × {data.horizon:,} steps to {options.out}")
    return 0


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, write_simulation, "latentbench simulate", arguments)
