"""The few matrix operations that numpy lacks and every part of LQG needs."""

import math

import numpy as np
from jaxtyping import Float

Matrix = Float[np.ndarray, "rows columns"]
Matrices = Float[np.ndarray, "time rows columns"]
RANK_TOLERANCE = 1e-10
"""An eigenvalue below this share of the largest counts as zero."""


def symmetric(M: np.ndarray) -> np.ndarray:
    return (M + M.mT) / 2


def square_root(S: np.ndarray) -> np.ndarray:
    """The symmetric root of a positive semidefinite matrix, or of each in a stack. It may be singular."""
    values, vectors = np.linalg.eigh(S)
    return vectors * np.sqrt(values.clip(0))[..., None, :] @ vectors.mT


def clip_to_semidefinite(S: Matrix) -> Matrix:
    values, vectors = np.linalg.eigh(symmetric(S))
    return vectors * values.clip(0) @ vectors.T


def top_factor(N: Matrix, rank: int) -> Matrix:
    """M with `rank` rows and M'M ≈ N, from the top eigenpairs. Rows past the positive ones are zero."""
    values, vectors = np.linalg.eigh(symmetric(N))
    return pad((vectors * np.sqrt(values.clip(0))).T[::-1][:rank], rank, len(N))


def whitener(S: Matrix) -> Matrix:
    """W with W S W' = I and as many rows as S has rank. The rank does not depend on the coordinates' units."""
    scale = np.sqrt(np.diag(S).clip(0))
    inverse_scale = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    values, vectors = np.linalg.eigh(S * np.outer(inverse_scale, inverse_scale))
    kept = values > RANK_TOLERANCE * values.max(initial=0)
    return (vectors[:, kept] / np.sqrt(values[kept])).T * inverse_scale


def top_whitened_factor(N: Matrix, S: Matrix, rank: int) -> Matrix:
    """M with `rank` rows for which ‖Mh‖² keeps the most of h'Nh, where h has the second moment S.

    It factors S^½ N S^½, so unlike `top_factor` it does not depend on the coordinates of h.
    """
    W = whitener(S)
    return top_factor(W @ S @ N @ S @ W.T, rank) @ W


def generalised_inverse(S: Matrix) -> Matrix:
    """S⁻¹, or where S is singular a G with S G S = S, whatever the units of each coordinate."""
    W = whitener(S)
    return W.T @ W


def second_moment(X: Float[np.ndarray, "n size"]) -> Matrix:
    return X.T @ X / len(X)


def least_squares(X: Float[np.ndarray, "n inputs"], Y: Float[np.ndarray, "n outputs"]) -> Matrix:
    """The M that best gives Y ≈ X M'. Inputs that repeat others share their coefficient."""
    return Y.T @ X @ generalised_inverse(X.T @ X)


def pad(M: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """A matrix, or each in a stack, with zeros below it and to its right."""
    padded = np.zeros((*M.shape[:-2], rows, columns))
    padded[..., : M.shape[-2], : M.shape[-1]] = M
    return padded


def spectral_radius(A: Matrix) -> float:
    return float(np.abs(np.linalg.eigvals(A)).max(initial=0))


def recurrence(A: Matrix, drive: Float[np.ndarray, "steps size"]) -> Float[np.ndarray, "steps size"]:
    """x_t = A x_{t−1} + drive_t from x_{−1} = 0, for a stable A. Runs √steps stretches side by side."""
    steps, size = drive.shape
    length = math.isqrt(steps) + 1
    x = pad(drive, length * length, size).reshape(length, length, size).swapaxes(0, 1).copy()
    for i in range(1, length):
        x[i] += x[i - 1] @ A.T
    across, carried = np.linalg.matrix_power(A, length), np.zeros((length, size))
    for stretch in range(1, length):
        carried[stretch] = across @ carried[stretch - 1] + x[-1, stretch - 1]
    for i in range(length):
        carried = carried @ A.T
        x[i] += carried
    return x.swapaxes(0, 1).reshape(-1, size)[:steps]
