"""Frequency responses of plants and of steady-state controllers. Frequencies are in radians per step."""

import numpy as np
from jaxtyping import Complex
from scipy.linalg import schur

from lqg.controller import Controller
from lqg.linear_algebra import Matrix

Response = Complex[np.ndarray, "frequency rows columns"]


def frequencies(poles: np.ndarray) -> np.ndarray:
    """From 0 to π, and closer together at low frequencies and around lightly damped poles."""
    across = np.tan(np.linspace(-1.5, 1.5, 41))
    peaks = [np.angle(p) + max(abs(1 - abs(p)), 1e-6) * across for p in poles if p.imag >= 0 and abs(p) > 0.96]
    return np.unique(np.concatenate([np.linspace(0, np.pi, 400), np.geomspace(1e-4, 0.2, 60), *peaks]).clip(0, np.pi))


def response(A: Matrix, B: Matrix, C: Matrix, angles: np.ndarray) -> Response:
    """C (zI − A)⁻¹ B at z = exp(i angle), by back substitution in Schur's form."""
    triangle, basis = schur(A, output="complex")
    z, drive = np.exp(1j * angles)[:, None], basis.conj().T @ B
    x = np.zeros((len(A), len(angles), B.shape[1]), complex)
    for i in reversed(range(len(A))):
        x[i] = (drive[i] + np.tensordot(triangle[i, i + 1 :], x[i + 1 :], 1)) / (z - triangle[i, i] + 1e-100)
    return np.tensordot(C @ basis, x, 1).swapaxes(0, 1)


def controller_response(controller: Controller, angles: np.ndarray) -> Response:
    """From y to u."""
    F, G, L, K = controller.F[0], controller.G[0], controller.L[0], controller.K[0]
    return np.exp(1j * angles)[:, None, None] * response(F + G @ K, L, K, angles)


def stability_margin(A: Matrix, B: Matrix, C: Matrix, controller: Controller) -> float:
    """1/‖S‖∞ for the sensitivity S at the inputs: with one input, the Nyquist curve's least distance from −1."""
    angles = frequencies(np.linalg.eigvals(A))[1:]
    loop = controller_response(controller, angles) @ response(A, B, C, angles)
    return float(np.linalg.svd(np.eye(B.shape[1]) - loop, compute_uv=False).min())
