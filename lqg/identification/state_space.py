"""A state-space model of the outputs, and its Kalman filter over the segments of a log."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from lqg.identification.segments import Batches, Segments
from lqg.linear_algebra import Matrices, pad, symmetric

Array = Any
"""A NumPy array or, where gradients are needed, a torch tensor."""


@dataclass(frozen=True)
class StateSpace:
    """x' = A x + B u + d + w and y = C x + v, in an arbitrary basis. A time axis of length 1 serves every step.

    An episode's first state has mean m0 and covariance S0. A mid-episode segment's has mean 0 and covariance S1.
    """

    A: Matrices
    B: Matrices
    d: Float[np.ndarray, "time x 1"]
    W: Matrices
    C: Matrices
    V: Matrices
    m0: Float[np.ndarray, "1 x 1"]
    S0: Float[np.ndarray, "1 x x"]
    S1: Float[np.ndarray, "1 x x"]

    @property
    def size(self) -> int:
        return self.A.shape[1]

    @property
    def is_time_varying(self) -> bool:
        return len(self.C) > 1

    def unroll(self, horizon: int) -> "StateSpace":
        """With a matrix for every step."""
        step_counts = dict.fromkeys("ABdW", horizon) | dict.fromkeys("CV", horizon + 1)
        shapes = {name: (count, *getattr(self, name).shape[1:]) for name, count in step_counts.items()}
        return replace(self, **{name: np.broadcast_to(getattr(self, name), shape) for name, shape in shapes.items()})

    def pad_states(self, size: int) -> "StateSpace":
        """With further states that stay at zero."""
        shapes = {"B": (size, self.B.shape[2]), "d": (size, 1), "m0": (size, 1), "C": (self.C.shape[1], size)}
        names = (name for name in vars(self) if name != "V")
        return replace(self, **{name: pad(getattr(self, name), *shapes.get(name, (size, size))) for name in names})

    def add_state(self, pole: float, rng: np.random.Generator, output_gain: float = 0) -> "StateSpace":
        """With one more state, weakly driven by the others and the inputs. `output_gain` is in sensor noise units."""
        larger = self.pad_states(self.size + 1)
        larger.A[0, -1] = *(0.03 * rng.standard_normal(self.size)), pole
        larger.B[0, -1] = 0.3 * rng.standard_normal(self.B.shape[2])
        larger.C[0, :, -1] = output_gain * rng.standard_normal(self.C.shape[1]) * np.sqrt(np.diag(self.V[0]))
        larger.W[0, -1, -1] = larger.S0[0, -1, -1] = larger.S1[0, -1, -1] = 1
        return larger

    def add_memory(self, step_count: int) -> "StateSpace":
        """Store x and u of the last steps of a time-varying model, whose effects only the cost has time to show."""
        if not step_count:
            return self
        dx, du = self.B.shape[1:]
        larger = self.pad_states(dx + step_count * (dx + du))
        for i, t in enumerate(range(-step_count, 0)):
            first = dx + i * (dx + du)
            larger.A[t, dx:first, dx:first] = np.eye(first - dx)
            larger.A[t, first : first + dx, :dx] = np.eye(dx)
            larger.B[t, first + dx : first + dx + du] = np.eye(du)
        return larger

    def whiten_state(self, segments: Segments) -> "StateSpace":
        """The same time-invariant model, in the basis in which its state has unit covariance over `segments`."""
        sample = segments.select(np.arange(min(len(segments), 500)))
        _, _, x, P = self.filter_segments(sample)
        x = x.mT[sample.scored]
        covariance = x.T @ x / len(x) + 1e-3 * P.mean(0)
        root = np.linalg.cholesky(covariance + 1e-9 * np.diag(np.diag(covariance) + 1e-9))
        inverse = np.linalg.inv(root)
        vectors = {name: inverse @ getattr(self, name) for name in ("B", "d", "m0")}
        covariances = {name: symmetric(inverse @ getattr(self, name) @ inverse.T) for name in ("W", "S0", "S1")}
        return replace(self, A=inverse @ self.A @ root, C=self.C @ root, **vectors, **covariances)

    def filter_segments(self, segments: Segments) -> "FilterOutput":
        """`run_filter` for this model alone, so without the model axis."""
        output = run_filter({name: M[:, None] for name, M in vars(self).items()}, segments)
        return FilterOutput(*(array[:, 0] for array in output))

    def compute_losses(self, batches: Batches) -> Float[np.ndarray, "segment"]:
        """Each segment's negative log-likelihood, up to a constant; `inf` if the filter diverges."""
        matrices = {name: M[:, None] for name, M in vars(self).items()}
        return np.concatenate([sum_losses(*run_filter(matrices, batch, False)[:2], batch)[0] for batch in batches])


