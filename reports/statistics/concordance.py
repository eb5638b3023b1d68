"""Agreement between objectives' scores in two settings. The objective is the unit of observation here."""

import math

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import stdtrit
from scipy.stats import rankdata

from reports.statistics.estimates import ALPHA, NORMAL_QUANTILE, Estimate, estimate_proportion

Scores = Float[np.ndarray, "objective challenge"]
Mask = Bool[np.ndarray, "objective challenge"]
MIN_OBJECTIVES = 4


def compute_rank_correlations(first: Scores, second: Scores) -> Float[np.ndarray, "challenge"]:
    """Return Spearman's correlation over objectives; NaN where one side's scores are all equal."""
    x, y = (rankdata(scores, axis=0) - (len(scores) + 1) / 2 for scores in (first, second))
    with np.errstate(invalid="ignore"):
        return (x * y).sum(0) / np.sqrt(np.square(x).sum(0) * np.square(y).sum(0))


def estimate_correlation(correlation: float, objective_count: int) -> Estimate:
    """Return its interval by Fisher's transform, with the variance of Bonett and Wright (2000)."""
    if objective_count < MIN_OBJECTIVES or math.isnan(correlation):
        return Estimate(correlation)
    limit = 1 - 12 / (objective_count**3 - objective_count)  # after one swap of neighbours; atanh(1) is infinite
    centre = math.atanh(min(max(correlation, -limit), limit))
    half_width = NORMAL_QUANTILE * math.sqrt((1 + correlation**2 / 2) / (objective_count - 3))
    low, high = math.tanh(centre - half_width), math.tanh(centre + half_width)
    return Estimate(correlation, min(correlation, low), max(correlation, high))


def estimate_mean_correlation(first: Scores, second: Scores) -> Estimate:
    """Return the mean over challenges, with a jackknife over objectives. Pooling would reward mere difficulty."""

    def compute_mean(included: np.ndarray) -> float:
        correlations = compute_rank_correlations(first[included], second[included])
        return float(np.nanmean(correlations)) if np.isfinite(correlations).any() else math.nan

    count = len(first)
    value = compute_mean(np.ones(count, bool))
    std_error = math.sqrt(count - 1) * float(np.std(list(map(compute_mean, ~np.eye(count, dtype=bool)))))
    if count < MIN_OBJECTIVES or not std_error > 0:
        return estimate_correlation(value, count)
    return Estimate(value, std_error=std_error, degrees_of_freedom=count - 1).with_t_interval().clip(-1, 1)


def estimate_conditional_fraction(event: Mask, condition: Mask) -> Estimate:
    """Return the fraction of `condition` that is in `event`. The cells of one objective count as a cluster."""
    hits, cases = (event & condition).sum(1), condition.sum(1)
    case_count, cluster_count = int(cases.sum()), int((cases > 0).sum())
    if not case_count:
        return Estimate(math.nan)
    fraction = float(hits.sum() / case_count)
    if not (squares := np.square(hits - fraction * cases).sum()) or cluster_count == 1:
        return estimate_proportion(fraction, cluster_count)
    variance = squares / case_count**2 * cluster_count / (cluster_count - 1)
    correction = (NORMAL_QUANTILE / float(stdtrit(cluster_count - 1, 1 - ALPHA / 2))) ** 2  # Korn and Graubard (1998)
    return estimate_proportion(fraction, min(case_count, fraction * (1 - fraction) / variance * correction))
