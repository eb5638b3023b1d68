"""Run stacks in parallel worker processes, with a progress bar. One run's failure or crash costs no other."""

import logging
import signal
import sys
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import replace

from tqdm import tqdm

from comparisons.execution.active_run import Update, WorkerSettings
from comparisons.execution.machine import count_usable_cores
from comparisons.execution.runner import run_stack
from comparisons.execution.stacks import Stack
from comparisons.execution.worker import Worker, WorkerExitError
from comparisons.store.records import FAILED, UNFINISHED


class ProgressMonitor:
    """Collects the runs' updates, and shows a bar on a terminal or a line for each run in a log."""

    def __init__(self, stacks: Sequence[Stack]) -> None:
        self.outcomes: dict[str, Update] = {}
        """The last update of each run that has ended."""
        self._seconds = {run.spec.name: run.requirements.seconds for stack in stacks for run in stack}
        self._progress, self._messages, self._lock = dict[str, float](), set[str](), threading.Lock()
        self._bar = tqdm(
            desc=f"0/{len(self._seconds)} runs",
            total=sum(self._seconds.values()) * (1 + 1e-9),
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left",
            disable=None,
            smoothing=0,
            leave=False,
        )

    def handle_update(self, update: Update) -> None:
        with self._lock:
            if update.message and not update.status:
                if update.message not in self._messages:
                    logging.getLogger(__name__).info(update.message)
                self._messages.add(update.message)
                return
            seconds = self._seconds[update.run]
            if update.run not in self._progress and not (update.status or self._bar.disable):
                self._bar.initial += update.progress * seconds  # resumed work says nothing of the current speed
            self._bar.update((update.progress - self._progress.get(update.run, 0)) * seconds)
            self._progress[update.run] = update.progress
            if update.status:
                self.outcomes[update.run] = update
                count = f"{len(self.outcomes)}/{len(self._seconds)}"
                self._bar.set_description_str(f"{count} runs")
                if self._bar.disable:
                    print(f"[{count}] {update.run}: {update.status}", file=sys.stderr)

    def close(self) -> None:
        self._bar.close()


def run_stacks(
    stacks: Sequence[Stack], devices: Sequence[str], settings: WorkerSettings, first_worker: Worker
) -> dict[str, Update]:
    """Return each run's outcome by its name. There is a worker for each of `devices`.

    On Ctrl-C or SIGTERM, the workers save their checkpoints, and then `KeyboardInterrupt` is raised.
    """
    queue, monitor, is_stopping = deque(stacks), ProgressMonitor(stacks), threading.Event()
    workers = [first_worker, *(Worker() for _ in devices[1:])]

    def serve_queue(worker: Worker, device: str) -> None:
        env_worker_count = 0 if device == "cpu" else max(0, count_usable_cores() // len(devices) - 1)
        worker_settings = replace(settings, device=device, env_worker_count=env_worker_count)
        with closing(worker), suppress(IndexError):
            while not is_stopping.is_set():
                stack = queue.popleft()
                try:
                    worker.call(run_stack, stack, worker_settings, on_update=monitor.handle_update)
                except WorkerExitError as error:
                    for run in (run for run in stack if run.spec.name not in monitor.outcomes):
                        if error.was_interrupted:
                            monitor.handle_update(Update(run.spec.name, 1, UNFINISHED))
                        elif len(stack) > 1:  # alone, each shows whether the crash is its own
                            queue.append([run])
                        else:
                            with suppress(OSError):
                                run.directory.mark_failed(str(error))
                            monitor.handle_update(Update(run.spec.name, 1, FAILED, str(error)))

    is_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main_thread else None
    with closing(monitor), ThreadPoolExecutor(len(workers)) as threads:
        futures = [threads.submit(serve_queue, *pair) for pair in zip(workers, devices, strict=True)]
        try:
            for future in futures:
                future.result()
        except BaseException:  # also what submitit raises from its signal handler
            is_stopping.set()
            if is_main_thread:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it again when the grace time ends
            _stop_workers(workers, futures)
            raise
        finally:
            if is_main_thread:
                signal.signal(signal.SIGTERM, handler)
    return monitor.outcomes


def _stop_workers(workers: list[Worker], futures: list[Future]) -> None:
    try:
        while not all(future.done() for future in futures):
            with suppress(SystemExit):  # submitit has requeued the job, and its checkpoints are still to be saved
                for worker in workers:
                    worker.send_signal(signal.SIGTERM)
                wait(futures, timeout=1)
    finally:  # a second Ctrl-C does not wait for the checkpoints
        for worker in workers:
            if process := worker.process:
                process.kill()
