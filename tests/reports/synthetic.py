"""Report data whose scores are written out or simulated, with nothing trained."""

import numpy as np
import pandas as pd

from reports.contrasts import assign_variants, compare_variants
from reports.data import RUN_COLUMNS, ReportData, RunMetadata
from reports.scores import build_score_table

DIVERGED, CRASHED = "diverged", "crashed"
NOISE = np.array([1.0, 1.03, 0.98, 1.01, 0.99])


def make_runs(objective, finals, *, task="task", method="tdmpc", length=100, first=None, first_seed=0, **settings):
    """Return one configuration. A linear `method` puts it on a plant.

    `finals` has each seed's score, or DIVERGED or CRASHED. `first` is the score of an earlier evaluation. The keyword
    `metadata` holds further fields of `RunMetadata`, and `metrics` further final values by seed.
    """
    fields, metrics = settings.pop("metadata", {}), settings.pop("metrics", {})
    setting = "gym" if task.startswith("gym:") else "dmc" if method == "tdmpc" else "lqg"
    fields = {"setting": setting, "overrides": tuple(settings)} | fields
    metadata = RunMetadata(task=task, objective=objective, method=method, settings=settings, **fields)
    config = "-".join(map(str, [task, objective, method, *settings.values(), metadata.origin, metadata.setting]))
    runs, rows, metric = [], [], "gap" if metadata.on_plant else "return"
    for index, final in enumerate(finals):
        seed, (status, reason) = first_seed + index, ("failed", final) if isinstance(final, str) else ("finished", "")
        runs.append((config, seed, status, reason == DIVERGED, reason, 0, (), {}, "", "", None))
        if first is not None:
            rows.append((config, seed, status, 10, metric, float(first if np.isscalar(first) else first[index])))
        if status == "finished":
            rows.append((config, seed, status, length, metric, float(final)))
            rows += [(config, seed, status, length, name, float(values[index])) for name, values in metrics.items()]
    return {config: metadata}, runs, rows


def make_data(*configurations, **fields):
    metadata, runs, rows = zip(*configurations, strict=True)
    result_columns = ["config", "seed", "status", "samples", "metric", "value"]
    return ReportData(
        metadata={config: value for part in metadata for config, value in part.items()},
        runs=pd.DataFrame([run for part in runs for run in part], columns=RUN_COLUMNS),
        results=pd.DataFrame([row for part in rows for row in part], columns=result_columns),
        training=pd.DataFrame(columns=["config", "seed", "update", "metric", "value"]),
        **fields,
    )


def make_scores(*configurations):
    return build_score_table(make_data(*configurations))


def make_contrasts(*configurations, baseline=None):
    """Return the variants and their contrasts."""
    variants = assign_variants(make_scores(*configurations), baseline)
    return variants, compare_variants(variants)


def simulate_returns(rng, failure_rate, seed_count):
    """Return the final returns of runs that either learn a task or fail to."""
    return np.where(rng.random(seed_count) < failure_rate, 50, 900) + rng.normal(0, 15, seed_count)
