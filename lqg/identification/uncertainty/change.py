"""Whether the plant changed during the log: score tests of an ARX model's coefficients on each interval of rows."""

from itertools import combinations

import numpy as np
from scipy.special import chdtri

from lqg.identification.arx import ArxModel
from lqg.linear_algebra import whitener
from lqg.log import Log

_BLOCK_COUNT, _MIN_BLOCK_ROWS, _ALPHA = 20, 30, 1e-6


def find_changed_rows(log: Log, arx: ArxModel, delay: int) -> np.ndarray | None:
    """A mask of the interval whose model differs most from that of the other rows, if it differs significantly.

    The test has few degrees of freedom: the gain of the inputs' whole effect, the first lags, and the constant.
    """
    residuals, dy = arx.compute_residuals(log), log.y.shape[1]
    rows = np.flatnonzero(np.isfinite(residuals[:, 0]))
    input_effect = sum(log.u[rows - lag] @ coefficients[:, dy:].T for lag, coefficients in enumerate(arx.by_lag))
    regressors = np.column_stack([input_effect, log.y[rows - 1], log.y[rows - 2], log.u[rows - delay - 1], rows >= 0])
    regressors = regressors @ whitener(regressors.T @ regressors).T
    blocks = np.array_split(np.arange(len(rows)), np.clip(len(rows) // _MIN_BLOCK_ROWS, 1, _BLOCK_COUNT))
    residuals = residuals[rows] - regressors @ (regressors.T @ residuals[rows])
    columns, count = np.hstack([regressors, residuals]), regressors.shape[1]
    moments = np.cumsum([0 * columns[:1].T @ columns[:1], *(columns[block].T @ columns[block] for block in blocks)], 0)
    critical_value, best, changed = chdtri(count * dy, _ALPHA), 0.0, None
    for first, stop in combinations(range(len(blocks) + 1), 2):
        M, row_count = moments[stop] - moments[first], blocks[stop - 1][-1] + 1 - blocks[first][0]
        gram, score = M[:count, :count], M[:count, count:]
        explained = np.sum(score * np.linalg.solve(gram - gram @ gram + 1e-4 * np.eye(count), score))
        # More noise in the interval is no change of the plant, so the interval's own variance scales the statistic.
        statistic = explained / max(1, (np.trace(M[count:, count:]) - explained) / row_count / dy)
        # A nonlinear plant differs a little between any intervals, and short ones could not support their own models.
        is_large = explained > 0.2 * np.trace(M[count:, count:]) or statistic > 3 * critical_value
        if statistic > max(best, critical_value) and is_large and 2 * (stop - first) <= len(blocks):
            best, changed = statistic, (rows[blocks[first][0]] * (first > 0), rows[blocks[stop - 1][-1]] + 1)
    return None if changed is None else (changed[0] <= (index := np.arange(len(log.y)))) & (index <= changed[1])
