"""ARX models: each output as a linear function of earlier outputs and inputs, estimated by least squares."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dgeqrf
from scipy.special import chdtrc

from lqg.linear_algebra import Matrix, pad
from lqg.log import Log
from lqg.plant import Plant

ORDERS = (1, 2, 3, 4, 6, 8, 12, 16, 22, 30)
MIN_HORIZON = 20
"""Episodes with fewer steps cannot support a high-order ARX model."""
_MAX_COLUMNS, _MAX_ENTRIES = 600, 10**7
_PRIOR_GAIN = 1000.0
"""A lightly damped mode that neither input nor noise has excited can peak a hundred times above all that was seen."""


def find_max_lag(log: Log) -> int:
    """The largest lag that leaves half of the rows as regression targets, and five of them for each coefficient."""
    lags = np.arange(1, _MAX_COLUMNS // log.channel_count + 1)
    lengths, counts = np.unique(log.lengths, return_counts=True)
    target_counts = (lengths - 1 - lags[:, None]).clip(0) @ counts
    return int((target_counts >= np.maximum(target_counts[0] / 2, 5 * log.channel_count * lags)).sum())


class LagRegression:
    """Least squares among a log's channels at lags 0 to `max_lag`. One QR factor serves every choice of columns."""

    def __init__(self, log: Log, max_lag: int, max_rows: int = 20_000) -> None:
        self.output_count, self.width = log.y.shape[1], log.channel_count
        y, u, _ = log.sample_windows(max_lag + 1, min(max_rows, _MAX_ENTRIES // (self.width * (max_lag + 1))))
        self.row_count = len(y)
        columns = np.hstack([np.concatenate([y, u], axis=2)[:, ::-1].reshape(len(y), -1), np.ones((len(y), 1))])
        # The lags of a noise-free signal are linearly dependent, so a small ridge is needed.
        ridge = np.diag(1e-9 * np.linalg.norm(columns, axis=0) + 1e-12)
        self.factor = np.asfortranarray(np.linalg.qr(np.vstack([columns, ridge]), mode="r"))

    def index_y(self, lags: Iterable[int]) -> list[int]:
        return [lag * self.width + i for lag in lags for i in range(self.output_count)]

    def index_u(self, lags: Iterable[int], inputs: Iterable[int] | None = None) -> list[int]:
        inputs = range(self.width - self.output_count) if inputs is None else list(inputs)
        return [lag * self.width + self.output_count + j for lag in lags for j in inputs]

    def index_past(self, y_order: int, u_order: int) -> list[int]:
        return self.index_y(range(1, y_order + 1)) + self.index_u(range(1, u_order + 1))

    def factorize(self, targets: list[int], regressors: list[int], ridge: np.ndarray | None = None) -> Matrix:
        """The QR factor of (regressors, 1, targets), in the upper triangle. `ridge` is each 1/prior deviation."""
        columns = self.factor[:, [*regressors, -1, *targets]]
        if ridge is not None:
            columns = np.vstack([columns, ridge[:, None] * np.eye(len(ridge), columns.shape[1])])
        return dgeqrf(columns)[0][: columns.shape[1]]  # NumPy's `qr` has three times the overhead

    def compute_loss(self, targets: list[int], regressors: list[int], penalty: float | None = None) -> float:
        """Twice the negative log-likelihood, plus `penalty` for each coefficient. The default gives BIC."""
        residual_norms = np.abs(np.diag(self.factorize(targets, regressors))[-len(targets) :])
        penalty = np.log(self.row_count) if penalty is None else penalty
        return float(2 * self.row_count * np.log(residual_norms).sum() + penalty * len(targets) * len(regressors))

    def test_regressors(self, given: list[int], added: list[int]) -> tuple[float, float]:
        """The p-value of a likelihood-ratio test of `added`, and the fraction of y's remaining variance it explains."""
        y, count = self.index_y([0]), self.output_count * len(added)
        statistic = self.compute_loss(y, given, 0) - self.compute_loss(y, given + added, 0)
        statistic *= 1 - (len(given) + (len(added) + len(y) + 3) / 2) / self.row_count  # Bartlett's correction
        return float(chdtrc(count, statistic)), float(-np.expm1((count - statistic) / self.row_count / len(y)))

    def fit_model(self, regressors: list[int], ridge: np.ndarray | None = None) -> "ArxModel":
        triangle, count = np.triu(self.factorize(self.index_y([0]), regressors, ridge)), len(regressors) + 1
        error_factor = np.zeros(((max(regressors) // self.width + 1) * self.width + 1, count))
        error_factor[[*regressors, -1]] = solve_triangular(triangle[:count, :count], np.eye(count))
        noise = triangle[count:, count:].T / np.sqrt(max(self.row_count - count, 1))
        return ArxModel((error_factor @ triangle[:count, count:]).T, noise, error_factor, self.row_count, self.width)


@dataclass(frozen=True)
class ArxModel:
    """y_t = Θ (y_t, u_t, y_{t−1}, u_{t−1}, ..., 1) + `noise` e_t, with white e of unit covariance.

    The error of Θ is distributed as `noise` Z `error_factor`', where Z has independent standard normal entries.
    """

    coefficients: Matrix
    noise: Matrix
    error_factor: Matrix
    row_count: int
    width: int

    @property
    def by_lag(self) -> Float[np.ndarray, "lag y y+u"]:
        return self.coefficients[:, :-1].reshape(len(self.noise), -1, self.width).swapaxes(0, 1)

    def evaluate_polynomials(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A(z) and B(z) in A y = B u + noise."""
        values = np.tensordot(np.vander(1 / z, len(self.by_lag), increasing=True), self.by_lag, 1)
        return np.eye(len(self.noise)) - values[..., : len(self.noise)], values[..., len(self.noise) :]

    def compute_residuals(self, log: Log) -> Float[np.ndarray, "rows y"]:
        """e for each row. NaN in the first rows and the last row of an episode, which lack regressors."""
        signals = np.hstack([log.y, log.u])
        errors = log.y - self.coefficients[:, -1]
        for lag, coefficients in enumerate(self.by_lag):
            errors[lag:] -= signals[: len(signals) - lag] @ coefficients.T
        errors[log.times < len(self.by_lag) - 1] = np.nan
        return errors @ np.linalg.inv(self.noise).T

    def to_plant(self) -> Plant:
        """In observer form, without the constant and without a cost."""
        dy, du = len(self.noise), self.width - len(self.noise)
        on_y, B = np.split(self.by_lag[1:].reshape(-1, self.width), [dy], axis=1)
        dx, twice = len(B), np.ones((2, 1, 1))
        A, W = np.eye(dx, k=dy) + pad(on_y, dx, dx), pad(self.noise @ self.noise.T, dx, dx)
        C, Q, V = np.eye(dy, dx) * twice, np.zeros((2, dx, dx)), np.zeros((2, dy, dy))
        return Plant(A[None], B[None], C, Q, np.zeros((1, du, du)), W[None], V, W)

    def sample_posterior(self, rng: np.random.Generator) -> "ArxModel":
        change = rng.standard_normal(self.noise.shape) / np.sqrt(self.row_count)
        noise = self.noise @ (np.eye(len(change)) + (change + change.T) / 8**0.5)
        error = noise @ rng.standard_normal((len(noise), self.error_factor.shape[1])) @ self.error_factor.T
        return replace(self, coefficients=self.coefficients + error, noise=noise)


def fit_arx(log: Log, order: int) -> ArxModel:
    """With lags 1 to `order` of every output and input."""
    regression = LagRegression(log, order)
    return regression.fit_model(regression.index_past(order, order))


def fit_high_order_arx(log: Log, delay: int) -> ArxModel:
    """With a coefficient for every lag of the inputs, whatever `delay` is. The order is AIC's, and at least 12.

    Its prior allows the plant a gain of `_PRIOR_GAIN` times the outputs' motion where the log has no information.
    """
    max_order = max(1, min(ORDERS[-1], find_max_lag(log) - delay))
    regression, orders = LagRegression(log, max_order + delay, 100_000), {min(max_order, n) for n in ORDERS if n >= 12}
    candidates = (regression.index_past(order, order + delay) for order in sorted(orders))
    regressors = min(candidates, key=lambda columns: regression.compute_loss(regression.index_y([0]), columns, 2))
    is_input = np.array(regressors) % regression.width >= log.y.shape[1]
    whitened = np.linalg.solve(regression.fit_model(regressors).noise, log.y.T)
    prior_std = _PRIOR_GAIN * np.sqrt(whitened.var(1).mean() * log.u.shape[1] / is_input.sum())
    return regression.fit_model(regressors, is_input / prior_std)
