"""`latentbench fit LOG`: a controller from logged trajectories alone, with what to expect of it."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import tyro
from threadpoolctl import threadpool_limits

from comparisons.cli.flags import Unset, given, override_flags, run_command, with_flags
from comparisons.cli.outputs import writing
from comparisons.cli.plant_flags import MatrixFlag
from comparisons.cli.summaries import show
from comparisons.execution.inspection import check_objective
from lqg.files import plants
from lqg.files.controllers import write_controller
from lqg.files.logs import read_log
from lqg.learners import methods
from lqg.learners.settings import LearnerSettings
from lqg.log import Log
from objectives.support.errors import InputError, refuse_unused, unknown
from objectives.table import find_objective

if TYPE_CHECKING:
    from lqg.identification.fit import FitResult
    from lqg.identification.settings import FitSettings

LearnerFlags = override_flags(LearnerSettings)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Learn a controller from a log. If the data do not support one, say why and exit with status 2."""

    log: tyro.conf.Positional[Path]
    """A .csv, .tsv, .txt, .dat, .xlsx, .parquet, .npz or .mat file."""
    out: Unset[Path | None] = None
    """The .npz file for the controller; without it, only the summary is printed."""
    model: Unset[Path | None] = None
    """A .json, .npz or .mat file for the fitted plant, which the other commands accept."""
    report: Unset[Path | None] = None
    """A .pdf file for the model's simulation, frequency response and step response."""
    overwrite: bool = False
    """Replace these files even if latentbench did not write them."""
    steady_state: bool = False
    """A time-invariant controller for the average cost. One long episode is enough."""
    outputs: Unset[tuple[str, ...]] = ()
    """The sensors' columns, by name or by number from 1; by default y1, y2, ..."""
    inputs: Unset[tuple[str, ...]] = ()
    """The inputs' columns; by default u1, u2, ..."""
    time: str = ""
    """The time column; by default it is found by its values. With none, the rows are taken as evenly spaced."""
    independent_inputs: bool = False
    """Declare that the inputs were generated independently of any disturbance, although they drift like one."""
    Qy: MatrixFlag = None
    """States the cost, in place of a logged one: the weight on the outputs' distance from --setpoint."""
    R: MatrixFlag = None
    """The weight on the inputs; by default estimated from the logged costs."""
    setpoint: Unset[tuple[str, ...]] = ()
    """Where each output should be, in its own units; by default the log's operating point."""
    input_setpoint: Unset[tuple[str, ...]] = ()
    """What the inputs' cost is measured from; by default the inputs that hold the setpoint."""
    method: str = "likelihood"
    """likelihood, gradient, regression, corel, corel-psd or corel-whitened; with --steady-state likelihood,
    corel-e, corel-i, corel-i-whitened or ho-kalman."""
    objective: Unset[str | None] = None
    """For methods other than likelihood; by default cost, or recon-only for ho-kalman."""
    json: bool = False
    """Print one JSON object."""
    learner: LearnerFlags = LearnerFlags()  # type: ignore[valid-type]


def _parse_point(flag: str, values: tuple[str, ...]) -> list[float] | None:
    """A list may be typed with spaces or with commas."""
    try:
        return [float(word.strip("[] ")) for value in values for word in value.split(",") if word.strip()] or None
    except ValueError:
        raise InputError(f"{flag} takes one number for each channel, not '{' '.join(values)}'.") from None


def _resolve_objective(options: Options) -> str:
    """The method's objective, once the method, the objective and the settings are known to go together."""
    overrides = list(given(options.learner))
    if options.method == "likelihood":
        refuse_unused([*overrides, "objective"] if options.objective else overrides, {"latent"}, "--method likelihood")
        return ""
    if options.method not in (known := ("likelihood", *methods.FINITE_METHODS, *methods.STEADY_METHODS)):
        raise unknown("method", options.method, known)
    methods.check_method(options.method, options.steady_state)
    objective = options.objective or next(iter(methods.CLOSED_FORMS.get(options.method, ["cost"])))
    find_objective(objective)
    if not methods.exists(options.method, objective):
        raise methods.no_such_pair([options.method], [objective])
    refuse_unused(overrides, methods.used_settings(options.method, objective), f"{objective} by {options.method}")
    return objective


def fit_log(options: Options, command: str = "") -> int:
    """The model and the report are written also where no controller is, since they show why."""
    settings = _make_settings(options)
    if options.out and options.model and options.out.resolve() == options.model.resolve():
        raise InputError("--out and --model name one file. Give each its own.")
    with (
        writing(options.out, "controller", (".npz",), options.overwrite, options.log),
        writing(options.model, "model", plants.SUFFIXES, options.overwrite, options.log),
        writing(options.report, "report", (".pdf",), options.overwrite, options.log),
    ):
        log = read_log(options.log, options.outputs, options.inputs, options.time, options.steady_state)
        result = _run_fit(log, settings, _describe_stale_controller(options))

        from comparisons.cli.fit_summary import collect_fields, format_summary
        from lqg.identification.export import make_plant_entries

        fields = collect_fields(result)
        summary = format_summary(fields, is_R_given=settings.R is not None)
        paths = {"controller": result.controller and options.out, "model": options.model, "report": options.report}
        if result.controller and options.out:
            write_controller(options.out, result.controller)
        if options.model:
            plants.write_plant(options.model, make_plant_entries(result.estimator))
        if options.report:
            from comparisons.cli.fit_report import write_report  # matplotlib and seaborn take seconds to load

            write_report(options.report, options.log.name, replace(result, refusal=with_flags(result.refusal)), summary)
    fields |= {kind: path and str(path) for kind, path in paths.items()}
    fields["stale_controller"] = str(options.out) if result.refusal and _describe_stale_controller(options) else None
    show(fields, summary + [f"Wrote {path}" for path in paths.values() if path], options.json)
    if result.refusal:
        raise InputError(f"{result.refusal} No controller was written.{_describe_stale_controller(options)}")
    return 0


def _describe_stale_controller(options: Options) -> str:
    """The file is not deleted, since it may be the only copy of a controller that is in use."""
    if not (options.out and options.out.exists()):
        return ""
    return f" '{options.out}' is unchanged: it is from an earlier run, and does not belong to this log or model."


def _make_settings(options: Options) -> "FitSettings":
    from lqg.identification.settings import FitSettings  # it loads torch, which takes seconds

    return FitSettings(
        steady=options.steady_state,
        method=options.method,
        objective=_resolve_objective(options),
        learner=LearnerSettings(**given(options.learner)),
        R=options.R,
        Qy=options.Qy,
        setpoint=_parse_point("--setpoint", options.setpoint),
        input_setpoint=_parse_point("--input-setpoint", options.input_setpoint),
        independent_inputs=options.independent_inputs,
    )


def _run_fit(log: Log, settings: "FitSettings", stale_note: str) -> "FitResult":
    import torch

    from lqg.identification.fit import fit

    if settings.method == "gradient":
        check_objective(find_objective(settings.objective), False, settings.learner)
    torch.set_num_threads(1)  # the matrices are tiny, and the two libraries' thread pools would compete
    try:
        with threadpool_limits(1):
            return fit(log, settings, lambda stage: logging.getLogger("comparisons").info(f"{stage} ..."))
    except InputError as error:
        raise InputError(" ".join([str(error), *log.notes]) + stale_note) from error


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, fit_log, "latentbench fit", arguments)
