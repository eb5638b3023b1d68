"""The options that every comparison takes, as flags or as keywords, and the combinations that a sweep makes."""

import ast
import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_origin, get_type_hints

import msgspec

from comparisons.cli.flags import Count, OptionalCount, Unset, given, make_parser
from objectives.support.errors import InputError, unknown

COMPARISONS = ("lqg_rates", "dmc", "bridge", "noisy_tv", "scorecard")
"""Each is a module with `Options` and `plan_runs`."""
DEFAULT_OBJECTIVES = ("cost", "consistency", "recon")
MAX_RUNS = 10_000
_OBJECT_KEYWORDS = ("objective", "agent", "task", "plant")
_PARAMETER_PREFIX = "objective."


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """How the runs are executed. None of it changes what is learned."""

    workers: OptionalCount = None
    """Worker processes, with one thread each. By default about one per core, or one per GPU."""
    stack_size: OptionalCount = None
    """The most runs that are trained as one batched model. By default they are spread over the cores of a CPU, and
    fill the memory of a GPU."""
    adopt: bool = False
    """Count runs made by other code as current. For use after an upgrade that changes no result."""
    no_accelerator: bool = False
    """Train in eager mode, which is slower and gives the same numbers."""


@dataclass(frozen=True, kw_only=True)
class DeepExecutionOptions(ExecutionOptions):
    """How the runs are executed. None of it changes what is learned."""

    device: str = "auto"
    """cpu, cuda or cuda:N; auto is CUDA where there is one. Workers spread over the GPUs."""
    tensorboard: bool = False
    """Also write the deep agent's training metrics for TensorBoard."""
    drop_replay: bool = False
    """Keep only the weights of a finished run. Raising --steps then restarts it."""
    checkpoint_seconds: float = 30
    """Seconds between checkpoints."""

    def __post_init__(self) -> None:
        if self.tensorboard and find_spec("tensorboard") is None:
            raise InputError('`tensorboard` needs its extra: run `pip install ".[tensorboard]"` in the clone.')


@dataclass(frozen=True)
class SlurmOptions:
    """Run on a cluster."""

    slurm: bool = False
    """Submit one Slurm job for each stack of runs. A job that is pre-empted or runs out of time resumes."""
    partition: Unset[str | None] = None
    """Slurm partition; by default the cluster's."""
    gpus: Count = 0
    """GPUs per job."""
    cpus: OptionalCount = None
    """Cores per job; by default 1, or 4 per GPU, which step the environments."""
    minutes: Count = 240
    """Time limit of one allocation, in minutes."""
    memory_gb: Unset[float | None] = None
    """Memory per job, in GB; by default the cluster's."""
    executor: Literal["slurm", "local"] = "slurm"
    """local is submitit's stand-in for a cluster, to try a submission on this machine."""

    def validate(self, dry_run: bool) -> None:
        if not self.slurm:
            if self != SlurmOptions():
                raise InputError("`partition`, `gpus`, `cpus`, `minutes`, `memory_gb` and `executor` need `slurm`.")
        elif find_spec("submitit") is None:
            raise InputError('`slurm` needs submitit: run `pip install ".[slurm]"` in the clone.')
        elif self.executor == "slurm" and shutil.which("sbatch") is None and not dry_run:
            raise InputError("`slurm` needs Slurm's sbatch, which is not on the PATH here.")
        elif self.minutes < 1 or self.gpus < 0 or (self.cpus is not None and self.cpus < 1):
            raise InputError("`minutes` and `cpus` must be at least 1, and `gpus` at least 0.")


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """The common flags are fields, and so come first in the help. The others are in nested groups."""

    objective: Unset[tuple[str, ...]] = ()
    """Built-in ones (`latentbench objectives` lists them), or your own as my_file.py:thing or my_module:thing.
    Parameters follow in brackets, as in "contrastive(temperature=0.5)". By default cost, consistency and recon."""
    baseline: Unset[str | None] = None
    """The objective that the others are compared with; by default consistency, or else the first."""
    seeds: Count = 3
    """Seeds per configuration."""
    first_seed: Count = 0
    """The first of those seeds."""
    sweep: Unset[tuple[str, ...]] = ()
    """Settings to vary, each as NAME=A,B,C, or objective.NAME=A,B,C for a parameter. Every combination is run."""
    dry_run: bool = False
    """List the runs and what they need, and train nothing."""
    out: Path = Path("runs")
    """The output directory."""
    execution: ExecutionOptions = ExecutionOptions()
    cluster: SlurmOptions = SlurmOptions()

    @property
    def seed_count(self) -> int:
        return self.seeds

    @property
    def with_references(self) -> bool:
        """Whether the scorecard's reference results stand beside the runs."""
        return False

    def validate(self) -> None:
        counts = (self.seed_count, self.execution.workers, self.execution.stack_size)
        if self.first_seed < 0 or any(count is not None and count < 1 for count in counts):
            raise InputError("`seeds`, `workers` and `stack_size` must be at least 1, and `first_seed` at least 0.")
        self.cluster.validate(self.dry_run)

    def list_combinations(self) -> list[dict[str, Any]]:
        """Return the settings that the user set, with each combination of the swept ones."""
        groups = [value for name, value in vars(self).items() if name not in ("execution", "cluster")]
        groups = list(filter(is_dataclass, groups))
        fixed = {name: value for group in groups for name, value in given(group).items()}
        types = {name: kind for group in groups for name, kind in getattr(group, "TYPES", {}).items()}
        return expand_sweeps(self.sweep, fixed, types, self.seed_count)


