"""Small logs for the tests of `fit`."""

import numpy as np
from scipy.signal import lfilter

from lqg.identification.fit import fit
from lqg.identification.settings import FitSettings
from lqg.log import Log

ROW_COUNT = 1500
WHITE = np.random.default_rng(0).standard_normal(ROW_COUNT)
STEPS = np.repeat(WHITE[:150], 10)


def make_log(y, u):
    u = np.array(u, float).reshape(len(u), -1)
    u[-1] = np.nan
    return Log(np.array(y, float).reshape(len(y), -1), u, None, np.array([len(y)]))


def simulate_first_order(u, pole=0.9, delay=0, direct=0.0, gain=1.0):
    """x' = pole x + 0.1 gain u(t − delay) + w and y = x + direct u + v, with noise of deviation 0.03."""
    w, v = 0.03 * np.random.default_rng(1).standard_normal((2, len(u)))
    x = lfilter([0] * (delay + 1) + [0.1], [1, -pole], gain * u) + lfilter([0, 1], [1, -pole], w)
    return make_log(x + direct * u + v, u)


def make_multisine(edge):
    angles = np.linspace(0, np.pi, ROW_COUNT // 2 + 1)
    signal = np.fft.irfft((angles > 0) * (angles < edge) * np.exp(2j * np.pi * WHITE[: len(angles)] * 10), ROW_COUNT)
    return signal / signal.std()


def make_settings(R=0.01, **overrides):
    return FitSettings(steady=True, Qy=1, R=R, **overrides)


def fit_steady(log, R=0.01, **overrides):
    return fit(log, make_settings(R, **overrides))
