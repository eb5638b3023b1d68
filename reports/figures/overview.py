"""Figures of final scores: each variant's score, each contrast, and the distribution over tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from reports.blocks import Image, format_decimals
from reports.contrasts import estimate_variant, get_complete_variants, get_contrast_names
from reports.figures.canvas import MAX_BANDS, Canvas, count_lines, set_log_scale, wrap_label
from reports.figures.marks import draw_heatmap, draw_interval
from reports.figures.palette import DIVERGED_MARKER, GREY
from reports.scores import Series, is_error, normalise_scores
from reports.statistics.aggregates import estimate_profile

MAX_ROWS = 20
_CONTRAST_KEY = (
    "A ratio below 1, or a difference above 0, is better. The t intervals are widened for the number of comparisons, "
    "and one that crosses the line decides nothing."
)


def draw_overview(canvas: Canvas, group: pd.DataFrame, contrasts: pd.DataFrame, name: str) -> Image:
    """Draw one group's scores, and beside them its primary contrasts."""
    variants = dict(list(get_complete_variants(group).items())[:MAX_ROWS])
    primary = list(contrasts[contrasts.primary].itertuples())
    tested = [contrast for contrast in primary if contrast.estimate.has_interval]
    shown = [contrast for contrast in tested if contrast.unit == tested[0].unit][:MAX_ROWS]
    labels = [
        [wrap_label(label, 30) for label in variants],
        [wrap_label(label, 38) for label in _name_contrasts(shown)],
    ]
    with canvas.open_panels(name, 2 if shown else 1, height=max(map(_compute_height, filter(None, labels)))) as panels:
        for axes, row_labels in zip(panels, labels, strict=False):
            _label_rows(axes, row_labels)
        caption = _draw_scores(panels[0], canvas, list(variants.values()))
        if shown:
            _draw_contrasts(panels[1], canvas, shown)
            caption = f"Left: t{caption[1:]} Right: each comparison of final scores. {_CONTRAST_KEY}"
    if len(variants) < group.variant.nunique() or len(shown) < len(primary):
        caption += " Section 3 has the remaining scores and comparisons."
    return Image(name, caption)


def _name_contrasts(contrasts: Sequence[Any]) -> list[str]:
    """Name both sides. The variant gets its full name, unless all contrasts have one reference and factor."""
    is_uniform = len({(contrast.factor, contrast.reference) for contrast in contrasts}) == 1
    names = list(map(get_contrast_names, contrasts))
    return [
        f"{name if is_uniform else contrast.variant} vs {reference}"
        for contrast, (name, reference) in zip(contrasts, names, strict=True)
    ]


def draw_groups(canvas: Canvas, columns: Mapping[str, Mapping[str, Any]]) -> Image:
    """Draw a panel for each group. `columns` maps its title to each objective's contrast, or to why it has none."""
    labels = [wrap_label(name, 42) for name in next(iter(columns.values()))]
    with canvas.open_panels("overview", len(columns), len(columns), _compute_height(labels) + 0.2) as panels:
        for axes, (title, column) in zip(panels, columns.items(), strict=True):
            _label_rows(axes, labels if axes is panels[0] else [""] * len(labels))
            _draw_contrasts(axes, canvas, list(column.values()))
            axes.set_title(title)
    return Image("overview", f"Each objective against the baseline. {_CONTRAST_KEY}")


def _compute_height(labels: Sequence[str]) -> float:
    return 0.65 + len(labels) * (0.05 + 0.11 * count_lines(labels)) + (0.35 if len(labels) < 8 else 0)


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(False, axis="y")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5))


def _draw_scores(axes: Axes, canvas: Canvas, variants: Sequence[Sequence[Series]]) -> str:
    """Return the panel's caption."""
    metric, is_single_task, has_diverged = variants[0][0].metric, len(variants[0]) == 1, False
    for row, tasks in enumerate(variants):
        style = canvas.get_marker_style(tasks[0]) | {"markersize": 4.5}
        runs = tasks[0].finals.values() if is_single_task else np.concatenate(list(map(normalise_scores, tasks)))
        draw_interval(axes, row, estimate_variant(tasks), style, runs)
        if is_single_task and tasks[0].diverged:
            edge: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "clip_on": False, "markeredgewidth": 1.2}
            axes.plot(int(is_error(metric)), row, DIVERGED_MARKER, color=style["color"], **edge)
            has_diverged = True
    if not is_single_task:
        axes.set_xlabel("normalised score")
        return "The interquartile mean of the normalised score, where 1 is best, its 95% interval, and each run."
    axes.set_xlabel(metric)
    if is_error(metric):
        set_log_scale(axes, "x")
    cross = " A cross marks a seed that diverged." if has_diverged else ""
    measure = f"The final {metric} ({'lower' if is_error(metric) else 'higher'} is better)"
    return f"{measure}, a tick for each seed, and a 95% interval that allows for runs that fail to learn.{cross}"


