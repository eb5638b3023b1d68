"""The low-frequency gain of the feedback under which a log was recorded.

A zero can almost cancel a slow unstable pole. While feedback holds that mode, a log hardly shows it. It stays stable
under any controller whose sensitivity, at the mode's rate of growth, is at least as far from 1 as the logged loop's.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from lqg.controller import Controller
from lqg.frequency import controller_response
from lqg.identification.arx import ArxModel, LagRegression, find_max_lag
from lqg.log import Log

_GROWTH_RATES = np.array([0.002, 0.005, 0.012, 0.03])
_INTEGRATOR_POLE = 0.9995
_MIN_LOG_SENSITIVITY, _TOLERANCE = 0.2, 0.1
"""A loop whose sensitivity is nearer to 1 than the first cannot have held an unstable mode."""


def fit_input_law(log: Log, has_feedback: bool) -> tuple[ArxModel, np.ndarray]:
    """The inputs as an ARX model of (y, the running sum of y), which integral action needs; and its residuals."""
    dy, order, sums = log.y.shape[1], min(10, find_max_lag(log)), np.cumsum(log.y - log.y.mean(0), axis=0)
    regression = LagRegression(swapped := Log(log.u, np.hstack([log.y, sums]), None, log.lengths), order)
    proportional = regression.index_past(order, 0) + regression.index_u(range(order + 1), range(dy * has_feedback))
    candidates = proportional, proportional + regression.index_u([0], range(dy, dy + dy * has_feedback))
    law = regression.fit_model(min(candidates, key=lambda lags: regression.compute_loss(regression.index_y([0]), lags)))
    return law, law.compute_residuals(swapped) @ law.noise.T


class LoggedFeedback:
    def __init__(self, log: Log, arx: ArxModel) -> None:
        z, law = 1 + _GROWTH_RATES, fit_input_law(log, has_feedback=True)[0]
        gains = np.linalg.solve(*law.evaluate_polynomials(z)).reshape(len(z), log.u.shape[1], 2, -1)
        self.gain = gains[:, :, 0] + gains[:, :, 1] * (z / (z - 1))[:, None, None]
        self.A, self.B = arx.evaluate_polynomials(z)
        self.sensitivities, self.directions = np.linalg.eig(np.linalg.solve(self.A - self.B @ self.gain, self.A))

    def is_retained_by(self, controller: Controller) -> bool:
        gain = controller_response(controller, -1j * np.log1p(_GROWTH_RATES))
        new = np.linalg.norm(np.linalg.solve(self.A - self.B @ gain, self.A) @ self.directions, axis=1)
        logged = np.log(np.abs(self.sensitivities))
        loss = (logged - np.log(new)) * np.sign(logged)
        return bool(((np.abs(logged) < _MIN_LOG_SENSITIVITY) | (loss <= _TOLERANCE)).all())

    def add_integral_action(self, controller: Controller) -> Controller | None:
        """`controller` with the least leaky integrator that retains the logged gain, or None if there is none."""
        dy, du = len(controller.y_offset), len(controller.u_offset)
        F = block_diag(controller.F[0], _INTEGRATOR_POLE * np.eye(dy))[None]
        G, L = np.hstack([controller.G, np.zeros((1, dy, du))]), np.hstack([controller.L, np.eye(dy)[None]])
        for factor in _GROWTH_RATES[0] * 2.0 ** np.arange(-3, 6, 0.5):
            K = np.concatenate([controller.K, factor * self.gain[:1]], axis=2)
            if self.is_retained_by(augmented := replace(controller, F=F, G=G, L=L, K=K)):
                return augmented
        return None
