"""The records that an output directory stores as JSON: configurations, runs, and the index of both."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from comparisons.store import migrations
from comparisons.store.fingerprints import Fingerprint, list_hashes
from objectives.support.errors import InputError
from objectives.support.files import replacing
from objectives.support.hashing import hash_data
from reports.data import PARAMETER_PREFIX, RunMetadata

FORMAT_VERSION = 3
Status = Literal["finished", "unfinished", "failed"]
FINISHED: Status = "finished"
UNFINISHED: Status = "unfinished"
FAILED: Status = "failed"
TOO_LITTLE_DATA = "too_little_data"
"""The status of a row at a sample size that the method cannot fit."""


class CorruptionError(InputError):
    """A stored file differs from what was written."""


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """Scores that no run produced: the optimum's, zero control's, or published ones."""

    method: str
    config: str
    label: str
    rows: tuple[tuple[int, int, str, float], ...]
    """(seed, samples, metric, value). Seed −1 marks a value that is not one seed's."""
    comparable_from: int = 0
    """Rows at fewer samples are exported but not reported, since their agent had made no update yet."""


@dataclass(frozen=True, kw_only=True)
class Configuration(RunMetadata):
    """What the runs that differ only in seed and length share: their metadata, and all that decides their results."""

    name: str = ""
    """Assigned when it is registered in an output directory."""
    fingerprint: Fingerprint = field(default_factory=dict)
    task_fingerprint: Fingerprint = field(default_factory=dict)
    """The entries that identify a user's plant or environment."""
    revisions: dict[str, int] = field(default_factory=dict)
    """Of the learner and of each built-in loss."""
    baselines: tuple[Baseline, ...] = ()
    target: float | None = None
    """The return or gap that plan efficiency counts the decisions to."""
    score_scale: tuple[str, float, float | None] | None = None
    """In a scorecard: the metric that is scored, and its values that score 0 and 1. None is the baseline's in plain."""

    @cached_property
    def identity(self) -> str:
        """A hash of what stays the same when only the fingerprint changes."""
        return hash_data([self.setting, self.task, self.objective, self.method, self.settings])

    def make_name(self, edition: int) -> str:
        """`edition` distinguishes configurations that differ only in their probes."""
        names = [name for name in self.settings if name.startswith(PARAMETER_PREFIX) and name in self.overrides]
        parameters = " ".join(f"{name.removeprefix(PARAMETER_PREFIX)} {self.settings[name]}" for name in names)
        parts = (self.task, re.split(r"[/\\]", self.objective)[-1], parameters, self.method)
        words = (re.sub(r"[^A-Za-z0-9]+", "-", part).strip("-")[:40] for part in parts)
        return "-".join([*filter(None, words), hash_data([self.identity, list_hashes(self.fingerprint), edition])[:10]])


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """One run: a configuration, by its name, and a seed."""

    config: str
    seed: int
    steps: int = 0
    """The environment steps that it was to reach; 0 if its length is a setting."""
    status: Status = UNFINISHED
    diverged: bool = False
    """Whether it failed numerically, which counts against its objective. A crash does not."""
    reason: str = ""
    """Why it failed."""
    commands: tuple[str, ...] = ()
    """The commands that worked on it. Run in order, they reproduce it."""
    fingerprint: Fingerprint = field(default_factory=dict)
    """As its worker last took it, with any module that was imported only during training."""
    digests: dict[str, str] = field(default_factory=dict)
    """Hashes of its rows and diagnostics, by which corruption is detected."""
    versions: dict[str, str] = field(default_factory=dict)
    hardware: str = ""
    adopted_from: str = ""

    @property
    def key(self) -> tuple[str, int]:
        return self.config, self.seed

    def has_reached(self, steps: int) -> bool:
        return self.status == FINISHED and self.steps >= steps


@dataclass(frozen=True)
class RunFile:
    """`job.json`."""

    configuration: Configuration
    record: RunRecord


@dataclass(frozen=True)
class Index:
    """`settings.json`."""

    configurations: dict[str, Configuration] = field(default_factory=dict)
    outdated: tuple[str, ...] = ()
    jobs: tuple[RunRecord, ...] = ()
    """The runs that are in the exported tables."""
    baseline: str | None = None
    digests: dict[str, str] = field(default_factory=dict)
    """Of the tables as they were exported."""
    with_references: bool = False
    """Whether the scorecard's reference results belong beside these. They are exported, but never read back."""


def to_json_values(value: Any) -> Any:
    """Return `value` as strict JSON represents it, with strings for the floats that are not finite."""
    return json.loads(json.dumps(msgspec.to_builtins(value)), parse_constant=str)


def read_json[Record](path: Path, record_type: type[Record]) -> Record:
    """Read a record of the current format, or of an earlier one."""
    try:
        stored = json.loads(path.read_bytes())
        if (version := stored["format_version"]) in range(1, FORMAT_VERSION + 1):
            return msgspec.convert(migrations.upgrade_json(stored), record_type, strict=False)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise CorruptionError(f"'{path}' is corrupt, or is not latentbench's ({error!r}). Move it away.") from None
    raise InputError(f"'{path}' has format version {version}, and this latentbench reads {FORMAT_VERSION}. Upgrade it.")


def write_json(path: Path, record: Any) -> None:
    with replacing(path) as temporary:
        text = json.dumps({"format_version": FORMAT_VERSION, **to_json_values(record)}, indent=1)
        temporary.write_text(text, "utf-8")
