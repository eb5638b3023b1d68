"""The scorecard's figure, and each challenge's own. `cells` are from `reports.layouts.scorecard.cells`."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from objectives.distractors import PART
from reports.blocks import Image, format_factor
from reports.data import TUNED, UNTUNABLE, UNTUNED
from reports.figures.canvas import Canvas, count_lines, wrap_label
from reports.figures.marks import draw_heatmap, draw_interval
from reports.figures.palette import GREY, get_colour
from reports.scores import Series, split_by
from reports.statistics.comparison import BETTER, MIN_SEEDS

PASS_MARK = 0.8
"""An objective passes a challenge if its mean score is at least this."""
_UNDECIDED_RULE = f"the t interval of the mean holds the pass mark, or it has fewer than {MIN_SEEDS} independent runs"
UNDECIDED_MEANING = f"A cell is undecided if {_UNDECIDED_RULE}."
_MAX_TUNING_PANELS = 15
_ROW_HEIGHT = 0.19
"""In inches."""
_COLOURS = [(0, "#a8430a"), (0.45, "#f0a35e"), (PASS_MARK - 1e-3, "#fdebd3"), (PASS_MARK, "#dcebf6"), (1, "#8fbfe0")]
_SCORE_COLOURMAP = LinearSegmentedColormap.from_list("scores", _COLOURS, 1000).with_extremes(over="0.88")
_THEORY = "theory"
PART_LABELS = {"task": "task", PART: "distr.", "goal": "goal"}


def format_weight(cell: Series) -> str:
    """Return the factor on the cell's weight, or that it was not tuned."""
    if cell.tuning == UNTUNABLE:
        return "-"
    factor = "by task" if np.isnan(cell.weight_factor) else format_factor(cell.weight_factor)
    return factor if cell.tuning == TUNED else UNTUNED if cell.weight_factor == 1 else f"{factor}, {UNTUNED}"


def list_scores(cell: Series) -> list[float]:
    return [score for scores in cell.strata for score in scores.values()]


def _draw_scores(axes: Axes, means: np.ndarray, is_undecided: np.ndarray | bool = False, size: float = 6) -> None:
    """Draw a table of scores in percent, in a font of `size` points."""
    means = np.where(means < PASS_MARK, means.clip(max=PASS_MARK - 0.01), means)  # never round up to a pass
    colours, texts = np.where(is_undecided, 2, means), _to_percent(means)
    draw_heatmap(axes, colours, texts, lambda mean: mean < 0.25, cmap=_SCORE_COLOURMAP, vmin=0, vmax=1)
    for text in axes.texts:
        text.set_fontsize(size if len(text.get_text()) < 3 or size >= 6 else size - 1)  # or it would touch the next


def _draw_card(
    axes: Axes,
    card: pd.DataFrame,
    objectives: Sequence[str],
    columns: Sequence[str],
    detected: pd.DataFrame,
    size: float,
) -> None:
    table = card.pivot(index="objective_label", columns="challenge", values=["score", "is_decided"])
    means, decided = (
        table[name].reindex(index=objectives, columns=columns).to_numpy(float) for name in table.columns.unique(0)
    )
    _draw_scores(axes, means, decided == 0, size)
    for difference in detected[(detected.card == card.card.iloc[0]) & detected.objective.isin(objectives)].itertuples():
        row, column = objectives.index(difference.objective), columns.index(difference.challenge)
        is_dark = means[row, column] < 0.25 and decided[row, column]
        mark, colour = "▲" if difference.verdict == BETTER else "▼", "w" if is_dark else "0.1"
        axes.text(column + 0.44, row - 0.45, mark, ha="right", va="top", fontsize=0.75 * size, color=colour)


def _label_columns(axes: Axes, labels: Sequence[str], **style: Any) -> None:
    axes.xaxis.tick_top()
    axes.set_xticks(range(len(labels)), labels, **style)
    axes.tick_params(length=0)


def _describe_marks(detected: pd.DataFrame, baseline: str) -> str:
    caption = (
        f"Mean scores across seeds, in percent. Blue passes, with at least {100 * PASS_MARK:.0f}, and orange fails. "
    )
    caption += f"Grey is undecided: {_UNDECIDED_RULE}."
    return caption + (f" ▲ and ▼ mark what is detectably better and worse than {baseline}." if len(detected) else "")


