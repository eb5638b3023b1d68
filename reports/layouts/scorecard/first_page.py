"""The scorecard's first page: the user's objectives beside the baseline and the best built-in objective."""

from collections.abc import Sequence

import pandas as pd

from reports.blocks import Block, Page, Table, Terms, Text, format_list
from reports.data import ReportData
from reports.figures.canvas import Canvas
from reports.figures.scorecard import draw_summary
from reports.glossary import describe_objective
from reports.layouts.scorecard import sentences
from reports.layouts.scorecard.cells import find_leaders, get_challenges, get_objectives, select_parts
from reports.layouts.scorecard.tuning import describe_tuning
from reports.scores import split_by

_MAX_CARDS, _MAX_DRAWN, _MAX_DISCUSSED = 3, 6, 3
"""Of the user's objectives, the page draws the first few and discusses fewer. The others' sentences follow it."""
_CONTROL_OBJECTIVE = "untrained"
_SCORE = ("score", "The fraction of control's benefit that is gained: from 0 (no control) to 1 (the best).")
_SETTINGS = {
    "lqg": "A linear learner on a linear plant, where the theory applies and the optimum is known.",
    "bridge": "The deep agent on a linear plant.",
    "dmc": "The deep agent on a task of the DeepMind Control Suite, or on a Gymnasium environment.",
}


def select_rows(cells: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """Return the cells that the first page draws, with the column `role` that says why each is there."""
    own_cards = cells[cells.card.isin(cells.card[~cells.stored])]
    leaders, selected = find_leaders(cells), []
    for card in split_by(own_cards if len(own_cards) else cells, "card")[:_MAX_CARDS]:
        roles = dict.fromkeys(get_objectives(card[~card.stored])[:_MAX_DRAWN], "")
        leader = leaders.get(card.card.iloc[0])
        for name, role in ((baseline, "baseline"), (leader, "top built-in"), (_CONTROL_OBJECTIVE, "control")):
            roles[name or ""] = ", ".join(filter(None, [roles.get(name or ""), role]))
        for name, role in roles.items():
            selected.append(card[card.objective_label == name].assign(role=role))
    return pd.concat(selected)


def _format_range(values: Sequence[int]) -> str:
    return " to ".join(dict.fromkeys(f"{extreme(values):,}" for extreme in (min, max)))


def _build_protocol_table(rows: pd.DataFrame, cells: pd.DataFrame, trials: pd.DataFrame) -> Table:
    lines = []
    for card in split_by(rows, "card"):
        parts = select_parts(cells[cells.objective_label.isin(card.objective_label)], set(card.card))
        budget = f"{_format_range(list(parts.samples))} {card.metadata.iloc[0].unit}"
        seed_counts = _format_range(list(card.seed_count))
        lines.append(
            [card.card.iloc[0], format_list(parts.task, 4), budget, seed_counts, describe_tuning(parts, trials)]
        )
    return Table(["setting", "plants or tasks", "budget of a run", "seeds", "tuning"], lines, name="protocol")


def build_first_page(
    data: ReportData,
    cells: pd.DataFrame,
    differences: pd.DataFrame,
    trials: pd.DataFrame,
    notes: Sequence[Text],
    canvas: Canvas,
) -> tuple[Page, list[Block]]:
    """Return the page, and the paragraphs for which it has no room."""
    baseline, trained, main = data.baseline_name, get_objectives(cells[~cells.stored]), cells[cells.pool == ""]
    rows = select_rows(main, baseline)
    parts = select_parts(cells, set(rows.card))
    challenges, marked = get_challenges(data, rows), differences[differences.reference == baseline]
    discussed = [name for name in trained if name != baseline] or trained
    paragraphs = [sentences.describe_objective(main, name, differences, baseline) for name in discussed]
    settings = {metadata.challenge_setting: _SETTINGS[metadata.challenge_setting] for metadata in rows.metadata}
    objectives = {cell.objective_label: describe_objective(cell.metadata) for cell in rows.itertuples()}
    questions = [(name, data.challenges[name]["question"]) for name in challenges]
    page = Page(
        [
            draw_summary(canvas, rows, challenges, marked[marked.detected], baseline, "summary"),
            *paragraphs[:_MAX_DISCUSSED],
            *sentences.describe_best_worst_case(cells[cells.card.isin(rows.card)]),
            *sentences.describe_relative_scales(parts, baseline),
            *sentences.describe_failed_controls(parts, baseline),
            *notes,
            _build_protocol_table(rows, cells, trials),
            Terms([_SCORE, *settings.items(), *objectives.items(), *questions]),
        ]
    )
    return page, list(paragraphs[_MAX_DISCUSSED:])
