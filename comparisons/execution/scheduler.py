"""What every comparison does with its `RunSpec`s: find the runs that can be reused, and execute the others."""

import logging
import math
from collections.abc import Hashable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from comparisons.execution import stacks
from comparisons.execution.active_run import WorkerSettings
from comparisons.execution.inspection import Requirements, inspect_runs, list_gpus, measure_seconds
from comparisons.execution.machine import count_usable_cores
from comparisons.execution.pool import run_stacks
from comparisons.execution.runner import free_disk
from comparisons.execution.slurm import run_on_slurm
from comparisons.execution.stacks import PendingRun, Stack
from comparisons.execution.worker import Worker
from comparisons.options import StudyOptions, check_run_count
from comparisons.run_spec import RunSpec
from comparisons.store.exports import quarantine
from comparisons.store.records import FAILED, FINISHED, UNFINISHED, Configuration
from comparisons.store.registry import Registration, check_baseline, check_output, lock_output
from comparisons.store.result_set import ResultSet, read_result_set
from comparisons.store.run_directory import RunDirectory
from comparisons.tasks import EnvTask
from objectives.support.errors import refuse_unused
from objectives.support.hashing import hash_data
from reports.data import group_by

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DryRun:
    """What a comparison would do. `seconds` has each run that is still to be made, with the time that it would take."""

    runs: list[str]
    seconds: dict[str, float]
    stack_seconds: list[float]
    worker_count: int
    disk: float
    memory: float

    def __str__(self) -> str:
        states = {run: f"to run, about {_format_duration(seconds)}" for run, seconds in self.seconds.items()}
        lines = [f"{run}: {states.get(run, 'finished')}" for run in self.runs]
        lines.append(f"{len(self.seconds)} of {len(self.runs)} runs to train, in {len(self.stack_seconds)} stacks.")
        if total := sum(self.stack_seconds):
            parallel = _format_duration(max(*self.stack_seconds, total / self.worker_count))
            lines.append(
                f"Time: about {_format_duration(total)} of one worker, or {parallel} with {self.worker_count}."
            )
        disk, memory = map(stacks.format_bytes, (self.disk, self.memory))
        return "\n".join([*lines, f"Disk: about {disk}. Memory: about {memory}."])


class Problem(NamedTuple):
    """A run that did not finish, with the name of its configuration, or any other problem, without one."""

    message: str
    config: str = ""


class Execution(NamedTuple):
    configurations: list[Configuration]
    """As they were registered, one for each spec."""
    problems: list[Problem]


def _format_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} seconds"


def deduplicate_specs(specs: Iterable[RunSpec], seed_count: int, overrides: Iterable[str]) -> list[RunSpec]:
    """Return each configuration once. Refuse too many runs, and `overrides` that none of them uses."""
    unique, run_count = dict[str, RunSpec](), 0
    for spec in specs:
        if unique.setdefault(hash_data([spec.configuration.identity, spec.objective.fingerprint]), spec) is spec:
            run_count += len(spec.seeds or range(seed_count))
            check_run_count(run_count)
    configurations = [spec.configuration for spec in unique.values()]
    learners = dict.fromkeys(f"{entry.objective} by {entry.method}" for entry in configurations)
    refuse_unused(overrides, {name for entry in configurations for name in entry.settings}, ", ".join(learners))
    return list(unique.values())


def _list_runs(inspected: list[tuple[RunSpec, Requirements]], names: list[str], options: StudyOptions) -> Stack:
    runs = []
    for (spec, requirements), name in zip(inspected, names, strict=True):
        spec = spec.update_configuration(name=name)
        for seed in spec.seeds or range(options.first_seed, options.first_seed + options.seed_count):
            path = RunDirectory.locate(options.out.absolute(), name, seed).path
            runs.append(PendingRun(replace(spec, seed=seed), requirements, path))
    return sorted(runs, key=lambda run: run.spec.seed)


def _select_pending(runs: list[PendingRun], stored: ResultSet) -> list[PendingRun]:
    corrupt_paths = {path.absolute() for path in stored.corruption}

    def is_done(run: PendingRun) -> bool:
        result, steps = stored.runs.get((run.spec.configuration.name, run.spec.seed)), run.spec.data.steps
        if result is None or run.path in corrupt_paths:
            return False
        return result.record.has_reached(steps) or run.directory.has_reached(steps)

    return [run for run in runs if not is_done(run)]


def _schedule(runs: list[PendingRun], options: StudyOptions, worker: Worker) -> tuple[list[Stack], list[str]]:
    """Return the stacks, and each worker's device. Unless it is a dry run, refuse what the machine cannot hold."""
    execution, cluster = options.execution, options.cluster
    if cluster.slurm:
        memory = math.inf if cluster.gpus or not cluster.memory_gb else 1e9 * cluster.memory_gb - stacks.WORKER_BYTES
        scheduled = stacks.make_stacks(runs, execution, execution.workers or 1, bool(cluster.gpus), memory)
        devices = ["auto"] * (execution.workers or len(scheduled) or 1)
    else:
        has_deep_runs = any(run.spec.configuration.is_deep for run in runs)
        gpus = worker.call(list_gpus, getattr(execution, "device", "cpu")) if has_deep_runs else {}
        scheduled, devices = stacks.assign_workers(runs, execution, gpus, execution.workers)
        if not options.dry_run:
            stacks.check_memory(scheduled, len(devices))
    if not options.dry_run:
        stacks.check_disk(_estimate_disk(scheduled, devices, options), options.out)
    return scheduled, devices


