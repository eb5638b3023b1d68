"""A log with one row for each step: what its columns mean, and where its episodes end."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lqg.files.clocks import CLOCK_NAMES, find_clock, find_gaps, parse_times
from lqg.files.tables import HeaderQuery, Table, normalize_name, read_table
from lqg.log import MAX_ROWS, Log
from objectives.support.errors import InputError

_DEFAULT_NAMES = {"outputs": r"(?:y|outputdata)(\d*)", "inputs": r"(?:u|inputdata)(\d*)"}


def tabulate_log(log: Log) -> pd.DataFrame:
    columns = {"episode": log.episode_indices, "t": log.times}
    columns |= dict(zip(log.output_names, log.y.T, strict=True)) | dict(zip(log.input_names, log.u.T, strict=True))
    return pd.DataFrame(columns | ({} if log.cost is None else {"cost": log.cost}))


def _split_lists(names: Sequence[str], header: Sequence[str]) -> list[str]:
    """Commas separate names, unless a name in the normalised `header` contains them."""
    lists = ([name] if normalize_name(name) in header else name.split(",") for name in names)
    return [name.strip() for names in lists for name in names if name.strip()]


def _make_query(names_by_role: dict[str, Sequence[str]]) -> HeaderQuery:
    words = _split_lists([name for names in names_by_role.values() for name in names], [])
    is_by_number = all(names_by_role.values()) and all(word.isdecimal() for word in words)

    def has_role(role: str, header: list[str]) -> bool:
        if not (names := _split_lists(names_by_role[role], header)):
            return any(re.fullmatch(_DEFAULT_NAMES[role], name) for name in header)
        return all(normalize_name(name) in header for name in names if is_by_number or not name.isdecimal())

    outputs, inputs = (", ".join(names) for names in names_by_role.values())
    return HeaderQuery(
        lambda header: all(has_role(role, header) for role in names_by_role),
        f"the outputs {outputs or 'y1, ...'} and the inputs {inputs or 'u1, ...'} (choose your own with `outputs` "
        "and `inputs`, by name or by number from 1)",
        list(map(int, words)) if is_by_number else [],
    )


def _require_column(table: Table, name: str) -> int:
    if (index := table.find_column(name)) is None:
        raise InputError(f"'{table.file_name}' has no column {name}. It has: {', '.join(table.header[:30])}.")
    return index


def _find_channels(table: Table, role: str, names: Sequence[str]) -> list[int]:
    """The indices of the named columns, or of y1, y2, ... in that order."""
    header = list(map(normalize_name, table.header))
    if names := _split_lists(names, header):
        return [_require_column(table, name) for name in names]
    matches = {i: match for i, name in enumerate(header) if (match := re.fullmatch(_DEFAULT_NAMES[role], name))}
    if not matches:
        raise InputError(f"'{table.file_name}' has {', '.join(table.header[:30])}. Choose with `outputs` and `inputs`.")
    numbers, indices = zip(*sorted((int(match[1] or -1), i) for i, match in matches.items()), strict=True)
    if repeated := [header[i] for i in indices if header.count(header[i]) > 1]:
        raise InputError(f"'{table.file_name}' has the column {repeated[0]} more than once. Rename or remove one.")
    if len(numbers) > 1 and (numbers[0] not in (0, 1) or (np.diff(numbers) != 1).any()):
        listed = ", ".join(header[i] for i in indices)
        raise InputError(f"'{table.file_name}' has {listed}, which is not an unbroken series. Choose with `{role}`.")
    return list(indices)


def _parse_episodes(table: Table, index: int) -> np.ndarray:
    """Episodes numbered in the order of their labels, so that the order of the rows does not matter."""
    if (column := table.cells[index]).isna().any():
        raise InputError(f"Line {column.isna().idxmax():,} of '{table.file_name}' has no episode. Fill that column.")
    codes, labels = pd.factorize(column.astype("str"))
    numbers = pd.to_numeric(labels.str.replace(",", "."), errors="coerce")
    return np.unique(labels if numbers.isna().any() else numbers, return_inverse=True)[1][codes]


def read_table_log(path: Path, outputs: Sequence[str], inputs: Sequence[str], time: str, steady: bool) -> Log:
    """The log in the order of its clock, with missing values still in it."""
    names_by_role = {"outputs": outputs, "inputs": inputs}
    table = read_table(path, _make_query(names_by_role), MAX_ROWS)
    y_indices, u_indices = (_find_channels(table, role, names) for role, names in names_by_role.items())
    if len(set(channels := y_indices + u_indices)) < len(channels):
        raise InputError("`outputs` and `inputs` name a column twice.")
    episode, cost = (None if (index := table.find_column(name)) in channels else index for name in ("episode", "cost"))
    used = [index for index in (*channels, episode, cost) if index is not None]
    others = [index for index in range(len(table.header)) if index not in used]
    if (clock_index := _require_column(table, time) if time not in ("", "none") else None) in channels:
        raise InputError("`time` names a column that is also an output or an input.")
    named_clocks = [index for index in others if CLOCK_NAMES.fullmatch(normalize_name(table.header[index]))]
    table = table.select_data_rows(used + named_clocks * (time != "none"))
    if table.cells.empty:
        raise InputError(f"'{path.name}' has a header and no rows.")
    y, u = (np.column_stack([table.parse_numbers(index) for index in indices]) for indices in (y_indices, u_indices))
    if empty := [table.header[index] for index in channels if table.cells[index].isna().all()]:
        raise InputError(f"In '{path.name}', the column {empty[0]} is empty. Leave it out with `outputs` or `inputs`.")
    costs = None if cost is None or table.cells[cost].isna().all() else table.parse_numbers(cost)

    episodes = np.zeros(len(y), int) if episode is None else _parse_episodes(table, episode)
    clock = None if time else find_clock(table, others, episodes)
    clock = clock if clock_index is None else (time, parse_times(table, clock_index))
    times, has_inputs = clock[1] if clock else np.arange(len(y)), ~np.isnan(u).all(1)
    if episode is None and len(np.unique(times)) < len(times):
        episodes = np.append(0, np.cumsum(~has_inputs[:-1]))  # time starts again after each row without inputs
    order, notes = np.lexsort((times, episodes)), list(table.notes)
    y, u, times, lines = y[order], u[order], times[order], table.cells.index.to_numpy()[order]
    is_first = np.append(True, (np.diff(episodes[order]) != 0) | (~has_inputs[order][:-1] & (episode is None)))
    if clock:
        is_gap, sample_time, note = find_gaps(path.name, times, is_first, lines)
        if note:
            notes.append(f"{note} {'The log is split there.' if steady else 'They count as missing values.'}")
        if (np.diff(lines) < 0)[~is_first[1:]].any():
            notes.append(f"Sorted the rows by the column {clock[0]}.")
        if steady:
            is_first |= is_gap
        else:  # an episode that starts later than nearly all others has lost its first rows
            first_times, counts = np.unique(times[is_first], return_counts=True)
            start = first_times[counts.argmax()] if counts.max() > 0.8 * is_first.sum() else np.inf
            y[is_gap | (is_first & (times > start + sample_time / 2))] = np.nan
    y_names, u_names = (tuple(table.header[index] for index in indices) for indices in (y_indices, u_indices))
    lengths = np.diff(np.flatnonzero(np.append(is_first, True)))
    return Log(y, u, None if costs is None else costs[order], lengths, y_names, u_names, tuple(notes), lines)
