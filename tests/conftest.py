import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

# Tests run side by side, so each gets one thread: in the libraries that are loaded, and in those still to come.
threadpool_limits(1)
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))


ROOT = Path(__file__).parents[1]
settings.register_profile("quick", max_examples=20, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

INTEGRATION_FIXTURES = {"start", "quick", "pdf_text"}
"""A test that depends on one of these starts a process, trains or builds a PDF."""


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects tests
def pytest_collection_modifyitems(items):
    for item in items:
        if INTEGRATION_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.integration)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("torch finds no CUDA device")


@pytest.fixture(scope="session")
def outside_data():
    if "LATENTBENCH_TEST_DATA" not in os.environ:
        pytest.skip("LATENTBENCH_TEST_DATA does not name the folder with plants/ and published/")
    return Path(os.environ["LATENTBENCH_TEST_DATA"])


@pytest.fixture(scope="session")
def start():
    """Starts `python ARGUMENTS` as a user would, with the tests' own environments and objective within reach."""

    def start(*arguments, cwd=ROOT, **variables):
        paths = os.pathsep.join(str(ROOT / folder) for folder in (".", "tests/users", "docs/examples"))
        environment = {**os.environ, "PYTHONPATH": paths, **variables}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace"}
        return subprocess.Popen([sys.executable, *map(str, arguments)], cwd=cwd, env=environment, **pipes)

    return start


@pytest.fixture(scope="session")
def python(start):
    def python(*arguments, **options):
        process = start(*arguments, **options)
        output = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    return python


@pytest.fixture(scope="session")
def rendering(python):
    """As `python`, for a command that needs OpenGL. Outside CI, a machine without it skips the test."""

    def rendering(*arguments):
        done = python(*arguments)
        if "apt-get install" in done.stderr and "CI" not in os.environ:
            pytest.skip("this machine has no OpenGL renderer")
        return done

    return rendering


@pytest.fixture
def cli(capsys):
    """Runs a `latentbench` tool in this process; returns its exit status, output and errors."""
    from comparisons.__main__ import main

    def cli(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return (status, *capsys.readouterr())

    return cli


@pytest.fixture
def quick(cli, monkeypatch):
    """As `cli`, with the workers' calls made in this process, which saves importing torch in each."""
    import torch

    from comparisons.execution.pool import ProgressMonitor
    from comparisons.execution.runner import run_stack

    def run_stacks(stacks, devices, settings, worker):
        monitor, outcomes = ProgressMonitor([]), {}
        for stack in pickle.loads(pickle.dumps(stacks)):
            updates = []
            run_stack(stack, settings, updates.append)
            outcomes |= {update.run: update for update in updates if update.status}
            for update in (update for update in updates if update.message and not update.status):
                monitor.handle_update(update)
        return outcomes

    def call(worker, function, *arguments):
        return function(*pickle.loads(pickle.dumps(arguments)))

    monkeypatch.setattr("comparisons.execution.scheduler.run_stacks", run_stacks)
    monkeypatch.setattr("comparisons.execution.worker.Worker.call", call)
    yield cli
    torch.set_flush_denormal(False)  # a run sets it for its whole process


@pytest.fixture(scope="session")
def pdf_text():
    from pypdf import PdfReader  # a GPU host may lack it

    return lambda path: " ".join(" ".join(page.extract_text() for page in PdfReader(path).pages).split())


@pytest.fixture
def gpu_batching(monkeypatch):
    """Stacks on the CPU get a GPU's batched kernels, memory layout and tolerances."""
    for module in ("batching", "captured_function", "graph", "stacked_memory"):
        monkeypatch.setattr(f"objectives.support.graph_capture.{module}.requires_exact_results", lambda device: False)
