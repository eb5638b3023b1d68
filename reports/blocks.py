"""The blocks of a report, as the template takes them, and the formatting of numbers and lists in them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from reports import exports
from reports.data import group_by
from reports.statistics.comparison import MAX_SEEDS
from reports.statistics.estimates import Estimate


@dataclass(frozen=True)
class Text:
    text: str
    kind: str = "text"
    """`text`, `heading`, `code`, `note` for small print, `opening`, which stays on the page of what follows it, or
    `advice`, in which backticks enclose code."""
    lead: str = ""
    """Opens the paragraph, in bold."""


@dataclass(frozen=True)
class Image:
    name: str
    """The file under `figures/`, without its suffix."""
    caption: str
    kind: str = "figure"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    kind: str = "table"
    name: str = ""
    """The files under `tables/`, without their suffix."""
    split_count: int = 1
    """A long, narrow table is split into this many pieces, which stand side by side in the PDF."""
    best_cells: Sequence[tuple[int, int]] = ()
    """The row and column index of each score that the LaTeX file sets in bold."""

    def mark_best(self, columns: Iterable[int], sign: int = 1, within: Sequence[int] = ()) -> "Table":
        """Return the table with the best number of each column marked, and any that print the same.

        Args:
            columns: The indices of the columns of scores.
            sign: 1 if higher is better, and −1 if lower is.
            within: Only rows that agree in the columns with these indices compete.
        """
        best_cells = list(self.best_cells)
        groups = group_by(enumerate(self.rows), lambda item: tuple(item[1][column] for column in within))
        for column in columns:
            for rows in groups.values():
                cells = {index: cell for index, row in rows if isinstance(cell := row[column], exports.Numeric)}
                best = max(cells.values(), key=lambda cell: sign * cell.values[0], default=None)
                if best and len(cells) > 1 and math.isfinite(best.values[0]):
                    best_cells += [(index, column) for index in cells if cells[index].split()[0] == best.split()[0]]
        return replace(self, best_cells=best_cells)

    def to_text(self) -> str:
        """Return it aligned for a terminal."""
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def to_markdown(self) -> str:
        return exports.to_markdown(self.header, self.rows, self.caption)


@dataclass(frozen=True)
class Terms:
    """Terms with their definitions, in small print."""

    entries: Sequence[tuple[str, str]]
    kind: str = "terms"


@dataclass(frozen=True)
class Page:
    """Blocks that are scaled to fit on the first page, and have it to themselves. It opens the first section."""

    blocks: Sequence[Text | Image | Table | Terms]
    kind: str = "page"


Block = Text | Image | Table | Terms | Page


def format_number(value: float) -> str:
    """Return three significant digits, or all digits before the point."""
    if math.isnan(value):
        return "-"
    return exports.Numeric.create(f"{value:,.0f}" if 99.95 <= abs(value) < 1e7 else f"{value:z.3g}", value)


def format_integer(value: int) -> str:
    return exports.Numeric.create(f"{value:,}", value)


def format_decimals(value: float, places: int = 2) -> str:
    return "-" if math.isnan(value) else exports.Numeric.create(f"{value:z.{places}f}", value)


def format_factor(factor: float) -> str:
    """Return ×4 for 4, and ×1/16 for 0.0625."""
    is_reciprocal = 0 < factor < 1 and (1 / factor).is_integer()
    return exports.Numeric.create(f"×1/{1 / factor:g}" if is_reciprocal else f"×{factor:g}", factor)


def format_range(low: float, high: float) -> str:
    return f"{format_number(low)} to {format_number(high)}"


def format_estimate(estimate: Estimate, formatter: Callable[[float], str] = format_number, suffix: str = "") -> str:
    """Return the value, followed by its interval if it has one."""
    if math.isnan(estimate.value):
        return "-"
    ends = f" ({formatter(estimate.low)} to {formatter(estimate.high)})" if estimate.has_interval else ""
    return exports.Numeric.create(
        formatter(estimate.value) + ends + suffix, estimate.value, estimate.low, estimate.high
    )


def format_seeds_to_decide(seed_count: float) -> str:
    if math.isnan(seed_count):
        return "-"
    return f"over {MAX_SEEDS:,}" if math.isinf(seed_count) else format_integer(int(seed_count))


def format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(words: Iterable[str], max_count: int = 12) -> str:
    """Return the distinct words as in "a, b and c". Those past `max_count` are counted."""
    items = list(dict.fromkeys(words))
    if len(items) > max_count:
        items = [*items[: max_count - 1], f"{len(items) - max_count + 1} more"]
    if len(items) < 2:
        return "".join(items)
    separator = "; " if any(", " in item for item in items) else ", "
    return f"{separator.join(items[:-1])} and {items[-1]}"
