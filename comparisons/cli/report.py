"""`latentbench report DIR...`: rebuild a report from stored results, without training."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from comparisons.cli.flags import Unset, run_command


@dataclass(frozen=True)
class Options:
    """Rebuild a report from stored results, also while runs still train. Several directories give one report."""

    directories: tyro.conf.Positional[Unset[tuple[Path, ...]]]
    """Output directories of comparisons."""
    out: Unset[Path | None] = None
    """Where to write; by default the directory itself, or runs/report for several."""
    baseline: Unset[str | None] = None
    """The objective that the others are compared with; by default the one that the comparison was given."""


def rebuild_report(options: Options, command: str = "") -> int:
    from comparisons.study import load  # pandas takes a while to load

    study = load(*options.directories, baseline=options.baseline)
    print(study.summary(), f"Report: {study.report(options.out)}", sep="\n\n")
    return 1 if study.problems else 0


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, rebuild_report, "latentbench report", arguments)
