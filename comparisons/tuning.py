"""Tune `weight_factor` on tuning runs, and then make the scored runs with the factor that was chosen."""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from statistics import fmean

from comparisons.execution.scheduler import DryRun, Execution, Problem, execute_runs
from comparisons.options import StudyOptions
from comparisons.run_spec import RunSpec
from comparisons.scoring import add_scores
from comparisons.store.records import FINISHED, Configuration
from comparisons.store.registry import lock_output
from comparisons.store.result_set import ResultSet, read_result_set
from objectives.support.errors import InputError
from reports.blocks import format_factor
from reports.data import TUNED, TUNING_METRIC, group_by

_EXTENSION_RATIO = 4
Scores = dict[Hashable, dict[float, list[float]]]
"""For each tuned objective, the scores of its tuning runs by factor."""
RunStage = Callable[[list[RunSpec]], tuple[list[str], ResultSet]]
"""Makes the specs' runs, or only looks them up, and returns their configurations' names and the stored results."""


def choose_factor(scores_by_factor: dict[float, list[float]]) -> float:
    """Return the factor with the highest mean score, and of several such the one nearest to 1."""
    return max(scores_by_factor, key=lambda factor: (fmean(scores_by_factor[factor]), -max(factor, 1 / factor)))


def find_extension(scores_by_factor: dict[float, list[float]]) -> float | None:
    """Return the next factor beyond the best one, if that is at an end of a grid and beats some other."""
    best = choose_factor(scores_by_factor)
    if len(set(map(fmean, scores_by_factor.values()))) == 1:
        return None
    ends = {min(scores_by_factor): best / _EXTENSION_RATIO, max(scores_by_factor): best * _EXTENSION_RATIO}
    return ends.get(best)


def execute_with_tuning(specs: list[RunSpec], options: StudyOptions, command: str) -> Execution | DryRun:
    """As `execute_runs`. The specs whose configuration is `TUNED` run last, with the best factor of their tuning runs.

    If a tuning run does not finish, and has not diverged, no factor is chosen and none of those specs runs.
    """
    waiting = [spec for spec in specs if spec.configuration.tuning == TUNED]
    if not waiting:
        return execute_runs(specs, options, command)
    first_stage = [spec for spec in specs if spec.configuration.tuning != TUNED]
    if options.dry_run:
        stored = _read_results(options)
        names = {entry.identity: name for name, entry in stored.drop_outdated().configurations.items()}
        staged, scores = _run_tuning_stages(
            first_stage, lambda stage: ([names.get(spec.configuration.identity, "") for spec in stage], stored)
        )
        return execute_runs([*staged, *(_apply_best_factors(waiting, scores) if scores else waiting)], options, command)
    configurations, problems = list[Configuration](), list[Problem]()

    def execute_stage(stage: list[RunSpec]) -> list[str]:
        execution = execute_runs(stage, options, command)
        assert isinstance(execution, Execution)
        configurations.extend(execution.configurations)
        problems.extend(execution.problems)
        return [entry.name for entry in execution.configurations]

    _, scores = _run_tuning_stages(first_stage, lambda stage: (execute_stage(stage), _read_results(options)))
    if scores is None:
        return Execution(configurations, [*problems, Problem("No weight was chosen: a tuning run did not finish.")])
    _log_factors(tuned := _apply_best_factors(waiting, scores))
    execute_stage(tuned)
    # That a weight diverges is a result of tuning, and no problem.
    tuning_configs = {entry.name for entry in configurations if entry.is_tuning_run}
    return Execution(configurations, [problem for problem in problems if problem.config not in tuning_configs])


def _run_tuning_stages(specs: list[RunSpec], run_stage: RunStage) -> tuple[list[RunSpec], Scores | None]:
    """Return `specs` with any extensions of their grids, and the scores of all, or None if a tuning run is missing."""
    names, stored = run_stage(specs)
    scores = _collect_scores(specs, names, stored)
    if scores is None or not (extensions := _plan_extensions(specs, scores)):
        return specs, scores
    extension_names, stored = run_stage(extensions)
    return specs + extensions, _collect_scores(specs + extensions, names + extension_names, stored)


def _log_factors(tuned: Sequence[RunSpec]) -> None:
    for spec, *_ in group_by(tuned, _get_key).values():
        entry = spec.configuration
        logging.getLogger(__name__).info(
            f"Tuned the weight of {entry.objective_label} on {entry.card}: {format_factor(entry.weight_factor)}."
        )


def _get_key(spec: RunSpec) -> Hashable:
    """Return a key that is equal for the runs that share one factor."""
    configuration = spec.configuration
    return configuration.card, configuration.objective_label, *configuration.task_fingerprint


def _read_results(options: StudyOptions) -> ResultSet:
    with lock_output(options.out, create=False):
        return replace(read_result_set(options.out), baseline=options.baseline)


def _collect_scores(specs: Sequence[RunSpec], names: Sequence[str], stored: ResultSet) -> Scores | None:
    """`names` are those of the specs' configurations in `stored`. Return None if a tuning run is missing."""
    pairs = [pair for pair in zip(specs, names, strict=True) if pair[0].configuration.is_tuning_run]
    runs = {(name, seed): stored.runs.get((name, seed)) for spec, name in pairs for seed in spec.seeds or ()}
    ended = {key: run for key, run in runs.items() if run and (run.record.status == FINISHED or run.record.diverged)}
    if len(ended) < len(runs):
        return None
    scored, scores = add_scores(replace(stored, runs=ended, outdated=())).runs, Scores()
    for spec, name in pairs:
        for seed in spec.seeds or ():
            if not (values := [row.value for row in scored[name, seed].rows if row.metric == TUNING_METRIC]):
                raise InputError(
                    f"On {spec.configuration.task}, the baseline does no better in plain than no action or random "
                    "actions, so the scores have no scale. Raise `steps`."
                )
            scores.setdefault(_get_key(spec), {}).setdefault(spec.configuration.weight_factor, []).append(values[-1])
    return scores


def _plan_extensions(specs: Sequence[RunSpec], scores: Scores) -> list[RunSpec]:
    factors = {key: find_extension(scores_by_factor) for key, scores_by_factor in scores.items()}
    templates = (spec for spec in specs if spec.configuration.is_tuning_run and spec.configuration.weight_factor == 1)
    return [spec.with_weight_factor(factor) for spec in templates if (factor := factors[_get_key(spec)])]


def _apply_best_factors(specs: Sequence[RunSpec], scores: Scores) -> list[RunSpec]:
    return [spec.with_weight_factor(choose_factor(scores[_get_key(spec)])) for spec in specs]
