"""The score table of a noisy-TV study, split into experiments: grids of learner, latent size and loudness."""

import numpy as np
import pandas as pd

from objectives.distractors import PART
from reports.data import SETTINGS, find_varying_overrides, format_settings
from reports.scores import Series, get_finals, split_by
from reports.statistics.estimates import BySeed

_AXES = {"latent", "loudness", "distractor_loudness", "standardise_targets"}
_TASK_BLOCKS = ("both", "relevant")
"""The blocks of the plant that its cost depends on."""


def split_experiments(scores: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the rows of each experiment. Series that differ in anything but the study's axes never share one.

    The added columns are `title`, `transfer` (a run with a moved cost, outside the grid), `latent`, `distractor_std`,
    `standardised`, `probes`, `is_main_method`, and `row_label`: the learner's name within the experiment.
    """
    columns = ["transfer", "latent", "distractor_std", "standardised", "probes"]
    table = scores.join(pd.DataFrame(map(_get_axes, scores.itertuples()), scores.index, columns)).astype(
        {"transfer": bool}
    )
    experiments = []
    for grid in split_by(table[~table.transfer], "setting", "task", "samples"):
        first = next(grid.itertuples())
        transfers = table[table.transfer & (table.setting == first.setting) & (table.samples == first.samples)]
        learner, unit = ("linear learner", "trajectories") if first.setting == "lqg" else ("deep agent", "steps")
        title, rows = (
            f"{first.setting}: {learner} on {first.task}, {first.samples:,} {unit}",
            pd.concat([grid, transfers]),
        )
        for conditions in _find_conditions(grid):
            # A learner that lacks a setting belongs with all its values.
            agrees = [
                all(metadata.settings.get(k, v) == v for k, v in conditions.items()) for metadata in rows.metadata
            ]
            # Merged directories may hold one cell twice, from two versions of the code.
            versions = rows[agrees].groupby(["learner", *columns[:-1]]).cumcount()
            for version, experiment in rows[agrees].groupby(versions):
                parts = [title, *format_settings(conditions)]
                parts += [f"version {version + 1} of the code"] if version else []
                if not experiment.transfer.all():
                    experiments.append(_label_learners(experiment.assign(title=", ".join(parts))))
    return sorted(experiments, key=lambda experiment: SETTINGS.index(experiment.setting.iloc[0]))


def get_grid(experiment: pd.DataFrame) -> pd.DataFrame:
    return experiment[~experiment.transfer]


def _get_axes(series: Series) -> tuple[bool, int, float, bool, dict[str, BySeed]]:
    settings = series.metadata.settings
    if settings.get("transfer"):
        return True, 0, 0.0, False, {}
    standardised = bool(settings.get("standardise_targets"))
    return False, settings["latent"], series.metadata.distractor_std, standardised, _get_probes(series)


def _get_probes(series: Series) -> dict[str, BySeed]:
    """Return each part's R² within [0, 1]. `task` is the mean over the parts that the task needs."""
    metrics = (metric for metric in series.curves if metric.startswith("probe_r2/"))
    probes = {
        metric.removeprefix("probe_r2/"): {seed: min(max(r2, 0), 1) for seed, r2 in get_finals(series, metric).items()}
        for metric in metrics
    }
    distractor = probes.pop("tv" if series.metadata.on_plant else PART, {})
    needed = [probes.get(part, {}) for part in _TASK_BLOCKS] if series.metadata.on_plant else list(probes.values())
    seeds = [seed for seed in series.seeds if needed and all(seed in part for part in needed)]
    return probes | {
        "tv": distractor,
        "task": {seed: float(np.mean([part[seed] for part in needed])) for seed in seeds},
    }


def _find_conditions(grid: pd.DataFrame) -> list[dict]:
    """Return each maximal combination of the other settings that the user varied."""
    varying = [name for name in find_varying_overrides(list(grid.metadata)) if name not in _AXES]
    combinations = dict.fromkeys(
        tuple((name, metadata.settings[name]) for name in varying if name in metadata.settings)
        for metadata in grid.metadata
    )
    return [dict(items) for items in combinations if not any(set(items) < set(other) for other in combinations)]


def _label_learners(experiment: pd.DataFrame) -> pd.DataFrame:
    """The main method is the one under study, and its learners go by their objectives. Any others are references."""
    method = min(get_grid(experiment).method, key=lambda name: (name != "gradient", name == "random"))
    is_main_method = experiment.method == method
    labels = experiment.objective_label.where(is_main_method & (experiment.method != "random"), experiment.learner)
    return experiment.assign(
        is_main_method=is_main_method, row_label=labels.mask(experiment.standardised, labels + ", standardised")
    )
