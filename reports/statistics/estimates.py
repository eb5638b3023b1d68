"""Means across seeds, and their intervals."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import ndtri, stdtrit

BySeed = dict[int, float]
ALPHA = 0.05
"""The error rate of an interval, or of a whole family of comparisons."""
NORMAL_QUANTILE = float(ndtri(1 - ALPHA / 2))
_MIN_ERROR = 1e-16
"""Replaces a gap that is zero to rounding, which has no logarithm."""


@dataclass(frozen=True)
class Estimate:
    """A value with its interval and standard error. They are NaN for one seed, or if a seed is not finite."""

    value: float
    low: float = math.nan
    high: float = math.nan
    std_error: float = math.nan
    degrees_of_freedom: float = math.nan
    seed_count: int = 1
    """The smallest number of seeds behind any of the means that it combines."""

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    def contains(self, value: float) -> bool:
        return self.low <= value <= self.high

    def with_t_interval(self, alpha: float = ALPHA) -> "Estimate":
        half_width = float(stdtrit(self.degrees_of_freedom, 1 - alpha / 2)) * self.std_error
        return replace(self, low=self.value - half_width, high=self.value + half_width)

    def clip(self, lower: float, upper: float) -> "Estimate":
        """Return it without the ends that a bounded quantity cannot reach."""
        if not (self.has_interval and lower <= self.value <= upper):
            return self
        return replace(self, low=max(self.low, lower), high=min(self.high, upper))

    def exp(self) -> "Estimate":
        with np.errstate(over="ignore"):
            value, low, high = np.exp([self.value, self.low, self.high]).tolist()
        return Estimate(value, low, high)


def estimate_mean(values: Iterable[float]) -> Estimate:
    """Return the mean with Student's t interval, which assumes normally distributed values."""
    sample = list(values)
    count, mean = len(sample), float(sum(sample) / len(sample))
    if count < 2 or not math.isfinite(mean):
        return Estimate(mean)
    std_error = math.sqrt(sum((value - mean) ** 2 for value in sample) / (count - 1) / count)
    return Estimate(mean, std_error=std_error, degrees_of_freedom=count - 1, seed_count=count).with_t_interval()


def combine_estimates(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """Return the weighted sum of independent estimates, with Welch and Satterthwaite's degrees of freedom."""
    value = sum(weight * estimate.value for estimate, weight in zip(estimates, weights, strict=True))
    if not all(estimate.has_interval for estimate in estimates):
        return Estimate(value)
    variances = np.square(np.multiply(weights, [estimate.std_error for estimate in estimates]))
    degrees, total = np.array([estimate.degrees_of_freedom for estimate in estimates]), variances.sum()
    pooled = float(1 / (np.square(variances / total) / degrees).sum() if total else degrees.min())
    seed_count = min(estimate.seed_count for estimate in estimates)
    combined = Estimate(value, std_error=math.sqrt(total), degrees_of_freedom=pooled, seed_count=seed_count)
    return combined.with_t_interval()


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the equally weighted mean of independent estimates."""
    return combine_estimates(estimates, [1 / len(estimates)] * len(estimates))


def widen_for_rare_outcomes(estimate: Estimate, lower: float, upper: float, run_count: float) -> Estimate:
    """Return a t interval widened so that it keeps its coverage where a run sometimes fails to learn.

    If one run in five fails, three seeds show no failure in half of all studies, and their spread says nothing about
    it. `run_count` runs exclude an outcome only above the Clopper–Pearson bound on its rate. So the shift that this
    rate of scores at `lower`, or at `upper`, would cause is added to each half-width, in quadrature.
    """
    max_rate = 1 - (ALPHA / 2) ** (1 / run_count)
    below = math.hypot(estimate.value - estimate.low, max_rate * max(estimate.value - lower, 0))
    above = math.hypot(estimate.high - estimate.value, max_rate * max(upper - estimate.value, 0))
    return replace(estimate, low=estimate.value - below, high=estimate.value + above)


def estimate_bounded_mean(values: Iterable[float], lower: float, upper: float) -> Estimate:
    """Return the mean with a 95% interval that assumes only that scores lie from `lower` to `upper`."""
    estimate = estimate_mean(values)
    return widen_for_rare_outcomes(estimate, lower, upper, estimate.seed_count)


def estimate_geometric_mean(errors: Iterable[float]) -> Estimate:
    """Return it with a 95% interval that allows for unseen runs with an error of 1, the gap of zero control."""
    logarithms = to_logarithm(list(errors)).tolist()
    return estimate_bounded_mean(logarithms, min(logarithms), max(0, *logarithms)).exp()


def estimate_proportion(fraction: float, trial_count: float) -> Estimate:
    """Return Wilson's 95% interval for a fraction of `trial_count` independent trials."""
    shrinkage = NORMAL_QUANTILE**2 / trial_count
    centre, half_width = fraction + shrinkage / 2, math.sqrt(shrinkage * fraction * (1 - fraction) + shrinkage**2 / 4)
    low, high = ((centre + sign * half_width) / (1 + shrinkage) for sign in (-1, 1))
    return Estimate(fraction, low, high).clip(0, 1)


def to_logarithm(errors: np.ndarray | Sequence[float]) -> np.ndarray:
    return np.log(np.maximum(errors, _MIN_ERROR))


def compute_areas(
    steps: Float[np.ndarray, "point"], values: Float[np.ndarray, "seed point"]
) -> Float[np.ndarray, "seed"]:
    """Return each seed's trapezoidal mean over its curve."""
    return np.trapezoid(values, steps, axis=1) / (steps[-1] - steps[0]) if len(steps) > 1 else values[:, 0]


def fit_slopes(errors: pd.DataFrame) -> BySeed:
    """Return each seed's slope of log error on log size, from a table of seeds by sizes."""
    slopes = np.polyfit(np.log(errors.columns.to_numpy(float)), to_logarithm(errors.to_numpy()).T, 1)[0]
    return dict(zip(errors.index, slopes.tolist(), strict=True))
