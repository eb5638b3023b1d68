"""The marks that several figures share: a curve across seeds, an interval with its seeds, and a heat map."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from reports.figures.palette import DIVERGED_MARKER
from reports.scores import Series, is_error
from reports.statistics.estimates import Estimate


def draw_curve(axes: Axes, curves: pd.DataFrame, metric: str, label: str, style: dict[str, Any], band: bool) -> None:
    """Draw the mean return or the median error of a table of seeds by x, and with `band` the range of the seeds."""
    x, values = curves.columns.to_numpy(float), curves.to_numpy()
    centre = np.median(values, axis=0) if is_error(metric) else values.mean(0)
    axes.plot(x, centre, gid=label, markevery=math.ceil(len(x) / 12) or None, **style)
    draw_divergences(axes, x[np.isinf(values).any(0)], style["color"])
    if band:
        highest = values.max(0, where=np.isfinite(values), initial=-np.inf)
        axes.fill_between(x, values.min(0), highest, color=style["color"], alpha=0.13, linewidth=0)


def draw_divergences(axes: Axes, x: Sequence[float] | np.ndarray, colour: str) -> None:
    if len(x):
        options: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False, "markeredgewidth": 1.2}
        axes.plot(x, np.ones(len(x)), DIVERGED_MARKER, color=colour, **options)


def describe_curves(members: Sequence[Series], band: bool) -> str:
    """Return the caption for curves from `draw_curve`."""
    centre, divergence = "means", " A seed that diverged counts with the worst return from then on."
    if is_error(members[0].metric):
        centre, divergence = "medians", " A cross at the top marks a seed that diverged."
    values = (
        value for series in members for curve in series.curves[series.metric].values() for value in curve.values()
    )
    has_diverged = any(series.diverged for series in members) or any(map(math.isinf, values))
    caption = f"Lines are {centre} across seeds{', and bands their range' if band else ''}."
    return caption + divergence if has_diverged else caption


def draw_interval(axes: Axes, row: int, estimate: Estimate, style: dict[str, Any], seeds: Iterable[float] = ()) -> None:
    """Draw an estimate and its interval on a row, with a tick for each of `seeds`."""
    values, colour = list(seeds), style["color"]
    axes.plot([estimate.low, estimate.high], [row, row], color=colour, linewidth=0.9, solid_capstyle="butt")
    ticks = {"color": colour, "markersize": 1.7 * style["markersize"], "alpha": 1 if len(values) <= 12 else 0.3}
    axes.plot(values, [row] * len(values), "|", markeredgewidth=0.6, **ticks)
    axes.plot(estimate.value, row, linestyle="none", **style)


def draw_heatmap(
    axes: Axes, values: np.ndarray, texts: Sequence[Sequence[str]], is_dark: Callable[[float], bool], **colours: Any
) -> None:
    """Draw `values` with the first row on top, and a text in each cell. `colours` are passed to `pcolormesh`."""
    rows, columns = (np.arange(size + 1) - 0.5 for size in values.shape)
    axes.pcolormesh(columns, rows, values, edgecolors="white", linewidth=0.8, **colours)
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if is_dark(value) else "0.1"
        axes.text(column, row, texts[row][column], ha="center", va="center_baseline", color=colour, fontsize=6)
    axes.set_ylim(rows[-1], rows[0])
    axes.tick_params(length=0, pad=2, labelsize=6.5)
    axes.grid(False)
    axes.spines[:].set_visible(False)
