"""The noisy-TV figure: what each objective kept beside theory's prediction, above the score against the loudness.

Each function takes grids from `reports.layouts.noisy_tv.experiments`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from reports.blocks import Image, format_decimals
from reports.figures.canvas import Canvas, set_log_scale, wrap_label
from reports.figures.marks import draw_divergences, draw_heatmap
from reports.figures.palette import get_dash_style
from reports.scores import MAX_RETURN, compute_median, is_error, split_by

_PART_LABELS = {
    "both": "controlled,\nin the cost",
    "controllable": "controlled\nonly",
    "relevant": "in the cost\nonly",
    "tv": "TV",
    "task": "the task's state",
}
_PREDICTIONS = {1: "kept", 0: "dropped", None: "either", "": "no theory"}
_HEADER_HEIGHT, _ROW_HEIGHT, _SCORES_HEIGHT, _PAGE_HEIGHT = 0.7, 0.135, 1.3, 7.4
"""In inches."""


def draw_experiments(canvas: Canvas, grids: Sequence[pd.DataFrame], name: str) -> Image:
    raw_grids = [grid[~grid.standardised] for grid in grids]
    heights = [_HEADER_HEIGHT + _ROW_HEIGHT * grid.row_label.nunique() for grid in raw_grids]
    totals = [height + _SCORES_HEIGHT for height in heights]
    with canvas.open_figure(name, min(_PAGE_HEIGHT, 1.3 * sum(totals))) as figure:
        parts = figure.subfigures(len(grids), squeeze=False, height_ratios=totals)[:, 0]
        for grid, part, height in zip(raw_grids, parts, heights, strict=True):
            above, below = part.subfigures(2, squeeze=False, height_ratios=(height, _SCORES_HEIGHT))[:, 0]
            _draw_probes(above, grid)
            _draw_score_panels(below, canvas, grid)
    has_diverged = any(grid.diverged[grid.metric != "return"].any() for grid in grids)
    return Image(
        name,
        "Above: what linear theory says that each objective keeps with a large latent size, and what it kept at the "
        "greatest loudness: the held-out R² of a linear probe, as the mean across seeds. Below: the score against "
        "loudness, as the median across seeds and a tick for each."
        + (" A cross marks a seed that diverged." if has_diverged else ""),
    )


def draw_standardised_targets(canvas: Canvas, grid: pd.DataFrame, name: str) -> list[Image]:
    if not grid.standardised.any():
        return []
    latent = grid.latent.min()
    shown = grid[(grid.latent == latent) & grid.learner.isin(grid.learner[grid.standardised])]
    with canvas.open_panels(name, 2, height=2.1) as panels:
        panels[1].sharey(panels[0])
        for axes, standardised in zip(panels, (False, True), strict=True):
            _draw_scores(axes, canvas, shown[shown.standardised == standardised], grid)
            axes.set_title(f"{'standardised' if standardised else 'raw'} targets, {latent} latents")
    caption = (
        f"{grid.title.iloc[0]}. Loudness is a choice of units: the same learners with reconstruction targets as they "
        "are measured, and with each sensor scaled to unit variance."
    )
    return [Image(name, caption)]


def _draw_probes(figure: SubFigure, grid: pd.DataFrame) -> None:
    """A plant is probed block by block, and a task's own state as a whole."""
    parts = ["both", "controllable", "relevant", "tv"] if grid.metadata.iloc[0].on_plant else ["task", "tv"]
    theory = {series.row_label: series.metadata.predicted_probes for series in grid.itertuples()}
    latents, max_std = sorted(set(grid.latent)), grid.distractor_std.max()
    figure.suptitle(grid.title.iloc[0], x=0.005, ha="left", fontweight="bold", fontsize=8.5)
    panels = figure.subplots(1, 1 + len(latents), sharey=True)

    def draw(axes: Axes, title: str, values: np.ndarray, texts: list[list[str]]) -> None:
        draw_heatmap(axes, values, texts, lambda value: value > 0.55, cmap="Blues", vmin=-0.08, vmax=1.15)
        axes.set_xticks(range(len(parts)), [_PART_LABELS[part] for part in parts], fontsize=5.5)
        axes.set_title(title, fontsize=7, pad=2)

    predicted = np.array([[row.get(part) for part in parts] for row in theory.values()], float)
    draw(panels[0], "theory", predicted, [[_PREDICTIONS[row.get(p, "")] for p in parts] for row in theory.values()])
    panels[0].set_yticks(range(len(theory)), [wrap_label(label, 40) for label in theory])
    for latent, axes in zip(latents, panels[1:], strict=True):
        probes = grid[(grid.latent == latent) & (grid.distractor_std == max_std)].set_index("row_label").probes
        seeds = [[list(probes.get(label, {}).get(part, {}).values()) for part in parts] for label in theory]
        means = np.array([[np.mean(values or np.nan) for values in row] for row in seeds])
        texts = [list(map(format_decimals, row)) for row in means]
        draw(axes, f"kept by {latent} latents at loudness {max_std:g}", means, texts)


def _draw_score_panels(figure: SubFigure, canvas: Canvas, grid: pd.DataFrame) -> None:
    latents = sorted(set(grid.latent))
    legend, *panels = figure.subplots(1, 1 + len(latents), width_ratios=(1.15, *[1] * len(latents)))
    for latent, axes in zip(latents, panels, strict=True):
        axes.sharey(panels[0])
        _draw_scores(axes, canvas, grid[grid.latent == latent], grid)
        axes.text(0.03, 0.96, f"{latent} latents", transform=axes.transAxes, va="top", fontsize=6.5)
    lines = {line.get_gid(): line for axes in panels for line in axes.get_lines() if line.get_gid()}
    legend.legend(lines.values(), lines, loc="center", frameon=False, handlelength=2.6, fontsize=6.5, labelspacing=0.25)
    legend.set_axis_off()


def _draw_scores(axes: Axes, canvas: Canvas, rows: pd.DataFrame, grid: pd.DataFrame) -> None:
    """Draw a line for each learner of `rows`, in a style that is unique within `grid`."""
    methods = list(dict.fromkeys([*grid.method[grid.is_main_method], *grid.method]))
    for learner in split_by(rows, "learner"):
        cells = list(learner.sort_values("distractor_std").itertuples())
        first, x = cells[0], [series.distractor_std for series in cells]
        parametrisations = list(grid.objective_label[grid.objective == first.objective].unique())
        index = methods.index(first.method) + len(methods) * parametrisations.index(first.objective_label)
        style = canvas.get_marker_style(first) | get_dash_style(index)
        style["markersize"] = 3
        medians = [compute_median(series.finals.values()) for series in cells]
        axes.plot(x, medians, gid=first.row_label.removesuffix(", standardised"), **style)
        ticks = np.array([(series.distractor_std, value) for series in cells for value in series.finals.values()])
        axes.plot(*ticks.T, "_", color=style["color"], markersize=4, markeredgewidth=0.6)
        draw_divergences(axes, ticks[np.isinf(ticks[:, 1]), 0], style["color"])
    stds, metric = sorted(set(grid.distractor_std)), grid.metric.iloc[0]
    axes.set(xlabel="loudness", ylabel=metric)
    axes.set_xticks(stds, [f"{std:g}" for std in stds])
    axes.xaxis.labelpad = axes.yaxis.labelpad = 1
    axes.tick_params(length=0, pad=2)
    if is_error(metric):
        axes.margins(y=0.2)
        set_log_scale(axes, "y")
    else:
        axes.set_ylim(0, 1.15 * MAX_RETURN)
