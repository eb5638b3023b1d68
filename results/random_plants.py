"""Experiments on random plants. Consecutive seeds take each kind of input, without and with a delay."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, solve_discrete_lyapunov
from scipy.signal import butter, sosfilt

from lqg.controller import Controller, zero_controller
from lqg.linear_algebra import square_root
from lqg.log import Log
from lqg.optimal import optimal_controller
from lqg.plant import Plant, make_plant
from lqg.restating import delayed
from lqg.testbeds import rot

INPUT_KINDS = ("white", "band-limited", "steps", "feedback")
_BURN_IN_ROWS = 300


@dataclass(frozen=True)
class Experiment:
    """The plant's y and u are measured from the two offsets. Its cost is y'y + u'Ru, without the sensor noise."""

    input_kind: str
    delay: int
    plant: Plant
    feedback: Controller
    excitation: np.ndarray
    process_noise: np.ndarray
    sensor_noise: np.ndarray
    y_offset: np.ndarray
    u_offset: np.ndarray

    def simulate_log(self, gain: float = 1, gain_fraction: float = 0) -> Log:
        """B is multiplied by `gain` in the last `gain_fraction` of the log."""
        A, B, C, feedback = self.plant.A[0], self.plant.B[0], self.plant.C[0], self.feedback
        y, u, x, z = self.sensor_noise.copy(), self.excitation.copy(), np.zeros(len(A)), np.zeros(len(feedback.F[0]))
        change_row = len(y) - gain_fraction * (len(y) - _BURN_IN_ROWS)
        for t in range(1, len(y)):
            x = A @ x + B @ u[t - 1] * (gain if t > change_row else 1) + self.process_noise[t]
            y[t] += C @ x
            z = feedback.F[0] @ z + feedback.G[0] @ u[t - 1] + feedback.L[0] @ y[t]
            u[t] += feedback.K[0] @ z
        y, u = y[_BURN_IN_ROWS:] + self.y_offset, u[_BURN_IN_ROWS:] + self.u_offset
        u[-1] = np.nan
        return Log(y, u, None, np.array([len(y)]))


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _compute_output_variance(A: np.ndarray, noise: np.ndarray, C: np.ndarray) -> float:
    return float(np.trace(C @ solve_discrete_lyapunov(A, noise) @ C.T)) / len(C)


def make_random_plant(rng: np.random.Generator, unstable: bool) -> Plant:
    """One to three modes, real or oscillating, and one or two sensors and inputs.

    Noise enters every state, or with the inputs, or as a slow drift of the outputs, or only the first mode.
    """
    radii = 1 - np.array([sample_log_uniform(rng, 0.01, 0.4) for _ in range(rng.integers(1, 4))])
    modes = [rot(radius, rng.uniform(0.05, 2.5)) if rng.random() < 0.5 else np.array([[radius]]) for radius in radii]
    A, sensors, inputs = block_diag(*modes), 1 + (rng.random() < 0.3), 1 + (rng.random() < 0.25)
    B, C = rng.standard_normal((len(A), inputs)), rng.standard_normal((sensors, len(A)))
    B /= _compute_output_variance(A, B @ B.T, C) ** 0.5
    first_mode = np.diag(np.arange(len(A)) < len(modes[0])).astype(float)
    W = [np.eye(len(A)), B @ B.T, 1e-4 * B @ B.T, first_mode][source := rng.integers(4)]
    if source == 2:
        A, W = block_diag(A, rng.uniform(0.9, 0.99)), block_diag(W, 1)
        B, C = np.vstack([B, np.zeros(inputs)]), np.hstack([C, rng.standard_normal((sensors, 1))])
    disturbance = sample_log_uniform(rng, 0.01, 1)
    W = W * disturbance**2 / _compute_output_variance(A, W, C)
    V, R = (disturbance * sample_log_uniform(rng, 0.02, 0.7)) ** 2, sample_log_uniform(rng, 1e-3, 1)
    if unstable:
        first = slice(len(modes[0]))
        A[first, first] *= rng.uniform(1.0, 1.03) / radii[0]
    return make_plant(A=A, B=B, C=C, Q=C.T @ C, R=R, W=W, V=V, S0=0, horizon=1)


def _make_excitation(rng: np.random.Generator, kind: str, rows: int) -> np.ndarray:
    """One input of unit variance. Half of the band-limited ones are multisines, and half are filtered noise."""
    signal = rng.standard_normal(rows)
    if kind == "band-limited":
        edge = sample_log_uniform(rng, 0.15, 1.5) / np.pi
        if rng.random() < 0.5:
            lines = np.linspace(0, 1, rows // 2 + 1)
            signal = np.fft.irfft(((lines > 0) & (lines < edge)) * np.exp(2j * np.pi * rng.random(len(lines))), rows)
        else:
            signal = sosfilt(butter(rng.integers(4, 9), edge, output="sos"), signal)
    elif kind == "steps":
        hold = round(sample_log_uniform(rng, 5, 150))
        signal = signal[np.repeat(np.arange(rows), rng.integers(hold // 2 + 1, 3 * hold // 2 + 1, rows))[:rows]]
    return signal / signal.std()


def make_experiment(seed: int) -> Experiment:
    """Of 1,000 to 2,000 rows. Half of the logs are far from zero, and a third under feedback are unstable."""
    rng, kind = np.random.default_rng(seed), INPUT_KINDS[seed % 4]
    delay = round(sample_log_uniform(rng, 1, 25)) if seed // 4 % 2 else 0
    plant = make_random_plant(rng, unstable=kind == "feedback" and rng.random() < 1 / 3)
    plant = delayed(plant, [delay] * plant.inputs)
    rows = _BURN_IN_ROWS + int(rng.integers(1000, 2001))
    u = np.column_stack([_make_excitation(rng, kind, rows) for _ in range(plant.inputs)])
    feedback = zero_controller(1, plant.inputs, plant.sensors, steady=True)
    if kind == "feedback":
        feedback = optimal_controller(replace(plant, R=plant.R * sample_log_uniform(rng, 3, 100)), steady=True)
        u *= sample_log_uniform(rng, 0.1, 1)
    w = rng.standard_normal((rows, plant.states)) @ square_root(plant.W[0])
    v = rng.standard_normal((rows, plant.sensors)) @ square_root(plant.V[0])
    offsets = rng.choice([0, 20]) * rng.standard_normal(plant.sensors + plant.inputs)
    return Experiment(kind, delay, plant, feedback, u, w, v, offsets[: plant.sensors], offsets[plant.sensors :])
