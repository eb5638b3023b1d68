"""A study: the results in one or more output directories, as tables, trained agents and a report."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from comparisons.challenges.suite import CHALLENGES
from comparisons.references.scorecard import add_references
from comparisons.references.stored import add_reference_baseline
from comparisons.run_spec import get_label
from comparisons.scoring import add_scores
from comparisons.store.exports import build_results_table, build_training_table, disambiguate_tasks, write_exports
from comparisons.store.ownership import publish
from comparisons.store.records import FINISHED
from comparisons.store.registry import check_baseline, check_output, lock_output
from comparisons.store.result_set import ResultSet, merge_result_sets, read_index, read_result_set
from lqg.files.learned import read_learned
from objectives.parameters import split_name
from objectives.support.errors import InputError
from objectives.support.files import PARTIAL
from objectives.table import NAMED, find_objective
from reports.data import PARAMETER_PREFIX, RUN_COLUMNS, ReportData


def complete_results(result_set: ResultSet) -> ResultSet:
    """Return the stored results with their scores, and in a scorecard with the reference results."""
    configurations = result_set.drop_outdated().configurations.values()
    is_scorecard = result_set.with_references and all(configuration.score_scale for configuration in configurations)
    return add_scores(add_references(result_set) if is_scorecard else result_set)


def _build_report_data(result_set: ResultSet) -> ReportData:
    current, metadata = result_set.drop_outdated(), {}
    for name, configuration in disambiguate_tasks(current).items():
        baselines = configuration.baselines
        references = {base.label: [row for row in base.rows if row[1] >= base.comparable_from] for base in baselines}
        metadata[name] = replace(configuration, references=references)
    is_scorecard = any(configuration.score_scale for configuration in metadata.values())
    tuning_metadata = {name: metadata.pop(name) for name in list(metadata) if metadata[name].is_tuning_run}
    runs = [vars(run.record) | {"findings": run.findings} for key, run in current.runs.items() if key[0] in metadata]
    return ReportData(
        metadata=metadata,
        runs=pd.DataFrame(runs, columns=list(RUN_COLUMNS)),
        results=build_results_table(current),
        training=build_training_table(current),
        baseline=current.baseline,
        challenges={name: challenge.describe() for name, challenge in CHALLENGES.items() if is_scorecard},
        tuning_metadata=tuning_metadata,
        outdated=current.outdated,
        corruption=list(current.corruption.values()),
        reference_warning=current.reference_warning,
    )


class Study:
    """What `run` and `load` return.

    Attributes:
        directories: The output directories.
        problems: A message for each corrupt file, and after `run` for each run that did not finish.
    """

    def __init__(self, directories: Sequence[Path], result_set: ResultSet) -> None:
        self.directories, self.result_set = list(directories), result_set
        self.problems = list(result_set.corruption.values())
        if not result_set.drop_outdated().runs:
            raise InputError(" ".join([*self.problems, result_set.reference_warning or "There is no run to report."]))

    def __repr__(self) -> str:
        return f"<Study of {len(self._data.runs)} runs in {', '.join(map(str, self.directories))}>"

    @cached_property
    def _data(self) -> ReportData:
        return _build_report_data(self.result_set)

    @cached_property
    def reported(self) -> ReportData:
        """What the report is made from: with our reference runs of the baseline, if the study has none of its own."""
        result_set = add_reference_baseline(self.result_set)
        return self._data if result_set is self.result_set else _build_report_data(result_set)

    @property
    def results(self) -> pd.DataFrame:
        """`results.csv`: one measurement a row."""
        return self._data.results.copy()

    @property
    def training(self) -> pd.DataFrame:
        """`training.csv`: each run's training curves."""
        return self._data.training.copy()

    @property
    def scores(self) -> pd.DataFrame:
        """One row for each configuration: its final score across seeds, with its 95% interval."""
        from reports.document import get_scores  # matplotlib and seaborn are slow to import

        return get_scores(self._data)

    def summary(self) -> str:
        """Return the tables that a command prints."""
        from reports.document import format_summary

        return format_summary(self.reported)

    def report(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Write the PDF with its figures and tables, and return its path.

        Args:
            out: The directory to write in; by default the study's own, or runs/report for several.
        """
        from reports.document import write_report

        out = Path(out or (self.directories[0] if len(self.directories) == 1 else "runs/report"))
        is_in_place = len(self.directories) == 1 and self.directories[0].resolve() == out.resolve()
        check_output(out)
        with lock_output(out):
            result_set = complete_results(read_result_set(out)) if is_in_place else self.result_set.drop_outdated()
            foreign_runs = {record.key for record in read_index(out).jobs} - set(result_set.runs)
            if not is_in_place and ((out / "jobs").exists() or foreign_runs):
                raise InputError(f"'{out}' holds results of its own, which this would replace. Choose another `out`.")
            if not (is_in_place and result_set.has_lost_runs):  # a backup of the corrupt file would no longer open
                write_exports(out, result_set)
            with TemporaryDirectory(prefix=PARTIAL, dir=out) as temporary:
                write_report(self.reported, Path(temporary))
                publish(Path(temporary), out, "report")
        return out / "report.pdf"

    def agent(self, objective: Any, seed: int = 0, *, device: str = "cpu", **which: Any) -> Any:
        """Return what one run learned: a `deep.agent.Agent`, or on a plant a `lqg.learners.result.Learned`.

        Args:
            objective: As it was given to `run`, or as the tables name it.
            seed: The run's seed.
            device: Where a deep agent is put.
            which: `task`, `method`, `config` or any setting, where the objective ran in several ways. Without
                `method`, the deep agent comes before `gradient`, and that before the closed forms.
        """
        label, parameters = split_name(get_label(objective))
        which |= {PARAMETER_PREFIX + key: value for key, value in parameters.items()}
        ranks = {}
        for name, metadata in self._data.metadata.items():
            values = {**metadata.settings, "task": metadata.task, "method": metadata.method, "config": name}
            is_match = metadata.objective == label and all(values.get(key) == value for key, value in which.items())
            if is_match and (name, seed) in self.result_set.runs:
                ranks[name] = (not metadata.is_deep, metadata.method != "gradient")
        if len(names := [name for name, rank in ranks.items() if rank == min(ranks.values())]) != 1:
            raise InputError(
                f"{len(names)} runs have the objective '{label}', seed {seed} and {which}. "
                f"There are: {', '.join(names or self._data.metadata)}."
            )
        result, metadata = self.result_set.runs[names[0], seed], self._data.metadata[names[0]]
        if result.path and metadata.is_deep:
            from comparisons.checkpoint import load_agent  # torch is slow to import

            prefix, can_resolve = PARAMETER_PREFIX, not isinstance(objective, str) or label in NAMED or ":" in label
            values = {key.removeprefix(prefix): value for key, value in metadata.settings.items() if prefix in key}
            return load_agent(result.path, device, find_objective(objective, **values) if can_resolve else None)
        if result.path and result.record.status == FINISHED and (result.path / "learned.npz").exists():
            return read_learned(result.path)
        raise InputError(f"What seed {seed} of {names[0]} learned is not stored. Run it in another directory.")


def load(*directories: str | os.PathLike[str], baseline: str | None = None) -> Study:
    """Return the results in one or more output directories, also while their runs still train. Nothing is written.

    Args:
        directories: The `out` of earlier comparisons. A run that two of them hold counts once.
        baseline: The objective that a report compares the others with.
    """
    if not directories:
        raise InputError("Name at least one output directory.")
    paths, result_sets = [Path(directory) for directory in directories], []
    for path in paths:
        if not (path / "settings.json").is_file():
            raise InputError(f"'{path}' holds no results: it has no settings.json. Name the `out` of a comparison.")
        with lock_output(path, create=False):
            result_sets.append(read_result_set(path))
    result_set = result_sets[0] if len(result_sets) == 1 else merge_result_sets(result_sets)
    check_baseline(baseline, result_set.drop_outdated().configurations.values(), result_set.with_references)
    study = Study(paths, complete_results(replace(result_set, baseline=baseline or result_set.baseline)))
    for problem in filter(None, [*study.problems, study.result_set.reference_warning]):
        logging.getLogger(__name__).warning(problem)
    return study
