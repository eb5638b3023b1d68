"""Wrapped angles, and additive outliers in the sense of Chang, Tiao and Chen (1988): cells with a wrong value."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.ndimage import label, maximum_filter1d, median_filter
from scipy.sparse.linalg import spsolve

from lqg.identification.arx import MIN_HORIZON, ArxModel, LagRegression, find_max_lag
from lqg.identification.preprocessing.excitation import estimate_resolutions
from lqg.identification.preprocessing.scaling import find_independent_columns
from lqg.identification.preprocessing.timing import find_delays
from lqg.log import Log
from objectives.support.errors import InputError

_THRESHOLD, _ORDER, _MAX_FRACTION, _MAX_LISTED = 7.0, 10, 0.1, 10


def check_wrapped_angles(log: Log) -> None:
    """Refuse a channel that stays within one period and jumps by it. A controller would get those jumps too."""
    for name, x in zip((*log.output_names, *log.input_names), np.hstack([log.y, log.u]).T, strict=True):
        changes = np.abs(np.nan_to_num(np.diff(x)) * (log.times[1:] > 0))
        for period in (360, 2 * np.pi):
            jumps, extent = changes > period / 2, (np.nanmax(x) - np.nanmin(x)) / period
            # Either the unwrapped jumps are ordinary steps, or a continuous signal fills the period exactly.
            is_slow = (period - changes[jumps]).max(initial=0) < 1.5 * changes[~jumps].max(initial=0) < period / 4
            is_full = extent > 0.99 and (changes > 0.95 * period).sum() > 2 and np.mean(x == np.nanmax(x)) < 0.005
            if jumps.any() and extent <= 1.001 and (is_slow or is_full):
                raise InputError(
                    f"{name} is a wrapped angle: it has {jumps.sum():,} jumps of {period:.4g}, the first at "
                    f"{log.describe_row(int(jumps.argmax()) + 1)}. Unwrap it, as numpy.unwrap(x, period={period:.6g}) "
                    "does, both in the log and for the controller."
                )


def _find_out_of_range(x: np.ndarray) -> np.ndarray:
    """The cells that are several times the width of their column's central 80% away from it."""
    low, high = np.quantile(x, [0.1, 0.9], axis=0)
    return (np.maximum(low - x, x - high) > (3 + 40 / len(x)) * (high - low)) & (high > low)


def _compute_signatures(arx: ArxModel) -> np.ndarray:
    """The change of the residuals (lag, y) for a unit error in each channel, along the last axis."""
    signatures = -arx.by_lag
    signatures[0] += np.eye(*signatures.shape[1:])
    return np.linalg.inv(arx.noise) @ signatures


