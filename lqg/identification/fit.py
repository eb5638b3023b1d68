"""`fit`: from a log to a controller, which is accepted only if it passes validation."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import LinAlgWarning

from lqg.controller import Controller
from lqg.identification.design import Design, design_controller, learn_controller
from lqg.identification.estimation.estimator import Estimator
from lqg.identification.preprocessing.dataset import preprocess_log
from lqg.identification.preprocessing.excitation import describe_saturation, describe_unexcited_bands
from lqg.identification.settings import FitSettings
from lqg.identification.uncertainty.model_set import ModelSet, quantify_uncertainty
from lqg.identification.validation.assumptions import find_failed_assumption
from lqg.identification.validation.performance import Expectation, predict_performance
from lqg.log import Log

_MAX_RATIO = 0.99
_DEFAULTS = FitSettings()


@dataclass(frozen=True)
class FitResult:
    controller: Controller | None
    """In the log's own units. None if it was refused."""
    refusal: str
    expectation: Expectation | None
    """None if no controller is robustly stable, or if an assumption failed."""
    notes: tuple[str, ...]
    estimator: Estimator
    model_set: ModelSet
    design: Design


def fit(
    log: Log, settings: FitSettings = _DEFAULTS, report_progress: Callable[[str], None] = lambda stage: None
) -> FitResult:
    """Run the five stages. A log that cannot support any model raises `InputError`."""
    report_progress("Preprocessing the log")
    dataset = preprocess_log(log, settings)
    estimator = Estimator(dataset, report_progress)
    log, scaling, model, is_lqg = dataset.log, dataset.scaling, estimator.model, settings.method == "likelihood"
    bands = describe_unexcited_bands(log)
    notes = [*log.notes, *bands, *describe_saturation(log)]
    if unused := [name for name in log.output_names if name not in dataset.standard_log.outputs]:
        notes.append(f"Not used, being constant or a copy of other outputs: {', '.join(unused)}.")

    report_progress("Designing and validating the controller")
    with warnings.catch_warnings(action="ignore", category=LinAlgWarning):  # of marginally stable candidate loops
        model_set = quantify_uncertainty(estimator)
        if is_lqg:
            design = design_controller(model, model_set, bool(bands))
        else:
            design = learn_controller(estimator, model.plant.R / np.outer(scaling.u_scale, scaling.u_scale))
            if (count := (log.lengths <= log.horizon).sum()) > 0:
                notes.append(f"{settings.method} needs episodes of one length, so it left out {count:,} shorter ones.")
        refusal = find_failed_assumption(estimator)
        expectation = None if refusal else predict_performance(model, model_set, design, is_lqg)
    refusal = refusal or _find_failed_performance(expectation, design, model_set, estimator.views, bands)
    if refusal or not design.controller:
        return FitResult(None, refusal, expectation, tuple(notes), estimator, model_set, design)
    if model_set.changed_rows is not None:
        notes.append(f"{_describe_change(estimator.views[0], model_set.changed_rows)} The loop is stable on both.")
    if design.penalty is not None:
        notes.append("The gains are lower than the model's optimum, to allow for its uncertainty.")
    if design.has_integrator:
        notes.append("The controller has integral action, to retain the low-frequency gain of the logged feedback.")
    controller = replace(
        scaling.restore_controller(design.controller), outputs=log.output_names, inputs=log.input_names
    )
    return FitResult(controller, "", expectation, tuple(notes), estimator, model_set, design)


def _describe_change(log: Log, changed_rows: np.ndarray) -> str:
    first, last = (log.describe_row(row) for row in np.flatnonzero(changed_rows)[[0, -1]])
    return f"The plant changed: its model from about {first} to {last} differs from that of the other rows."


def _find_failed_performance(
    expectation: Expectation | None, design: Design, model_set: ModelSet, views: list[Log], bands: list[str]
) -> str:
    advice = "More episodes or longer ones would help, and so would larger inputs (more dither)."
    if bands:
        advice = " ".join([*bands, "Record a log whose inputs reach that band: add white noise, or a binary signal."])
    if model_set.feedback:
        advice += " The log was recorded under feedback, which may hide a slow unstable mode: add slow dither too."
    if has_changed := model_set.changed_rows is not None:
        advice = f"{_describe_change(views[0], model_set.changed_rows)} Record and fit each condition by itself."
    if expectation is None or (has_changed and not model_set.segment_posteriors):
        return f"Robust stability test: the log does not show that the loop would be stable. {advice}"
    if (ratio := expectation.ratio) is None or expectation.worst_ratio < _MAX_RATIO:
        return ""
    if (
        design.penalty is None
        and not (has_changed or design.has_integrator)
        and ratio.value > 0.97
        and ratio.high < 1.1
    ):
        advice = "On the validated model, feedback gains little or nothing: hold the input, or give it a lower weight."
    interval = f"its cost could be {ratio.low:.3g} to {ratio.high:.3g} times that of holding the input"
    return f"Performance test: the data do not show that control helps, since {interval}. {advice}"
