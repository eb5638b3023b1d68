"""`latentbench check OBJECTIVE`: try an objective in both settings."""

from dataclasses import dataclass
from typing import Literal

import tyro

from comparisons.cli.flags import run_command
from deep.settings import settings_for
from lqg.learners.settings import LearnerSettings
from objectives.support.errors import InputError
from objectives.table import find_objective


@dataclass(frozen=True)
class Options:
    """Run each loss of an objective on one batch in both settings. The exit status is 2 if one is broken."""

    objective: tyro.conf.Positional[str] = "consistency"
    """A name, my_module:mine or my_file.py:mine, with any parameters in brackets."""
    encoder: str = ""
    """Your own encoder for the deep agent, as file.py:make."""
    dynamics: str = ""
    """Your own dynamics for the deep agent, as file.py:make."""
    obs: Literal["state", "pixels"] = "state"
    """What the deep agent sees."""


def print_findings(options: Options, command: str = "") -> int:
    from comparisons.execution.inspection import try_objective
    from deep.probe import find_capture_obstacle
    from objectives.trial import format_findings  # torch takes seconds to load

    objective = find_objective(options.objective)
    agent_settings = settings_for("cheetah-run", obs=options.obs, encoder=options.encoder, dynamics=options.dynamics)
    for title, deep, settings in (
        ("On a linear plant", False, LearnerSettings()),
        ("In the deep agent", True, agent_settings),
    ):
        try:
            print(f"{title}:\n{format_findings(objective, try_objective(objective, deep, settings))}\n")
        except InputError as error:
            raise InputError(f"{title}: {error}") from error
    print("No loss is broken. Gradients are norms under each loss's weight, on an untrained model.")
    if not (stacking_obstacle := find_capture_obstacle(objective, agent_settings, run_count=2)):
        print("Graph capture and stacking are on.")
        return 0
    print(find_capture_obstacle(objective, agent_settings, run_count=1) or "Graph capture is on.")
    print(f"Runs are trained one at a time, because {stacking_obstacle}.")
    return 0


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, print_findings, "latentbench check", arguments)
