"""A run's directory, which is its authoritative record: `job.json`, its rows and its diagnostics."""

import csv
import io
import json
import os
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from comparisons.store.records import (
    FAILED,
    FINISHED,
    UNFINISHED,
    Configuration,
    CorruptionError,
    RunFile,
    RunRecord,
    read_json,
    write_json,
)
from objectives.support.files import PARTIAL, replacing
from objectives.support.hashing import hash_file
from objectives.verdicts import Findings, Verdict

_MAX_CURVE_POINTS = 50


class Row(NamedTuple):
    status: str
    samples: int
    metric: str
    value: float

    @classmethod
    def parse(cls, cells: dict[str, str]) -> "Row":
        return cls(cells["status"], int(cells["samples"]), cells["metric"], float(cells["value"] or "nan"))


class CurvePoint(NamedTuple):
    samples: int
    update: int
    metric: str
    value: float

    @classmethod
    def parse(cls, cells: dict[str, str]) -> "CurvePoint":
        return cls(int(cells["samples"]), int(cells["update"]), cells["metric"], float(cells["value"] or "nan"))


@dataclass(frozen=True)
class RunResult:
    """What a run has measured."""

    record: RunRecord
    rows: list[Row]
    training: list[CurvePoint]
    findings: Findings | None
    path: Path | None = None
    """The directory with its weights; None if only the exported tables hold the run."""


