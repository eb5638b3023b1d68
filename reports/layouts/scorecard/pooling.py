"""Cells that are means over several tasks or plants. A *row* is a dictionary with the columns of `build_cells`."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from reports.blocks import format_list
from reports.data import UNTUNED, format_settings, group_by
from reports.figures.scorecard import PASS_MARK
from reports.statistics.aggregates import estimate_task_mean
from reports.statistics.comparison import MIN_SEEDS
from reports.statistics.estimates import BySeed, average_estimates, estimate_mean

Row = dict[str, Any]
_MAX_NAMED_TASKS = 3


def summarise_strata(strata: Sequence[BySeed], predicted_score: float) -> Row:
    """Return the columns that follow from independent sets of scores, which weigh equally."""
    estimate = estimate_task_mean([np.array(list(scores.values())) for scores in strata])
    unwidened = average_estimates([estimate_mean(scores.values()) for scores in strata])
    has_evidence = sum(map(len, strata)) >= MIN_SEEDS and unwidened.has_interval
    return {
        "strata": list(strata),
        "seed_count": min(map(len, strata)),
        "estimate": estimate,
        "score": estimate.value,
        "passes": estimate.value >= PASS_MARK,
        "is_decided": has_evidence and not unwidened.contains(PASS_MARK),
        "predicted_score": predicted_score,
        "predicted_pass": None if math.isnan(predicted_score) else predicted_score >= PASS_MARK,
    }


def add_pooled_rows(rows: Sequence[Row]) -> list[Row]:
    """Return `rows` and a further card for each set of user's tasks that differ in nothing else.

    The rows that it averages get its name as their `pool`. Tasks with different objectives are not pooled.
    """

    def get_key(row: Row) -> tuple:
        metadata = row["metadata"]
        return metadata.has_custom_task, row["setting"], row["version"], *format_settings(metadata.task_settings)

    result = []
    for (is_custom, *_), group in group_by(rows, get_key).items():
        by_task = group_by(group, lambda row: row["task"])
        objective_sets = {frozenset(row["objective_label"] for row in same) for same in by_task.values()}
        can_pool = is_custom and len(by_task) > 1 and len(objective_sets) == 1
        pooled = list(_pool_tasks(group, list(by_task))) if can_pool else []
        result += [*pooled, *(row | {"pool": pooled[0]["card"] if pooled else ""} for row in group)]
    return result


def _pool_tasks(rows: Sequence[Row], tasks: Sequence[str]) -> Iterator[Row]:
    """A challenge is averaged over the tasks on which it was posed. An objective that lacks one of them has no cell."""
    name = f"mean of {format_list(tasks) if len(tasks) <= _MAX_NAMED_TASKS else f'{len(tasks)} tasks'}"
    changes = name + rows[0]["changes"].removeprefix(rows[0]["task"])
    columns = {"task": name, "changes": changes, "card": f"{rows[0]['setting']} ({changes})", "pool": ""}
    by_objective = group_by(rows, lambda row: row["objective_label"])
    for column in group_by(rows, lambda row: row["challenge"]).values():
        task_count = len({row["task"] for row in column})
        for objective, parts in group_by(column, lambda row: row["objective_label"]).items():
            parts.sort(key=lambda row: row["task"])
            if len(parts) == task_count and all(strata := _list_strata(parts)):
                summary = summarise_strata(strata, fmean(row["predicted_score"] for row in parts))
                yield parts[0] | columns | summary | _merge_descriptions(parts) | _merge_tuning(by_objective[objective])


def _list_strata(parts: Sequence[Row]) -> list[BySeed]:
    """A seed brings the same noise to every plant, so its scores on them are averaged into one observation."""
    strata = [scores for row in parts for scores in row["strata"]]
    if not parts[0]["metadata"].on_plant:
        return strata
    seeds = sorted(set.intersection(*map(set, strata)))
    return [{seed: fmean(scores[seed] for scores in strata) for seed in seeds}]


def _merge_descriptions(parts: Sequence[Row]) -> Row:
    probes = group_by((item for row in parts for item in row["probes"].items()), lambda item: item[0])
    return {
        "diverged": sum(row["diverged"] for row in parts),
        "probes": {name: fmean(r2 for _, r2 in items) for name, items in probes.items()},
    }


def _merge_tuning(rows: Sequence[Row]) -> Row:
    """Each task is tuned by itself. Where the factors differ, the pooled one is NaN."""
    factors, states = ({row[name] for row in rows} for name in ("weight_factor", "tuning"))
    return {
        "weight_factor": factors.pop() if len(factors) == 1 else math.nan,
        "tuning": states.pop() if len(states) == 1 else UNTUNED,
    }