def _estimate_disk(scheduled: list[Stack], devices: list[str], options: StudyOptions) -> float:
    return stacks.estimate_disk(scheduled, len(devices), getattr(options.execution, "drop_replay", False))


def _get_timing_key(stack: Stack) -> Hashable:
    """Return a key that is equal for the stacks whose times are scaled by one measurement."""
    configuration, group = stack[0].spec.configuration, stack[0].requirements.stack_group
    if configuration.score_scale and not configuration.is_deep:  # its challenges take about equally long
        return configuration.card, configuration.objective, configuration.is_tuning_run, len(stack)
    return configuration.name if group is None else group, len(stack)


def _estimate(runs: list[PendingRun], pending: list[PendingRun], options: StudyOptions, worker: Worker) -> DryRun:
    (scheduled, devices), seconds = _schedule(pending, options, worker), dict[str, float]()
    for similar in group_by(scheduled, _get_timing_key).values():
        typical = sorted(similar, key=lambda stack: stack[0].requirements.memory)[len(similar) // 2]
        spec, factor = typical[0].spec, 1.0
        if spec.configuration.method in ("tdmpc", "gradient"):
            factor = worker.call(measure_seconds, spec, devices[0], len(typical)) / typical[0].requirements.seconds
        seconds |= {run.spec.name: factor * run.requirements.seconds for stack in similar for run in stack}
    return DryRun(
        [run.spec.name for run in runs],
        seconds,
        [sum(seconds[run.spec.name] for run in stack) for stack in scheduled],
        len(devices) if options.cluster.slurm else min(len(devices), count_usable_cores()),
        _estimate_disk(scheduled, devices, options),
        stacks.estimate_memory(scheduled, 1 if options.cluster.slurm else len(devices)),
    )


def _log_registration(registration: Registration, configurations: list[Configuration], options: StudyOptions) -> None:
    for name, reason in registration.outdated.items():
        _log.info(f"Left out, since {reason}: {name}. It stays in {options.out / 'jobs'}.")
    if registration.outdated and not options.execution.adopt:
        _log.info("After a change to code that alters no result, `adopt` counts such runs again.")
    for configuration in configurations:
        if any(key.startswith("nonce:") for key in configuration.fingerprint):
            _log.warning(
                f"{configuration.objective} on {configuration.task} gives other numbers each time, under the same "
                "seeds. A change to it would go unnoticed, so its runs are reused or resumed only with `adopt`."
            )


def execute_runs(specs: list[RunSpec], options: StudyOptions, command: str) -> Execution | DryRun:
    """Make the runs that are not stored. `command` is what the user typed, for the record."""
    check_output(options.out)
    settings = WorkerSettings(options.execution, command)
    if any(isinstance(spec.task, EnvTask) and spec.task.render for spec in specs):  # any worker may get that task
        specs = [replace(s, task=replace(s.task, render=True)) if isinstance(s.task, EnvTask) else s for s in specs]
    with closing(Worker()) as worker:
        inspected = worker.call(inspect_runs, specs) if specs else []
        configurations = [spec.configuration for spec, _ in inspected]
        # The first pass refuses what cannot work, and writes nothing. The second one holds the lock until it has
        # registered, so that two commands with different fingerprints cannot choose one name.
        for is_final in (False, True):
            with lock_output(options.out, create=is_final):
                stored = read_result_set(options.out)
                registration = Registration(stored, configurations, options.execution.adopt)
                runs = _list_runs(inspected, registration.names, options)
                pending = _select_pending(runs, stored)
                if is_final:
                    _commit(registration, stored, runs, pending, options)
            check_baseline(options.baseline, registration.configurations.values(), options.with_references)
            if options.dry_run:
                return _estimate(runs, pending, options, worker)
            scheduled, devices = _schedule(pending, options, worker)
        _log_registration(registration, configurations, options)
        _reuse_runs(runs, pending, stored, settings)
        if options.cluster.slurm and pending:
            worker.close()
            outcomes = run_on_slurm(scheduled, settings, options.cluster, options.out)
        else:
            outcomes = run_stacks(scheduled, devices, settings, worker) if pending else {}
    configs = {run.spec.name: run.spec.configuration.name for run in pending}
    problems = [Problem(message) for message in stored.corruption.values()] + [
        Problem(f"{name} {outcome.status}: {outcome.message or 'it was stopped'}", configs[name])
        for name, outcome in sorted(outcomes.items())
        if outcome.status != FINISHED
    ]
    return Execution([registration.configurations[name] for name in registration.names], problems)


def _commit(registration: Registration, stored: ResultSet, runs: Stack, pending: Stack, options: StudyOptions) -> None:
    for path in {path.absolute() for path in stored.corruption} & {run.path for run in pending}:
        quarantine(options.out, path)
    keys = [(run.spec.configuration.name, run.spec.seed) for run in runs]
    registration.commit(options.out, keys, options.baseline, options.with_references)


def _reuse_runs(runs: list[PendingRun], pending: list[PendingRun], stored: ResultSet, settings: WorkerSettings) -> None:
    pending_paths = {run.path for run in pending}
    if reused := [run for run in runs if run.path not in pending_paths]:
        _log.info(f"Reusing {len(reused)} finished of {len(runs)} runs.")
    for run in reused:
        if stored.runs[run.spec.configuration.name, run.spec.seed].record.status == FAILED:
            run.directory.update(status=UNFINISHED, diverged=False)  # an extension failed; its snapshot is requested
        elif run.directory.read().record.status == FINISHED:
            free_disk(run.directory, settings)
