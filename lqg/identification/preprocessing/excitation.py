"""What a log's inputs excited: whether they vary independently of the outputs, and at which frequencies."""

import numpy as np
from jaxtyping import Float
from scipy.signal import periodogram

from lqg.identification.arx import MIN_HORIZON, find_max_lag
from lqg.linear_algebra import least_squares, second_moment, whitener
from lqg.log import Log
from objectives.support.errors import InputError

_MIN_UNEXPLAINED, _MIN_RELATIVE_POWER = 1e-5, 2e-3
_ROUNDING_MARGIN = 9.0
"""Dither must have this multiple of the variance that rounding alone would leave unexplained."""


def estimate_resolutions(x: np.ndarray) -> np.ndarray:
    """Each column's rounding step at its largest values, or 0 if it has so few levels that they are deliberate."""
    levels = (np.unique(column[np.isfinite(column)]) for column in np.abs(x.T))
    return np.array([np.diff(values[len(values) // 2 :]).min() if len(values) >= 8 else 0 for values in levels])


def check_excitation(log: Log, resolutions: np.ndarray, has_feedback: bool) -> None:
    """Refuse inputs that follow from the history, by one law or by one for each step. `resolutions` are of (y, u).

    A multisine follows from its own past. That is harmless if the episodes are long enough to show its band.
    """
    row_count = max(1, min(40 if has_feedback else 12, find_max_lag(log) + 1, len(log.y) // (10 * log.channel_count)))
    y, u, times = log.sample_windows(row_count, 30_000)
    steps = [times == t for t in np.flatnonzero(np.bincount(times) > 2 * row_count * log.channel_count)[:20]]
    y_rounding, u_rounding = np.split(has_feedback * _ROUNDING_MARGIN * resolutions**2 / 12, [y.shape[2]])

    def is_predictable(past_y: np.ndarray, past_u: np.ndarray) -> bool:
        history = np.hstack([past_y.reshape(len(y), -1), past_u.reshape(len(y), -1), np.ones((len(y), 1))])
        rounding = np.concatenate([np.tile(y_rounding, past_y.shape[1]), np.tile(u_rounding, past_u.shape[1]), [0]])

        def compute_unexplained(rows: np.ndarray) -> float:
            law, W = least_squares(history[rows], u[rows, -1]), whitener(second_moment(u[rows, -1]))
            excess = second_moment(u[rows, -1] - history[rows] @ law.T) - np.diag(u_rounding + law**2 @ rounding)
            return float(np.linalg.eigvalsh(W @ excess @ W.T).min()) if len(W) else 0.0

        pooled = compute_unexplained(times >= 0) if len(y) > 2 * history.shape[1] else 1
        return min(pooled, max(map(compute_unexplained, steps), default=1)) < _MIN_UNEXPLAINED

    if log.horizon < MIN_HORIZON or has_feedback:
        is_dependent = is_predictable(y, u[:, :-1])
    else:
        is_dependent = is_predictable(y, u[:, -3:-1]) and not is_predictable(y[:, :0], u[:, :-1])
    if is_dependent:
        raise InputError(
            "The inputs are a function of the observations and earlier inputs, up to rounding, so their effect cannot "
            "be told from the plant's own motion. Record a log with random dither added to every input."
        )


def compute_input_spectrum(log: Log) -> tuple[np.ndarray, Float[np.ndarray, "frequency u"]]:
    """Frequencies in radians per step, and each input's power relative to its mean over all frequencies."""
    _, u, _ = log.sample_windows(max(2, min(256, log.horizon, max(log.horizon // 4, MIN_HORIZON))), 2000)
    angles, power = periodogram(u - u.mean((0, 1)), 2 * np.pi, "hann", detrend=False, axis=1)
    power = power.mean(0) + 1e-300
    return angles, power / power.mean(0)


def describe_unexcited_bands(log: Log) -> list[str]:
    """Each input's widest band without power, if that is a tenth of all frequencies or more."""
    (angles, powers), notes = compute_input_spectrum(log), []
    for name, power in zip(log.input_names, powers.T, strict=True):
        edges = np.flatnonzero(np.diff(power < _MIN_RELATIVE_POWER, prepend=False, append=False)).reshape(-1, 2)
        first, stop = max(edges, key=lambda run: run[1] - run[0], default=(0, 0))
        if stop - first >= len(angles) / 10 and log.horizon >= MIN_HORIZON:
            band = f"from {angles[first]:.2g} to {angles[stop - 1]:.2g} rad/step"
            if stop == len(angles):
                band = f"above {angles[first]:.2g} rad/step, at periods under {2 * np.pi / angles[first]:.3g} steps"
            notes.append(f"The input {name} has almost no power in the band {band}.")
    return notes


def describe_saturation(log: Log) -> list[str]:
    """Each input that reaches one extreme value far more often than any value inside its range."""
    notes = []
    for name, u in zip(log.input_names, log.u[~np.isnan(log.u[:, 0])].T, strict=True):
        levels, visits = np.unique(u[np.diff(u, prepend=np.nan) != 0], return_counts=True)
        limits = [levels[i] for i in (0, -1) if len(levels) >= 20 and visits[i] > 3 * visits[1:-1].max()]
        if (fraction := np.isin(u, limits).mean()) >= 0.01:
            values = " and ".join(f"{limit:g}" for limit in limits)
            notes.append(f"The input {name} saturates at {values}, in {fraction:.0%} of the rows.")
    return notes
