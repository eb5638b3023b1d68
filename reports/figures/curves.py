"""Learning curves: the score against the amount of data, and its average over tasks."""

from collections.abc import Sequence
from itertools import batched, cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from reports.blocks import Image, format_list
from reports.data import HELD_OUT_METRIC, ReportData, group_by
from reports.figures.canvas import MAX_BANDS, Canvas, set_count_ticks, set_log_scale, wrap_label
from reports.figures.marks import describe_curves, draw_curve
from reports.figures.palette import get_colour
from reports.glossary import describe_normalisation
from reports.scores import Series, assign_labels, get_curves, get_references, normalise_scores, split_by

_REFERENCE_NAMES = {"kalman-riccati": "optimum (Kalman and Riccati)", "zero-control": "no control"}
_PUBLISHED = (
    " Published figures are their authors' own, from a full-size agent, and begin where its longer phase of random "
    "actions has ended."
)
_TASKS_PER_FIGURE = 6


def draw_error_curves(canvas: Canvas, scores: pd.DataFrame) -> list[Image]:
    """Return a figure for each plant, with the score and the expected cost."""
    images = []
    for index, members in enumerate(_split_plants(scores), start=1):
        is_held_out = members[0].metric == HELD_OUT_METRIC
        metrics, band = (
            list(dict.fromkeys([members[0].metric, "latent_error" if is_held_out else "cost"])),
            len(members) <= MAX_BANDS,
        )
        with canvas.open_panels(name := f"gap-{index}", len(metrics), height=2.5) as panels:
            for axes, metric in zip(panels, metrics, strict=True):
                _draw_error_panel(axes, canvas, members, metric, band)
        caption = f"The {' and the expected '.join(metrics)} of the controllers learned on {members[0].problem}."
        if is_held_out:
            caption = (
                f"The errors of the predicted rewards and latent states, on data held out of {members[0].problem}."
            )
        images.append(Image(name, f"{caption} Lower is better. {describe_curves(members, band)}"))
    return images


def draw_compact_error_curves(canvas: Canvas, scores: pd.DataFrame) -> list[Image]:
    """Return one figure with the scores on all plants."""
    if not (plants := _split_plants(scores)):
        return []
    band = max(map(len, plants)) <= MAX_BANDS
    with canvas.open_panels(name := "gap-1", len(plants), height=2.0) as panels:
        for axes, members in zip(panels, plants, strict=True):
            _draw_error_panel(axes, canvas, members, members[0].metric, band)
    meaning = describe_curves([series for members in plants for series in members], band)
    return [Image(name, f"The deep agent against the optimum. {meaning}")]


def _split_plants(scores: pd.DataFrame) -> list[list[Series]]:
    return [list(rows.itertuples()) for rows in split_by(scores[scores.metric != "return"], "problem")]


def _draw_error_panel(axes: Axes, canvas: Canvas, members: Sequence[Series], metric: str, band: bool) -> None:
    for series in members:
        if metric in series.curves:
            draw_curve(axes, get_curves(series, metric), metric, series.label, canvas.get_line_style(series), band)
    references = get_references((series.metadata for series in members), metric)
    levels = {name: table.iloc[0, 0] for name, table in references.items()}
    for name, level in levels.items():
        if 0 < level < np.inf:
            line = "-" if name == "kalman-riccati" else (0, (6, 3))
            axes.axhline(level, color="0.25", linewidth=0.8, linestyle=line, gid=_REFERENCE_NAMES.get(name, name))
    optimal, uncontrolled = levels.get("kalman-riccati", 0), levels.get("zero-control", np.inf)
    if metric == "cost" and 0 < optimal < uncontrolled < np.inf:  # one very bad controller would flatten the rest
        ratio = uncontrolled / optimal
        axes.set_ylim(optimal / ratio**0.05, uncontrolled * ratio**0.25)
    axes.set(xlabel=members[0].unit, ylabel=metric, title=wrap_label(members[0].problem, 45))
    set_log_scale(axes, "x")
    set_log_scale(axes, "y")


