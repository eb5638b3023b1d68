"""`python -m results.keep NAME DIRECTORY...`: publish the runs in these directories as `results/NAME`."""

from dataclasses import replace
from pathlib import Path

import tyro

from comparisons.store.exports import write_exports
from comparisons.store.result_set import ResultSet
from comparisons.study import load
from objectives.support.errors import InputError

RESULTS = Path(__file__).parent
DETAILED_SEEDS = 3


def drop_details(result_set: ResultSet) -> ResultSet:
    """Every measurement stays. Training curves and diagnostics, most of the bytes, stay for the first seeds only."""
    later_runs = [run for runs in result_set.group_runs().values() for run in runs[DETAILED_SEEDS:]]
    reduced = {run.record.key: replace(run, training=[], findings=None) for run in later_runs}
    return replace(result_set, runs=result_set.runs | reduced)


def keep(name: str, directories: list[Path], /) -> None:
    """Replace a published study. To add seeds or tasks to it, name its own directory among the others.

    Args:
        name: The study's directory in results/.
        directories: Output directories of comparisons.
    """
    study = load(*directories)
    if study.problems:
        raise InputError(" ".join(study.problems))
    write_exports(RESULTS / name, drop_details(study.result_set.drop_outdated()))


if __name__ == "__main__":
    tyro.cli(keep)
