"""Divide runs into stacks, and assign workers to them within the cores, memory and disk that there are."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from comparisons.execution.inspection import Requirements
from comparisons.execution.machine import count_usable_cores, get_available_memory
from comparisons.options import ExecutionOptions
from comparisons.run_spec import RunSpec
from comparisons.store.run_directory import RunDirectory
from objectives.support.errors import InputError
from reports.data import group_by

WORKER_BYTES = 700e6
"""An idle worker with torch and dm_control imported."""
GPU_WORKER_BYTES = 1e9
"""An allowance for CUDA's own state in each process."""
MAX_GPU_STACK_SIZE = 128
_MAX_CPU_STACK_SIZE, _MAX_LARGE_CPU_STACK_SIZE = 10, 3
"""Larger stacks gain nothing on one core. Pixels and the paper profile already fill it with a few runs."""
_GPU_MEMORY_FRACTION = 0.8
_MAX_IMBALANCE = 1.25
"""A stack is split while it takes longer than this multiple of an even share of all the work."""


@dataclass(frozen=True)
class PendingRun:
    spec: RunSpec
    requirements: Requirements
    path: Path
    """Its directory."""

    @property
    def directory(self) -> RunDirectory:
        return RunDirectory(self.path)


Stack = list[PendingRun]


def estimate_stack_seconds(stack: Stack) -> float:
    return sum(run.requirements.seconds for run in stack)


def _get_max_size(run: PendingRun, options: ExecutionOptions, on_gpu: bool, memory: float) -> int:
    settings = run.spec.configuration.settings
    if run.requirements.stack_group is None or options.no_accelerator:
        return 1
    if options.stack_size:
        return options.stack_size
    is_large = settings.get("obs") == "pixels" or settings.get("profile") == "paper"
    limit = _MAX_LARGE_CPU_STACK_SIZE if is_large else _MAX_CPU_STACK_SIZE
    limit = MAX_GPU_STACK_SIZE if on_gpu and run.spec.configuration.is_deep else limit
    return max(1, int(min(limit, (memory - run.requirements.shared_memory) / run.requirements.memory)))


def make_stacks(
    runs: Sequence[PendingRun], options: ExecutionOptions, worker_count: int, on_gpu: bool, memory: float = math.inf
) -> list[Stack]:
    """Return the fewest stacks that keep `worker_count` workers busy, and that each fit in `memory` bytes."""
    share, stacks = _MAX_IMBALANCE * estimate_stack_seconds(list(runs)) / worker_count, list[Stack]()
    for group in group_by(runs, lambda run: run.requirements.stack_group).values():
        size = _get_max_size(group[0], options, on_gpu, memory)
        if not options.stack_size:
            size = max(1, min(size, int(share / group[0].requirements.seconds)))
        # The runs of one seed stay together, since those of a linear learner share their data.
        group.sort(key=lambda run: run.spec.seed)
        stacks += [[group[i] for i in part] for part in np.array_split(range(len(group)), math.ceil(len(group) / size))]
    return sorted(stacks, key=estimate_stack_seconds, reverse=True)


def estimate_memory(stacks: Sequence[Stack], worker_count: int) -> float:
    sizes = sorted(
        WORKER_BYTES + stack[0].requirements.shared_memory + sum(run.requirements.memory for run in stack)
        for stack in stacks
    )
    return sum(sizes[-worker_count:])


def estimate_disk(stacks: Sequence[Stack], worker_count: int, drop_replay: bool) -> float:
    """Return the bytes still to be written. Runs that drop their replay need space only while they train."""

    def get_remaining(run: PendingRun) -> float:
        return max(0, run.requirements.disk - sum(file.stat().st_size for file in run.path.rglob("*.npz")))

    sizes = sorted(sum(map(get_remaining, stack)) for stack in stacks)
    return sum(sizes[-worker_count:] if drop_replay else sizes)


def format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def check_disk(needed: float, output_directory: Path) -> None:
    existing = next(path for path in (output_directory.resolve(), *output_directory.resolve().parents) if path.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        raise InputError(
            f"The runs need about {format_bytes(needed)} of disk, and {format_bytes(free)} is free at '{existing}'. "
            "Free some, choose another `out`, or keep only the weights of finished runs with `drop_replay`."
        )


def check_memory(stacks: Sequence[Stack], worker_count: int) -> None:
    if (needed := estimate_memory(stacks, worker_count)) > (available := get_available_memory()):
        raise InputError(
            f"The runs need about {format_bytes(needed)} of memory in {worker_count} workers, and "
            f"{format_bytes(available)} is free. Lower `workers`, `stack_size`, or the size of a run (`n`, `steps`, "
            "`replay_capacity`, `image_size`)."
        )


def assign_workers(
    runs: Sequence[PendingRun], options: ExecutionOptions, gpus: dict[str, float], worker_count: int | None
) -> tuple[list[Stack], list[str]]:
    """Return the stacks for this machine, and the device of each worker.

    `gpus` has each GPU's free bytes. Without `worker_count`, it follows from the cores or GPUs, and the memory.
    """
    largest_run = max((run.requirements.memory + run.requirements.shared_memory for run in runs), default=0)
    if gpus and max(gpus.values()) < GPU_WORKER_BYTES + largest_run:
        raise InputError("No GPU has enough free memory for one run. Free some, or try `device=cpu`.")
    gpus = {name: free for name, free in gpus.items() if free >= GPU_WORKER_BYTES + largest_run}
    devices, host_memory = list(gpus) or ["cpu"], get_available_memory()
    is_automatic, max_count = not worker_count, max(1, int(host_memory / (WORKER_BYTES + largest_run)))
    worker_count = worker_count or min(len(gpus) or count_usable_cores(), max_count)
    memory = host_memory / worker_count - WORKER_BYTES
    if gpus:
        free = min(gpus.values()) / math.ceil(worker_count / len(gpus))
        memory = min(memory, _GPU_MEMORY_FRACTION * (free - GPU_WORKER_BYTES))
    stacks = make_stacks(runs, options, worker_count, bool(gpus), memory)
    # Three stacks that share two cores end sooner than two and then one.
    is_one_round = len(stacks) < 2 * worker_count and estimate_memory(stacks, len(stacks)) <= host_memory
    if is_automatic and is_one_round and not gpus:
        worker_count = len(stacks)
    while is_automatic and worker_count > 1 and estimate_memory(stacks, worker_count) > host_memory:
        worker_count -= 1
    return stacks, [devices[index % len(devices)] for index in range(max(1, min(worker_count, len(stacks))))]
