"""Execute one stack in a worker: lock its runs, check their fingerprints before and after, and record each outcome."""

import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

from comparisons.execution.active_run import ActiveRun, Update, WorkerSettings
from comparisons.execution.machine import describe_hardware, get_versions
from comparisons.execution.probes import hash_user_modules, load_user_code, needs_torch, take_fingerprint
from comparisons.execution.stacks import Stack
from comparisons.run_spec import RunSpec, load_objectives
from comparisons.store.fingerprints import Fingerprint, describe_key, find_conflicts, get_library_versions
from comparisons.store.records import FAILED, FINISHED, UNFINISHED
from comparisons.store.run_directory import RunDirectory, remove_partial_writes
from objectives.support.errors import InputError, StackingError
from reports.data import group_by


@contextmanager
def _defer_signals(stop_request: threading.Event) -> Iterator[None]:
    """Turn Ctrl-C and SIGTERM into `stop_request`, so that the runs can save a checkpoint first."""
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = {number: signal.signal(number, lambda *_: stop_request.set()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def run_stack(stack: Stack, settings: WorkerSettings, send_update: Callable[[Update], None]) -> None:
    """Train the runs of `stack`. Each one's last update has its status."""
    is_deep, stop_request = stack[0].spec.configuration.is_deep, threading.Event()
    kind = "deep" if is_deep else "external" if stack[0].spec.configuration.is_external else "linear"
    job = import_module(f"comparisons.execution.{kind}_job")
    runs = [ActiveRun(run.spec, run.directory, send_update, stop_request) for run in stack]
    with ExitStack() as contexts:
        for run in sorted(runs, key=lambda run: run.directory.path):  # in one order, so that commands cannot deadlock
            contexts.enter_context(run.directory.lock())
            if run.directory.has_reached(run.spec.data.steps):  # another command was first
                run.end(FINISHED)
        if is_deep:
            contexts.enter_context(_defer_signals(stop_request))
        for seeds in _group_by_configuration(runs):
            _begin_runs(seeds, settings.command)
        groups = _group_by_configuration(runs)
        if len(groups) > 1 and _can_load_together([seeds[0].spec for seeds in groups]):
            groups = [[run for run in runs if not run.status]]
        queue = deque(resumable for group in groups for resumable in job.group_resumable(group))
        while queue and not stop_request.is_set():
            queue += ([run] for run in _train_group(job.train, queue.popleft(), settings))
        for run in runs:
            if not run.status:
                run.end(UNFINISHED)


def _group_by_configuration(runs: list[ActiveRun]) -> list[list[ActiveRun]]:
    return list(group_by((run for run in runs if not run.status), lambda run: run.spec.configuration.name).values())


def _take_fresh_fingerprint(spec: RunSpec) -> Fingerprint:
    with load_user_code(spec):
        return take_fingerprint(spec, load_objectives([spec.objective])[0])


def _can_load_together(specs: list[RunSpec]) -> bool:
    """They cannot if an objective's function keeps a parameter in a global variable, which the next call replaces."""
    with load_user_code(specs[0]), suppress(Exception):
        pairs = zip(specs, load_objectives([spec.objective for spec in specs]), strict=True)
        return not any(
            not objective.is_built_in
            and find_conflicts(take_fingerprint(spec, objective), spec.configuration.fingerprint)
            for spec, objective in pairs
        )
    return False


def _select_planned(spec: RunSpec, fingerprint: Fingerprint) -> Fingerprint:
    """A probe that does not repeat is not in the configuration's fingerprint."""
    planned = spec.configuration.fingerprint
    return {key: value for key, value in fingerprint.items() if key in planned or key.startswith("file:")}


def _begin_runs(seeds: list[ActiveRun], command: str) -> None:
    spec, fingerprint = seeds[0].spec, Fingerprint()
    for run in seeds:
        try:
            fingerprint = fingerprint or _select_planned(spec, _take_fresh_fingerprint(spec))
            if conflicts := find_conflicts(fingerprint, spec.configuration.fingerprint):
                raise InputError(f"{describe_key(conflicts[0])} changed after the command started. Run it again.")
            remove_partial_writes(run.directory.path, run.directory.path / "replay")
            if (record := run.directory.read().record).status == FINISHED:
                run.directory.save_snapshot(record.steps)
            run.directory.update(
                status=UNFINISHED,
                diverged=False,
                reason="",
                steps=spec.data.steps,
                digests={},
                commands=tuple(dict.fromkeys([*record.commands, command])),
                fingerprint=record.fingerprint | fingerprint,
                versions=get_versions() | get_library_versions(fingerprint),
                hardware=describe_hardware(),
            )
        except Exception as error:
            run.fail(error)


def _train_group(train: Callable[..., Any], runs: list[ActiveRun], settings: WorkerSettings) -> list[ActiveRun]:
    """Train runs that can resume together, and return those that must be retried in a stack of one."""
    outcomes: dict[ActiveRun, Any] = {}
    with load_user_code(runs[0].spec):
        try:
            for run, objective in zip(runs, load_objectives([run.spec.objective for run in runs]), strict=True):
                run.objective = objective
            for run, outcome in train(runs, settings):
                outcomes[run] = outcome
                if isinstance(outcome, Exception) and not (isinstance(outcome, StackingError) and len(runs) > 1):
                    run.fail(outcome)
        except Exception as error:
            for run in (run for run in runs if run not in outcomes):
                outcomes[run] = (
                    error if isinstance(error, StackingError) else StackingError(f"one of them raised {error!r}")
                )
                if len(runs) == 1:
                    run.fail(error)
        for seeds in group_by(runs, lambda run: run.spec.configuration.name).values():
            _verify_runs(seeds)
    retries = []
    for run in (run for run in runs if not run.status):
        if isinstance(outcome := outcomes[run], StackingError):
            message = f"The runs of {run.spec.configuration.objective} are trained one by one, because {outcome}."
            run.send_update(Update(run.spec.name, 0, None, message))
            retries.append(run)
        else:
            _end_run(run, outcome, settings)
    return retries


def _verify_runs(seeds: list[ActiveRun]) -> None:
    """Record the fingerprint of the code that has just trained `seeds`, and fail them if its probes have changed."""
    spec, planned = seeds[0].spec, seeds[0].spec.configuration.fingerprint
    if not needs_torch(spec):
        return
    # A file that was loaded at the start may be edited meanwhile, without any effect on the runs.
    fingerprint = {key: value for key, value in hash_user_modules().items() if key not in planned}
    conflicts: list[str] = []
    verified_keys = [key for key, value in planned.items() if isinstance(value, list) or key.startswith("background:")]
    # An object with state of its own may differ after training, and a fresh copy then decides.
    for take in (lambda: take_fingerprint(spec, seeds[0].objective), lambda: _take_fresh_fingerprint(spec)):
        try:
            probes: Fingerprint = {k: v for k, v in take().items() if k in verified_keys}
        except Exception:
            probes = {key: [] for key in verified_keys}
        if not (conflicts := find_conflicts(probes, planned)):
            break
    for run in seeds:
        try:
            run.directory.update(fingerprint=run.directory.read().record.fingerprint | fingerprint | probes)
            if conflicts:
                raise InputError(f"{describe_key(conflicts[0])} changed during the run. Run the command again.")
        except Exception as error:
            if conflicts or run.status != FAILED:
                run.fail(error)


def _end_run(run: ActiveRun, status: Any, settings: WorkerSettings) -> None:
    try:
        if status == FINISHED:
            run.directory.mark_finished()
            free_disk(run.directory, settings)
        run.end(status)
    except OSError as error:
        run.fail(error)


def free_disk(directory: RunDirectory, settings: WorkerSettings) -> None:
    """Drop a finished run's replay, if the user asked for that."""
    if getattr(settings.options, "drop_replay", False) and (directory.path / "replay").exists():
        from comparisons.checkpoint import drop_replay  # torch is slow to import

        drop_replay(directory.path)
