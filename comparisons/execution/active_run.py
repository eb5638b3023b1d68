"""A run while a worker executes it, and the updates that the worker sends about it."""

import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from comparisons.options import ExecutionOptions
from comparisons.run_spec import RunSpec
from comparisons.store.records import FAILED, Status
from comparisons.store.run_directory import RunDirectory
from objectives.support.errors import InputError


class Update(NamedTuple):
    """A run's progress from 0 to 1, and once it has ended, its status. Without a status, `message` is for the log."""

    run: str
    progress: float
    status: Status | None = None
    message: str = ""


@dataclass(frozen=True)
class WorkerSettings:
    options: ExecutionOptions
    command: str
    """What the user typed, for the record."""
    device: str = "cpu"
    env_worker_count: int = 0


@dataclass(eq=False)
class ActiveRun:
    spec: RunSpec
    directory: RunDirectory
    send_update: Callable[[Update], None]
    stop_request: threading.Event
    objective: Any = None
    """Loaded for the stack that it is in."""
    status: Status | None = None
    """None until it has ended."""

    def report_progress(self, progress: float) -> None:
        self.send_update(Update(self.spec.name, min(progress, 0.99)))

    def end(self, status: Status, reason: str = "") -> None:
        self.status = status
        self.send_update(Update(self.spec.name, 1, status, reason))

    def fail(self, error: BaseException) -> None:
        reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        with suppress(OSError):  # the disk may be full
            self.directory.mark_failed(reason, is_divergence(error))
            (self.directory.path / "error.txt").write_text("".join(traceback.format_exception(error)), "utf-8")
        self.end(FAILED, reason)


def is_divergence(error: BaseException | None) -> bool:
    """Whether a run failed numerically: by a value that is not finite, or by an invalid state of the simulator."""
    physics_error = getattr(sys.modules.get("dm_control.rl.control"), "PhysicsError", FloatingPointError)
    return error is not None and (
        isinstance(error, FloatingPointError | physics_error) or is_divergence(error.__cause__)
    )
