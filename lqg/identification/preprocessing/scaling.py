"""Standard units for a log. Constant and linearly dependent inputs are refused."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, stdtrit

from lqg.controller import Controller
from lqg.identification.arx import MIN_HORIZON, find_max_lag, fit_arx
from lqg.linear_algebra import Matrix, least_squares
from lqg.log import Log
from objectives.support.errors import InputError

_ALPHA = 1e-3


@dataclass(frozen=True)
class Scaling:
    """Standard y is `to_y` (y − y_center), and standard u is (u − u_center) / u_scale."""

    y_center: np.ndarray
    to_y: Matrix
    from_y: Matrix
    """Every output's deviation from its center, given standard y."""
    u_center: np.ndarray
    u_scale: np.ndarray
    affine: bool
    """Whether the log's operating point is away from zero."""

    def standardize_log(self, log: Log) -> Log:
        names = tuple(log.output_names[i] for i in self.to_y.argmax(1))
        y, u = (log.y - self.y_center) @ self.to_y.T, (log.u - self.u_center) / self.u_scale
        return replace(log, y=y, u=u, outputs=names)

    def standardize_controller(self, controller: Controller) -> Controller:
        G, L, K = controller.G * self.u_scale, controller.L @ self.from_y, controller.K / self.u_scale[:, None]
        y, u = self.to_y @ (controller.y_offset - self.y_center), (controller.u_offset - self.u_center) / self.u_scale
        return replace(controller, G=G, L=L, K=K, y_offset=y, u_offset=u)

    def restore_controller(self, controller: Controller) -> Controller:
        G, L, K = controller.G / self.u_scale, controller.L @ self.to_y, controller.K * self.u_scale[:, None]
        y, u = self.y_center + self.from_y @ controller.y_offset, self.u_center + self.u_scale * controller.u_offset
        return replace(controller, G=G, L=L, K=K, y_offset=y, u_offset=u)


def find_independent_columns(x: np.ndarray) -> list[int]:
    """The columns that vary, and that the ones before them do not determine."""
    covariance, columns = np.atleast_2d(np.cov(x.T)), list[int]()
    for i in np.flatnonzero(np.ptp(x, axis=0) > 1e-12 * np.abs(x).max(0)):
        weights = np.linalg.solve(covariance[np.ix_(columns, columns)], covariance[columns, i])
        if covariance[i, i] - covariance[i, columns] @ weights > 1e-10 * covariance[i, i]:
            columns.append(int(i))
    return columns


def _has_nonzero_mean(x: np.ndarray, groups: np.ndarray) -> bool:
    """A t test of each column's means over independent `groups` of rows."""
    indices = np.unique(groups, return_inverse=True)[1]
    means = np.array([np.bincount(indices, column) for column in x.T]) / np.bincount(indices)
    if (count := means.shape[1]) < 2:
        return True
    critical_value = stdtrit(count - 1, 1 - _ALPHA / 2 / x.shape[1])
    return bool((np.abs(means.mean(1)) > critical_value * means.std(1, ddof=1) / np.sqrt(count)).any())


def _has_bias(log: Log) -> bool:
    """Whether an ARX model needs a constant. On a plant that integrates, even a bias that the means hide matters."""
    if log.horizon < MIN_HORIZON or not (order := min(12, find_max_lag(log))):
        return False
    arx = fit_arx(log, order)
    scores = np.linalg.solve(arx.noise, arx.coefficients[:, -1]) / np.linalg.norm(arx.error_factor[-1])
    return bool(chdtrc(len(scores), scores @ scores) < _ALPHA)


def find_scaling(log: Log) -> Scaling:
    """Outputs are scaled by their change per step, which unlike their variance stays moderate on an unstable plant."""
    has_inputs, outputs = ~np.isnan(log.u[:, 0]), find_independent_columns(log.y)
    y, u, mean = log.y[:, outputs], log.u[has_inputs], log.y.mean(0)
    if not outputs:
        raise InputError("Every output is constant, so the log says nothing about the plant.")
    for i in sorted(set(range(u.shape[1])) - set(find_independent_columns(u))):
        cause = "is constant" if np.ptp(u[:, i]) <= 1e-12 * np.abs(u[:, i]).max() else "is a combination of the others"
        advice = "Record a log in which each input has some dither of its own."
        raise InputError(f"The input {log.input_names[i]} {cause}, so its effect cannot be learned. {advice}")
    episode_count = len(log.lengths)
    groups = log.episode_indices if episode_count >= 10 else np.arange(len(y)) * 20 // len(y)
    samples = [(y, groups), (u, groups[has_inputs])] + [(y[log.starts], np.arange(episode_count))] * (episode_count > 9)
    affine = any(_has_nonzero_mean(*sample) for sample in samples) or _has_bias(replace(log, y=y))
    change = np.median(np.abs(np.diff(y, axis=0)[has_inputs[:-1]]), axis=0)
    to_y = np.eye(len(mean))[outputs] / np.where(change > 0, change, y.std(0))[:, None]
    from_y = least_squares((log.y - mean) @ to_y.T, log.y - mean)
    center = mean if affine else mean - from_y @ to_y @ mean
    return Scaling(center * (np.abs(center) >= 1e-9 * log.y.std(0)), to_y, from_y, u.mean(0) * affine, u.std(0), affine)