class FilterOutput(NamedTuple):
    innovations: Float[Array, "step model y segment"]
    """Whitened, and 0 where a step is not scored."""
    log_scales: Float[Array, "step model y"]
    """They sum to half the log-determinant of the innovation's covariance."""
    x: Float[Array, "step model x segment"] = None
    P: Float[Array, "step model x x"] = None


def _invert_cholesky(covariance: Array) -> Array:
    """By elimination, since NumPy's own routine raises an error for the whole batch if one model has diverged."""
    if (size := covariance.shape[-1]) == 1:
        return covariance**-0.5
    if torch.is_tensor(covariance):
        return torch.linalg.inv_ex(torch.linalg.cholesky_ex(covariance).L).inverse
    rows = np.concatenate([covariance, np.broadcast_to(np.eye(size), covariance.shape)], axis=2)
    for i in range(size):
        rows[:, i] /= np.sqrt(rows[:, i, i, None])
        rows[:, i + 1 :] -= rows[:, i, i + 1 : size, None] * rows[:, i, None]
    return rows[..., size:]


@np.errstate(all="ignore")
def run_filter(matrices: Mapping[str, Array], segments: Segments, keep_states: bool = True) -> FilterOutput:
    """The Kalman filter of several models at once. Each matrix has the axes (time, model, rows, columns)."""
    xp: Any = torch if torch.is_tensor(matrices["A"]) else np
    A, W, C = (list(matrices[name]) for name in "AWC")
    V = list(matrices["V"] + xp.asarray(1e-9 * np.eye(segments.y.shape[1])))
    A_transposed = list(matrices["A"].mT if xp is torch else matrices["A"].mT.copy())  # contiguous arrays are faster
    drives = list(xp.concatenate([matrices["B"], matrices["d"]], axis=3))
    constant = np.broadcast_to(segments.constant, (len(segments.u), 1, len(segments)))
    inputs, outputs, is_converged = np.concatenate([segments.u, constant], axis=1), [], False
    prior = matrices["S1" if segments.mid_episode else "S0"][0]
    x = matrices["m0"][0] * xp.asarray(segments.constant * (not segments.mid_episode))
    for t, (y, u) in enumerate(zip(xp.asarray(segments.y), xp.asarray(inputs), strict=True)):
        i, j = min(t, len(C) - 1), min(t, len(A) - 1)
        if not is_converged:  # all segments share their covariances
            cross = C[i] @ prior
            whitener = _invert_cholesky(cross @ C[i].mT + V[i])
            gain = cross.mT @ whitener.mT
            P, previous = prior - gain @ (whitener @ cross), prior
            prior = A[j] @ P @ A_transposed[j] + W[j]
            if t % 4 == 3:
                prior = symmetric(prior)
                is_converged = len(C) == 1 and not (abs(prior - previous) > 1e-6 * abs(prior)).any()
        innovation = whitener @ (y - C[i] @ x)
        x = x + (gain * innovation if len(y) == 1 else gain @ innovation)
        outputs.append((innovation, whitener, x, P) if keep_states else (innovation, whitener))
        x = A[j] @ x + drives[j] @ u
    innovations, whiteners, *states = (xp.stack(part) for part in zip(*outputs, strict=True))
    innovations = innovations * xp.asarray(segments.scored[:, None, None])
    return FilterOutput(innovations, -xp.log(whiteners.diagonal(0, 2, 3)), *states)


@np.errstate(all="ignore")
def sum_losses(errors: Array, log_scales: Array, segments: Segments) -> Float[Array, "model segment"]:
    xp: Any = torch if torch.is_tensor(errors) else np
    losses = (errors**2).sum((0, 2)) / 2 + log_scales.sum(2).T @ xp.asarray(segments.scored * segments.multiplicity)
    return xp.where(xp.isfinite(losses), losses, xp.inf)
