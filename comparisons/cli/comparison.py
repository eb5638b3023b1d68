"""A comparison as a command: run it, build its report, and print its scores."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from comparisons.cli.flags import run_command


def run_comparison_command(name: str, arguments: Sequence[str] | None = None) -> int:
    """The exit status is 0 only if every run that was asked for has finished, and no corruption was found."""

    def action(options: Any, command: str) -> int:
        from comparisons.api import DryRun, run_comparison  # pandas takes a while to load

        study = run_comparison(name, options, command)
        if isinstance(study, DryRun):
            print(study)
            return 0
        print(study.summary(), f"Report: {study.report()}", sep="\n\n")
        return 1 if study.problems else 0

    return run_command(import_module(f"comparisons.{name}").Options, action, f"python -m comparisons.{name}", arguments)
