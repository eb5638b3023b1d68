"""Quadratic costs: in a model's basis, and as the user states them on the outputs."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from lqg.identification.settings import FitSettings
from lqg.linear_algebra import Matrices, Matrix
from lqg.log import Log
from lqg.plant import numbers, semidefinite
from lqg.simulation import quadratic_form
from objectives.support.errors import InputError

_MAX_EXTRAPOLATION = 2.0
"""The largest distance of a setpoint from an output's logged range, in widths of that range."""


@dataclass(frozen=True)
class Costs:
    """x'Q x + q'x + u'R u + r'u + constant, in a model's basis, for each step of a segment and then the last."""

    Q: Matrices
    q: Float[np.ndarray, "time x"]
    R: Matrices
    r: Float[np.ndarray, "time u"]
    constant: Float[np.ndarray, "time"]

    def select_steps(self, steps: ArrayLike) -> "Costs":
        return Costs(*(M[steps] for M in vars(self).values()))

    def evaluate(self, t: int, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The cost at step `t`, for vectors `x` and `u` or for each of their columns."""
        quadratic = ((self.Q[t] @ x) * x).sum(0) + ((self.R[t] @ u) * u).sum(0)
        return quadratic + self.q[t] @ x + self.r[t] @ u + self.constant[t]


@dataclass(frozen=True)
class StatedCost:
    """(y − setpoint)'Qy(y − setpoint) + (u − input_setpoint)'R(u − input_setpoint), in the log's own units."""

    Qy: Matrix
    R: Matrices
    setpoint: np.ndarray
    input_setpoint: np.ndarray

    def evaluate_rows(self, log: Log) -> np.ndarray:
        u = np.nan_to_num(log.u - self.input_setpoint)
        input_cost = np.einsum("ni,nij,nj->n", u, self.R[np.minimum(log.times, len(self.R) - 1)], u)
        return quadratic_form(log.y - self.setpoint, self.Qy) + input_cost


def parse_input_weight(log: Log, settings: FitSettings) -> Matrices | None:
    if settings.R is None:
        return None
    is_time_varying = np.ndim(numbers("R", settings.R)) == 3 and not settings.steady
    return np.array(semidefinite("R", settings.R, log.u.shape[1], log.horizon if is_time_varying else 1))


def parse_stated_cost(log: Log, settings: FitSettings, y_center: np.ndarray, u_center: np.ndarray) -> StatedCost | None:
    """None if the logged cost applies. The two centers are the default setpoints."""
    if settings.Qy is None or (R := parse_input_weight(log, settings)) is None:
        return None
    Qy, setpoint = semidefinite("Qy", settings.Qy, len(y_center))[0], _parse_point("setpoint", settings, y_center)
    for name, value, weight, y in zip(log.output_names, setpoint, np.diag(Qy), log.y.T, strict=True):
        if weight > 0 and 0 < _MAX_EXTRAPOLATION * np.ptp(y) < max(y.min() - value, value - y.max()):
            raise InputError(
                f"The `setpoint` of {name} is {value:g}, far outside its logged range of {y.min():.4g} to "
                f"{y.max():.4g}. Check its value and the order of the outputs, or record a log near the setpoint."
            )
    return StatedCost(Qy, R, setpoint, _parse_point("input_setpoint", settings, u_center))


def _parse_point(name: str, settings: FitSettings, default: np.ndarray) -> np.ndarray:
    if (value := getattr(settings, name)) is None:
        return default
    if (point := numbers(f"`{name}`", value).ravel()).size not in (1, len(default)):
        raise InputError(f"`{name}` has {point.size} values, and needs {len(default)}: one for each channel.")
    return np.broadcast_to(point, default.shape)
