"""The columns of a file as people save it: text or a spreadsheet with or without a header, Parquet, MAT or NPZ."""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from lqg.files.arrays import read_columns
from objectives.support.errors import InputError

_SEPARATORS = (";", "\t", "|", ",", " ")
"""The comma comes late, since it may be a decimal mark or part of a name."""
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
"""A table of numbers has too few letters to tell more of them apart."""
_MAX_HEADER_LINE, _MAX_EXTRA_CELLS, _SAMPLE_ROWS = 200, 8, 2000
_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "null", "NULL", "None", "#N/A", "-"]
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+−]?\d+)?")
_NUMBER_BY_MARK = {
    mark: rf"[-+]?((\d+|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|[-+]?[iI]nf"
    for mark, group in (".,", ",.")
}
"""By the decimal mark. The other mark, a space or an apostrophe may group thousands."""


def normalize_name(name: str) -> str:
    """A column's name without letter case, and without the spaces, underscores and hyphens that people vary."""
    return re.sub(r"[\s_\-]+", "", name).casefold()


@dataclass(frozen=True)
class HeaderQuery:
    matches: Callable[[list[str]], bool]
    """Whether a row's normalised names are the header."""
    description: str
    column_numbers: Sequence[int] = ()
    """From 1, if the user chose the columns by number alone. The file then needs no header."""


@dataclass(frozen=True)
class Table:
    file_name: str
    header: list[str]
    cells: pd.DataFrame
    """Indexed by line number and by column index. The cells of a text file are strings."""
    separator: str = ","
    notes: tuple[str, ...] = ()

    def find_column(self, name: str) -> int | None:
        """The index of the column with this name or, failing that, with this number from 1."""
        indices = [i for i, other in enumerate(self.header) if normalize_name(other) == normalize_name(name)]
        if len(indices) > 1 and len(indices := [i for i in indices if self.header[i] == name] or indices) > 1:
            raise InputError(f"'{self.file_name}' has the column {name} more than once. Rename or remove one.")
        if not indices and name.isdecimal() and 1 <= int(name) <= len(self.header):
            return int(name) - 1
        return indices[0] if indices else None

    def select_data_rows(self, indices: Sequence[int]) -> "Table":
        """Without the rows that, in these columns, are empty, hold units, or repeat the header after a restart."""
        cells = self.cells[self.cells[list(indices)].notna().any(axis=1)]
        first_row = cells[list(indices)].head(1).astype("str").stack()
        if not first_row.str.contains(r"^[-+−]?[.,]?\d+$|\d[-/.,: 'eE][-+]?\d|^(?i:true|false)$").any():
            cells = cells.iloc[1:]
        return replace(self, cells=cells[~np.all([cells[i].eq(self.header[i]) for i in indices], axis=0)])

    def parse_numbers(self, index: int) -> np.ndarray:
        """A column as numbers, with NaN for an empty cell. Other text, or an ambiguous number, is an error."""
        if (column := self.cells[index]).dtype.kind in "fiub":
            return column.to_numpy(float, na_value=np.nan)
        text = _normalize_numbers(column)
        is_valid = {mark: text.str.fullmatch(pattern) for mark, pattern in _NUMBER_BY_MARK.items()}
        marks = [mark for mark, matches in is_valid.items() if matches.all()]
        if not marks:
            line = max(is_valid.values(), key=np.sum).idxmin()
            problem = "is not a number in that column's format. Remove units and rows of text."
            raise InputError(f"{self.describe_cell(line, index)}, which {problem}")
        mark = marks[0] if len(marks) == 1 else self._resolve_decimal_mark(text, index)
        digits = text.str.replace(f"[{'.,'.replace(mark, '')} ']", "", regex=True).str.replace(",", ".")
        return digits.astype(float).reindex(column.index).to_numpy()

    def describe_cell(self, line: int, index: int) -> str:
        return f"Line {line:,} of '{self.file_name}' has '{self.cells[index][line]}' in the column {self.header[index]}"

    @cached_property
    def _proven_decimal_marks(self) -> set[str]:
        """Those that some column's numbers need."""
        marks = set()
        for _, column in self.cells.head(_SAMPLE_ROWS).select_dtypes(exclude="number").items():
            text = _normalize_numbers(column)
            if (
                len(valid := [mark for mark, pattern in _NUMBER_BY_MARK.items() if text.str.fullmatch(pattern).all()])
                == 1
            ):
                marks.update(valid)
        return marks

    def _resolve_decimal_mark(self, text: pd.Series, index: int) -> str:
        """For a column that is valid with either mark: each of its marks is followed by exactly three digits."""
        if not (is_marked := text.str.contains("[.,]")).any():
            return "."
        mark, other = ".," if "." in text[line := is_marked.idxmax()] else ",."
        has_hundreds, proven = text.str.fullmatch(r"[-+]?[1-9]\d\d").any(), self._proven_decimal_marks
        is_customary = mark == "." or self.separator == ";"
        if mark in proven or (mark, self.separator) == (".", ",") or (is_customary and not (proven or has_hundreds)):
            return mark
        if other in proven and (has_hundreds or mark == ","):
            return other
        raise InputError(
            f"{self.describe_cell(line, index)}, which could be {text[line].replace(mark, '')} or "
            f"{text[line].replace(mark, '.')}. Save the file without thousands separators and with decimal points, "
            "with commas between the values."
        )


