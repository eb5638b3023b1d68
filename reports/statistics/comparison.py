"""The one comparison function, behind every statement that a difference was detected or that a claim holds."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from reports.statistics.estimates import ALPHA, BySeed, Estimate, average_estimates, combine_estimates, estimate_mean

MIN_SEEDS = 5
"""For a verdict on one task. Where runs either learn or fail, fewer seeds too often agree by chance."""
MAX_SEEDS = 1000
BETTER, WORSE, NOT_DETECTED, TOO_FEW_SEEDS = "better", "worse", "not detected", "too few seeds"
CLAIM_VERDICTS = {BETTER: "holds", WORSE: "fails", NOT_DETECTED: NOT_DETECTED, TOO_FEW_SEEDS: TOO_FEW_SEEDS}
_POWER = 0.8
_SIGN_FLIP_QUANTILE = 2
_DEFAULTS: dict[str, Any] = {"reference_scores": None, "threshold": 0.0, "sign": 1, "negligible": 0.0}
_DEFAULTS |= {"weight": 1.0, "linked": False, "pools": ()}
_OUTPUT_COLUMNS = ("estimate", "verdict", "detected", "seeds_to_decide")


def compare(family: Iterable[Mapping[str, Any]], columns: Sequence[str] = ()) -> pd.DataFrame:
    """Test a family of comparisons, with a chance of at most 5% that any of its verdicts is a false detection.

    Bonferroni's rule divides `ALPHA` among their t intervals. Three guards keep that rate where runs either learn or
    fail, and a few seeds agree by chance: `MIN_SEEDS`, `_compute_sign_flip_margin` and `pools`.

    Args:
        family: A mapping for each comparison. Other keys than the following pass through to the result.
            scores: For each task, the values by seed. Tasks weigh equally.
            reference_scores: The same, to subtract; None to test the mean of `scores` itself.
            threshold: The value under the null hypothesis; by default 0.
            sign: 1 if a value above the threshold is better, and −1 if one below it is.
            negligible: A distance from the threshold up to this is never reported as detected.
            weight: Its relative share of `ALPHA`.
            linked: Whether a seed brings the same noise to every task, so that tasks are not independent.
            pools: Keys of sets of similar comparisons. Its standard error is at least half the median of each set.
        columns: The keys that pass through, so that an empty family has those columns too.

    Returns:
        A row for each comparison, with `estimate`, `verdict`, `detected` and `seeds_to_decide`: the seeds that would
        detect a true difference of the observed size with 80% power, or NaN if there is nothing to decide.
    """
    rows: list[dict[str, Any]] = [_DEFAULTS | dict(comparison) for comparison in family]
    strata = [_estimate_strata(row["scores"], row["reference_scores"], row["linked"]) for row in rows]
    estimates = [average_estimates(parts) for parts in strata]
    min_std_errors = _compute_min_std_errors(rows, estimates)
    testable = [
        estimate.has_interval and sum(part.seed_count for part in parts) >= MIN_SEEDS
        for estimate, parts in zip(estimates, strata, strict=True)
    ]
    tested_weight = sum(row["weight"] for row, is_testable in zip(rows, testable, strict=True) if is_testable)
    total_weight = sum(row["weight"] for row in rows)
    for row, parts, estimate, is_testable in zip(rows, strata, estimates, testable, strict=True):
        alpha = ALPHA * row["weight"] / (tested_weight if is_testable else total_weight)
        std_error = max([estimate.std_error, *(min_std_errors[pool] for pool in row["pools"])])
        estimate, effect = replace(estimate, std_error=std_error), estimate.value - row["threshold"]
        if is_testable:
            estimate = estimate.with_t_interval(alpha)
            margin = _compute_sign_flip_margin(parts, row["threshold"])
            if estimate.high - estimate.value < abs(effect) <= margin:
                estimate = replace(estimate, low=estimate.value - margin, high=estimate.value + margin)
            is_detected = not estimate.contains(row["threshold"]) and abs(effect) > row["negligible"]
            verdict = (BETTER if effect * row["sign"] > 0 else WORSE) if is_detected else NOT_DETECTED
        else:
            estimate, is_detected, verdict = replace(estimate, low=math.nan, high=math.nan), False, TOO_FEW_SEEDS
        is_open = not is_detected and abs(effect) > row["negligible"] and not math.isnan(std_error)
        seed_count = count_seeds_to_decide(estimate, effect, alpha, len(parts)) if is_open else math.nan
        row |= zip(_OUTPUT_COLUMNS, (estimate, verdict, is_detected, seed_count), strict=True)
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*columns, *_OUTPUT_COLUMNS]).astype({"detected": bool})


def _estimate_difference(scores: BySeed, reference: BySeed | None) -> Estimate:
    """Paired by seed where both ran the same seeds, and otherwise Welch's."""
    if reference is None:
        return estimate_mean(scores.values())
    if scores.keys() == reference.keys():
        return estimate_mean(scores[seed] - reference[seed] for seed in scores)
    return combine_estimates([estimate_mean(scores.values()), estimate_mean(reference.values())], [1, -1])


