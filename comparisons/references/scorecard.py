"""The scorecard's reference results for the built-in objectives, which ship in the package.

`python -m comparisons.references.scorecard DIRECTORY...` replaces them with the runs in output directories.
"""

import json
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from comparisons.challenges.planning import METHODS, ChallengeSetup
from comparisons.challenges.suite import CHALLENGES, VERSION
from comparisons.cli.flags import with_flags
from comparisons.references import checks
from comparisons.scoring import add_scores
from comparisons.store.fingerprints import find_conflicts, hash_sources
from comparisons.store.records import FAILED, FINISHED, Configuration, RunRecord
from comparisons.store.result_set import ResultSet, merge_result_sets, read_result_set
from comparisons.store.run_directory import Row, RunResult
from objectives.support.errors import InputError
from objectives.support.files import replacing
from objectives.table import NAMED
from reports.blocks import format_list
from reports.data import SCORE_METRICS, SETTINGS, TUNED, TUNING_METRIC, UNTUNED, group_by

DIRECTORY = Path(__file__).parent / "battery"
Cell = tuple[str, str, str]
"""A setting, a challenge and an objective."""
_CELL_COLUMNS = ["setting", "challenge", "objective"]
_CONFIGURATION_COLUMNS = [*_CELL_COLUMNS, "tuning", "weight_factor"]
_COLUMNS = [*_CONFIGURATION_COLUMNS, "seed", "commit", "samples", "metric", "value"]
_DIVERGED, _TUNING_RUN = "diverged", "tuning run"
_REMEDY = (
    "To make new ones, run the scorecard with the built-in objectives as `objective`, and then "
    "python -m comparisons.references.scorecard DIRECTORY."
)


def _get_name(cell: Cell) -> str:
    return "-".join([*cell, "stored"])


def get_check_names(cell: Cell) -> tuple[str, str]:
    """Return the names of the revision checks of a cell's challenge and objective."""
    setting, challenge, objective = cell
    return f"{setting} challenge {challenge}", f"{setting} objective {objective}"


def _read_table() -> pd.DataFrame:
    table = pd.read_csv(DIRECTORY / "results.csv", dtype={"commit": str}, keep_default_na=False)
    return table.astype({"value": float, "weight_factor": float})


def _read_provenance() -> dict[str, Any]:
    """Return the "revisions" and the libraries' "versions" behind the results of each setting."""
    return json.loads((DIRECTORY / "made.json").read_bytes())


def _list_cells(table: pd.DataFrame) -> list[Cell]:
    """Return each row's cell."""
    return list(zip(table.setting, table.challenge, table.objective, strict=True))


def _list_check_names(table: pd.DataFrame) -> set[str]:
    return {name for cell in set(_list_cells(table)) for name in get_check_names(cell)}


def _find_outdated_checks(names: set[str]) -> dict[str, str]:
    """Map each check whose reference results are outdated to the reason."""
    current_checks, stored_revisions, reasons = checks.list_checks(), _read_provenance()["revisions"], {}
    for name in sorted(names):
        if name not in current_checks:
            reasons[name] = "it no longer exists"
            continue
        for part, revision in current_checks[name].revisions.items():
            if (stored_revision := stored_revisions[name.split()[0]].get(part)) != revision:
                reasons[name] = f"the revision of {part} was {stored_revision}, and is {revision}"
    return reasons | _find_failed_checks(names - reasons.keys())


def _find_failed_checks(names: set[str]) -> dict[str, str]:
    failures = {} if checks.is_source_recorded() else checks.find_failures(sorted(names))
    return {name: differences[0] for name, differences in failures.items()}


def _select_valid_rows() -> tuple[pd.DataFrame, str]:
    """Return the rows that the current code reproduces, and a warning about any others."""
    table = _read_table()
    if not (reasons := _find_outdated_checks(_list_check_names(table))):
        return table, ""
    cells = _list_cells(table)
    outdated = [cell for cell in dict.fromkeys(cells) if not reasons.keys().isdisjoint(get_check_names(cell))]
    name, reason = next(iter(reasons.items()))
    return table[~pd.Series(cells).isin(outdated)], (
        f"{len(outdated)} of the {len(set(cells))} reference results, on {format_list(cell[0] for cell in outdated)}, "
        f"are not used, since the code's behaviour has changed (in the check '{name}', {reason}). {_REMEDY}"
    )