def _normalize_numbers(column: pd.Series) -> pd.Series:
    text = column.dropna().astype("str").str.replace("−", "-").str.replace("[\u00a0\u202f]", " ", regex=True)
    return text.str.replace("(?i)^true$", "1", regex=True).str.replace("(?i)^false$", "0", regex=True)


def read_table(path: Path, query: HeaderQuery, max_rows: int) -> Table:
    suffix = path.suffix.lower()
    if suffix not in (".mat", ".npz", ".parquet", ".xlsx"):
        if (decoded := from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS).best()) is None:
            raise InputError(f"'{path.name}' is not a text file. Save it as CSV.")
        return _parse_text(path.name, str(decoded), query, max_rows)
    try:
        if suffix == ".xlsx":
            return _read_workbook(path, query, max_rows)
        frame = pd.read_parquet(path) if suffix == ".parquet" else pd.DataFrame(read_columns(path))
    except InputError:
        raise
    except (ValueError, KeyError, OSError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read '{path}' as {suffix[1:].upper()}: {error}") from error
    _check_row_count(path.name, len(frame), max_rows)
    if frame.index.name or not isinstance(frame.index, pd.RangeIndex):  # last, so that columns keep their numbers
        frame = pd.concat([frame.reset_index(drop=True), frame.index.to_frame(index=False)], axis=1)
    cells = frame.set_axis(range(1, len(frame) + 1)).set_axis(range(frame.shape[1]), axis=1)
    return Table(path.name, list(map(str, frame.columns)), cells)


def _check_row_count(file_name: str, row_count: int, max_rows: int) -> None:
    if row_count > max_rows:
        raise InputError(f"'{file_name}' has {row_count:,} rows, past the limit of {max_rows:,}.")


def _read_workbook(path: Path, query: HeaderQuery, max_rows: int) -> Table:
    """The one sheet that has the header."""
    tables, errors = {}, []
    for name, sheet in pd.read_excel(path, sheet_name=None, header=None, dtype=object, engine="openpyxl").items():
        try:
            tables[name] = _parse_text(path.name, sheet.to_csv(header=False, index=False), query, max_rows)
        except InputError as error:
            errors.append(error)
    if len(tables) > 1:
        raise InputError(f"'{path.name}' has such columns on the sheets {', '.join(tables)}. Save one by itself.")
    if not tables:
        raise errors[0]
    return tables.popitem()[1]


def _split_line(line: str, separator: str) -> list[str]:
    line = re.sub(r"^(#+|%+ ) *", "", line.strip(" \n")[:100_000])  # a header may be written as a comment
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _find_first_numbers(lines: list[str], column_numbers: Sequence[int]) -> tuple[int, str] | None:
    """The index of the first of two consecutive lines that have numbers in these columns, and their separator."""
    filled = [i for i, line in enumerate(lines) if line.strip("".join(_SEPARATORS) + "\n") and line[0] not in "#%"]
    for (first, second), separator in itertools.product(itertools.pairwise(filled), _SEPARATORS):
        rows = [_split_line(lines[i], separator) for i in (first, second)]
        if all(len(row) >= max(column_numbers) for row in rows):
            cells = [row[number - 1] for row in rows for number in column_numbers]
            is_numeric = all(_NUMBER.fullmatch(cell) for cell in cells if cell not in _MISSING)
            if is_numeric and any(map(_NUMBER.fullmatch, cells[: len(column_numbers)])):
                return first, separator
    return None


def _find_header(file_name: str, lines: list[str], query: HeaderQuery) -> tuple[list[str], int, str]:
    """The column names, the index of the line after them, and the separator."""
    numbers, widest = query.column_numbers, list[str]()
    if numbers and min(numbers) > 0 and (start := _find_first_numbers(lines, numbers)):
        (first, separator), row = start, _split_line(lines[start[0]], start[1])
        filled = [cell for cell in row if cell]
        # Columns may be named 0, 1, ... or 1, 2, ..., and those are names like any other.
        counts_up = any(filled == [str(base + i) for i in range(len(filled))] for base in (0, 1))
        if not (counts_up and set(map(str, numbers)) <= set(filled)):
            width = max(i for i, cell in enumerate(row) if cell) + 1
            above = [cells for line in lines[:first] if any(cells := _split_line(line, separator))][-2:]
            max_width = len(row) + (separator != " ")
            headers = [cells for cells in above if width <= len(cells) <= max_width and all(cells[1:width])]
            names = headers[0] if headers else [""] * len(row)  # the second of two headers holds units
            return [name or f"column {i + 1}" for i, name in enumerate(names)], first, separator
    for (index, line), separator in itertools.product(enumerate(lines), _SEPARATORS):
        if query.matches(list(map(normalize_name, names := _split_line(line, separator)))):
            return names, index + 1, separator
        widest = max(widest, names, key=len) if separator != " " else widest
    seen = f" Its widest row reads: {', '.join(widest[:30])}." if widest else ""
    if numbers:
        raise InputError(f"'{file_name}' has no rows with numbers in the columns {numbers}, counted from 1.{seen}")
    raise InputError(f"'{file_name}' has no header row with {query.description}.{seen}")


def _is_last_line_truncated(text: str, separator: str) -> bool:
    """Whether it lacks a line end, and has fewer cells, or a last cell with fewer digits, than the 20 before it."""
    *previous, last = (_split_line(line.rstrip(separator), separator) for line in text[-100_000:].split("\n")[-21:])
    sizes = [(len(row), len(re.sub(r"^[^.,]*", "", row[-1]))) for row in (*previous, last) if row]
    if not last or len(sizes) < 2 or text.endswith(separator):
        return False
    return sizes[-1] < min(sizes[:-1]) if len(sizes) > 20 else sizes[-1][0] < min(sizes[:-1])[0]


def _parse_text(file_name: str, text: str, query: HeaderQuery, max_rows: int) -> Table:
    text = io.StringIO(text, newline=None).read()
    _check_row_count(file_name, text.count("\n"), max_rows)
    lines = text[:1_000_000].split("\n")[:_MAX_HEADER_LINE]
    header, first_index, separator = _find_header(file_name, lines, query)
    body, notes, width = "".join(text.split("\n", first_index)[first_index:]), [], len(header)
    if _is_last_line_truncated(body, separator):
        body = body.rpartition("\n")[0]
        notes.append("Left out the last line, which is cut short.")
    try:
        cells = pd.read_csv(
            io.BytesIO(re.sub(r"(?m)^# .*", "", body).encode()),
            sep=separator,
            header=None,
            names=range(width + _MAX_EXTRA_CELLS),
            index_col=False,
            dtype="str",
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"Cannot read the rows of '{file_name}': {error}") from None
    cells.index += first_index + 1
    cells = cells.apply(lambda column: column.str.strip())
    cell_counts = (cells != "").sum(axis=1)
    cells = cells.mask(cells.isin(_MISSING))
    if (is_long := cells.loc[:, width:].notna().any(axis=1)).any():
        raise InputError(
            f"Line {is_long.idxmax():,} of '{file_name}' has more values than the header or first row. If commas are "
            "both separator and decimal mark, save it with semicolons."
        )
    if separator == " " and (is_short := cell_counts.between(1, width - 1) & cells[0].str.match(r"[-+−.\d]")).any():
        raise InputError(
            f"Line {is_short.idxmax():,} of '{file_name}' has {cell_counts[is_short.idxmax()]} values for {width} "
            "columns, and spaces do not show which is missing. Write NaN there, or separate the values with commas."
        )
    return Table(file_name, header, cells.loc[:, : width - 1], separator, tuple(notes))