def draw_summary(
    canvas: Canvas, rows: pd.DataFrame, challenges: Sequence[str], detected: pd.DataFrame, baseline: str, name: str
) -> Image:
    """Draw a few rows of each card, one card above the other. `rows` are cells with the further column `role`."""
    cards, labels = split_by(rows, "card"), dict(zip(*_label_objectives(rows), strict=True))
    row_counts = [card.objective_label.nunique() for card in cards]
    row_height = 0.125 * (1 + count_lines(labels.values()))
    with canvas.open_figure(name, 0.42 * len(cards) + row_height * sum(row_counts)) as figure:
        for card, axes in zip(
            cards, figure.subplots(len(cards), squeeze=False, height_ratios=row_counts)[:, 0], strict=True
        ):
            firsts = list(card.drop_duplicates("objective_label").itertuples())
            _draw_card(axes, card, [cell.objective_label for cell in firsts], challenges, detected, size=8)
            _label_columns(axes, challenges, fontsize=7)
            texts = [labels[cell.objective_label] + (f"\n({cell.role})" if cell.role else "") for cell in firsts]
            axes.set_yticks(range(len(firsts)), texts, fontsize=7)
            for index, (label, cell) in enumerate(zip(axes.get_yticklabels(), firsts, strict=True)):
                label.set_fontweight("normal" if cell.stored else "bold")
                axes.text(
                    1.01, index, format_weight(cell), transform=axes.get_yaxis_transform(), va="center", fontsize=7
                )
            axes.annotate("weight", (1.01, 1), (0, 2), "axes fraction", "offset points", va="bottom", fontsize=7)
            axes.set_title(wrap_label(card.card.iloc[0], 70), fontweight="bold", fontsize=8.5, loc="left")
    terms = (
        " The top built-in objective is the one with the highest worst case. The weight is the factor on the "
        "objective's own losses. The full grid follows this page."
    )
    return Image(name, _describe_marks(detected, baseline) + terms)