def _build_configuration(cell: Cell, tuning: str, factor: float, origin: str) -> Configuration:
    (setting, challenge, objective), is_tuning_run = cell, tuning == _TUNING_RUN
    setup = ChallengeSetup(setting, challenge, {})
    settings: dict[str, Any] = {"challenge": challenge, "battery": VERSION, "weight_factor": factor}
    settings |= {"steady_state": False} if setting == "lqg" else {}
    if is_tuning_run:
        metadata: dict[str, Any] = {"comparison": "scorecard", "score_scale": setup.score_scale}
    else:
        metadata = setup.build_metadata(NAMED[objective]) | {"tuning": tuning}
    return Configuration(
        name=f"tuning-{factor:g}-" * is_tuning_run + _get_name(cell),
        setting=setting,
        task=setup.task,
        objective=objective,
        method=METHODS[setting],
        settings=settings | ({"tuning_run": True} if is_tuning_run else {}),
        origin=origin,
        **metadata,
    )


@cache
def load_references() -> ResultSet:
    (table, warning), revisions = _select_valid_rows(), _read_provenance()["revisions"]
    configurations, runs, key_length = {}, {}, len(_CONFIGURATION_COLUMNS)
    for key, lines in group_by(table[_COLUMNS].to_numpy().tolist(), lambda line: tuple(line[:key_length])).items():
        setting, _, _, tuning, factor = key
        revision = revisions[setting][f"learner {METHODS[setting]}"]
        learner = "the linear learner" if setting == "lqg" else "the agent"
        commits = format_list(line[key_length + 1] for line in lines)
        origin = f"version {VERSION} of the suite and revision {revision} of {learner}, run at commit {commits}"
        configuration = _build_configuration(key[:3], tuning, factor, f"Stored with latentbench: {origin}.")
        configurations[configuration.name] = configuration
        for seed, seed_lines in group_by(lines, lambda line: line[key_length]).items():
            samples, first_metric, _ = seed_lines[0][-3:]
            diverged = first_metric == _DIVERGED
            status = FAILED if diverged else FINISHED
            record = RunRecord(config=configuration.name, seed=seed, steps=samples, status=status, diverged=diverged)
            runs[record.key] = RunResult(record, [Row(status, *line[-3:]) for line in seed_lines], [], None)
    return ResultSet(configurations, runs, reference_warning=warning)


def has_reference(cell: Cell, needs_tuning: bool = False) -> bool:
    configuration = load_references().configurations.get(_get_name(cell))
    return configuration is not None and not (needs_tuning and configuration.tuning == UNTUNED)


def _is_built_in_run(configuration: Configuration) -> bool:
    """Whether it is a built-in objective's on the benchmark suite, in any version."""
    is_on_suite = configuration.score_scale and not (configuration.overrides or configuration.departures)
    return bool(is_on_suite) and configuration.objective in NAMED


def _find_replaced(references: list[Configuration], new: list[Configuration]) -> list[bool]:
    """Return for each reference whether `new` runs replace it. All cells of an objective must have one factor."""
    new_keys = {(entry.problem, entry.objective, entry.is_tuning_run) for entry in new}
    factors = group_by((entry for entry in new if not entry.is_tuning_run), lambda entry: (entry.card, entry.objective))
    return [
        (entry.problem, entry.objective, entry.is_tuning_run) in new_keys
        or any(
            other.tuning == UNTUNED if entry.is_tuning_run else other.weight_factor != entry.weight_factor
            for other in factors.get((entry.card, entry.objective), ())
        )
        for entry in references
    ]


def add_references(result_set: ResultSet) -> ResultSet:
    """A built-in objective that the study has run on this version of the suite replaces its reference results."""
    references, current = load_references(), result_set.drop_outdated()
    finished = {name for (name, _), run in current.runs.items() if run.record.has_reached(0)}
    own = [current.configurations[name] for name in finished]
    own = [entry for entry in own if _is_built_in_run(entry) and entry.settings["battery"] == VERSION]
    candidates = list(references.configurations.values())
    pairs = zip(candidates, _find_replaced(candidates, own), strict=True)
    added = {entry.name: entry for entry, is_replaced in pairs if not is_replaced}
    return replace(
        result_set,
        configurations=result_set.configurations | added,
        runs=result_set.runs | {key: run for key, run in references.runs.items() if key[0] in added},
        reference_warning=references.reference_warning,
    )


