"""The style that all figures share: their size, fonts, axes and legend, with text as text."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import seaborn
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from objectives.support.files import replacing
from reports.data import group_by
from reports.figures.palette import get_dash_style, get_marker_style
from reports.scores import Series

WIDTH = 6.9
MAX_BANDS = 6
"""With more lines than this in a panel, their bands would hide them."""
_MAX_LEGEND_ENTRIES = 48
_MAX_WORD_LENGTH = 48
"""A longer word, such as a path, would leave no space for the plot, so its start is elided."""
_LOG_TICKS = ((5, (1, 1.5, 2, 3, 5, 7)), (30, (1, 2, 5)), (100, (1, 3)))
"""Below each span, the labelled steps within a decade, so that any axis has at least two."""
_STYLE: dict[Any, Any] = {
    **seaborn.axes_style("whitegrid"),
    **seaborn.plotting_context("paper", font_scale=0.85),
    "font.family": "DejaVu Sans",
    "grid.color": "0.92",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.hinting": "none",  # so that the layout measures a label as the PDF draws it
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
}


def _format_tick(value: float, _: Any) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:g}"


def set_log_scale(axes: Axes, which: str) -> None:
    """Make the axis "x" or "y" logarithmic, with plain labels, if it shows a positive value. Call it after drawing."""
    axis = axes.xaxis if which == "x" else axes.yaxis
    if not max(axis.get_data_interval()) > 0 or math.isinf(max(axis.get_data_interval())):
        return
    axes.set(**{f"{which}scale": "log"})
    low, high = axis.get_view_interval()
    steps = next((steps for span, steps in _LOG_TICKS if high < span * low), (1,))
    tick_count = 8 if which == "y" else 6
    locator = ticker.MaxNLocator(5) if high < 2.5 * low else ticker.LogLocator(subs=steps, numticks=tick_count)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ticker.FuncFormatter(_format_tick))
    axis.set_minor_locator(ticker.NullLocator())


def set_count_ticks(axes: Axes, max_count: int = 4) -> None:
    axes.xaxis.set_major_locator(ticker.MaxNLocator(max_count, integer=True))
    axes.xaxis.set_major_formatter(ticker.FuncFormatter(_format_tick))


def wrap_label(label: str, width: int) -> str:
    """Return the label on lines of about `width` characters. A line never breaks inside a word."""
    words = (word if len(word) <= _MAX_WORD_LENGTH else "…" + word[1 - _MAX_WORD_LENGTH :] for word in label.split())
    lines = textwrap.wrap(" ".join(words), width, break_long_words=False, break_on_hyphens=False)
    return "\n".join(lines[:4]) + (" …" if len(lines) > 4 else "")


def count_lines(labels: Iterable[str]) -> int:
    """Return the number of lines in the tallest label."""
    return max(label.count("\n") for label in labels) + 1


class Canvas:
    """Writes a report's figures to `directory/figures`. Each of `members` gets a style of its own."""

    def __init__(self, directory: Path, members: Sequence[Series] = ()) -> None:
        self.directory = directory / "figures"
        self._objectives = list(dict.fromkeys(series.objective for series in members))
        self._dash_indices: dict[tuple[str, str], int] = {}
        for same_setting in group_by(members, lambda series: series.setting).values():
            self._dash_indices |= {key: i for i, key in enumerate(dict.fromkeys(map(_get_dash_key, same_setting)))}

    def get_marker_style(self, series: Series) -> dict[str, Any]:
        return get_marker_style(series.objective, self._objectives)

    def get_line_style(self, series: Series) -> dict[str, Any]:
        return self.get_marker_style(series) | get_dash_style(self._dash_indices[_get_dash_key(series)])

    @contextmanager
    def open_figure(self, name: str, height: float) -> Iterator[Figure]:
        """Yield an empty figure as wide as the page, and save it on exit."""
        with matplotlib.rc_context(_STYLE):
            engine = ConstrainedLayoutEngine()
            yield (figure := Figure((WIDTH, height), layout=engine))
            engine.execute(figure)
            figure.set_layout_engine(None)  # or else saving would draw everything twice
            with replacing(self.directory / f"{name}.pdf") as temporary:
                figure.savefig(temporary, metadata={"CreationDate": None}, dpi=200)

    @contextmanager
    def open_panels(self, name: str, count: int, columns: int = 2, height: float = 2.3) -> Iterator[Sequence[Axes]]:
        """Yield a grid of `count` panels, each `height` inches tall. One legend names their lines that have a `gid`."""
        columns = min(columns, count)
        rows = math.ceil(count / columns)
        with self.open_figure(name, height * rows) as figure:
            grid = figure.subplots(rows, columns, squeeze=False).ravel()
            for unused in grid[count:]:
                unused.remove()
            yield list(grid[:count])
            lines = {str(line.get_gid()): line for axes in grid[:count] for line in axes.get_lines() if line.get_gid()}
            if lines:
                labels = list(lines)[:_MAX_LEGEND_ENTRIES]
                column_count = max(1, min(4, 115 // (10 + max(map(len, labels)))))
                figure.set_figheight(height * rows + 0.15 + 0.16 * math.ceil(len(labels) / column_count))
                title = f"the first {len(labels)} of {len(lines)} lines" if len(labels) < len(lines) else None
                options: dict[str, Any] = {"ncols": column_count, "frameon": False, "handlelength": 4, "title": title}
                handles = [lines[label] for label in labels]
                legend = figure.legend(handles, [""] * len(labels), loc="outside lower center", **options)
                for text, label in zip(legend.get_texts(), labels, strict=True):
                    text.set_text(wrap_label(label, 105))  # `legend` itself would drop a label that starts with _


def _get_dash_key(series: Series) -> tuple[str, str]:
    """Return the setting, and what the label says besides the objective."""
    return series.setting, series.label.removeprefix(series.objective)