def draw_scorecard(
    canvas: Canvas, cells: pd.DataFrame, challenges: Sequence[str], detected: pd.DataFrame, baseline: str, name: str
) -> Image:
    """Draw a heat map for theory and for each card. `detected` are the detected differences from the baseline."""
    cards, objectives, labels = split_by(cells, "card"), *_label_objectives(cells)
    predictions = cards[0].dropna(subset="predicted_score")
    predictions = predictions.assign(card=_THEORY, score=predictions.predicted_score, is_decided=True)
    panels = [predictions] * bool(len(predictions)) + cards
    height = 1.0 + len(labels) * max(1.15 * _ROW_HEIGHT, 0.1 * count_lines(labels))
    with canvas.open_figure(name, height) as figure:
        for card, axes in zip(panels, figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], strict=True):
            title = card.card.iloc[0]
            columns = [name for name in challenges if title != _THEORY or name in set(card.challenge)]
            _draw_card(axes, card, objectives, columns, detected, size=5.8 if len(panels) > 3 else 6)
            _label_columns(axes, columns, rotation=60, ha="left", rotation_mode="anchor")
            tuning = {TUNED, UNTUNED} & set(card.tuning if title != _THEORY else ())
            subtitle = "".join(f"\n{state}" for state in (["partly tuned"] if len(tuning) > 1 else tuning))
            axes.set_title(wrap_label(title, 100 // len(panels)) + subtitle, fontweight="bold", fontsize=8.5)
            _label_rows(axes, cells)
        figure.align_titles()
    caption = _describe_marks(detected, baseline) + " A blank was not run."
    if len(predictions):
        plants = cards[0].card.iloc[0] if cards[0].metadata.iloc[0].on_plant else "lqg"
        caption += f" Theory is a pure objective's exact score with unlimited data, on the plants of {plants}."
    if 0 < cells.objective_label[~cells.stored].nunique() < len(objectives):
        caption += " Objectives in bold were trained for this report, and the others are stored results."
    return Image(name, caption)


def draw_tuning(canvas: Canvas, trials: pd.DataFrame, challenges: Sequence[str], name: str) -> Image:
    """Draw each objective's tuning scores by factor and challenge. `trials` are one card's, from `build_trials`."""
    objectives, labels = (items[:_MAX_TUNING_PANELS] for items in _label_objectives(trials))
    with canvas.open_panels(name, len(objectives), columns=3, height=1.7) as panels:
        for objective, label, axes in zip(objectives, labels, panels, strict=True):
            own = trials[trials.objective_label == objective]
            means = own.pivot_table(index="factor", columns="challenge", values="score").reindex(columns=challenges)
            _draw_scores(axes, means.to_numpy(float), size=5.8)
            _label_columns(axes, challenges, rotation=60, ha="left", rotation_mode="anchor")
            axes.set_yticks(range(len(means)), map(format_factor, means.index))
            for tick, factor in zip(axes.get_yticklabels(), means.index, strict=True):
                tick.set_fontweight("bold" if factor == own.chosen_factor.iloc[0] else "normal")
            axes.set_title(label, fontweight="bold", fontsize=8)
    caption = "The mean score of the tuning runs in each challenge, in percent. The chosen factor is in bold."
    return Image(name, f"{trials.card.iloc[0]}: {caption}")


def draw_challenge(canvas: Canvas, cells: pd.DataFrame, name: str) -> None:
    """Draw each card's scores in one challenge, beside the probes."""
    cards, objectives, labels = split_by(cells, "card"), *_label_objectives(cells)
    with canvas.open_figure(name, 0.55 + len(labels) * max(0.8 * _ROW_HEIGHT, 0.1 * count_lines(labels))) as figure:
        panels = figure.subplots(1, 2 * len(cards), sharey=True, width_ratios=[2.3, 1] * len(cards))
        for card, score_axes, probe_axes in zip(cards, panels[::2], panels[1::2], strict=True):
            score_axes.axvline(PASS_MARK, color=GREY, linewidth=0.6, linestyle="--")
            probes: list[dict[str, float]] = [{}] * len(objectives)
            for cell in card.itertuples():
                row = objectives.index(cell.objective_label)
                style = {"color": get_colour(cell.objective), "marker": "o", "markersize": 2.8}
                draw_interval(score_axes, row, cell.estimate, style, list_scores(cell))
                probes[row] = cell.probes
            score_axes.set_xlim(-0.04, 1.04)
            score_axes.set_xticks([0, 0.5, 1], ["0", "score", "1"])
            score_axes.tick_params(length=0, pad=2, labelsize=6.5)
            score_axes.set_title(wrap_label(card.card.iloc[0], 26), fontweight="bold", fontsize=8, pad=2)
            parts = [part for part in PART_LABELS if any(part in row for row in probes)] or ["task"]
            means = np.array([[row.get(part, np.nan) for part in parts] for row in probes]).clip(0, 1)
            draw_heatmap(
                probe_axes, means, _to_percent(means), lambda mean: mean > 0.6, cmap="Greys", vmin=0, vmax=1.25
            )
            probe_axes.set_xticks(range(len(parts)), [PART_LABELS[part] for part in parts], fontsize=6)
            probe_axes.set_title("kept", fontsize=7, pad=2)
        _label_rows(panels[0], cells)


def _to_percent(fractions: np.ndarray) -> list[list[str]]:
    return [["" if np.isnan(fraction) else f"{100 * fraction:.0f}" for fraction in row] for row in fractions]


def _label_objectives(cells: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return the objectives in order, and their labels: without a file's directory, unless that makes two equal."""
    objectives = list(cells.sort_values("objective_index").objective_label.unique())
    short = [re.sub(r"^[^(]*[/\\]", "", name) for name in objectives]
    return objectives, [wrap_label(name, 26) for name in (short if len(set(short)) == len(short) else objectives)]


def _label_rows(axes: Axes, cells: pd.DataFrame) -> None:
    objectives, labels = _label_objectives(cells)
    axes.set_yticks(range(len(labels)), labels)
    trained = set(cells.objective_label[~cells.stored])
    for label, objective in zip(axes.get_yticklabels(), objectives, strict=False):
        label.set_fontweight("bold" if objective in trained else "normal")
