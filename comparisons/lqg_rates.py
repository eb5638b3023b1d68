"""`python -m comparisons.lqg_rates`: the cost gap against the amount of data, with fitted rates."""

import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from comparisons.cli.comparison import run_comparison_command
from comparisons.cli.flags import Count, Unset, override_flags
from comparisons.cli.plant_flags import PlantEntries, PlantFlags
from comparisons.options import DEFAULT_OBJECTIVES, StudyOptions
from comparisons.planning.linear import DataSettings, check_fit, get_data_settings, plan_fit
from comparisons.run_spec import NO_OBJECTIVE, ObjectiveSpec, RunSpec, assign_labels, resolve_objectives
from comparisons.tasks import PLANT_MODIFIERS, PlantTask
from deep.settings import AgentSettings
from lqg import structure
from lqg.learners import methods
from lqg.learners.settings import LearnerSettings
from lqg.simulation import check_simulation
from objectives.support.errors import InputError, TooLittleDataError

_log = logging.getLogger("comparisons")
_COMPUTED_DEFAULTS = {
    "smallest": "about n/100",
    "latent": "the plant's number of states",
    "early_steps": "the plant's controllability index",
}
DataFlags, LearnerFlags = (
    override_flags(group, lambda name, value: _COMPUTED_DEFAULTS.get(name, str(value).lower()))
    for group in (DataSettings, LearnerSettings)
)
ModifierFlags = override_flags(AgentSettings, without=set(vars(AgentSettings())) - set(PLANT_MODIFIERS))


@dataclass(frozen=True, kw_only=True)
class Options(StudyOptions):
    """Learn controllers from trajectories of an LQG plant, and measure their exact cost against the optimum."""

    plant: Unset[tuple[str, ...]] = ()
    """drift, steady, slow-start, hidden-cost, four-blocks, noisy-tv, oscillator, tracking, random, or .json, .npz
    or .mat files. By default drift, or steady with --steady-state."""
    method: Unset[tuple[str, ...]] = ()
    """gradient, regression, corel (the default three), corel-psd, corel-whitened or random. With --steady-state:
    corel-e, corel-i, ho-kalman (the default three) or corel-i-whitened."""
    steady_state: bool = False
    """Learn from one long trajectory, for the average cost."""
    seeds: Count = 5
    """Seeds per configuration."""
    out: Path = Path("runs/lqg_rates")
    """The output directory."""
    data: DataFlags = DataFlags()  # type: ignore[valid-type]
    built_in_plant: PlantFlags = PlantFlags()
    plant_file: PlantEntries = PlantEntries()
    modifiers: ModifierFlags = ModifierFlags()  # type: ignore[valid-type]
    learner: LearnerFlags = LearnerFlags()  # type: ignore[valid-type]


def _list_learners(options: Options, values: dict[str, Any]) -> Iterator[tuple[str, ObjectiveSpec]]:
    """Unless objectives are named, a method that has none of the default ones runs its own."""
    steady = options.steady_state
    objectives = resolve_objectives(options.objective or DEFAULT_OBJECTIVES, values)
    requested = options.method or (
        ("corel-e", "corel-i", "ho-kalman") if steady else ("gradient", "regression", "corel")
    )
    for method in requested:
        methods.check_method(method, steady)
    supported = {name: [spec for spec in objectives if methods.exists(name, spec.resolved)] for name in requested}
    labels = [spec.label for spec in objectives]
    if options.objective and not any(supported.values()):
        raise methods.no_such_pair(requested, labels)
    for method, specs in supported.items():
        if not specs and not options.objective:
            specs = [NO_OBJECTIVE] if method == "random" else resolve_objectives(methods.own_objectives(method), {})
        if not specs and options.method:
            _log.info(f"Skipping {method}. {methods.no_such_pair([method], labels)}")
        yield from ((method, spec) for spec in specs)


def plan_runs(options: Options, combinations: list[dict[str, Any]]) -> Iterator[RunSpec]:
    steady, errors, fitted_methods = options.steady_state, dict[str, InputError](), set()
    for (label, source), values in product(
        assign_labels(options.plant or ["steady" if steady else "drift"]), combinations
    ):
        learners, task = list(_list_learners(options, values)), PlantTask(label, source, steady, values)
        check_simulation(task.plant, get_data_settings(values).n, steady)
        LearnerSettings.among(values)  # a value out of range is a mistake, not a reason to skip a method
        assumptions = [(row.name, bool(row.holds), row.evidence) for row in structure.assumptions(task.plant, steady)]
        for method, objective in learners:
            try:
                check_fit(task, method, objective, values)
                fitted_methods.add(method)
            except InputError as error:
                errors.setdefault(method, error)
                if not isinstance(error, TooLittleDataError):
                    continue
            spec = plan_fit(task, method, objective, values)
            yield spec.update_configuration(assumptions=assumptions, early_steps=task.early_steps)
    for method, first_error in errors.items():
        lacks_data = isinstance(first_error, TooLittleDataError)
        if method not in fitted_methods and (options.method or not fitted_methods):
            raise InputError(f"{first_error} Raise `n`." if lacks_data else str(first_error))
        if not lacks_data:
            _log.info(f"Skipping {method} where it is too large. {first_error}")


if __name__ == "__main__":
    sys.exit(run_comparison_command("lqg_rates"))
