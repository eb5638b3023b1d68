"""Section 6: what it takes to reproduce the results, and the jobs that are not in them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from reports.blocks import Block, Table, Text, format_list
from reports.data import HELD_OUT_SETTING, ReportData, RunMetadata, group_by
from reports.scores import assign_labels

SETTING_NAMES = {
    "lqg": "LQG",
    "bridge": "bridge",
    "dmc": "DeepMind Control",
    "gym": "Gymnasium",
    HELD_OUT_SETTING: "Held-out data",
}


def build_provenance(data: ReportData, lists_stored: bool = True) -> list[Block]:
    """Without `lists_stored`, reference results get their origin but no rows in the tables."""
    trained = {config: metadata for config, metadata in data.metadata.items() if not metadata.origin}
    listed, labels = data.metadata if lists_stored else trained, assign_labels(data.metadata)
    runs = list(data.runs[data.runs.config.isin(listed)].itertuples())
    local_runs = [run for run in runs if run.config in trained]
    started = [run for run in local_runs if run.versions]
    blocks: list[Block] = [
        Text(line, "code") for line in dict.fromkeys(line for run in local_runs for line in run.commands)
    ]
    for versions in dict.fromkeys(", ".join(map(" ".join, run.versions.items())) for run in started):
        blocks.append(Text(f"Versions: {versions}."))
    blocks += [
        Text(f"Hardware: {name}; one thread per job.") for name in dict.fromkeys(run.hardware for run in started)
    ]
    stored = (metadata for metadata in data.metadata.values() if metadata.origin)
    for (setting, origin), same in group_by(stored, lambda metadata: (metadata.setting, metadata.origin)).items():
        objectives, tasks = format_list(row.objective for row in same), format_list(row.task for row in same)
        blocks.append(Text(f"Stored runs of {objectives} on {tasks} ({setting}): {origin}"))

    incomplete = [
        [
            run.config,
            str(run.seed),
            *(("diverged", "as the worst") if run.diverged else (run.status, "no")),
            run.reason or "-",
        ]
        for run in runs
        if run.status != "finished"
    ]
    header = ["configuration", "seed", "status", "scored", "reason"]
    table = Table(header, incomplete, "Failed and unfinished jobs.", name="failed jobs")
    blocks.append(table if incomplete else Text("No job failed, and none is unfinished."))
    blocks += [Text(message, lead="Corrupt:") for message in data.corruption]
    if adopted := sorted({run.adopted_from for run in runs} - {""}):
        blocks.append(Text(f"Made by earlier code and adopted: {', '.join(adopted)}."))
    if data.outdated:
        blocks.append(Text(f"Left out, since their code or plant file has changed: {', '.join(data.outdated)}."))

    seeds = {
        config: sorted(run.seed for run in same) for config, same in group_by(runs, lambda run: run.config).items()
    }
    for setting, configs in group_by(listed, lambda config: _get_section_name(listed[config])).items():
        blocks += _build_setting_tables(setting, {config: listed[config] for config in configs}, labels)
        rows = [
            [listed[name].problem, labels[name], name[-10:], _format_seeds(seeds.get(name, []))] for name in configs
        ]
        is_narrow = len(rows) > 12 and all(len(row[0]) + len(row[1]) < 45 for row in rows)
        caption = f"{setting}: the configurations. The hash ends each one's name in results.csv."
        header = ["on", "learner", "hash", "seeds"]
        blocks.append(Table(header, rows, caption, name=f"configurations {setting}", split_count=2 if is_narrow else 1))
    return blocks


def _get_section_name(metadata: RunMetadata) -> str:
    is_mixed_setting = metadata.is_offline and metadata.setting != HELD_OUT_SETTING  # online runs have it too
    return f"{SETTING_NAMES[metadata.setting]}, offline" if is_mixed_setting else SETTING_NAMES[metadata.setting]


def _format_seeds(seeds: Sequence[int]) -> str:
    is_range = len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1
    return f"{seeds[0]} to {seeds[-1]}" if is_range else ", ".join(map(str, seeds))


def _build_setting_tables(setting: str, metadata: Mapping[str, RunMetadata], labels: Mapping[str, str]) -> list[Table]:
    """A plant's hash is omitted, as its name says as much."""
    configs_by_value: dict[str, dict[str, list[str]]] = {}
    for config in metadata:
        for name, value in metadata[config].settings.items():
            configs_by_value.setdefault(name, {}).setdefault(str(value), []).append(config)
    configs_by_value.pop("plant", None)
    namings = [
        {config: metadata[config].problem for config in metadata},
        {config: metadata[config].learner for config in metadata},
        labels,
        {config: f"{metadata[config].problem}: {labels[config]}" for config in metadata},
    ]
    shared, differing = [], []
    for name, by_value in configs_by_value.items():
        if len(by_value) == 1:
            shared.append([name, *by_value])
            continue
        counts = [Counter(naming[config] for same in by_value.values() for config in same) for naming in namings]
        for value, configs in by_value.items():
            # The first naming under which these configurations share no name with the others.
            candidates = (Counter(naming[config] for config in configs) for naming in namings)
            names = next(part for part, total in zip(candidates, counts, strict=True) if part.items() <= total.items())
            differing.append([name, value, "; ".join(names)])
    caption = f"{setting}: the settings that all runs share, wherever they apply. The command's help explains them."
    tables = [Table(["setting", "value"], shared, caption, name=f"settings {setting}", split_count=3)]
    caption = f"{setting}: the settings that differ."
    tables.append(Table(["setting", "value", "for"], differing, caption, name=f"differing settings {setting}"))
    return [table for table in tables if table.rows]
