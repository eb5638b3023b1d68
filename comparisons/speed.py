"""`python -m comparisons.speed`: the time of a plan and an update, and of the LQG methods as problems grow."""

import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_type_hints

from comparisons.cli.flags import Count, Unset, run_command
from comparisons.execution.machine import count_usable_cores, describe_hardware, get_versions
from comparisons.options import expand_sweeps
from comparisons.store.ownership import publish, refuse_foreign
from comparisons.store.records import write_json
from deep.settings import AgentSettings
from objectives.support.errors import InputError
from objectives.table import find_objective

MAX_STACK_SIZE = 1024


@dataclass(frozen=True)
class Options:
    """Benchmark one thread of this machine. Run it while nothing else does."""

    profile: tuple[Literal["small", "paper"], ...] = ("small", "paper")
    """The agent's profiles to time, at cheetah-run's sizes."""
    objective: tuple[str, ...] = ("consistency", "recon", "comparisons.benchmark.own_loss:consistency")
    """The agent's objectives to time; the last is written as a user's. Operations are counted for the first two."""
    obs: Unset[tuple[Literal["state", "pixels"], ...]] = ()
    """What the agent sees. By default states, and pixels too where they can be rendered."""
    stack_size: tuple[Count, ...] = (1,)
    """The numbers of runs in a stack. Times are for each run."""
    device: str = "cpu"
    """Where the agent is timed: cpu, cuda or cuda:N."""
    accelerate: bool = True
    """Whether plans and updates are replayed from captured graphs."""
    sweep: Unset[tuple[str, ...]] = ()
    """Settings of the agent to vary, each as NAME=A,B,C."""
    workers: Count = 1
    """Above 1, also measure the agent's throughput in so many processes, against that in one."""
    part: tuple[Literal["deep", "lqg"], ...] = ("deep", "lqg")
    """What to time."""
    seeds: Count = 3
    """Repeats of each measurement; the table shows their median."""
    first_seed: Count = 0
    """The seed of the first repeat."""
    scale: float = 1.0
    """A factor on the LQG problems' numbers of trajectories, from 0.1 to 10."""
    dry_run: bool = False
    """List the measurements, and make none."""
    out: Path = Path("runs/speed")
    """The output directory."""


def _check_output_directory(out: Path) -> None:
    """An earlier benchmark's files may be replaced, and no others."""
    if (out / "settings.json").exists():
        raise InputError(f"'{out}' holds a comparison's results, which this would replace. Choose another --out.")
    refuse_foreign([out / name for name in ("results.csv", "machine.json", "report.pdf")], "benchmark")


def run_benchmark(options: Options, command: str = "") -> int:
    if options.seeds < 1 or options.first_seed < 0 or not 0.1 <= options.scale <= 10:
        raise InputError("--seeds must be at least 1, --first-seed at least 0, and --scale from 0.1 to 10.")
    if not 1 <= options.workers <= 4 * count_usable_cores():
        raise InputError(f"--workers must be from 1 to {4 * count_usable_cores()} on this machine.")
    if not all(1 <= size <= (MAX_STACK_SIZE if options.accelerate else 1) for size in options.stack_size):
        raise InputError(f"--stack-size must be from 1 to {MAX_STACK_SIZE:,}, and 1 without graph capture.")
    for objective in options.objective:
        find_objective(objective)
    changes = expand_sweeps(options.sweep, {}, get_type_hints(AgentSettings))
    _check_output_directory(options.out)

    import pandas as pd  # these take seconds to load
    import torch
    from tqdm import tqdm

    from comparisons.benchmark import timings
    from deep.agent import find_device
    from reports.layouts.benchmark import write_benchmark

    device = find_device(options.device)
    machine = describe_hardware() + (f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else "")
    cases: list[timings.AgentCase | timings.LqgCase] = []
    if "deep" in options.part:
        kinds = options.obs or ("state", "pixels")
        if "obs" in changes[0]:
            kinds = ("state",)  # which the sweep then replaces
        if not options.dry_run and ("pixels" in kinds or any(change.get("obs") == "pixels" for change in changes)):
            try:
                timings.check_renderer()
            except InputError as error:
                if options.obs or "obs" in changes[0]:
                    raise
                print(f"Pixels are left out. {error}")
                kinds = ("state",)
        for profile, obs, objective, changed, size in product(
            options.profile, kinds, options.objective, changes, options.stack_size
        ):
            values = ({"obs": obs} if obs == "pixels" else {}) | changed
            cases.append(
                timings.AgentCase(profile, objective, values, size, str(device), options.workers, options.accelerate)
            )
    cases += timings.list_lqg_cases(options.scale) if "lqg" in options.part else []
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    work = [(case, seed) for seed in seeds for case in cases]
    if options.dry_run or not work:
        print(*(f"{case.config}, seed {seed}" for case, seed in work), f"{len(work)} measurements.", sep="\n")
        return 0
    with timings.use_one_thread():
        table = pd.DataFrame(
            row for case, seed in tqdm(work, disable=None, leave=False) for row in case.measure_rows(seed)
        )
    options.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=options.out) as scratch:
        table.to_csv(Path(scratch, "results.csv"), index=False)
        write_json(Path(scratch, "machine.json"), {"command": command, "versions": get_versions(), "hardware": machine})
        for shown in write_benchmark(table, command, machine, Path(scratch)):
            print(shown.to_text(), end="\n\n")
        publish(Path(scratch), options.out, "benchmark")
    print(f"Report: {options.out / 'report.pdf'}")
    return 0


def main(arguments: list[str] | None = None) -> int:
    return run_command(Options, run_benchmark, "python -m comparisons.speed", arguments)


if __name__ == "__main__":
    sys.exit(main())
