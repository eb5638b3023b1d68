"""The results in an output directory. A run is read from its directory, or from the exports once that is lost."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from comparisons.store.fingerprints import Fingerprint, are_equivalent, describe_key, find_conflicts
from comparisons.store.records import FAILED, FINISHED, Configuration, CorruptionError, Index, RunRecord, read_json
from comparisons.store.run_directory import CurvePoint, Row, RunDirectory, RunResult, read_findings
from objectives.support.hashing import hash_data, hash_file
from reports.data import group_by

RunKey = tuple[str, int]
"""A run's configuration name and seed."""
TABLES = ("results.csv", "training.csv")


@dataclass(frozen=True)
class ResultSet:
    configurations: dict[str, Configuration] = field(default_factory=dict)
    runs: dict[RunKey, RunResult] = field(default_factory=dict)
    outdated: tuple[str, ...] = ()
    baseline: str | None = None
    corruption: dict[Path, str] = field(default_factory=dict)
    """A message for each exported file or run directory that could not be trusted."""
    has_lost_runs: bool = False
    """Whether the index lists a run of which no intact copy is left."""
    with_references: bool = False
    """Whether the scorecard's reference results belong beside these."""
    reference_warning: str = ""
    """Why some of those are omitted."""

    def drop_outdated(self) -> "ResultSet":
        """Return the current configurations, with their runs ordered by configuration and seed."""
        outdated = set(self.outdated)
        current = {name: value for name, value in self.configurations.items() if name not in outdated}
        order = {name: index for index, name in enumerate(current)}
        keys = sorted((key for key in self.runs if key[0] in current), key=lambda key: (order[key[0]], key[1]))
        return replace(self, configurations=current, runs={key: self.runs[key] for key in keys})

    def group_runs(self) -> dict[str, list[RunResult]]:
        """Map the name of each configuration that has runs to its runs."""
        return group_by(self.runs.values(), lambda run: run.record.config)


def read_index(output_directory: Path) -> Index:
    path = output_directory / "settings.json"
    return read_json(path, Index) if path.exists() else Index()


def get_diagnostics_path(output_directory: Path, key: RunKey) -> Path:
    return output_directory / "diagnostics" / f"{key[0]}-seed{key[1]}.npz"


def read_result_set(output_directory: Path) -> ResultSet:
    index, corruption, runs = read_index(output_directory), dict[Path, str](), dict[RunKey, RunResult]()
    configurations = dict(index.configurations)
    for directory in RunDirectory.find_all(output_directory):
        try:
            stored = directory.read()
            configurations.setdefault(stored.record.config, stored.configuration)
            runs[stored.record.key] = directory.read_result(stored.record)
        except CorruptionError as error:
            corruption[directory.path] = str(error)
    runs = _read_exports(output_directory, index, runs, corruption) | runs
    for name, seeds in group_by(runs.values(), lambda run: run.record.config).items():
        if conflict := _find_conflict(seeds):
            reason = f"{conflict} differs between its seeds, so they are not pooled. Run the command again."
            if name not in index.outdated:
                corruption[output_directory / name] = f"{name}: {reason}"
            for run in seeds:
                record = replace(run.record, status=FAILED, diverged=False, reason=reason)
                runs[record.key] = replace(run, record=record, rows=[row._replace(status=FAILED) for row in run.rows])
    has_lost_runs = any(record.key not in runs for record in index.jobs)
    return ResultSet(
        configurations, runs, index.outdated, index.baseline, corruption, has_lost_runs, index.with_references
    )


def merge_result_sets(result_sets: Sequence[ResultSet]) -> ResultSet:
    """Pool the runs whose settings and fingerprints agree. A run in two sets counts once, as its furthest copy."""
    configurations, by_identity = dict[str, Configuration](), defaultdict[str, list[Configuration]](list)
    seeds_by_name = defaultdict[str, dict[int, RunResult]](dict)
    for result_set in map(ResultSet.drop_outdated, result_sets):
        for name, runs in result_set.group_runs().items():
            configuration = result_set.configurations[name]
            for other in by_identity[configuration.identity]:
                agrees = are_equivalent(other.fingerprint, configuration.fingerprint)
                if agrees and not _find_conflict([*seeds_by_name[other.name].values(), *runs]):
                    name = other.name
                    break
            else:
                while name in configurations:
                    name += "-" + hash_data(name)[:6]
                configurations[name] = replace(configuration, name=name)
                by_identity[configuration.identity].append(configurations[name])
            for run in (replace(run, record=replace(run.record, config=name)) for run in runs):
                seeds = seeds_by_name[name]
                seeds[run.record.seed] = max(seeds.get(run.record.seed, run), run, key=_get_progress)
    outdated = {name for result_set in result_sets for name in result_set.outdated} - set(configurations)
    return ResultSet(
        configurations,
        {run.record.key: run for seeds in seeds_by_name.values() for run in seeds.values()},
        tuple(sorted(outdated)),
        next((result_set.baseline for result_set in result_sets if result_set.baseline), None),
        {path: message for result_set in result_sets for path, message in result_set.corruption.items()},
        with_references=any(result_set.with_references for result_set in result_sets),
    )


