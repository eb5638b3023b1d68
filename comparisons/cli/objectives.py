"""`latentbench objectives`: list the built-in objectives."""

from dataclasses import dataclass

from comparisons.cli.flags import run_command
from objectives.table import NAMED


@dataclass(frozen=True)
class Options:
    """List the built-in objectives, with their parameters and the losses that reach the encoder."""


def list_objectives(options: Options, command: str = "") -> int:
    for name, objective in NAMED.items():
        values = ", ".join(f"{key}={value!r}" for key, value in objective.parameters.items())
        print(f"{name}({values})" if values else name)
        losses = ", ".join(loss.name for loss in objective.encoder) or "none"
        print(f"    {objective.description}\n    losses: {losses}")
    return 0


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, list_objectives, "latentbench objectives", arguments)
