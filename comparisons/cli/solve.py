"""`latentbench solve PLANT`: the Kalman filter and Riccati gains of a known plant."""

from dataclasses import dataclass
from pathlib import Path

from comparisons.cli.flags import Unset, run_command
from comparisons.cli.outputs import writing
from comparisons.cli.plant_flags import PlantOptions
from comparisons.cli.summaries import show_score
from lqg.evaluation import score
from lqg.files.controllers import write_controller
from lqg.optimal import optimal_controller


@dataclass(frozen=True, kw_only=True)
class Options(PlantOptions):
    """The optimal controller of a known plant, and its exact cost."""

    out: Unset[Path | None] = None
    """The .npz file for the controller; without it, only the costs are printed."""
    overwrite: bool = False
    """Replace the file even if latentbench did not write it."""
    json: bool = False
    """Print one JSON object."""


def solve_plant(options: Options, command: str = "") -> int:
    with writing(options.out, "controller", (".npz",), options.overwrite, options.plant):
        plant = options.load()
        controller = optimal_controller(plant, options.steady_state)
        optimal_score = score(plant, controller)
        if options.out:
            write_controller(options.out, controller.moved(*options.operating_point(plant)))
    show_score(optimal_score, options.steady_state, options.json, options.out)
    return 0


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, solve_plant, "latentbench solve", arguments)
