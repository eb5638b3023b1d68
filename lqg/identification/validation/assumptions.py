"""Tests of what the model set assumes: white residuals, time that runs forward, and inputs that are no disturbance."""

from dataclasses import replace

import numpy as np
from scipy.stats import kurtosis

from lqg.identification.arx import LagRegression, find_max_lag
from lqg.identification.estimation.estimator import Estimator
from lqg.identification.preprocessing.dataset import Dataset
from lqg.identification.preprocessing.timing import Timing, detect_feedback, find_timing
from lqg.identification.uncertainty.feedback import fit_input_law
from lqg.log import Log

_ALPHA, _MAX_LAG = 1e-5, 80
_MAX_EXPLAINED = 0.2
"""The fraction of the residuals' variance that a test may explain. A long log makes any fraction significant."""


def _collect_residuals(estimator: Estimator) -> Log:
    """As the outputs of a log: those of the ARX model in steady state, and otherwise the filter's innovations."""
    if estimator.arx_models and estimator.horizon is None:
        residuals = estimator.arx_models[0].compute_residuals(estimator.views[0])
        return replace(estimator.views[0], y=residuals).select_rows(np.isfinite(residuals[:, 0]))
    batch = estimator.batches[-1]
    innovations, scored = estimator.estimate.dynamics.filter_segments(batch).innovations, batch.scored.T
    return Log(innovations.transpose(2, 0, 1)[scored], batch.u.transpose(2, 0, 1)[scored], None, scored.sum(1))


def _find_residual_dependence(residuals: Log) -> str:
    regression = LagRegression(residuals, max_lag := min(_MAX_LAG, find_max_lag(residuals)))
    tests = {"Whiteness": ("their own past", max_lag, 0), "Independence": ("past inputs", 0, max_lag)}
    for name, (regressors, y_order, u_order) in tests.items():
        p_value, explained = regression.test_regressors([], regression.index_past(y_order, u_order))
        if max_lag and p_value < _ALPHA and explained > _MAX_EXPLAINED:
            return (
                f"{name} test: {explained:.0%} of the variance of the model's residuals is predictable from "
                f"{regressors}. The plant may be nonlinear, or have a delay or a periodic disturbance that the model "
                "lacks. Record a longer log around one operating point, or with a longer sample time."
            )
    return ""


def _compute_output_loss(log: Log, timing: Timing) -> float:
    """The BIC per row of an ARX model of the outputs."""
    order = max(1, min(10, find_max_lag(log) - max(timing.delays)))
    regression = LagRegression(timing.align_log(log), order)
    return regression.compute_loss(regression.index_y([0]), regression.index_past(order, order)) / regression.row_count


def _is_time_reversed(dataset: Dataset) -> bool:
    """Whether the outputs are predicted better in reverse order: far better, if that order shows feedback too."""
    timing = find_timing(reversed_log := dataset.standard_log.reverse_time())
    gain = _compute_output_loss(dataset.standard_log, dataset.timing) - _compute_output_loss(reversed_log, timing)
    margin = 0.012 + 20 * np.sqrt(len(reversed_log.lengths)) / len(reversed_log.y)  # the two use other edge rows
    return gain > (1.0 if timing.D is not None or detect_feedback(reversed_log, timing) else margin)


def _list_drifting_inputs(log: Log, has_feedback: bool) -> list[str]:
    """The inputs whose part that feedback does not explain is a persistent Gaussian process, as disturbances are."""
    law, innovations = fit_input_law(log, has_feedback)
    companion, count = law.to_plant().A[0], log.u.shape[1]
    responses = np.array([np.diag(np.linalg.matrix_power(companion, lag))[:count] for lag in range(1, 9)])
    is_persistent = (responses.mean(0) > 0.15) & (responses.min(0) > -0.1) & (responses[0] < 1.6)
    is_gaussian = kurtosis(innovations, nan_policy="omit") < 1.5  # a held signal has sparse innovations
    return [log.input_names[j] for j in np.flatnonzero(is_persistent & is_gaussian)]


def find_failed_assumption(estimator: Estimator) -> str:
    """A message that names the first failed test and the experiment that would help, or "" if all pass."""
    dataset = estimator.dataset
    if estimator.views and dataset.settings.steady and _is_time_reversed(dataset):
        return (
            "Causality test: the outputs respond to future inputs, and in reverse order to past ones. Sort the rows "
            "oldest first or add a time column. If they are in order, record a log with random dither on every input."
        )
    is_tested = estimator.views and not dataset.settings.independent_inputs
    if is_tested and (names := _list_drifting_inputs(dataset.standard_log, dataset.has_feedback)):
        return (
            f"Exogeneity test: {', '.join(names)} drifts as a disturbance does. If it follows one that is not logged, "
            "the model's gain is wrong. Record a log with random steps or white dither on that input or, if you "
            "generated the signal independently of the plant, give `independent_inputs`."
        )
    return _find_residual_dependence(_collect_residuals(estimator))