def _estimate_strata(scores: Sequence[BySeed], references: Sequence[BySeed] | None, linked: bool) -> list[Estimate]:
    """Return the independent estimates whose mean is the difference: one for each task, or one for linked tasks."""
    by_task = [_estimate_difference(task, references[i] if references else None) for i, task in enumerate(scores)]
    if not linked or len(by_task) == 1 or not all(estimate.has_interval for estimate in by_task):
        return by_task
    seeds = scores[0].keys()
    if references and all(task.keys() == seeds for task in (*scores, *references)):
        means = [
            {seed: sum(task[seed] for task in side) / len(side) for seed in seeds} for side in (scores, references)
        ]
        return [_estimate_difference(*means)]
    correlated = replace(
        average_estimates(by_task),
        std_error=sum(estimate.std_error for estimate in by_task) / len(by_task),  # that of a correlation of 1
        degrees_of_freedom=min(estimate.degrees_of_freedom for estimate in by_task),
    )
    return [correlated]


def _compute_min_std_errors(rows: Sequence[Mapping[str, Any]], estimates: Sequence[Estimate]) -> dict[Any, float]:
    std_errors = defaultdict(list)
    for row, estimate in zip(rows, estimates, strict=True):
        for pool in row["pools"] if estimate.has_interval else ():
            std_errors[pool].append(estimate.std_error)
    return defaultdict(float, {pool: float(np.median(values)) / 2 for pool, values in std_errors.items()})


def _compute_sign_flip_margin(strata: Sequence[Estimate], threshold: float) -> float:
    """Return twice the standard deviation of the mean difference when each seed's difference gets a random sign.

    Between identical objectives each sign is equally likely, whatever the distribution. A mean within this margin rests
    on at most four seeds' worth of evidence, such as three lucky seeds on one task, however small its standard error.
    """
    variance = sum(
        (part.std_error**2 * (part.seed_count - 1) + (part.value - threshold) ** 2) / part.seed_count for part in strata
    )
    return _SIGN_FLIP_QUANTILE * math.sqrt(variance) / len(strata)


def count_seeds_to_decide(estimate: Estimate, effect: float, alpha: float, task_count: int = 1) -> float:
    """Return the seeds per task at which a t test detects `effect` with 80% power; `inf` past `MAX_SEEDS`."""

    def has_power(seed_count: int) -> bool:
        degrees = estimate.degrees_of_freedom * (seed_count - 1) / (estimate.seed_count - 1)
        std_error = estimate.std_error * math.sqrt(estimate.seed_count / seed_count)
        return (stdtrit(degrees, 1 - alpha / 2) + stdtrit(degrees, _POWER)) * std_error < abs(effect)

    fewest = max(estimate.seed_count + 1, math.ceil(MIN_SEEDS / task_count))
    seed_count = bisect_left(range(MAX_SEEDS + 1), True, lo=fewest, key=has_power)
    return seed_count if seed_count <= MAX_SEEDS else math.inf
