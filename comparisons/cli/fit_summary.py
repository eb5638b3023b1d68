"""What `fit` tells the user, in the log's own units: as JSON fields, and as lines of text."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from lqg.evaluation import action_variances, exact_cost
from lqg.frequency import stability_margin
from lqg.identification.estimation.cost_regression import compute_cost_errors
from lqg.identification.estimation.estimator import Estimator
from lqg.identification.fit import FitResult
from lqg.identification.segments import split_batches

_COST_DESCRIPTIONS = {
    "constant": "one Q for all steps",
    "terminal": "one Q, and a terminal one",
    "varying": "a Q for each step",
    "stated": "as stated",
}
_PREDICTIONS = {"cost": "with control", "zero_control_cost": "holding the input", "ratio": "ratio"}
_RANGE_DEVIATIONS = 3


def _compute_r2(errors: list[np.ndarray], values: list[np.ndarray]) -> np.ndarray:
    return 1 - np.square(np.concatenate(errors)).mean(0) / (np.concatenate(values).var(0) + 1e-300)


def _compute_held_out_r2(estimator: Estimator) -> dict[str, float]:
    """Of the one-step prediction of each output, and of the cost."""
    (train, held_out), estimate, errors, values = split_batches(estimator.batches), estimator.candidates[0], [], []
    for batch in held_out:
        model, x = estimate.dynamics.unroll(len(batch.y) - 1), estimate.dynamics.filter_segments(batch).x
        predicted = model.C[1:] @ (model.A @ x[:-1] + model.B @ batch.u[:-1] + model.d)
        errors.append((batch.y[1:] - predicted).mT[batch.scored[1:]])
        values.append(batch.y[1:].mT[batch.scored[1:]])
    r2 = dict(zip(estimator.dataset.standard_log.output_names, _compute_r2(errors, values).tolist(), strict=True))
    if not estimator.stated_cost:
        cost_errors = compute_cost_errors(estimate.dynamics, train, held_out, estimate.cost_structure)
        errors = [error[batch.cost_weight > 0] for error, batch in zip(cost_errors, held_out, strict=True)]
        r2["cost"] = float(_compute_r2(errors, [batch.cost[batch.cost_weight > 0] for batch in held_out]))
    return r2


def _describe_loop(result: FitResult) -> dict[str, Any]:
    """The stability margin of a steady-state loop, and each input's expected range: at its widest step, if finite."""
    if not result.controller:
        return {"stability_margin": None, "expected_input_range": None}
    plant, scaling = result.estimator.model.regulation_plant, result.estimator.dataset.scaling
    controller = scaling.standardize_controller(result.controller)
    centered, margin = controller.moved(-controller.y_offset, -controller.u_offset), None
    if controller.steady:
        margin = stability_margin(plant.A[0], plant.B[0], plant.C[0], controller)
        selectors = (replace(plant, Q=0 * plant.Q, R=np.diag(unit)[None]) for unit in np.eye(plant.inputs))
        variances = np.array([exact_cost(selector, centered, steady=True) for selector in selectors])
    else:
        variances = action_variances(plant, centered).max(0)
    half_widths = np.outer(_RANGE_DEVIATIONS * scaling.u_scale * np.sqrt(variances), [-1, 1])
    ranges = (result.controller.u_offset[:, None] + half_widths).tolist()
    return {
        "stability_margin": margin,
        "expected_input_range": dict(zip(result.controller.inputs, ranges, strict=True)),
    }


def score_simulation(estimator: Estimator) -> dict[str, Any]:
    runs, names = estimator.runs, estimator.dataset.standard_log.output_names
    errors = {"simulation_fit": runs.compute_errors(estimator.candidates[0].dynamics), "arx_fit": runs.best_arx[1]}
    fits = {key: dict(zip(names, runs.score_errors(error).tolist(), strict=True)) for key, error in errors.items()}
    return fits | {"arx_order": runs.best_arx[0]}


