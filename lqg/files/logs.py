"""Logs as NPZ, MAT, text, Excel or Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.io

from lqg.files.arrays import check_file, is_container, read_entries, read_variables
from lqg.log import MAX_ROWS, Log
from lqg.simulation import Trajectories
from objectives.support.errors import InputError
from objectives.support.files import replacing

SUFFIXES = (".npz", ".mat", ".csv", ".tsv", ".txt", ".dat", ".xlsx", ".parquet")
_BY_COLUMNS = "for a file with one row for each step, choose its columns with `outputs` and `inputs`"


def read_log(
    path: str | Path, outputs: Sequence[str] = (), inputs: Sequence[str] = (), time: str = "", steady: bool = False
) -> Log:
    """`outputs`, `inputs` and `time` choose columns by name, or by number from 1.

    An episode with a missing value is left out. With `steady` it is split there instead, and at gaps in time.
    """
    suffix = check_file(path := Path(path), "log", SUFFIXES)
    if suffix in (".npz", ".mat") and not (outputs or inputs or time or (suffix == ".mat" and _has_iddata(path))):
        return _exclude_missing_values(_read_arrays(path), steady)
    from lqg.files.table_logs import read_table_log  # pandas takes a second to load

    return _exclude_missing_values(read_table_log(path, outputs, inputs, time, steady), steady)


def write_log(path: str | Path, data: Trajectories) -> None:
    path, arrays = Path(path), {"y": data.y, "u": data.u, "cost": data.cost}
    if (suffix := path.suffix.lower()) not in SUFFIXES[:3]:
        raise InputError(f"A log is written as .npz, .mat or .csv; '{path.name}' is none of them.")
    with replacing(path) as temporary, temporary.open("wb") as file:
        if suffix == ".npz":
            np.savez(file, allow_pickle=False, **{name: np.ascontiguousarray(x) for name, x in arrays.items()})
        elif suffix == ".mat":
            scipy.io.savemat(file, arrays)
        else:
            from lqg.files.table_logs import tabulate_log

            tabulate_log(Log.of(data)).to_csv(file, index=False, lineterminator="\n")


def _has_iddata(path: Path) -> bool:
    return any(is_container(value) and "OutputData" in (value.dtype.names or ()) for _, value in read_variables(path))


def _read_arrays(path: Path) -> Log:
    """Shorter episodes may be padded with NaN."""
    entries = read_entries(path, ("y", "u", "cost"), _BY_COLUMNS)
    if missing := [name for name in "yu" if name not in entries]:
        raise InputError(
            f"'{path.name}' lacks {' and '.join(missing)}. A log has y (n, T+1, dy), u (n, T, du) and cost (n, T+1)."
        )
    for name, array in entries.items():
        if array.dtype.kind not in "fiu" or not array.size:
            raise InputError(f"In '{path.name}', {name} must hold real numbers.")
    # MATLAB drops a last axis of length 1, so a single channel arrives as (n, T).
    y, u = (x[..., None] if x.ndim == 2 else x for x in (entries["y"].astype(float), entries["u"].astype(float)))
    if y.ndim != 3 or y.shape[1] < 2:
        raise InputError(
            f"In '{path.name}', y has shape {entries['y'].shape}, and needs (episodes, steps + 1, outputs); or "
            f"{_BY_COLUMNS}."
        )
    (n, rows, _), cost = y.shape, entries.get("cost")
    if u.ndim != 3 or u.shape[:2] != (n, rows - 1):
        raise InputError(
            f"In '{path.name}', u has shape {entries['u'].shape}, and needs ({n}, {rows - 1}, inputs) to go with y of "
            f"shape {entries['y'].shape}. The first axis counts episodes, also when there is one; or {_BY_COLUMNS}."
        )
    if cost is not None and cost.shape != (n, rows):
        raise InputError(f"In '{path.name}', cost has shape {cost.shape}, and needs {(n, rows)}.")
    if n * rows > MAX_ROWS:
        raise InputError(f"'{path.name}' has {n * rows:,} steps, past the limit of {MAX_ROWS:,}.")
    u = np.concatenate([u, np.full_like(u[:, :1], np.nan)], axis=1)
    written = ~(np.isnan(y).all(2) & np.isnan(u).all(2) & (True if cost is None else np.isnan(cost)))
    lengths = rows - written[:, ::-1].argmax(1)
    kept = np.arange(rows) < lengths[:, None]
    return Log(y[kept], u[kept], None if cost is None else cost[kept].astype(float), lengths)


def _exclude_missing_values(log: Log, steady: bool) -> Log:
    is_last = log.times == np.repeat(log.lengths - 1, log.lengths)
    excluded = ~np.isfinite(log.y).all(1) | (~np.isfinite(log.u).all(1) & ~is_last)
    if log.cost is not None:
        excluded |= np.isinf(log.cost) | (np.isnan(log.cost) & ~is_last)
    if excluded.any():
        cause = f"with a missing value; the first is at {log.describe_row(int(excluded.argmax()))}"
        if steady:
            log = log.add_note(f"Split the log around {excluded.sum():,} rows {cause}.")
        else:
            excluded = np.isin(log.episode_indices, episodes := np.unique(log.episode_indices[excluded]))
            log = log.add_note(f"Left out {len(episodes):,} of {len(log.lengths):,} episodes {cause}.")
    complete = log.select_rows(~excluded)
    if single_row_count := int((~excluded).sum()) - len(complete.y):
        complete = complete.add_note(f"Left out {single_row_count:,} episodes of a single row.")
    if not complete.lengths.size:
        raise InputError(" ".join(["The log has no episode with two complete rows.", *complete.notes]))
    return complete