@dataclass(frozen=True, kw_only=True)
class DeepOptions(StudyOptions):
    execution: DeepExecutionOptions = DeepExecutionOptions()


def check_run_count(run_count: int) -> None:
    if run_count > MAX_RUNS:
        raise InputError(f"That is at least {run_count:,} runs, past the limit of {MAX_RUNS:,} for one command.")


def _parse_parameter_values(text: str) -> list[Any]:
    try:
        return list(ast.literal_eval(f"[{text}]"))
    except (ValueError, SyntaxError):
        return [{"true": True, "false": False}.get(word.strip(), word.strip()) for word in text.split(",")]


def expand_sweeps(
    sweeps: Sequence[str], fixed: Mapping[str, Any], types: Mapping[str, Any], seed_count: int = 1
) -> list[dict[str, Any]]:
    """Return `fixed` with each combination of the swept values. `types` has each setting that may be swept."""
    swept: dict[str, list[Any]] = {}
    for sweep in sweeps:
        name, _, values = sweep.partition("=")
        name = name.strip().replace("-", "_")
        if name not in types and not name.startswith(_PARAMETER_PREFIX):
            raise unknown("setting to sweep:", name, types)
        if name in fixed or name in swept:
            raise InputError(f"`{name}` is given more than once, here by `sweep`. Keep one.")
        try:
            if not values.strip():
                raise ValueError("it has no values")
            if name in types:
                swept[name] = [make_parser(types[name])[0](value.strip()) for value in values.split(",")]
            else:
                swept[name] = _parse_parameter_values(values)
        except ValueError as error:
            raise InputError(f"`sweep` {sweep}: {error}. A sweep reads NAME=A,B,C.") from None
    check_run_count(seed_count * math.prod(map(len, swept.values())))
    return [{**fixed, **dict(zip(swept, combination, strict=True))} for combination in product(*swept.values())]


def _convert_keyword(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` as the flag `name` would hold it. Objects stay objects, and a dictionary labels them."""
    if name == "sweep" and isinstance(value, Mapping):
        lists = {key: _convert_keyword(key, values, tuple[Any, ...]) for key, values in value.items()}
        formats = {key: repr if key.startswith(_PARAMETER_PREFIX) else str for key in lists}
        value = [f"{key}={','.join(map(formats[key], values))}" for key, values in lists.items()]
    value = value.tolist() if hasattr(value, "tolist") else value
    if get_origin(annotation) is tuple:
        if name in _OBJECT_KEYWORDS and isinstance(value, Mapping):
            return dict(value)
        value = tuple(value) if isinstance(value, list | tuple | range) else (value,)
        if name in _OBJECT_KEYWORDS:
            return value
        value = [entry.item() if hasattr(entry, "item") else entry for entry in value]
    try:
        return msgspec.convert(value, annotation, strict=False, dec_hook=lambda _, text: Path(text))
    except msgspec.ValidationError as error:
        raise InputError(f"`{name}` cannot be {value!r}: {str(error).replace('`', '')}.") from None


def parse_keywords[Options: StudyOptions](options_type: type[Options], keywords: Mapping[str, Any]) -> Options:
    """Each flag is a keyword, whichever group it belongs to. None stands for the default."""
    options, locations = options_type(), dict[str, tuple[str, Any]]()
    for name, annotation in get_type_hints(options_type).items():
        if is_dataclass(annotation):
            types = getattr(annotation, "TYPES", None) or get_type_hints(annotation)
            locations |= {entry.name: (name, types[entry.name]) for entry in fields(annotation)}
        else:
            locations[name] = ("", annotation)
    for name, value in keywords.items():
        if name not in locations:
            raise unknown("keyword", name, locations)
        if value is not None:
            group, annotation = locations[name]
            change = {name: _convert_keyword(name, value, annotation)}
            options = replace(options, **({group: replace(getattr(options, group), **change)} if group else change))
    return options
