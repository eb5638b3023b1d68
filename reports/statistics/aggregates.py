"""One number for many tasks, after Agarwal et al. (2021). Each function takes every task's scores across seeds.

Every task weighs the same, however many seeds it has. `linked` says that a seed brings the same noise to every task.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from reports.statistics.estimates import (
    Estimate,
    average_estimates,
    combine_estimates,
    estimate_mean,
    estimate_proportion,
    widen_for_rare_outcomes,
)

Tasks = Sequence[np.ndarray]
_RESAMPLE_COUNT = 500
_MAX_REPEATS = 240


def _count_independent_runs(seed_counts: Sequence[int], linked: bool) -> float:
    """Return the size of the simple random sample that is as precise as an equally weighted mean over tasks."""
    return min(seed_counts) if linked else len(seed_counts) ** 2 / sum(1 / count for count in seed_counts)


def _widen(estimate: Estimate, tasks: Tasks, linked: bool, best: float = 1) -> Estimate:
    run_count = _count_independent_runs(list(map(len, tasks)), linked)
    return widen_for_rare_outcomes(estimate, 0, best, run_count).clip(0, best)


def _compute_iqm(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    """Scores are repeated until every task has equally many, and a quarter of all is trimmed from each end."""
    seed_counts = [scores.shape[axis] for scores in tasks]
    length = min(math.lcm(*seed_counts), max(_MAX_REPEATS, *seed_counts))
    quantiles = (np.arange(length) + 0.5) / length
    repeated = [np.sort(scores, axis).take((quantiles * scores.shape[axis]).astype(int), axis) for scores in tasks]
    return stats.trim_mean(np.concatenate(repeated, axis), 0.25, axis=axis)


def estimate_iqm(tasks: Tasks, linked: bool = False) -> Estimate:
    """Return the interquartile mean of scores from 0 to 1, with a bootstrap over seeds that is stratified by task.

    With few seeds that bootstrap is too narrow. So its standard error is raised by √(n/(n − 1)), and enters a t
    interval with the degrees of freedom of the tasks that reach into the middle half.
    """
    value, seed_count, pooled = float(_compute_iqm(*tasks)), min(map(len, tasks)), np.concatenate(tasks)
    if seed_count < 2:
        return Estimate(value)
    if np.ptp(pooled) == 0:
        return _widen(Estimate(value, value, value), tasks, linked)
    paired = linked and len(set(map(len, tasks))) == 1
    bootstrap = stats.bootstrap(
        tasks, _compute_iqm, n_resamples=_RESAMPLE_COUNT, vectorized=True, paired=paired, method="percentile", rng=0
    )
    winsorised = [estimate_mean(scores.clip(*np.quantile(pooled, [0.25, 0.75]))) for scores in tasks]
    degrees = seed_count - 1 if linked else combine_estimates(winsorised, [1] * len(tasks)).degrees_of_freedom
    std_error = float(bootstrap.standard_error) * math.sqrt(seed_count / (seed_count - 1))
    return _widen(Estimate(value, std_error=std_error, degrees_of_freedom=degrees).with_t_interval(), tasks, linked)


def estimate_task_mean(tasks: Tasks, linked: bool = False, best: float = 1) -> Estimate:
    """Return the mean over tasks of scores from 0 to `best`."""
    if linked and len(set(map(len, tasks))) == 1:
        return _widen(estimate_mean(np.mean(tasks, axis=0)), tasks, linked, best)
    mean = average_estimates(list(map(estimate_mean, tasks)))
    return _widen(mean, tasks, linked, best)


def estimate_improvement(tasks: Tasks, baseline: Tasks, linked: bool = False) -> Estimate:
    """Return the probability that a run beats a run of the baseline on a random task. A tie counts as half."""
    pairs = list(zip(tasks, baseline, strict=True))
    wins = [np.mean((scores[:, None] > other) + 0.5 * (scores[:, None] == other)) for scores, other in pairs]
    return _estimate_fraction(float(np.mean(wins)), [min(map(len, pair)) for pair in pairs], linked)


def estimate_profile(tasks: Tasks, thresholds: np.ndarray, linked: bool = False) -> list[Estimate]:
    """Return, for each threshold, the fraction of runs that score above it."""
    fractions = np.mean([(scores[:, None] > thresholds).mean(0) for scores in tasks], axis=0)
    return [_estimate_fraction(fraction, list(map(len, tasks)), linked) for fraction in fractions.tolist()]


def _estimate_fraction(fraction: float, seed_counts: Sequence[int], linked: bool) -> Estimate:
    """A bootstrap would give a fraction of 1 no width, although three seeds beat three others in one study of 20."""
    if min(seed_counts) < 2:
        return Estimate(fraction)
    return estimate_proportion(fraction, _count_independent_runs(seed_counts, linked))