def _estimate_errors(signatures: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's error if it alone is wrong, and the inverse of the standard error. `residuals` may hold NaN."""
    padded = np.vstack([residuals, np.full((len(signatures), residuals.shape[1]), np.nan)])
    windows = [(padded[lag : lag + len(residuals)], signature) for lag, signature in enumerate(signatures)]
    information = np.sum([np.isfinite(window) @ signature**2 for window, signature in windows], axis=0) + 1e-100
    return sum(np.nan_to_num(window) @ signature for window, signature in windows) / information, np.sqrt(information)


def _repair_input_spikes(log: Log, j: int) -> np.ndarray:
    """Input `j` without spikes. They have such leverage that least squares would fit them, so it cannot find them."""
    u = np.where(np.isnan(log.u[:, j]), np.roll(log.u[:, j], 1), log.u[:, j])
    median = median_filter(u, 7, mode="nearest")
    deviation, spread = np.abs(u - median), np.median(np.abs(u - np.median(u)))
    is_spike = deviation > np.maximum(5 * np.quantile(deviation, 0.9) + spread / 2, maximum_filter1d(deviation, 7) / 5)
    u = np.where(_find_out_of_range(np.where(is_spike, median, u)), np.median(u), np.where(is_spike, median, u))
    if (np.diff(u) == 0).mean() < 0.3:  # in a band-limited input, even a small spike is far from its AR interpolation
        errors = _pursue_outliers(Log(u[:, None], log.u[:, :0], None, log.lengths), 0, 0.1 * u.std())[:, 0]
        runs, _ = label(errors)
        is_step = (errors != 0) & (np.roll(errors, 1) != 0) & (u != np.roll(u, 1))  # a dropout repeats one value
        u = u - errors * ~np.isin(runs, runs[is_step])
    return np.where(np.isnan(log.u[:, j]), np.nan, u)


def _fit_detector(log: Log, delay: int) -> tuple[float, ArxModel]:
    """An ARX model with a direct term, and its BIC."""
    max_lag = min(_ORDER + delay, find_max_lag(log))
    regression = LagRegression(log, max_lag)
    regressors = regression.index_past(min(_ORDER, max_lag), max_lag) + regression.index_u([0])
    return regression.compute_loss(regression.index_y([0]), regressors), regression.fit_model(regressors)


def _update_outliers(
    log: Log, arx: ArxModel, outliers: np.ndarray, min_errors: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """One step of orthogonal matching pursuit: estimate the errors of `outliers` jointly, prune them, add the peaks."""
    signatures, residuals, x = _compute_signatures(arx), arx.compute_residuals(log), np.hstack([log.y, log.u])
    rows, columns = np.nonzero(outliers)
    entries = (rows[:, None] * residuals.shape[1] + np.arange(signatures[..., 0].size)).clip(max=residuals.size - 1)
    values = signatures.reshape(-1, log.channel_count).T[columns] * np.isfinite(residuals.ravel())[entries]
    column_starts, errors = np.arange(len(rows) + 1) * entries.shape[1], np.zeros(x.shape)
    H = sparse.csc_array((values.ravel(), entries.ravel(), column_starts), (residuals.size, len(rows)))
    if len(rows):
        gram = H.T @ H + sparse.diags_array(1e-9 * (H.T @ H).diagonal() + 1e-100)
        errors[outliers] = spsolve(gram, H.T @ np.nan_to_num(residuals.ravel()))
    residuals -= (H @ errors[outliers]).reshape(residuals.shape)
    # The scale follows lasting changes, so that a change of the plant is not removed as a run of outliers.
    magnitudes, (estimates, precision) = np.nan_to_num(np.abs(residuals)), _estimate_errors(signatures, residuals)
    scale = np.maximum(median_filter(magnitudes.mean(1), 101) / 0.67, np.quantile(magnitudes, 0.9) / 1.6)[:, None]
    weights = precision / (scale + 1e-9)
    old_scores, scores = (size * (size > min_errors) * weights for size in np.abs([errors, estimates]))
    # Large outliers distort `arx`, so smaller peaks wait until it has been fitted without those.
    peaks = scores == maximum_filter1d(scores.max(1), 2 * len(signatures))[:, None]
    peaks &= scores > max(_THRESHOLD, scores.max() / 3)
    for j, y in enumerate(log.y.T):  # a sentinel value repeats: in a run, or as a value that is otherwise rare
        runs, is_equal = np.cumsum(np.diff(y, prepend=np.nan) != 0), np.isin(y, y[peaks[:, j]])
        peaks[:, j] = np.isin(runs, runs[peaks[:, j]]) | (is_equal & (is_equal.mean() < 0.02))
    return peaks | (old_scores > _THRESHOLD * 0.7), errors


def _pursue_outliers(log: Log, delay: int, min_errors: np.ndarray | float) -> np.ndarray:
    """The error of each cell of (y, u), or 0. The model is fitted without the outliers until those stay the same."""
    outliers = np.zeros((len(log.y), log.channel_count), bool)
    for iteration in range(20):
        clean = log.select_rows(~outliers.any(1))
        delay = max(find_delays(clean, True)) if iteration in (1, 4) and log.u.size else delay
        previous, arx = outliers, _fit_detector(clean, delay)[1]
        outliers, errors = _update_outliers(log, arx, outliers, min_errors)
        if np.array_equal(previous, outliers) or outliers.any(1).mean() > 2 * _MAX_FRACTION:
            break
    return errors * outliers


def _find_outliers_in_time(log: Log) -> np.ndarray:
    """A mask over (y, u)."""
    x, u = np.hstack([log.y, log.u]), np.column_stack([_repair_input_spikes(log, j) for j in range(log.u.shape[1])])
    in_range = ~_find_out_of_range(log.y).any(1)
    delay = max(find_delays(replace(log, u=u).select_rows(in_range), True))
    for j in np.flatnonzero((np.abs(u - log.u) > 0).any(0)):
        # The spikes were real if the outputs responded to them: to none, to those inside the range, or to all.
        is_moderate = ~_find_out_of_range(np.where(np.isnan(log.u), np.nanmedian(log.u, 0), log.u))
        is_column = np.arange(u.shape[1]) == j
        versions = [np.where(is_real & is_column, log.u, u) for is_real in (False, is_moderate, True)]
        losses = [_fit_detector(replace(log, u=version).select_rows(in_range), delay)[0] for version in versions]
        u = versions[np.argmin(losses + 10 * np.arange(3))]
    # A smaller error may be the model's own, on a plant that is nonlinear or has little noise.
    min_errors = np.maximum(2 * estimate_resolutions(x), np.nanmedian(np.abs(x - np.nanmedian(x, 0)), 0) / 3)
    outliers = (_pursue_outliers(replace(log, u=u), delay, min_errors) != 0) | (np.abs(np.hstack([log.y, u]) - x) > 0)
    for column, mask in zip(log.u.T, outliers.T[log.y.shape[1] :], strict=True):
        # A level that the input holds on is real, and an unexpected response to it is evidence of a changed gain.
        runs = np.cumsum(np.diff(column, prepend=np.nan) != 0)
        mask &= np.bincount(runs, ~mask)[runs] < 3
    return outliers


def exclude_outliers(log: Log, steady: bool) -> Log:
    """In steady state the log is split at the outliers. Otherwise their episodes are excluded."""
    x, names, dy = np.hstack([log.y, log.u]), (*log.output_names, *log.input_names), log.y.shape[1]
    outliers, outputs = np.zeros(x.shape, bool), find_independent_columns(log.y)
    if log.horizon >= (MIN_HORIZON if steady else 100) and outputs and find_max_lag(log) >= 4:
        outliers[:, [*outputs, *range(dy, len(names))]] = _find_outliers_in_time(replace(log, y=log.y[:, outputs]))
    else:  # a plant may vary or grow in time, so each step is compared with the same step of the other episodes
        for rows in np.split(np.argsort(log.times, kind="stable"), np.cumsum(np.bincount(log.times))[:-1]):
            outliers[rows] = _find_out_of_range(x[rows]) & (len(rows) >= 8)
    if not len(cells := np.argwhere(outliers)):
        return log
    listed = "; ".join(f"{names[j]} = {x[i, j]:.6g} at {log.describe_row(i)}" for i, j in cells[:_MAX_LISTED].tolist())
    listed += "; ..." * (len(cells) > _MAX_LISTED)
    has_outlier = np.asarray(outliers.any(1))
    row_count = np.count_nonzero(has_outlier)
    excluded: np.ndarray = has_outlier if steady else np.isin(log.episode_indices, log.episode_indices[has_outlier])
    if has_outlier.mean() > _MAX_FRACTION or excluded.mean() > 0.5:
        raise InputError(f"The log has outliers in {row_count:,} rows: {listed}. Check the sensors, and record again.")
    action = "Split the log around" if steady else "Left out the episodes of"
    return log.select_rows(~excluded).add_note(f"{action} {row_count:,} rows with an outlier: {listed}.")
