"""Register configurations in an output directory: which stored runs they reuse, and which they outdate."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import count
from pathlib import Path

from filelock import FileLock

from comparisons.store.fingerprints import Fingerprint, are_equivalent, describe_key, find_conflicts, hash_sources
from comparisons.store.migrations.format_2 import IMPLIED_SETTINGS
from comparisons.store.ownership import refuse_foreign
from comparisons.store.records import Configuration, RunRecord, write_json
from comparisons.store.result_set import TABLES, ResultSet, RunKey, read_index
from comparisons.store.run_directory import RunDirectory, remove_partial_writes
from objectives.support.errors import unknown
from objectives.table import NAMED
from reports.data import group_by


def lock_output(output_directory: Path, create: bool = True) -> AbstractContextManager:
    """Return the lock on the directory's shared files. Without `create`, it is taken only where it exists."""
    if create:
        output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / ".lock"
    return FileLock(path) if create or os.access(path, os.W_OK) else nullcontext()


def check_output(output_directory: Path) -> None:
    """Refuse a directory in which our files would replace the user's."""
    read_index(output_directory)
    names = [*(() if (output_directory / "settings.json").exists() else TABLES), "report.pdf"]
    refuse_foreign([output_directory / name for name in names], "report")


def check_baseline(baseline: str | None, configurations: Iterable[Configuration], with_references: bool) -> None:
    objectives = dict.fromkeys([*(entry.objective for entry in configurations), *(NAMED if with_references else ())])
    if baseline and baseline.partition("(")[0] not in objectives:
        raise unknown("baseline", baseline, objectives)


def _get_learner_key(configuration: Configuration) -> tuple[str, ...]:
    return configuration.setting, configuration.task, configuration.objective, configuration.method


class Registration:
    """What an output directory will hold once `requested` is registered. Nothing is written before `commit`.

    Attributes:
        names: The name of each requested configuration: that of the runs which it reuses, or a new one.
        configurations: All that the directory then holds.
        outdated: The configurations that leave the report, each with the reason.
    """

    def __init__(self, stored: ResultSet, requested: Sequence[Configuration], adopt: bool) -> None:
        self._stored, self._adopted = stored, set[str]()
        self._deviations = {name: Fingerprint() for name in stored.configurations}
        """The entries of each configuration's runs that it lacks, such as a file imported late, or contradicts."""
        for (name, _), run in stored.runs.items():
            planned, actual = stored.configurations[name].fingerprint, run.record.fingerprint
            keys = [*(actual.keys() - planned.keys()), *find_conflicts(actual, planned)]
            self._deviations[name] |= {key: actual[key] for key in keys}
        self._current: Fingerprint = {}
        for configuration in requested:
            self._current |= configuration.fingerprint | configuration.task_fingerprint
        stored_keys = {key for entry in stored.configurations.values() for key in self._get_entries(entry)}
        self._current |= hash_sources(stored_keys - set(self._current))
        was_outdated = set(stored.outdated)
        newest_first = sorted(reversed(stored.configurations.values()), key=lambda entry: entry.name in was_outdated)
        self._by_identity = group_by(newest_first, lambda entry: entry.identity)
        self._by_learner = group_by(newest_first, _get_learner_key)

        self.names = [self._assign_name(configuration, adopt) for configuration in requested]
        registered = {name: replace(entry, name=name) for name, entry in zip(self.names, requested, strict=True)}
        self.configurations, self.outdated = stored.configurations | registered, dict[str, str]()
        identities = {configuration.identity for configuration in requested}
        for name, configuration in stored.configurations.items():
            if name in registered:
                continue
            changed = find_conflicts(self._get_entries(configuration), self._current)
            is_replaced = configuration.identity in identities
            is_other_plant = configuration.on_plant and set(changed) & set(configuration.task_fingerprint)
            if changed and adopt and not (is_replaced or is_other_plant or name in was_outdated):
                self._adopted.add(name)
                fingerprint, task = map(self._refresh, (configuration.fingerprint, configuration.task_fingerprint))
                self.configurations[name] = replace(configuration, fingerprint=fingerprint, task_fingerprint=task)
            elif changed or is_replaced or name in was_outdated:
                self.outdated[name] = f"{describe_key(changed[0]) if changed else 'its code'} has changed"

    def _get_entries(self, configuration: Configuration) -> Fingerprint:
        return configuration.task_fingerprint | configuration.fingerprint | self._deviations[configuration.name]

    def _refresh(self, fingerprint: Fingerprint) -> Fingerprint:
        return {key: self._current.get(key, value) for key, value in fingerprint.items()}

    def _is_reusable(self, stored: Configuration, requested: Configuration) -> bool:
        is_current = all(self._current.get(key) == value for key, value in self._deviations[stored.name].items())
        return is_current and are_equivalent(stored.fingerprint, requested.fingerprint)

    def _assign_name(self, requested: Configuration, adopt: bool) -> str:
        for stored in self._by_identity.get(requested.identity, []):
            if self._is_reusable(stored, requested):
                return stored.name
        for stored in self._by_learner.get(_get_learner_key(requested), []) if adopt else ():
            # An earlier format may list settings that the run does not use, but the user set none of those.
            unused = stored.settings.keys() - requested.settings.keys()
            settings = {**IMPLIED_SETTINGS, **stored.settings}
            is_same = all(settings.get(name) == value for name, value in requested.settings.items())
            if is_same and not unused & {*stored.overrides, "challenge", "transfer", "tuning_run", "custom_task"}:
                self._adopted.add(stored.name)
                return stored.name
        return next(name for name in map(requested.make_name, count()) if name not in self._stored.configurations)

    def commit(self, output_directory: Path, keys: Iterable[RunKey], baseline: str | None, references: bool) -> None:
        """Write `settings.json`, and create the directories of the runs `keys`. The caller holds `lock_output`."""
        remove_partial_writes(output_directory, output_directory / "diagnostics")
        index, keys = read_index(output_directory), set(keys)
        index = replace(index, configurations=self.configurations, outdated=tuple(self.outdated))
        index = replace(index, baseline=baseline or index.baseline, with_references=references or index.with_references)
        write_json(output_directory / "settings.json", index)
        for key, run in self._stored.runs.items():
            directory, configuration = RunDirectory.locate(output_directory, *key), self.configurations[key[0]]
            if not directory.exists() and (key in keys or key[0] in self.outdated or key[0] in self._adopted):
                directory.restore(configuration, run)  # the next export will no longer hold it
            if key[0] in self._adopted:
                with directory.lock():
                    for copy in map(RunDirectory, {directory.path, directory.get_last_snapshot().path}):
                        copy.write(configuration, replace(copy.read().record, fingerprint={}, adopted_from=key[0]))
        for name, seed in keys:
            if not (directory := RunDirectory.locate(output_directory, name, seed)).exists():
                directory.write(self.configurations[name], RunRecord(config=name, seed=seed))
