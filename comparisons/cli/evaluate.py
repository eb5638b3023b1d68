"""`latentbench evaluate PLANT CONTROLLER`: the exact cost, beside the optimum and zero control."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from comparisons.cli.flags import run_command
from comparisons.cli.plant_flags import PlantOptions
from comparisons.cli.summaries import show_score
from lqg.evaluation import check_match, score
from lqg.files.controllers import read_controller


@dataclass(frozen=True, kw_only=True)
class Options(PlantOptions):
    """The exact cost of a controller on a plant. Without --steady-state, it is the total over the horizon."""

    controller: tyro.conf.Positional[Path]
    """The controller's .npz file."""
    json: bool = False
    """Print one JSON object."""


def evaluate_controller(options: Options, command: str = "") -> int:
    plant, controller, steady = options.load(), read_controller(options.controller), options.steady_state
    check_match(plant, controller, steady)
    y, u = options.operating_point(plant)
    show_score(score(plant, controller.moved(-y, -u), steady), steady, options.json)
    return 0


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, evaluate_controller, "latentbench evaluate", arguments)
