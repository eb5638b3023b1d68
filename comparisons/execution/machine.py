"""The machine that runs execute on, and the environment that a worker gets on it."""

import gc
import os
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

from objectives.support.loading import ROOT

_LIBRARIES = ("latentbench", "torch", "numpy", "scipy", "cvxpy", "dm_control", "mujoco", "gymnasium")
# One thread per worker makes results independent of the number of workers. glibc is told to keep freed memory, which
# it would otherwise hand back and fault in again on every update.
WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"),
    "LP_NUM_THREADS": "0",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


@cache
def get_versions() -> dict[str, str]:
    """Return Python's version, the libraries' and, in a clone, its commit."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    if (ROOT / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            describe = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
            versions["commit"] = subprocess.check_output(describe, text=True, stderr=subprocess.DEVNULL).strip()
    return versions


def reduce_garbage_collection() -> None:
    """For processes of our own. Loading torch makes 400,000 objects that are never garbage.

    Python would search them all again and again, for about a fifth of the time that the imports take.
    Young objects are collected as often as ever.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 100)


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    models = [line for line in cpu_info.read_text().splitlines() if "model name" in line] if cpu_info.exists() else []
    processor = models[0].partition(":")[2].strip() if models else platform.processor()
    return f"{processor} ({platform.machine()}, {count_usable_cores()} cores), {platform.system()}"


def get_available_memory(root: Path = Path("/")) -> float:
    """Return the free bytes, or the lowest limit of this process's control groups, such as a Slurm job's."""
    limits, membership = [float(psutil.virtual_memory().available)], root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # version 1, or version 2
        for ancestor in (Path(group), *Path(group).parents):  # Slurm limits the job, and puts a task in a subgroup
            with suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int((root / f"sys/fs/cgroup/{controllers}/{ancestor}" / name).read_text()))
    return min(limits)