def draw_return_curves(canvas: Canvas, scores: pd.DataFrame, data: ReportData) -> list[Image]:
    """Return a panel for each task. Runs without a final score are drawn too, so that a study can be monitored."""
    by_problem = group_by(scores[scores.metric == "return"].itertuples(), lambda series: series.problem)
    scored = {(series.config, seed) for members in by_problem.values() for series in members for seed in series.seeds}
    results, labels = data.results, assign_labels(data.metadata)
    pending = results[(results.metric == "return") & (results.status != "finished")]
    unscored = group_by(
        (rows for run, rows in pending.groupby(["config", "seed"]) if run not in scored),
        lambda rows: data.metadata[rows.config.iloc[0]].problem,
    )
    configurations, images = group_by(data.metadata.values(), lambda metadata: metadata.problem), []
    for index, problems in enumerate(batched(by_problem | unscored, _TASKS_PER_FIGURE), start=1):
        band, has_published = max(len(by_problem.get(problem, ())) for problem in problems) <= MAX_BANDS, False
        height = 2.7 if len(problems) == 1 else 2.2
        with canvas.open_panels(name := f"returns-{index}", len(problems), height=height) as panels:
            for axes, problem in zip(panels, problems, strict=True):
                for series in by_problem.get(problem, ()):
                    style = canvas.get_line_style(series)
                    draw_curve(axes, get_curves(series, "return"), "return", series.label, style, band)
                for rows in unscored.get(problem, ()):
                    config = rows.config.iloc[0]
                    colour = get_colour(data.metadata[config].objective)
                    label = f"{labels[config]} (one {rows.status.iloc[0]} seed)"
                    axes.plot(rows.samples, rows.value, "|-", color=colour, lw=0.4, markeredgewidth=0.6, gid=label)
                has_published |= _draw_published(axes, get_references(configurations[problem], "return"))
                axes.set(xlabel=configurations[problem][0].unit, ylabel="return", title=wrap_label(problem, 45))
                set_count_ticks(axes)
        caption = "The return of evaluation episodes during training. Higher is better."
        if members := [series for problem in problems for series in by_problem.get(problem, ())]:
            caption += f" {describe_curves(members, band)}"
        images.append(Image(name, caption + (_PUBLISHED if has_published else "")))
    return images


def _draw_published(axes: Axes, references: dict[str, pd.DataFrame]) -> bool:
    """Draw each published mean up to its first point past our curves. Return whether any was drawn."""
    last_step, is_drawn = axes.dataLim.x1, False
    for (label, curves), marker in zip(references.items(), cycle("+123"), strict=False):
        means = curves.mean()
        if means.index[0] <= last_step:
            means = means.iloc[: np.searchsorted(means.index, last_step) + 1]
            means, is_drawn = means[means.index <= 2 * last_step], True
            axes.plot(means.index, means, f"{marker}--", color="0.15", linewidth=0.8, markeredgewidth=1.2, gid=label)
    return is_drawn


def draw_task_averages(canvas: Canvas, scores: pd.DataFrame) -> list[Image]:
    """Average each label that ran on every task of its group, at the steps and seeds that all those tasks share."""
    images: list[Image] = []
    for group in split_by(scores[scores.metric == "return"], "group"):
        tasks, members, averages = list(group.problem.unique()), list(group.itertuples()), []
        for same in group_by(members, lambda series: series.label).values() if len(tasks) > 1 else ():
            normalised = [normalise_scores(series, get_curves(series, "return")) for series in same]
            by_seed = pd.concat(normalised, join="inner").groupby(level=0)
            complete = by_seed.mean()[by_seed.size() == len(tasks)]
            if len(complete) and len(complete.columns) > 1:
                averages.append((same[0], complete))
        if not averages:
            continue
        band = len(averages) <= MAX_BANDS
        with canvas.open_panels(name := f"average-{len(images) + 1}", 1, height=2.6) as (axes,):
            for series, curves in averages:
                draw_curve(axes, curves, "return", series.label, canvas.get_line_style(series), band)
            axes.set(xlabel=members[0].unit, ylabel="normalised score", title=f"mean of {len(tasks)} tasks")
            set_count_ticks(axes)
        caption = f"The mean over {format_list(tasks)}. The normalised score is {describe_normalisation(members)}."
        images.append(Image(name, f"{caption} {describe_curves(members, band)}"))
    return images
