"""Export a result set: as `results.csv`, `training.csv`, `diagnostics/` and `settings.json`, or as DataFrames."""

import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path, PurePath

import pandas as pd

from comparisons.store.fingerprints import are_equivalent, list_hashes
from comparisons.store.records import FINISHED, Configuration, Index, write_json
from comparisons.store.result_set import TABLES, ResultSet, get_diagnostics_path, read_index
from comparisons.store.run_directory import CurvePoint, encode_findings
from objectives.support.files import replacing
from objectives.support.hashing import hash_data, hash_file
from reports.data import PARAMETER_PREFIX, find_varying_settings, group_by
from reports.exports import FORMULA_STARTS

COLUMNS = "setting task objective method config seed status samples unit metric value".split()  # noqa: SIM905


def disambiguate_tasks(result_set: ResultSet) -> dict[str, Configuration]:
    """Return the configurations that have runs. Different tasks of one name get a suffix, such as their directory."""
    configurations = {name: result_set.configurations[name] for name in result_set.group_runs()}
    for task, namesakes in group_by(list(configurations.values()), lambda configuration: configuration.task).items():
        groups: list[list[Configuration]] = []
        for configuration in (configuration for configuration in namesakes if not configuration.origin):
            fingerprint = configuration.task_fingerprint
            if group := next((g for g in groups if are_equivalent(g[0].task_fingerprint, fingerprint)), None):
                group.append(configuration)
            else:
                groups.append([configuration])
        files = [[key[5:] for key in group[0].task_fingerprint if key.startswith("file:")] for group in groups]
        suffixes = [PurePath(min(paths, default="built in/.")).parent.name or "." for paths in files]
        if len(set(suffixes)) < len(groups):
            suffixes = [hash_data([list_hashes(g[0].task_fingerprint), i])[:6] for i, g in enumerate(groups)]
        for group, suffix in zip(groups, suffixes, strict=True) if len(groups) > 1 else ():
            configurations |= {member.name: replace(member, task=f"{task} ({suffix})") for member in group}
    return configurations


def _get_unit(configuration: Configuration) -> str:
    return configuration.unit.replace("environment steps", "env_steps")


def build_results_table(result_set: ResultSet) -> pd.DataFrame:
    """Return the runs' rows and then the baselines', with a column for each parameter and each varying setting."""
    configurations = disambiguate_tasks(result_set)
    overrides = [name for configuration in configurations.values() for name in configuration.overrides]
    extra_columns = ["challenge", "weight_factor"] * any(entry.score_scale for entry in configurations.values())
    extra_columns += find_varying_settings(configurations.values())
    extra_columns = list(dict.fromkeys(extra_columns + [n for n in overrides if n.startswith(PARAMETER_PREFIX)]))
    lines: list[tuple] = []
    for (name, seed), run in result_set.runs.items():
        configuration = configurations[name]
        head = (configuration.setting, configuration.task, configuration.objective, configuration.method, name, seed)
        cells = {key: str(value) for key, value in configuration.settings.items()}
        factor = {"weight_factor": configuration.weight_factor} if configuration.score_scale else {}
        unit, tail = _get_unit(configuration), [factor.get(key, cells.get(key, "unused")) for key in extra_columns]
        lines += [(*head, row.status, row.samples, unit, row.metric, row.value, *tail) for row in run.rows]
    baselines = {base.config: (base, owner) for owner in configurations.values() for base in owner.baselines}
    for baseline, owner in baselines.values():
        source, unit = (owner.setting, owner.task, "none", baseline.method, baseline.config), _get_unit(owner)
        for seed, samples, metric, value in baseline.rows:
            lines.append((*source, seed, FINISHED, samples, unit, metric, value, *["unused"] * len(extra_columns)))
    return pd.DataFrame(lines, columns=[*COLUMNS, *extra_columns]).astype({"value": float})


def build_training_table(result_set: ResultSet) -> pd.DataFrame:
    points = [(*key, *point) for key, run in result_set.runs.items() for point in run.training]
    return pd.DataFrame(points, columns=["config", "seed", *CurvePoint._fields]).astype({"value": float})


def _encode_csv(table: pd.DataFrame) -> bytes:
    """A leading apostrophe keeps a spreadsheet from evaluating a user's text as a formula."""
    texts = {str(name): column for name, column in table.items() if pd.api.types.is_string_dtype(column)}
    escaped = {name: column.mask(column.str.startswith(FORMULA_STARTS), "'" + column) for name, column in texts.items()}
    return table.assign(**escaped).to_csv(index=False, lineterminator="\n").encode()


def quarantine(output_directory: Path, path: Path) -> None:
    """Move a corrupt or edited file or directory to `set-aside/`, before it is written again."""
    (output_directory / "set-aside").mkdir(exist_ok=True)
    candidates = (output_directory / "set-aside" / f"{number}-{path.name}" for number in count(1))
    shutil.move(path, next(candidate for candidate in candidates if not candidate.exists()))


def write_exports(output_directory: Path, result_set: ResultSet) -> None:
    """Write the exports that have changed. The caller ensures that no run is lost by it."""
    index, current = read_index(output_directory), result_set.drop_outdated()
    encoded = map(_encode_csv, (build_results_table(current), build_training_table(current)))
    tables = dict(zip(TABLES, encoded, strict=True))
    files, records = {output_directory / name: data for name, data in tables.items()}, []
    configurations = {name: value for name, value in result_set.configurations.items() if not value.origin}
    for key, run in current.runs.items():
        if key[0] in configurations:
            digests = {"rows": hash_data(run.rows), "training": hash_data(run.training)}
            if run.findings:
                files[get_diagnostics_path(output_directory, key)] = data = encode_findings(run.findings)
                digests["diagnostics"] = hash_data(data)
            records.append(replace(run.record, digests=digests))
    for path, data in files.items():
        actual = hash_file(path) if path.exists() else None
        if actual != hash_data(data):
            if actual and (path in result_set.corruption or index.digests.get(path.name, actual) != actual):
                quarantine(output_directory, path)
            with replacing(path) as temporary:
                temporary.write_bytes(data)
    digests = {name: hash_data(data) for name, data in tables.items()}
    updated = Index(
        configurations, current.outdated, tuple(records), current.baseline, digests, current.with_references
    )
    write_json(output_directory / "settings.json", updated)
    for path in {get_diagnostics_path(output_directory, record.key) for record in index.jobs} - set(files):
        path.unlink(missing_ok=True)
