"""Add to a result set what its runs do not store, since it can change after they end: scores and plan efficiency."""

import math
from collections.abc import Hashable
from dataclasses import replace
from statistics import fmean

import numpy as np

from comparisons.store.records import FINISHED, Configuration
from comparisons.store.result_set import ResultSet
from comparisons.store.run_directory import Row, RunResult
from objectives.verdicts import check_plan_efficiency, make_not_applicable
from reports.data import CONTROL, DEFAULT_BASELINE, TUNED, TUNING_METRIC

_TUNING_PREFIX = "tuning_"
_EFFICIENCY_METRIC = "decisions_to_target"


def add_scores(result_set: ResultSet) -> ResultSet:
    runs, baseline_returns = {}, _compute_baseline_returns(result_set)
    for key, run in result_set.runs.items():
        configuration = result_set.configurations[key[0]]
        runs[key] = _add_plan_efficiency(run, configuration)
        if configuration.score_scale:
            baseline_return = baseline_returns.get(_get_scale_key(configuration), math.nan)
            runs[key] = _add_challenge_score(runs[key], configuration, baseline_return)
    return replace(result_set, runs=runs)


def _add_plan_efficiency(run: RunResult, configuration: Configuration) -> RunResult:
    if not run.findings:
        return run
    rows = [row for row in run.rows if row.metric != _EFFICIENCY_METRIC]
    verdict = make_not_applicable("plan efficiency", "a Riccati controller has no planner")
    if configuration.is_offline:
        verdict = make_not_applicable("plan efficiency", "a run on a dataset makes no decisions in training")
    elif configuration.is_deep:
        metric = "gap" if any(row.metric == "gap" for row in rows) else "return"
        curves = (np.array([row.value for row in rows if row.metric == name]) for name in ("decisions", metric))
        verdict = check_plan_efficiency(next(curves), next(curves), configuration.target, metric)
        if not math.isnan(verdict.value):
            rows.append(Row(FINISHED, run.record.steps, _EFFICIENCY_METRIC, float(verdict.value)))
    other_verdicts = [other for other in run.findings.verdicts if other.diagnostic != verdict.diagnostic]
    return replace(run, rows=rows, findings=replace(run.findings, verdicts=[*other_verdicts, verdict]))


def _get_scale_key(configuration: Configuration) -> Hashable:
    return configuration.card, configuration.is_tuning_run, *configuration.task_fingerprint


def _select_scored_rows(run: RunResult, configuration: Configuration) -> list[Row]:
    assert configuration.score_scale
    return [row for row in run.rows if row.metric.removeprefix(_TUNING_PREFIX) == configuration.score_scale[0]]


def _compute_baseline_returns(result_set: ResultSet) -> dict[Hashable, float]:
    """Return the baseline's mean return in the control challenge, which scores 1 on a user's own task.

    For tuning runs it is that with the factor 1. Otherwise a tuned baseline comes before one that is not.
    """
    returns, current = {}, result_set.drop_outdated()
    runs_by_name = current.group_runs()
    for name in sorted(runs_by_name, key=lambda name: current.configurations[name].tuning == TUNED):
        entry = current.configurations[name]
        is_baseline = (result_set.baseline or DEFAULT_BASELINE) in (entry.objective, entry.objective_label)
        is_control = entry.score_scale and entry.score_scale[2] is None and entry.settings["challenge"] == CONTROL
        if is_baseline and is_control and (entry.weight_factor == 1 or not entry.is_tuning_run):
            finished = [run for run in runs_by_name[name] if run.record.status == FINISHED]
            if finals := [row.value for run in finished for row in _select_scored_rows(run, entry)[-1:]]:
                returns[_get_scale_key(entry)] = fmean(finals)
    return returns


def _add_challenge_score(run: RunResult, configuration: Configuration, baseline_return: float) -> RunResult:
    """A tuning run keeps only its score and what that is computed from, under names that no scored run has."""
    assert configuration.score_scale
    (metric, worst, best), record = configuration.score_scale, run.record
    best, scored_rows = baseline_return if best is None else best, _select_scored_rows(run, configuration)
    name, rows = "score", [row for row in run.rows if row.metric != "score"]
    if configuration.is_tuning_run:
        name, rows = TUNING_METRIC, [row._replace(metric=_TUNING_PREFIX + metric) for row in scored_rows]
        run = replace(run, training=[], findings=None)
    if record.diverged:
        scores = [Row(record.status, record.steps or configuration.settings["n"], name, 0.0)]
    elif metric != "return" or best > worst:
        fractions = [(row, (row.value - worst) / (best - worst)) for row in scored_rows]
        scores = [row._replace(metric=name, value=min(max(0.0, fraction), 1.0)) for row, fraction in fractions]
    else:
        scores = []
    return replace(run, rows=[*rows, *scores] or run.rows)
