"""An `EnvGroup` in a child process, which is called through its standard input and output."""

import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

from deep.envs.adapters import EnvError
from deep.envs.group import EnvGroup
from deep.envs.opengl import select_egl_device
from objectives.support.loading import ROOT, add_import_directories

_PARENT_POLL_SECONDS = 0.5
_EXIT_TIMEOUT_SECONDS = 5
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# A terminal or Slurm signals the whole process group, and the parent still needs its workers to finish the episode.
# Standard output is duplicated before any import, so that whatever an environment prints goes to standard error.
_ENTRY_POINT = """
import os, signal, sys
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
from deep.envs.worker import serve_requests
serve_requests(sys.stdin.buffer, replies, int(sys.argv[1]), int(sys.argv[2]))
"""


class WorkerProcess:
    """The parent's handle on a new interpreter. The first message holds the pickled arguments of its `EnvGroup`.

    Args:
        cuda_index: The GPU on which the worker renders, or None for the default renderer.
    """

    def __init__(self, cuda_index: int | None) -> None:
        # Files in the working directory must not shadow libraries; `reach` makes them importable as a last resort.
        paths = [path for entry in sys.path if (path := Path(entry).absolute()) != Path.cwd() or path == ROOT]
        python_path = os.pathsep.join(map(str, [*paths, ROOT]))
        variables = os.environ | dict.fromkeys(_THREAD_VARIABLES, "1") | {"PYTHONPATH": python_path}
        arguments = map(str, (os.getpid(), -1 if cuda_index is None else cuda_index))
        command = [sys.executable, "-P", "-c", _ENTRY_POINT, *arguments]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables)
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def send(self, method: str, *arguments: Any) -> None:
        """Request a call of the group's `method`, without waiting. `receive` reports a worker that has exited."""
        with suppress(OSError):
            self._requests.write(pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL))
            self._requests.flush()

    def receive(self) -> Any:
        """Return the result of the pending call, or the exception that prevented it."""
        try:
            return pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            self.wait_for_exit()
            return EnvError(f"The environment's worker process exited with status {self._process.returncode}.")

    def request_exit(self) -> None:
        for stream in (self._requests, self._replies):
            with suppress(OSError):
                stream.close()

    def wait_for_exit(self) -> None:
        try:
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def serve_requests(requests: IO[bytes], replies: IO[bytes], parent_id: int, cuda_index: int) -> None:
    """Answer calls until `requests` is closed. A negative `cuda_index` selects the default renderer."""
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()
    add_import_directories()
    if cuda_index >= 0:
        select_egl_device(cuda_index)
    _, (group_arguments,) = pickle.load(requests)
    with closing(EnvGroup(*pickle.loads(group_arguments))) as group, suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = pickle.load(requests)
            try:
                result = getattr(group, method)(*arguments)
            except Exception as error:
                result = error
            if method == "take_results":
                result = {run: _make_picklable(value) for run, value in result.items()}
            replies.write(pickle.dumps(_make_picklable(result), pickle.HIGHEST_PROTOCOL))
            replies.flush()


def _exit_with_parent(parent_id: int) -> None:
    """End-of-file on the requests is not enough: the main thread may be blocked inside an environment."""
    while os.getppid() == parent_id:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _make_picklable(result: Any) -> Any:
    """Return `result`, or for an exception an equivalent that survives pickling and has the traceback as a note."""
    if not isinstance(result, Exception):
        return result
    try:
        error = pickle.loads(pickle.dumps(result))
    except Exception:
        error = EnvError(f"{type(result).__name__}: {result}")
    error.add_note("In the environment's worker process:\n" + "".join(traceback.format_tb(result.__traceback__)))
    return error