def _draw_contrasts(axes: Axes, canvas: Canvas, rows: Sequence[Any]) -> None:
    """A row is a contrast, or the reason that there is none. The panel takes the unit of the first contrast."""
    first = next(row for row in rows if not isinstance(row, str))
    axes.axvline(1 if first.unit == "ratio" else 0, color="0.25", linewidth=0.8)
    for index, row in enumerate(rows):
        if not isinstance(row, str) and not row.estimate.has_interval:
            row = row.verdict  # a point without an interval would look certain
        if not isinstance(row, str) and row.unit == first.unit:
            draw_interval(axes, index, row.estimate, canvas.get_marker_style(row.series[0]) | {"markersize": 4.5})
            continue
        style: dict[str, Any] = {"ha": "center", "va": "center", "color": GREY, "fontsize": 6.5}
        style |= {"transform": axes.get_yaxis_transform(), "bbox": {"fc": "white", "ec": "none", "pad": 0.5}}
        axes.text(0.5, index, row if isinstance(row, str) else "ran other tasks: see section 3", **style)
    if first.unit == "ratio":
        axes.set_xlabel(f"{first.series[0].metric} ratio")
        set_log_scale(axes, "x")
    else:
        axes.set_xlabel(f"difference in {'return' if first.unit == 'return' else 'normalised score'}")


def draw_profile(canvas: Canvas, variants: Mapping[str, Sequence[Series]], name: str) -> Image:
    """Draw the performance profile. On plants scores cluster near 1, so the axis shows the normalised regret."""
    on_plants, band = is_error(next(iter(variants.values()))[0].metric), len(variants) <= MAX_BANDS
    normalised = {label: list(map(normalise_scores, tasks)) for label, tasks in variants.items()}
    x = thresholds = np.linspace(0, 1, 201)
    if on_plants:
        best = max(scores.max() for tasks in normalised.values() for scores in tasks)
        x = np.geomspace(max(1 - best, 1e-8) / 2, 1, 201)
        thresholds = 1 - x
    with canvas.open_panels(name, 1, height=2.5) as (axes,):
        for label, tasks in normalised.items():
            profile, style = estimate_profile(tasks, thresholds, on_plants), canvas.get_line_style(variants[label][0])
            fraction, low, high = np.array([(point.value, point.low, point.high) for point in profile]).T
            axes.plot(x, fraction, gid=label, markevery=0.12, **style)
            if band:
                axes.fill_between(x, low, high, color=style["color"], alpha=0.13, linewidth=0)
        xlabel = "1 − normalised score" if on_plants else "normalised score"
        axes.set(xlabel=xlabel, ylabel="fraction of runs that are better", ylim=(-0.02, 1.02))
        if on_plants:
            set_log_scale(axes, "x")
    caption = "Performance profile: the fraction of all runs that beat a threshold. A higher curve is better."
    return Image(name, caption + (" Bands are 95% intervals at each threshold." if band else ""))


def draw_score_grid(canvas: Canvas, variants: Mapping[str, Sequence[Series]], name: str) -> Image:
    means = np.array([[normalise_scores(series).mean() for series in tasks] for tasks in variants.values()])
    problems = [wrap_label(series.problem, 30) for series in next(iter(variants.values()))]
    labels = [wrap_label(label, 45) for label in variants]
    with canvas.open_panels(name, 1, height=0.9 + len(labels) * (0.08 + 0.11 * count_lines(labels))) as (axes,):
        texts = [[format_decimals(mean, 3 if len(problems) <= 8 else 2) for mean in row] for row in means]
        draw_heatmap(axes, means, texts, lambda mean: mean > 0.7, cmap="Blues", vmin=0, vmax=1.15)
        axes.set_xticks(range(len(problems)), problems, rotation=25, ha="right")
        axes.set_yticks(range(len(labels)), labels)
    return Image(name, "Each mean normalised score. Darker is better.")
