"""Regression on a quadratic form: target ≈ x'Nx + b."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_factor, cho_solve

from lqg.linear_algebra import Matrix, clip_to_semidefinite, second_moment, whitener
from lqg.simulation import quadratic_form

Samples = Float[np.ndarray, "n size"]
Values = Float[np.ndarray, "n"]
_CHUNK = 2048


def unknowns(size: int) -> int:
    return size * (size + 1) // 2 + 1


@dataclass(frozen=True)
class NormalEquations:
    """The mean products of the features (the monomials of x, then 1) and the targets.

    Mixed monomials are scaled by √2, so that the coefficients' norm is the Frobenius norm of N.
    """

    gram: Matrix
    cross: Float[np.ndarray, "features targets"]
    target_squares: Float[np.ndarray, "targets"]

    def solve(self) -> tuple[Float[np.ndarray, "targets size size"], Float[np.ndarray, "targets"]]:
        """Each target's N, and the deviation of its residual."""
        coefficients = cho_solve(cho_factor(self.regular_gram(), check_finite=False), self.cross)
        residual = self.target_squares - (coefficients * self.cross).sum(0)
        return np.array([as_matrix(column[:-1]) for column in coefficients.T]), np.sqrt(residual.clip(1e-300))

    def regular_gram(self) -> Matrix:
        """The Gram matrix with a ridge at rounding level, which settles features that repeat others."""
        return self.gram + np.diag(1e-11 * np.diag(self.gram) + 1e-300)


def as_matrix(coefficients: np.ndarray) -> Matrix:
    size = math.isqrt(2 * len(coefficients))
    N = np.zeros((size, size))
    N[np.triu_indices(size)] = coefficients
    return (N + N.T) * np.where(np.eye(size), 0.5, 0.5**0.5)


def normal_equations(
    X: Samples, targets: Float[np.ndarray, "n targets"], weights: Values | None = None
) -> NormalEquations:
    """Accumulated in chunks, so that memory does not grow with n."""
    (n, size), count = X.shape, unknowns(X.shape[1])
    products = np.zeros((count + targets.shape[1],) * 2)
    for start in range(0, n, _CHUNK):
        some = slice(start, start + _CHUNK)
        x = np.ascontiguousarray(X[some].T)
        root = np.ones(x.shape[1]) if weights is None else np.sqrt(weights[some])
        rows, filled = np.empty((len(products), x.shape[1])), 0
        for i, scaled in enumerate(x * root):
            np.multiply(scaled, x[i:], out=rows[filled : filled + size - i])
            filled += size - i
        rows[filled], rows[count:] = root, targets[some].T * root
        products += rows @ rows.T
    scale = np.append(np.where(np.eye(size), 1, 2**0.5)[np.triu_indices(size)], np.ones(1 + targets.shape[1]))
    products *= np.outer(scale, scale) / n
    return NormalEquations(products[:count, :count], products[:count, count:], np.diag(products)[count:])


def fit_form(X: Samples, target: Values, weights: Values | None = None) -> Matrix:
    return normal_equations(X, target[:, None], weights).solve()[0][0]


def noise_weights(z: Samples, predicted: Values, target: Values) -> Values:
    """1/variance of each target around its prediction, a quadratic form in the latent state z.

    With x = x̂ + e, the cost's noise is 2 x̂'Qe + e'Qe, whose variance is again quadratic in x̂. It is fitted
    first as affine in the prediction, and then, where there are enough samples, direction by direction.
    """
    residual = target - predicted
    squares = np.square(residual - residual.mean())
    if not (predicted.mean() > 0 and squares.mean() > 0):
        return np.ones_like(target)
    level, squares, variance = predicted / predicted.mean(), squares / squares.mean(), np.ones_like(target)
    for _ in range(2):
        design = np.stack([1 / variance, level / variance])
        floor, slope = np.linalg.lstsq(design @ design.T, design @ (squares / variance))[0].clip(0)
        variance = floor + slope * level + 1e-3 * (floor + slope) + 1e-12
    if len(z) >= 100 * unknowns(z.shape[1]):
        weights = variance**-2
        directed = quadratic_form(z, clip_to_semidefinite(fit_form(z, squares, weights)))
        offset = max(np.average(squares - directed, weights=weights), floor / 2)
        variance = 0.9 * (directed + offset) + 0.1 * variance
    return 1 / variance


def fit_cost(z: Samples, cost: Values) -> Matrix:
    """The positive semidefinite Q of cost ≈ z'Qz + b, refitted with weights. It follows any change of basis."""
    W = whitener(second_moment(z))
    white = z @ W.T
    predicted = quadratic_form(white, clip_to_semidefinite(fit_form(white, cost)))
    return W.T @ clip_to_semidefinite(fit_form(white, cost, noise_weights(white, predicted, cost))) @ W
