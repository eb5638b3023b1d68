"""The one table that every report is made from.

It has a row for each *series*: the runs of one configuration that trained equally long, with those that diverged on the
way. Only these are ever averaged. Every selection and grouping in a report is one of this table's rows.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from reports.data import (
    HELD_OUT_METRIC,
    HELD_OUT_SETTING,
    SCORE_METRICS,
    ReportData,
    RunMetadata,
    find_varying_overrides,
    format_settings,
    group_by,
)
from reports.statistics.estimates import BySeed, Estimate, estimate_bounded_mean, estimate_geometric_mean

Series = Any
"""A row of the table, as `itertuples` gives it."""
Curves = dict[str, dict[int, dict[int, float]]]
"""Values by metric, seed and samples."""
MAX_RETURN = 1000
"""Of every DeepMind Control task, whose minimum is 0."""
_METADATA_COLUMNS = ("setting", "task", "problem", "objective", "objective_label", "method", "learner", "unit")
COLUMNS = (
    "config",
    "metadata",
    *_METADATA_COLUMNS,
    "group",  # the kind of learner; series are compared and averaged only within one
    "label",  # unique within its problem
    "stored",  # whether these are reference results
    "samples",
    "seeds",
    "diverged_seeds",  # those that failed numerically
    "diverged",  # the number of those, and of unstable controllers
    "findings",  # the diagnostics, by seed
    "curves",
    "metric",  # the score's name
    "return_range",  # the task's worst and best return
    "finals",  # the score at the last evaluation, by seed
    "estimate",  # its mean, or for an error its geometric mean
)


def build_score_table(data: ReportData) -> pd.DataFrame:
    """Return a row with `COLUMNS` for each series that has a final score."""
    curves = _index_curves(data.results)
    labels, lengths, return_ranges = assign_labels(data.metadata), _find_lengths(data), _find_return_ranges(data)
    scored = (run for run in data.runs.itertuples() if (run.config, run.seed) in lengths)
    runs_by_config, rows = group_by(scored, lambda run: run.config), []
    for config, metadata in data.metadata.items():
        by_length = group_by(runs_by_config.get(config, ()), lambda run: lengths[run.config, run.seed])
        for samples, runs in sorted(by_length.items()):
            label = f"{labels[config]}, to {samples:,}" if len(by_length) > 1 else labels[config]
            row = {"config": config, "metadata": metadata, "label": label, "stored": bool(metadata.origin)}
            row |= {name: getattr(metadata, name) for name in _METADATA_COLUMNS} | {"group": _get_group(metadata)}
            rows.append(row | _score_runs(metadata, runs, curves[config], samples, return_ranges[metadata.problem]))
    return pd.DataFrame(rows, columns=COLUMNS)


def assign_labels(configurations: Mapping[str, RunMetadata]) -> dict[str, str]:
    """Map each configuration to its learner, followed by the settings that distinguish it within its problem."""
    labels = {}
    for configs in group_by(configurations, lambda config: configurations[config].problem).values():
        varying = find_varying_overrides([configurations[config] for config in configs])
        for config in configs:
            metadata = configurations[config]
            settings = {name: metadata.settings[name] for name in varying if name in metadata.settings}
            learner = f"{metadata.learner} (stored)" if metadata.origin else metadata.learner
            labels[config] = ", ".join([learner, *format_settings(settings)])
        counts = Counter(labels[config] for config in configs)
        labels |= {config: f"{labels[config]} ({config[-6:]})" for config in configs if counts[labels[config]] > 1}
    return labels


def _get_group(metadata: RunMetadata) -> str:
    if metadata.setting == "lqg":
        return "linear learners in steady state" if metadata.is_steady_state else "linear learners"
    if metadata.on_plant:
        return "deep agent on a plant"
    group = "deep agent from pixels" if metadata.settings.get("obs") == "pixels" else "deep agent"
    if metadata.setting == HELD_OUT_SETTING:
        return f"{group}, on held-out data"
    return f"{group}, offline" if metadata.is_offline else group


def _index_curves(results: pd.DataFrame) -> dict[str, Curves]:
    curves: dict[str, Curves] = defaultdict(dict)
    columns = (results[name].tolist() for name in ("config", "metric", "seed", "samples", "value"))
    for config, metric, seed, samples, value in zip(*columns, strict=True):
        curves[config].setdefault(metric, {}).setdefault(seed, {})[samples] = value
    return curves


def _find_lengths(data: ReportData) -> dict[tuple[str, int], int]:
    """Map each scored run to the samples at which it is scored. A diverged run is scored where it was to end."""
    scores = data.results[data.results.metric.isin(SCORE_METRICS) & data.results.config.isin(data.metadata)]
    lengths = scores[scores.status == "finished"].groupby(["config", "seed"]).samples.max().to_dict()
    finished_lengths = defaultdict(set)
    for (config, _), samples in lengths.items():
        finished_lengths[config].add(samples)
        finished_lengths[data.metadata[config].problem].add(samples)
    reached = scores.groupby(["config", "seed"]).samples.max().to_dict() if data.runs.diverged.any() else {}
    for run in data.runs[data.runs.diverged].itertuples():
        metadata, last = data.metadata[run.config], reached.get((run.config, run.seed), 1)
        later = [{end for end in finished_lengths[key] if end >= last} for key in (run.config, metadata.problem)]
        planned = run.steps if metadata.is_deep or metadata.is_external else metadata.settings.get("n")
        lengths[run.config, run.seed] = planned or min(later[0] or later[1] or {last})
    return lengths


def _find_return_ranges(data: ReportData) -> dict[str, tuple[float, float]]:
    """A Gymnasium task declares no range, so it gets the range of all its evaluations in this study."""
    ranges: dict[str, tuple[float, float]] = defaultdict(lambda: (0, MAX_RETURN))
    if problems := {
        config: metadata.problem for config, metadata in data.metadata.items() if metadata.setting == "gym"
    }:
        returns = data.results[data.results.metric == "return"]
        for problem, values in returns.value.groupby(returns.config.map(problems)):
            ranges[problem] = (float(values.min()), float(values.max()))
    return ranges


def _score_runs(
    metadata: RunMetadata, runs: list[Any], measured: Curves, samples: int, return_range: tuple[float, float]
) -> dict[str, Any]:
    """A diverged run has the worst score from its last evaluation on, and no other metric."""
    diverged_seeds, curves = [run.seed for run in runs if run.diverged], Curves()
    for metric, by_seed in measured.items():
        seeds = [run.seed for run in runs if run.seed in by_seed and (metric in SCORE_METRICS or not run.diverged)]
        if seeds:
            curves[metric] = {seed: by_seed[seed] for seed in seeds}
    default = "gap" if metadata.on_plant else HELD_OUT_METRIC if metadata.setting == HELD_OUT_SETTING else "return"
    metrics = [metric for metric in SCORE_METRICS if metric in curves] or [default]
    for metric in metrics:
        by_seed, worst = curves.setdefault(metric, {}), math.inf if is_error(metric) else return_range[0]
        evaluations = {samples, *(at for curve in by_seed.values() for at in curve)}
        for seed in diverged_seeds:
            last = max(by_seed.get(seed, ()), default=-1)
            by_seed[seed] = by_seed.get(seed, {}) | {at: worst for at in evaluations if at > last or at == samples}
    finals = {seed: curve[samples] for seed, curve in sorted(curves[metrics[0]].items()) if samples in curve}
    if is_error(metrics[0]):
        estimate = estimate_geometric_mean(finals.values())
    else:
        estimate = estimate_return(finals.values(), metadata.setting, return_range)
    return {
        "samples": samples,
        "seeds": [run.seed for run in runs],
        "diverged_seeds": diverged_seeds,
        "diverged": len({*diverged_seeds, *(seed for seed, value in finals.items() if math.isinf(value))}),
        "findings": {run.seed: run.findings for run in runs if run.findings},
        "curves": curves,
        "metric": metrics[0],
        "return_range": return_range,
        "finals": finals,
        "estimate": estimate,
    }


def estimate_return(returns: Iterable[float], setting: str, return_range: tuple[float, float]) -> Estimate:
    estimate = estimate_bounded_mean(returns, *return_range)
    return estimate.clip(*return_range) if setting == "dmc" else estimate


def is_error(metric: str) -> bool:
    """Errors span decades and lower is better; returns are neither."""
    return metric != "return"


def split_by(table: pd.DataFrame, *columns: str) -> list[pd.DataFrame]:
    """Return the rows for each combination of values in `columns`, in order of first appearance."""
    return [rows for _, rows in table.groupby(list(columns), sort=False)] if len(table) else []


def get_finals(series: Series, metric: str) -> BySeed:
    """Return the metric at the last evaluation, for the seeds that have it."""
    curves = series.curves.get(metric, {})
    return {seed: curves[seed][series.samples] for seed in sorted(curves) if series.samples in curves[seed]}


def compute_median(values: Iterable[float]) -> float:
    """Return NaN for no values. An infinite value counts as the largest, and is never dropped."""
    return float(np.median(list(values) or math.nan))


def get_curves(series: Series, metric: str) -> pd.DataFrame:
    """Return the metric as a table of seeds by samples, at the samples that all seeds share."""
    curves = series.curves.get(metric, {})
    samples, seeds = sorted(set.intersection(*map(set, curves.values())) if curves else ()), sorted(curves)
    values = np.array([[curves[seed][at] for at in samples] for seed in seeds], float)
    return pd.DataFrame(values.reshape(len(seeds), len(samples)), index=seeds, columns=samples)


def get_references(configurations: Iterable[RunMetadata], metric: str) -> dict[str, pd.DataFrame]:
    """Map the label of each optimal, zero-control or published score of one problem to its seeds by samples."""
    tables = {}
    for label, rows in {
        label: rows for metadata in configurations for label, rows in metadata.references.items()
    }.items():
        if values := {(seed, samples): value for seed, samples, name, value in rows if name == metric}:
            tables[label] = pd.Series(values, dtype=float).unstack()
    return tables


def normalise_scores(series: Series, values: Any = None) -> Any:
    """Return `values`, by default the final scores, from 0 (the worst return, or zero control) to 1 (the best)."""
    values = np.array(list(series.finals.values())) if values is None else values
    if series.metric == "return":
        worst, best = series.return_range
        return (values - worst) / (best - worst or 1)
    if series.metric in ("gap", HELD_OUT_METRIC):
        return (1 - values).clip(0, 1)
    if series.metric == "excess":
        return (1 / (1 + values)).clip(0, 1)
    return np.isfinite(values).astype(float)  # neither J* nor J0 gives a scale, so only stability counts
