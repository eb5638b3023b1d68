"""Submit one Slurm job for each stack, in arrays, through submitit."""

import logging
import math
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import batched, count
from pathlib import Path
from typing import Any

from comparisons.execution.active_run import Update, WorkerSettings
from comparisons.execution.inspection import list_gpus
from comparisons.execution.pool import ProgressMonitor, run_stacks
from comparisons.execution.stacks import Stack, assign_workers
from comparisons.execution.worker import Worker
from comparisons.options import SlurmOptions
from comparisons.store.records import FAILED, FINISHED, UNFINISHED
from objectives.support.errors import InputError
from objectives.support.hashing import hash_data

_DEFAULT_MAX_ARRAY_SIZE = 1001
_QUEUE_POLL_SECONDS = 30
_CORES_PER_GPU = 4
_SIGNAL_TOLERANCE_SECONDS = 90
"""Slurm may signal a time limit up to 60 seconds early, and the job's Python takes some time to start."""


def _get_signal_delay(minutes: int) -> int:
    return min(90, 15 * minutes)


class _SlurmJob:
    """What one job executes. submitit calls `checkpoint` at a pre-emption, and shortly before the time limit."""

    def __init__(self, stack: Stack, settings: WorkerSettings, minutes: int) -> None:
        self.stack, self.settings, self.minutes, self.import_paths = stack, settings, minutes, list(sys.path)

    def __call__(self) -> dict[str, Update]:
        from submitit.core.utils import UncompletedJobError

        self.start_time = time.monotonic()
        sys.path.extend(path for path in self.import_paths if path not in sys.path)
        try:
            with closing(Worker()) as worker:
                is_deep, options = self.stack[0].spec.configuration.is_deep, self.settings.options
                gpus = worker.call(list_gpus, getattr(options, "device", "cpu")) if is_deep else {}
                # Only here is the memory of the node and of its GPU known, so the stack may be divided further.
                stacks, devices = assign_workers(self.stack, options, gpus, len(gpus) or 1)
                outcomes = run_stacks(stacks, devices, self.settings, worker)
            if all(outcome.status != UNFINISHED for outcome in outcomes.values()):
                return outcomes
        except UncompletedJobError:
            remedy = "Raise `minutes`, or lower `stack_size`."
            return _collect_outcomes(self.stack, f"It exceeded the time limit of {self.minutes} minutes. {remedy}")
        except KeyboardInterrupt:
            pass
        sys.exit("Stopped. The runs continue from their checkpoints.")  # this leaves no result for the parent to read

    def checkpoint(self) -> Any:
        """Return the job to requeue, or None if that is futile: a linear learner has no checkpoint to resume from."""
        import submitit

        limit = 60 * self.minutes - _get_signal_delay(self.minutes) - _SIGNAL_TOLERANCE_SECONDS
        is_futile = time.monotonic() - self.start_time >= limit and not self.stack[0].spec.configuration.is_deep
        return None if is_futile else submitit.helpers.DelayedSubmission(self)


def _collect_outcomes(stack: Stack, reason: str) -> dict[str, Update]:
    """Mark the runs of `stack` that have not finished as failed, for `reason` unless they have recorded another."""
    outcomes = {}
    for run in stack:
        if run.directory.has_reached(run.spec.data.steps):
            outcomes[run.spec.name] = Update(run.spec.name, 1, FINISHED)
            continue
        if not (record := run.directory.read().record).diverged:
            run.directory.mark_failed(reason)
        outcomes[run.spec.name] = Update(run.spec.name, 1, FAILED, record.reason if record.diverged else reason)
    return outcomes


def _get_max_array_size() -> int:
    with suppress(OSError):
        configuration = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
        if match := re.search(r"^MaxArraySize\s*=\s*(\d+)", configuration, re.MULTILINE):
            return max(1, int(match[1]))
    return _DEFAULT_MAX_ARRAY_SIZE


def _get_log_path(output_directory: Path) -> Path:
    """Return `slurm/`, or a link to it if submitit and Slurm would read part of its path as a pattern such as %t."""
    (directory := output_directory.absolute() / "slurm").mkdir(exist_ok=True)
    if not {"%", "\\"} & set(str(directory)):
        return directory
    (link := Path.home() / ".cache/latentbench" / hash_data(str(directory))).parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(directory)
    return link


def submit_stacks(
    stacks: Sequence[Stack], settings: WorkerSettings, options: SlurmOptions, output_directory: Path
) -> list[Any]:
    """Return submitit's handle of each stack's job."""
    import submitit

    arrays = list(batched(stacks, _get_max_array_size()))
    executor = submitit.AutoExecutor(_get_log_path(output_directory), options.executor, slurm_max_num_timeout=1000)
    optional_parameters = {
        "slurm_partition": options.partition,
        "mem_gb": options.memory_gb,
        "gpus_per_node": options.gpus,
        "slurm_array_parallelism": math.ceil((settings.options.workers or 0) / len(arrays)),
    }
    executor.update_parameters(
        name="latentbench",
        timeout_min=options.minutes,
        cpus_per_task=options.cpus or _CORES_PER_GPU * options.gpus or 1,
        slurm_signal_delay_s=_get_signal_delay(options.minutes),
        **{name: value for name, value in optional_parameters.items() if value},
    )
    handles: list[Any] = []
    for array in arrays:
        try:
            handles += executor.submit_array([_SlurmJob(stack, settings, options.minutes) for stack in array])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm accepted {len(handles)} of {len(stacks)} jobs, and refused: {error}") from error
    return handles


def run_on_slurm(
    stacks: Sequence[Stack], settings: WorkerSettings, options: SlurmOptions, output_directory: Path
) -> dict[str, Update]:
    """Submit, and wait for each run's outcome. Ctrl-C ends only the waiting."""
    handles = submit_stacks(stacks, settings, options, output_directory)
    logging.getLogger(__name__).info(
        f"Submitted {len(stacks)} jobs; their logs are in {output_directory / 'slurm'}. Ctrl-C leaves them running."
    )
    running = {handle.job_id: (handle, stack) for handle, stack in zip(handles, stacks, strict=True)}
    with closing(ProgressMonitor(stacks)) as monitor:
        for second in count(1):
            time.sleep(1)
            ended = () if second % _QUEUE_POLL_SECONDS else _find_ended(handles, options)
            for job_id, (handle, stack) in list(running.items()):
                if (has_result := handle.paths.result_pickle.exists()) or job_id in ended:
                    reason = f"Slurm job {job_id} ended early; see {handle.paths.stderr}."
                    has_succeeded = has_result and handle.exception() is None
                    outcomes = handle.result() if has_succeeded else _collect_outcomes(stack, reason)
                    for outcome in outcomes.values():
                        monitor.handle_update(outcome)
                    del running[job_id]
            if not running:
                break
    return monitor.outcomes


def _find_ended(handles: list[Any], options: SlurmOptions) -> set[str]:
    """Return the jobs that have left the queue. submitit would ask sacct, which needs a cluster with accounting."""
    if options.executor == "local":
        return {handle.job_id for handle in handles if handle.done()}
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
    queue = subprocess.run(command, capture_output=True, text=True)
    return set() if queue.returncode else {handle.job_id for handle in handles} - set(queue.stdout.split())