def collect_fields(result: FitResult) -> dict[str, Any]:
    estimator, dataset, dynamics = result.estimator, result.estimator.dataset, result.estimator.estimate.dynamics
    log, scaling, settings, D = dataset.log, dataset.scaling, dataset.settings, dataset.timing.D
    fields: dict[str, Any] = {"status": "refused" if result.refusal else "ok", "reason": result.refusal or None}
    for name in _PREDICTIONS:
        prediction = getattr(result.expectation, name, None)
        fields[name] = prediction and prediction.value
        fields[f"{name}_interval"] = prediction and [prediction.low, prediction.high]
    if not result.refusal and math.isinf(fields["zero_control_cost"]):
        fields["status"] = "zero_control_unstable"
    poles = [] if dynamics.is_time_varying else sorted(np.linalg.eigvals(dynamics.A[0]), key=abs, reverse=True)
    hold = scaling.restore_controller(estimator.model.hold_controller)
    R = estimator.model.plant.R / np.outer(scaling.u_scale, scaling.u_scale)
    logged_ranges = np.transpose([np.nanmin(log.u, axis=0), np.nanmax(log.u, axis=0)]).tolist()
    is_learned = settings.method != "likelihood"
    return fields | {
        **dict.fromkeys(("optimal_cost", "gap", "excess")),  # only `evaluate`, which has the plant, knows these
        "latent_size": result.design.latent_size if is_learned else dynamics.size,
        "varies_in_time": dynamics.is_time_varying,
        "cost_form": "stated" if estimator.stated_cost else estimator.estimate.cost_structure.schedule,
        "held_out_r2": _compute_held_out_r2(estimator),
        **score_simulation(estimator),
        **_describe_loop(result),
        "logged_input_range": dict(zip(log.input_names, logged_ranges, strict=True)),
        "notes": result.notes,
        "interval_coverage": result.expectation and result.expectation.coverage,
        "delay": dataset.timing.delays,
        "D": None if D is None else (scaling.from_y @ D / scaling.u_scale).tolist(),
        "poles": [[float(pole.real), float(pole.imag)] for pole in poles],
        "y_offset": hold.y_offset.tolist(),
        "u_offset": hold.u_offset.tolist(),
        "R": (R[0] if (R[0] == R).all() else R).tolist(),
        "method": settings.method,
        "steady_state": settings.steady,
        "episodes": len(log.lengths),
        "rows": len(log.y),
    }


def _format_row(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.4g}" for value in values)


def _format_matrix(M: list[Any]) -> str:
    return "; ".join(map(_format_row, M)) if np.ndim(M) == 2 else "one for each step"


def format_summary(fields: dict[str, Any], is_R_given: bool) -> list[str]:
    """`fields` are those of `collect_fields`."""
    episodes = "1 episode" if fields["episodes"] == 1 else f"{fields['episodes']:,} episodes"
    lines = [f"Used {fields['rows']:,} rows in {episodes}.", *fields["notes"], *_format_model(fields)]
    origin = "given" if is_R_given else "estimated"
    lines.append(f"Cost: {_COST_DESCRIPTIONS[fields['cost_form']]}; R {origin} as {_format_matrix(fields['R'])}.")
    if any(fields["y_offset"] + fields["u_offset"]):
        lines.append(
            f"Operating point: outputs {_format_row(fields['y_offset'])}; inputs {_format_row(fields['u_offset'])}."
        )
    if (margin := fields["stability_margin"]) is not None:
        lines.append(f"Stability margin on the model: {margin:.2f} (1/|S| at its peak; 0.5 is usual).")
    for name, (low, high) in (fields["expected_input_range"] or {}).items():
        logged_low, logged_high = fields["logged_input_range"][name]
        warning = " Check the actuator's limits." if low < logged_low or high > logged_high else ""
        lines.append(
            f"Expected range of {name} (±{_RANGE_DEVIATIONS} deviations): {low:.4g} to {high:.4g}; "
            f"logged: {logged_low:.4g} to {logged_high:.4g}.{warning}"
        )
    return lines + _format_predictions(fields)


def _format_model(fields: dict[str, Any]) -> list[str]:
    variation = "time-varying" if fields["varies_in_time"] else "time-invariant"
    lines = [f"Method {fields['method']}: a {variation} model of latent size {fields['latent_size']}."]
    if poles := [f"{real:.3f}" + f" ± {imag:.3f}i" * (imag > 0) for real, imag in fields["poles"] if imag >= 0]:
        lines.append(f"Poles: {', '.join(poles)}.")
    if any(fields["delay"]):
        delays = (f"{name} {delay}" for name, delay in zip(fields["logged_input_range"], fields["delay"], strict=True))
        lines.append(f"Dead time in steps: {', '.join(delays)}.")
    if fields["D"] is not None:
        lines.append(
            f"The inputs move the outputs of their own row, by the direct term D = {_format_matrix(fields['D'])}."
        )
    fits = ", ".join(
        f"{name} {fit:.0f}% (ARX {fields['arx_fit'][name]:.0f}%)" for name, fit in fields["simulation_fit"].items()
    )
    lines.append(f"Held-out simulation fit, beside the best ARX model's (order {fields['arx_order']}): {fits}.")
    if fields["cost_form"] != "stated":
        lines.append(f"Held-out R² of the cost: {fields['held_out_r2']['cost']:.3f}.")
    return lines


def _format_predictions(fields: dict[str, Any]) -> list[str]:
    if fields["cost"] is None:
        return []
    unit, coverage = "cost per step" if fields["steady_state"] else "cost of an episode", fields["interval_coverage"]
    lines = [f"Predicted {unit} (in trials, such an interval held the truth {coverage:.0%} of the time):"]
    for name, label in _PREDICTIONS.items():
        if name != "cost" and fields["ratio"] is None:
            return [*lines, "  The model is unstable without feedback, so there is no cost to compare with."]
        low, high = fields[f"{name}_interval"]
        lines.append(f"  {label:<19}{fields[name]:.4g} ({low:.4g} to {high:.4g})")
    return lines
