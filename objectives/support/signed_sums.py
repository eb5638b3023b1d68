"""Two numbers that stand for an array in a probe: they follow every entry, and do not amplify rounding."""

import numpy as np


def compute_signed_sums(vector: np.ndarray) -> tuple[float, float]:
    """Return weighted sums of the positive and of the negative entries, in which nothing cancels."""
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(vector))
    return float(weights @ vector.clip(0)), float(weights @ (-vector).clip(0))
