"""A worker process, which calls functions for its parent over a pair of pipes.

It is started afresh, never forked, so it inherits no OpenGL state or thread pool. It exits when its parent does.
"""

import gc
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from comparisons.execution.machine import WORKER_ENVIRONMENT, reduce_garbage_collection
from objectives.support.errors import InputError
from objectives.support.loading import ROOT

_BOOTSTRAP = "import sys; sys.path.insert(0, sys.argv[1]); import comparisons; del sys.path[0]\n"
_BOOTSTRAP += "from comparisons.execution.worker import serve_calls; serve_calls()"
_RESULT, _ERROR, _UPDATE, _WARNING = range(4)


class WorkerExitError(InputError):
    def __init__(self, exit_code: int) -> None:
        cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
        super().__init__(f"The worker process died ({cause}).")
        self.was_interrupted = -exit_code in (signal.SIGINT, signal.SIGTERM)


class Worker:
    """The parent's handle. The process starts at the first call, and again after it has died."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def call(
        self, function: Callable[..., Any], *arguments: Any, on_update: Callable[[Any], None] | None = None
    ) -> Any:
        """Return `function(*arguments)`. With `on_update`, its last argument is a function that calls that here."""
        process = self.process = self.process or self._start()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
            pickle.dump((function, arguments, on_update is not None), process.stdin)
            process.stdin.flush()
            while True:
                kind, value = pickle.load(process.stdout)
                if kind == _RESULT:
                    return value
                if kind == _ERROR:
                    raise value
                if kind == _WARNING:
                    logging.getLogger(__name__).warning(value)
                elif on_update:
                    on_update(value)
        raise WorkerExitError(self.close())

    def send_signal(self, number: int) -> None:
        if process := self.process:
            process.send_signal(number)

    def close(self) -> int:
        """Return the process's exit code."""
        process, self.process = self.process, None
        if process is None:
            return 0
        with suppress(BrokenPipeError):
            process.communicate()
        return process.wait()

    @staticmethod
    def _start() -> subprocess.Popen[bytes]:
        """It imports from the same paths as this process, except that the working directory shadows nothing."""
        paths = [str(path) for entry in sys.path if (path := Path(entry).absolute()) != Path.cwd()]
        environment = {**os.environ, **WORKER_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, "-P", "-c", _BOOTSTRAP, str(ROOT)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def serve_calls() -> None:
    reduce_garbage_collection()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if os.name == "posix":
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning of a time limit is for the parent
    responses, requests = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)  # what a user's environment prints must not mix with the responses
    calls: queue.SimpleQueue[tuple] = queue.SimpleQueue()

    def read_requests() -> None:
        try:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    calls.put(pickle.load(requests))
        except Exception:
            traceback.print_exc()
        sys.stdout.flush()
        os._exit(0)

    def respond(kind: int, value: Any) -> None:
        responses.write(pickle.dumps((kind, value)))
        responses.flush()

    @cache
    def send_warning_once(message: str) -> None:
        respond(_WARNING, message)

    warnings.showwarning = lambda message, *_, **__: send_warning_once(str(message))
    threading.Thread(target=read_requests, daemon=True).start()
    while True:
        function, arguments, has_updates = calls.get()
        try:
            respond(_RESULT, function(*arguments, *[lambda update: respond(_UPDATE, update)] * has_updates))
        except InputError as error:
            respond(_ERROR, InputError(str(error)))
        except Exception:
            respond(_ERROR, RuntimeError(f"In a worker process:\n{traceback.format_exc()}"))
        gc.collect()  # an agent and its captured graphs refer to each other, and would outlive the next call
