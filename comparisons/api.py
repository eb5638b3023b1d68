"""Run a comparison: from its options to a `Study`."""

import logging
from importlib import import_module
from typing import Any

from comparisons.execution.scheduler import DryRun, deduplicate_specs
from comparisons.options import COMPARISONS, StudyOptions, parse_keywords
from comparisons.run_spec import get_label
from comparisons.store.exports import write_exports
from comparisons.store.registry import Registration, lock_output
from comparisons.store.result_set import read_result_set
from comparisons.study import Study, complete_results
from comparisons.tuning import execute_with_tuning
from objectives.support.errors import unknown


def run(comparison: str, /, **keywords: Any) -> Any:
    """Make the runs of a comparison that are not finished yet, and return the `Study` of its output directory.

    It shows progress and builds no PDF. A mistake raises `InputError`. A run that fails does not: it is logged as a
    warning, and listed in the study's `problems`.

    Args:
        comparison: lqg_rates, dmc, bridge, noisy_tv or scorecard.
        keywords: The command's flags, with plain Python values. `objective`, `agent`, `task` and `plant` take one, a
            list, or a dictionary that names them, and each may be an object. `sweep` takes a dictionary of lists.
            With `dry_run=True` nothing is trained, and the result is an estimate to print.
    """
    if comparison not in COMPARISONS:
        raise unknown("comparison", str(comparison), COMPARISONS)
    if keywords.get("baseline") is not None:
        keywords["baseline"] = get_label(keywords["baseline"])
    options = parse_keywords(import_module(f"comparisons.{comparison}").Options, keywords)
    arguments = [repr(comparison), *(f"{name}={_format_argument(value)}" for name, value in keywords.items())]
    return run_comparison(comparison, options, f"comparisons.run({', '.join(arguments)})")


def _format_argument(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_format_argument(entry)}" for key, entry in value.items()) + "}"
    if hasattr(value, "tolist") or isinstance(value, list | tuple | range):
        entries = value.tolist() if hasattr(value, "tolist") else list(value)
        return f"[{', '.join(map(_format_argument, entries))}]" if isinstance(entries, list) else repr(entries)
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    return repr(str(value)) if hasattr(value, "__fspath__") else f"<{get_label(value)}>"


def run_comparison(name: str, options: StudyOptions, command: str) -> Study | DryRun:
    """`command` is what the user typed, for the record."""
    options.validate()
    combinations = options.list_combinations()
    planned = import_module(f"comparisons.{name}").plan_runs(options, combinations)
    specs = deduplicate_specs(planned, options.seed_count, combinations[0])
    outcome = execute_with_tuning([spec.update_configuration(comparison=name) for spec in specs], options, command)
    if isinstance(outcome, DryRun):
        return outcome
    configurations, problems = outcome
    with lock_output(options.out):
        result_set = read_result_set(options.out)
        if {configuration.name for configuration in configurations} & set(result_set.outdated):
            # Another command with other fingerprints has registered meanwhile. Each reports its own runs.
            Registration(result_set, configurations, adopt=False).commit(options.out, [], None, False)
            result_set = read_result_set(options.out)
        write_exports(options.out, result_set := complete_results(result_set))
    study = Study([options.out], result_set)
    study.problems = list(dict.fromkeys([*(problem.message for problem in problems), *study.problems]))
    for problem in filter(None, [*study.problems, result_set.reference_warning]):
        logging.getLogger(__name__).warning(problem)
    return study