class RowLog:
    """An append-only CSV file. Reading ignores a last line that a kill has truncated."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self.columns = path, columns

    def append(self, rows: Iterable[Sequence[Any]]) -> None:
        with self.path.open("a", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([*([] if file.tell() else [self.columns]), *rows])

    def sync(self) -> int:
        """Flush the file to disk, and return its size in bytes."""
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
            return file.tell()

    def truncate(self, size: int) -> None:
        with self.path.open("ab") as file:
            if file.tell() < size:
                raise CorruptionError(f"'{self.path}' is shorter than its checkpoint says. Delete the run's directory.")
            file.truncate(size)

    def rewrite(self, rows: Iterable[Sequence[Any]]) -> None:
        self.truncate(0)
        self.append(rows)
        self.sync()

    def read(self) -> list[dict[str, str]]:
        complete_lines = self.path.read_bytes().rpartition(b"\n")[0] if self.path.exists() else b""
        return list(csv.DictReader(io.StringIO(complete_lines.decode())))


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.results = RowLog(path / "results.csv", Row._fields)
        self.training = RowLog(path / "training.csv", (*CurvePoint._fields, "standard_error"))
        self.curves = RowLog(path / "curves.csv", CurvePoint._fields)
        """A finished run's `training`, downsampled, so that loading does not take longer for longer runs."""
        self.diagnostics = path / "diagnostics.npz"

    @classmethod
    def locate(cls, output_directory: Path, config: str, seed: int) -> "RunDirectory":
        return cls(output_directory / "jobs" / f"{config}-seed{seed}")

    @classmethod
    def find_all(cls, output_directory: Path) -> list["RunDirectory"]:
        return [cls(path.parent) for path in sorted(output_directory.glob("jobs/*-seed*/job.json"))]

    def exists(self) -> bool:
        return (self.path / "job.json").exists()

    def lock(self) -> FileLock:
        """Held while the run executes. The operating system releases it when its holder dies."""
        return FileLock(self.path / ".lock")

    def read(self) -> RunFile:
        return read_json(self.path / "job.json", RunFile)

    def write(self, configuration: Configuration, record: RunRecord) -> None:
        write_json(self.path / "job.json", RunFile(configuration, record))

    def update(self, **changes: Any) -> None:
        stored = self.read()
        self.write(stored.configuration, replace(stored.record, **changes))

    def mark_failed(self, reason: str, diverged: bool = False) -> None:
        """A finished run whose extension failed before it began stays finished."""
        if self.read().record.status != FINISHED:
            self.update(status=FAILED, reason=reason, diverged=diverged)

    def mark_finished(self) -> None:
        self.curves.rewrite(self._downsample_training())
        self.update(status=FINISHED, digests=self._hash_files())

    def read_result(self, record: RunRecord) -> RunResult:
        """Return the results that belong to `record`, which was read from here, or raise `CorruptionError`."""
        if record.status == UNFINISHED and (snapshot := self.get_last_snapshot()) is not self:
            return snapshot.read_result(snapshot.read().record)
        if record.status == FINISHED:
            self._verify_files(record)
        try:
            rows = list(map(Row.parse, self.results.read())) or [Row(FINISHED, 0, "no_result", 1.0)]
            has_curves = self.curves.path.name in record.digests
            training = list(map(CurvePoint.parse, self.curves.read())) if has_curves else self._downsample_training()
        except (ValueError, KeyError, TypeError, csv.Error) as error:
            raise CorruptionError(f"The rows in '{self.path}' are corrupt ({error!r}).") from None
        rows = [row._replace(status=record.status) if row.status == FINISHED else row for row in rows]
        findings = read_findings(self.diagnostics) if record.status == FINISHED else None
        return RunResult(record, rows, training, findings, self.path)

    def restore(self, configuration: Configuration, result: RunResult) -> None:
        """Recreate a deleted directory from the exported tables."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.results.rewrite(result.rows)
        self.training.rewrite((*point, "") for point in result.training)
        if result.findings:
            write_findings(self.diagnostics, result.findings)
        self.write(configuration, replace(result.record, digests=self._hash_files()))

    def save_snapshot(self, steps: int) -> None:
        """Before a finished run is extended, copy its rows and weights to `at-STEPS/`."""
        if not (snapshot := self.path / f"at-{steps}").exists():
            (temporary := self.path / f"{PARTIAL}{snapshot.name}").mkdir()
            for file in self.path.glob("[!.]*"):
                if file.is_file():
                    shutil.copyfile(file, temporary / file.name)
            temporary.rename(snapshot)

    def get_last_snapshot(self) -> "RunDirectory":
        """Return the longest snapshot, or this directory if there is none."""
        snapshots = [path for path in self.path.glob("at-*") if path.name[3:].isdigit()]
        return RunDirectory(max(snapshots, key=lambda path: int(path.name[3:]))) if snapshots else self

    def has_reached(self, steps: int) -> bool:
        candidates = (self, self.get_last_snapshot())
        return any(directory.exists() and directory.read().record.has_reached(steps) for directory in candidates)

    def _hash_files(self) -> dict[str, str]:
        paths = (self.results.path, self.training.path, self.curves.path, self.diagnostics)
        return {path.name: hash_file(path) for path in paths if path.exists()}

    def _verify_files(self, record: RunRecord) -> None:
        """Format 1 stored no hashes, so only a truncation is detected there."""
        actual = self._hash_files()
        corrupt = [name for name, expected in record.digests.items() if actual.get(name) != expected]
        for log in () if record.digests else (self.results, self.training):
            if not (log.path.exists() and log.path.read_bytes().endswith(b"\n")):
                corrupt.append(log.path.name)
        if corrupt:
            raise CorruptionError(f"'{self.path / corrupt[0]}' is truncated, missing or changed.")

    def _downsample_training(self) -> list[CurvePoint]:
        """Return each curve as the means of at most 50 segments, in the order in which the segments began."""
        points, indices_by_metric = list(map(CurvePoint.parse, self.training.read())), defaultdict(list)
        for index, point in enumerate(points):
            indices_by_metric[point.metric].append(index)
        segments = []
        for indices in indices_by_metric.values():
            count = min(len(indices), _MAX_CURVE_POINTS)
            bounds = [-(-segment * len(indices) // count) for segment in range(count + 1)]
            segments += [indices[start:end] for start, end in pairwise(bounds)]
        means = [(segment[-1], sum(points[i].value for i in segment) / len(segment)) for segment in sorted(segments)]
        return [points[last]._replace(value=float(f"{mean:.6g}")) for last, mean in means]


def remove_partial_writes(*directories: Path) -> None:
    for path in (path for directory in directories for path in directory.glob(f"{PARTIAL}*")):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def encode_findings(findings: Findings) -> bytes:
    header = {"verdicts": [asdict(verdict) for verdict in findings.verdicts], "colour_name": findings.colour_name}
    entries: dict[str, Any] = {"described": json.dumps(header).encode(), **findings.arrays}
    np.savez_compressed(buffer := io.BytesIO(), **entries)
    return buffer.getvalue()


def write_findings(path: Path, findings: Findings) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(encode_findings(findings))


def read_findings(path: Path) -> Findings | None:
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
        header = json.loads(arrays.pop("described").item())
        return Findings({}, [Verdict(**verdict) for verdict in header["verdicts"]], arrays, header["colour_name"])
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CorruptionError(f"'{path}' is truncated or corrupt ({type(error).__name__}).") from None
