"""A table's clock: which column it is, judged by its values, and whether its steps are even."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter, uniform_filter1d

from lqg.files.tables import Table, normalize_name
from objectives.support.errors import InputError

CLOCK_NAMES = re.compile(r"(t|time|timestamp|datetime|step)([(\[].*[)\]]|s|ms|sec)?")
_NAME_HINTS = re.compile("time|date|stamp|clock|zeit|epoch|millis|elapsed")
_DATE = r"\d{1,4}[-/.](\d{1,2}|[A-Za-z]{3})[-/.]\d{1,4}|.*\b[A-Za-z]{3,9},? (\d{1,2},? )?\d{4}"
_TIME_OF_DAY = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?"
_SECONDS_PER_DAY = 86_400
_MAX_JITTER, _JITTER_ROWS = 0.2, 25
"""A step may differ from the usual one by this fraction in half of the rows, or on average over so many rows."""


def _matches_first_cell(table: Table, index: int, pattern: str) -> bool:
    return bool(table.cells[index].dropna().head(1).astype("str").str.fullmatch(pattern).any())


def _is_date_or_time(table: Table, index: int) -> bool:
    return _matches_first_cell(table, index, f"({_DATE}).*|{_TIME_OF_DAY}")


def parse_times(table: Table, index: int) -> np.ndarray:
    """Numbers as they are, and dates as seconds. A time of day is joined with the table's date column, if any."""
    if (column := table.cells[index]).isna().any():
        raise InputError(f"Line {column.isna().idxmax():,} of '{table.file_name}' has no time. Fill or remove it.")
    if column.dtype.kind in "mM":
        return (column - column.min()).dt.total_seconds().to_numpy()
    if not _is_date_or_time(table, index):
        return table.parse_numbers(index)
    text, readings = column.astype("str").str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True), []
    dates = [i for i in table.cells if _matches_first_cell(table, i, f"({_DATE})( 00:00:00)?")]
    if is_time_of_day := _matches_first_cell(table, index, _TIME_OF_DAY):
        text = (
            (table.cells[dates[0]].astype("str").str.removesuffix(" 00:00:00") if dates else "2000-01-01") + " " + text
        )
    for options in ({"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}):
        with warnings.catch_warnings(action="ignore"):
            stamps = pd.to_datetime(text, errors="coerce", utc=True, **options)
        readings.append((stamps - stamps.min()).dt.total_seconds())
        if "format" in options and stamps.notna().all():
            break
    # The wrong order of day and month turns days into months.
    best = min(readings, key=lambda seconds: (seconds.isna().sum(), seconds.max()))
    if best.isna().any():
        raise InputError(f"{table.describe_cell(best.isna().idxmax(), index)}. Write times as 2025-03-01 14:05:09.")
    times = best.to_numpy()
    is_sorted = is_time_of_day and not dates and (np.abs(np.diff(times)) > _SECONDS_PER_DAY / 2).mean() < 0.1
    return np.unwrap(times, period=_SECONDS_PER_DAY) if is_sorted else times


def _rank_clock(table: Table, index: int, episodes: np.ndarray) -> tuple[int, np.ndarray] | None:
    """How surely a column is the clock, with 0 for the surest, and its times. None if it is not one."""
    name, is_date = normalize_name(table.header[index]), _is_date_or_time(table, index)
    if (value_count := table.cells[index].nunique()) < 2:  # a single value is the sample time
        return None
    if CLOCK_NAMES.fullmatch(name):
        times = parse_times(table, index)
        return 0 if name == "t" else 1 if is_date else 2, times
    is_hinted = is_date or bool(_NAME_HINTS.search(name))
    if is_date and value_count > 0.9 * len(episodes):
        return 1, parse_times(table, index)
    with suppress(InputError):
        times = parse_times(table, index)
        steps = np.diff(times)[np.diff(episodes) == 0]
        if len(steps) < 2:
            return None
        if (steps == 0).mean() > 0.1:  # a coarse date gives only the direction
            return (6, -np.arange(len(times), dtype=float)) if is_date and steps.max() <= 0 > steps.min() else None
        if max((steps > 0).mean(), (steps < 0).mean()) >= 0.9 and len(
            set(zip(episodes, times, strict=True))
        ) > 0.9 * len(times):
            multiples = np.abs(steps) / np.quantile(np.abs(steps), 0.25)
            multiples /= np.median(multiples[multiples < 1.5])
            if is_hinted or (np.abs(multiples - multiples.round().clip(1)) < _MAX_JITTER).mean() >= 0.8:
                is_row_number = (steps == 1).all()
                return 3 if is_hinted else 5 if is_row_number else 4, times
    return None


def find_clock(table: Table, candidates: Sequence[int], episodes: np.ndarray) -> tuple[str, np.ndarray] | None:
    """The name and the times of the clock among the columns `candidates`. Clocks of one rank must agree."""
    ranked = {index: clock for index in candidates if (clock := _rank_clock(table, index, episodes))}
    if not ranked:
        return None
    best_rank = min(rank for rank, _ in ranked.values())
    clocks = [(table.header[index], times) for index, (rank, times) in ranked.items() if rank == best_rank]
    steps = [np.diff(times) / (np.abs(np.diff(times)).mean() + 1e-300) for _, times in clocks]
    if np.ptp(steps, axis=0).max() > 2 * _MAX_JITTER:
        names = ", ".join(name for name, _ in clocks)
        raise InputError(f"'{table.file_name}' has the time columns {names}, which disagree. Choose with `time`.")
    return clocks[0]


def find_gaps(
    file_name: str, times: np.ndarray, is_first: np.ndarray, lines: np.ndarray
) -> tuple[np.ndarray, float, str]:
    """A mask of the rows after a gap, the sample time, and a note. Repeated and uneven steps are errors."""
    steps = np.diff(times, prepend=times[0])
    usual = float(np.median(steps[~is_first])) if (~is_first).any() else 1.0
    if (is_repeated := (steps := np.where(is_first, usual, steps)) <= 0).any() or usual <= 0:
        row = int((is_repeated & ~is_first).argmax())
        raise InputError(
            f"Lines {lines[row - 1]:,} and {lines[row]:,} of '{file_name}' have the same time. Remove one, or tell "
            "episodes apart with a column named episode. If the clock is too coarse, `time=none` takes rows in order."
        )
    # A step that is too long or too short by half is jitter if the rows around it make up for it.
    errors = steps / usual - 1
    lateness = np.pad(median_filter(np.cumsum(errors), 5, mode="nearest"), (2, 1), mode="edge")
    slips = lateness[3:] - lateness[:-3]
    is_gap, is_early = (errors > 0.5) & (slips > 0.5), (errors < -0.5) & (slips < -0.5)
    is_odd = np.abs(errors) > _MAX_JITTER
    has_other_rate = np.abs(uniform_filter1d(np.where(is_gap, 0, errors), _JITTER_ROWS)) > _MAX_JITTER
    if is_early.any() or has_other_rate.any() or is_odd.mean() > 0.5 or is_gap.mean() > 0.1:
        row = int(is_early.argmax() or (is_odd & has_other_rate).argmax() or is_gap.argmax() or is_odd.argmax())
        raise InputError(
            f"The time steps of '{file_name}' are uneven: usually {usual:g}, but {steps[row]:g} before line "
            f"{lines[row]:,}. In all, {is_odd.sum():,} steps differ, and {is_gap.sum():,} are gaps. Record the log at "
            "one sample time without lost rows, or resample it."
        )
    row = int(is_gap.argmax())
    first = f"the first is {steps[row]:g} in place of {usual:g}, before line {lines[row]:,}"
    return is_gap, usual, f"Gaps in time: {is_gap.sum():,}; {first}." if is_gap.any() else ""
