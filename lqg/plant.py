"""A linear-Gaussian plant with a quadratic cost. Every matrix has a time axis."""

import hashlib
from dataclasses import dataclass, fields, replace

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from lqg.linear_algebra import symmetric
from objectives.support.errors import InputError

MAX_SIZE = 1000
MAX_HORIZON = 100_000
MAX_ENTRIES = 10**8
"""The most that horizon × (the largest of states, sensors and inputs)² may be: 0.8 GB per sequence."""
_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Plant:
    """x_{t+1} = A_t x_t + B_t u_t + w_t,  y_t = C_t x_t + v_t,  c_t = x'Q_t x + u'R_t u,  c_T = x'Q_T x.

    W, V and S0 are the covariances of w, v and x_0. Make one with `make_plant`, which checks it.
    """

    A: Float[np.ndarray, "T x x"]
    B: Float[np.ndarray, "T x u"]
    C: Float[np.ndarray, "T+1 y x"]
    Q: Float[np.ndarray, "T+1 x x"]
    R: Float[np.ndarray, "T u u"]
    W: Float[np.ndarray, "T x x"]
    V: Float[np.ndarray, "T+1 y y"]
    S0: Float[np.ndarray, "x x"]

    @property
    def horizon(self) -> int:
        return len(self.A)

    @property
    def states(self) -> int:
        return self.A.shape[1]

    @property
    def inputs(self) -> int:
        return self.B.shape[2]

    @property
    def sensors(self) -> int:
        return self.C.shape[1]

    def varying(self) -> list[str]:
        """The matrices that change with time. A terminal weight of its own does not count."""
        sequences = {name: getattr(self, name)[: self.horizon] for name in "ABCQRWV"}
        return [name for name, M in sequences.items() if (M[0] != M).any()]

    def require_time_invariant(self, purpose: str) -> None:
        if names := self.varying():
            raise InputError(f"{purpose} needs a time-invariant plant, and here time changes {', '.join(names)}.")

    def extended(self, steps: int) -> "Plant":
        """The plant run on for further steps with its last matrices."""
        longer = {name: getattr(self, name) for name in "ABCQRWV"}
        return replace(self, **{name: np.concatenate([M, *[M[-1:]] * steps]) for name, M in longer.items()})

    def digest(self) -> str:
        """A hash of the plant's contents."""
        digest = hashlib.sha256()
        for entry in fields(self):
            M = getattr(self, entry.name)
            digest.update(repr(M.shape).encode() + np.ascontiguousarray(M).tobytes())
        return digest.hexdigest()[:16]


def check_size(horizon: int, **sizes: int) -> None:
    """Refuse a problem past the limits, before anything of its size is allocated."""
    if not 1 <= horizon <= MAX_HORIZON:
        raise InputError(f"The horizon must be from 1 to {MAX_HORIZON:,} steps, not {horizon:,}.")
    for name, size in sizes.items():
        if not 1 <= size <= MAX_SIZE:
            raise InputError(f"A plant may have from 1 to {MAX_SIZE:,} {name}, not {size:,}.")
        if horizon * size**2 > MAX_ENTRIES:
            raise InputError(
                f"{size} {name} over a horizon of {horizon:,} is past the limit (horizon × {name}² ≤ "
                f"{MAX_ENTRIES:.0e}). Shorten the horizon, or use `steady_state`."
            )


def make_plant(
    *,
    A: ArrayLike,
    B: ArrayLike,
    C: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    W: ArrayLike,
    V: ArrayLike,
    S0: ArrayLike,
    horizon: int,
    QT: ArrayLike | None = None,
) -> Plant:
    """A checked plant. Each matrix but S0 and QT may have a first axis of length `horizon`.

    A scalar weight or covariance is that multiple of the identity. The last C and V also serve at the final
    step unless they have one entry more, and so does the last Q unless QT is given.
    """
    A, B, C = numbers("A", A), numbers("B", B), numbers("C", C)
    A = A.reshape(1, 1) if A.size == 1 and A.ndim < 2 else A
    dx = A.shape[-1]
    # A flat list is a single input or sensor; only with one state could it be several.
    B = B.reshape((1, -1) if dx == 1 else (-1, 1)) if B.ndim < 2 else B
    C = C.reshape((-1, 1) if dx == 1 else (1, -1)) if C.ndim < 2 else C
    du, dy = B.shape[-1], C.shape[-2]
    check_size(horizon, states=dx, inputs=du, sensors=dy)
    A, B, V = over_time("A", A, (dx, dx), horizon), over_time("B", B, (dx, du), horizon), numbers("V", V)
    C_steps, V_steps = (horizon + 1 if M.shape[:-2] == (horizon + 1,) else horizon for M in (C, V))
    C, Q, V = over_time("C", C, (dy, dx), C_steps), semidefinite("Q", Q, dx, horizon), semidefinite("V", V, dy, V_steps)
    terminal = Q[-1:] if QT is None else semidefinite("QT", QT, dx)
    return Plant(
        A=A,
        B=B,
        C=np.concatenate([C[:horizon], C[-1:]]),
        Q=np.concatenate([Q, terminal]),
        R=semidefinite("R", R, du, horizon),
        W=semidefinite("W", W, dx, horizon),
        V=np.concatenate([V[:horizon], V[-1:]]),
        S0=semidefinite("S0", S0, dx)[0],
    )


def numbers(name: str, value: ArrayLike) -> np.ndarray:
    """`value` as finite floating-point numbers, whatever type it was stored in."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cb":
            raise TypeError
        array = array.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold real numbers, in rows of equal length.") from None
    if not array.size:
        raise InputError(f"{name} is empty.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} has an entry that is missing or not finite.")
    return array


def semidefinite(name: str, value: ArrayLike, size: int, horizon: int = 1) -> Float[np.ndarray, "T size size"]:
    """A weight or covariance over time, checked to be symmetric and positive semidefinite.

    Tolerances are relative to the diagonal, so that they do not depend on any coordinate's units.
    """
    M = numbers(name, value)
    if M.size == 1 and M.ndim < 3:
        M = M.item() * np.eye(size)
    elif M.shape[1:] == (1, 1):
        M = M * np.eye(size)
    over_time(name, M, (size, size), horizon)
    diagonal = np.abs(np.diagonal(M, axis1=-2, axis2=-1))
    scale = np.sqrt(np.maximum(diagonal, _TOLERANCE * diagonal.max(-1, keepdims=True)) + 1e-300)
    relative = M / scale[..., None] / scale[..., None, :]
    if np.abs(relative - relative.mT).max() > _TOLERANCE:
        raise InputError(f"{name} must be symmetric, and differs from its transpose by {np.abs(M - M.mT).max():.3g}.")
    if np.linalg.eigvalsh(symmetric(relative)).min() < -_TOLERANCE * size:
        lowest = np.linalg.eigvalsh(symmetric(M)).min()
        raise InputError(f"{name} must be positive semidefinite, and has the eigenvalue {lowest:.3g}.")
    return over_time(name, symmetric(M), (size, size), horizon)


def over_time(name: str, M: np.ndarray, shape: tuple[int, int], horizon: int) -> np.ndarray:
    """M for each step, once it is known to have this shape, or a first axis of length `horizon` as well."""
    if M.shape not in (shape, (horizon, *shape)):
        varying = f", or {(horizon, *shape)} if it varies in time" if horizon > 1 else ""
        raise InputError(f"{name} has shape {M.shape}, and needs {shape}{varying}.")
    return np.broadcast_to(M, (horizon, *shape))