def _list_lines(configuration: Configuration, run: RunResult) -> list[tuple]:
    assert configuration.score_scale
    record, settings = run.record, configuration.settings
    tuning = _TUNING_RUN if configuration.is_tuning_run else configuration.tuning
    samples = record.steps or settings.get("n")
    cell = (configuration.setting, settings["challenge"], configuration.objective)
    head = (*cell, tuning, configuration.weight_factor, record.seed, record.versions.get("commit", "unknown"), samples)
    if record.diverged:
        return [(*head, _DIVERGED, 1.0)]
    if record.status != FINISHED:
        raise InputError(f"Seed {record.seed} of {record.config} is {record.status}. Run its command again first.")
    metrics = {configuration.score_scale[0], *SCORE_METRICS[:2]}
    rows = [row for row in run.rows if row.metric in metrics or row.metric.startswith(("probe_r2/", "tuning_"))]
    rows = [row for row in rows if row.samples == samples and row.metric != TUNING_METRIC]
    return [(*head, row.metric, float(f"{row.value:.5g}")) for row in rows]


def _select_new_configurations(result_set: ResultSet) -> list[Configuration]:
    """Return the built-in objectives' configurations: the tuned ones, or else those with the factor 1."""
    configurations = list(filter(_is_built_in_run, result_set.configurations.values()))
    for entry in configurations:
        if find_conflicts(entry.fingerprint, hash_sources(entry.fingerprint)) or entry.settings["battery"] != VERSION:
            raise InputError(f"{entry.name} was made by other code than the current. Run its command again first.")
    tuned = {(entry.card, entry.objective) for entry in configurations if entry.tuning == TUNED}
    return [
        entry
        for entry in configurations
        if (entry.is_tuning_run or entry.tuning == TUNED) == ((entry.card, entry.objective) in tuned)
        and (entry.weight_factor == 1 or (entry.card, entry.objective) in tuned)
    ]


def store_references(directories: list[Path]) -> None:
    """Their built-in objectives replace the reference results. The others stay, if they are still valid."""
    if not directories:
        raise InputError("Name the output directory of a scorecard.")
    if empty := [directory for directory in directories if not (directory / "settings.json").is_file()]:
        raise InputError(f"'{empty[0]}' holds no results. Name the output directory of a scorecard.")
    result_set = add_scores(merge_result_sets([read_result_set(directory) for directory in directories]))
    new, runs_by_name = _select_new_configurations(result_set), result_set.group_runs()
    lines, versions = [], _read_provenance()["versions"]
    for configuration in new:
        for run in runs_by_name[configuration.name]:
            lines += _list_lines(configuration, run)
            versions[configuration.setting] = {k: v for k, v in run.record.versions.items() if k != "commit"}
    if failures := _find_failed_checks(_list_check_names(table := pd.DataFrame(lines, columns=_COLUMNS))):
        name, reason = next(iter(failures.items()))
        raise InputError(
            f"The check '{name}' fails: {reason}. Raise the revision of what changed, "
            "run python -m comparisons.references.checks, and then the scorecard again."
        )
    old: dict[Any, pd.DataFrame] = dict(list(_select_valid_rows()[0].groupby(_CONFIGURATION_COLUMNS, sort=False)))
    replaced = _find_replaced([_build_configuration(key[:3], key[3], key[4], origin="") for key in old], new)
    table = pd.concat(
        [*(rows for rows, is_replaced in zip(old.values(), replaced, strict=True) if not is_replaced), table]
    )
    orders = dict(zip(_CELL_COLUMNS, map(list, (SETTINGS, CHALLENGES, NAMED)), strict=True))
    table = table.sort_values(
        _CELL_COLUMNS, key=lambda column: column.map(orders[str(column.name)].index), kind="stable"
    )
    current_checks, revisions = checks.list_checks(), dict[str, dict[str, int]]()
    for cell in dict.fromkeys(_list_cells(table)):
        for name in get_check_names(cell):
            revisions.setdefault(cell[0], {}).update(current_checks[name].revisions)
    with replacing(DIRECTORY / "results.csv") as temporary:
        table.to_csv(temporary, index=False, lineterminator="\n")
    with replacing(DIRECTORY / "made.json") as temporary:
        temporary.write_text(json.dumps({"revisions": revisions, "versions": versions}, indent=1) + "\n", "utf-8")
    load_references.cache_clear()


if __name__ == "__main__":
    try:
        store_references([Path(argument) for argument in sys.argv[1:]])
    except InputError as error:
        print(f"error: {with_flags(str(error))}", file=sys.stderr)
        sys.exit(2)
    print(f"The reference results are stored in {DIRECTORY}.")