def _get_progress(run: RunResult) -> tuple[bool, int]:
    return run.record.status == FINISHED, max(row.samples for row in run.rows)


def _find_conflict(runs: Sequence[RunResult]) -> str:
    """Describe an entry in which the fingerprints of the scored `runs` differ, or return ""."""
    combined: Fingerprint = {}
    for run in (run for run in runs if run.record.status != FAILED or run.record.diverged):
        if conflicts := find_conflicts(run.record.fingerprint, combined):
            return describe_key(conflicts[0])
        combined = run.record.fingerprint | combined
    return ""


def _read_table(path: Path, parse: Callable[[dict[str, str]], Any]) -> dict[RunKey, list[Any]]:
    """Map each run to its lines. A run with an unreadable or truncated line gets an empty list."""
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    lines, corrupt_keys, key = defaultdict[RunKey, list[Any]](list), set[RunKey](), ("", 0)
    for cells in csv.DictReader(io.StringIO(text.replace("\0", "\n"))):
        try:
            key = (cells["config"], int(cells["seed"]))
            cells["metric"] = cells["metric"].removeprefix("'")
            lines[key].append(parse(cells))
        except (ValueError, KeyError, TypeError, AttributeError):
            corrupt_keys.add(key)
    if not text.endswith("\n"):
        corrupt_keys.add(key)
    return {key: [] if key in corrupt_keys else parsed for key, parsed in lines.items()}


def _are_exports_unchanged(output_directory: Path, index: Index) -> bool:
    expected = {output_directory / name: index.digests.get(name) for name in TABLES}
    for record in (record for record in index.jobs if "diagnostics" in record.digests):
        expected[get_diagnostics_path(output_directory, record.key)] = record.digests["diagnostics"]
    return all(hash_file(path) == digest for path, digest in expected.items() if path.exists())


def _read_exports(
    output_directory: Path, index: Index, loaded: dict[RunKey, RunResult], corruption: dict[Path, str]
) -> dict[RunKey, RunResult]:
    """Return the exported runs that are intact, and add the corrupt exports to `corruption`."""
    if all(record.key in loaded for record in index.jobs) and _are_exports_unchanged(output_directory, index):
        return {}
    results_path, training_path = (output_directory / name for name in TABLES)
    rows, training = _read_table(results_path, Row.parse), _read_table(training_path, CurvePoint.parse)

    def is_unchanged(record: RunRecord, table: str, lines: list[Any]) -> bool:
        return record.digests.get(table) in (None, hash_data(lines))

    runs, affected_runs = {}, defaultdict(list)
    for record in index.jobs:
        key, findings = record.key, None
        diagnostics_path = get_diagnostics_path(output_directory, key)
        is_intact = {
            results_path: bool(rows.get(key)) and is_unchanged(record, "rows", rows[key]),
            training_path: training.get(key) != [] and is_unchanged(record, "training", training.get(key, [])),
            diagnostics_path: diagnostics_path.exists() or "diagnostics" not in record.digests,
        }
        try:
            findings = read_findings(diagnostics_path)
        except CorruptionError:
            is_intact[diagnostics_path] = False
        if all(is_intact.values()):
            if not record.digests:  # format 1 did not export a run's length
                record = replace(record, steps=max(row.samples for row in rows[key]))
            runs[key] = RunResult(record, rows[key], training.get(key, []), findings)
        for path in (path for path, intact in is_intact.items() if not intact):
            if path.exists() or key not in loaded:  # an export may be deleted while the run's directory is intact
                affected_runs[path].append(f"{key[0]}-seed{key[1]}")
    for path, (name, *others) in affected_runs.items():
        more = f" and {len(others)} more" if others else ""
        corruption[path] = f"'{path}' is truncated, missing or changed, for {name}{more}."
    return runs
