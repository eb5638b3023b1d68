"""The sentences of the scorecard's first page, each computed from the cells."""

from statistics import fmean

import pandas as pd

from reports.blocks import Text, format_count, format_decimals, format_list, format_number
from reports.data import CONTROL
from reports.layouts.scorecard import tables
from reports.layouts.scorecard.cells import compare_cells, find_leaders, find_nearest, find_rivals, rank_worst_cases
from reports.scores import get_finals, split_by
from reports.statistics.comparison import BETTER, MIN_SEEDS, TOO_FEW_SEEDS, WORSE

_EXTERNAL_CAVEAT = (
    "It is a user's own agent, with the same environments, budgets and evaluation episodes as the other rows. The "
    "small latent state that makes their distractors hard does not bind it, so a difference compares agents and not "
    "objectives. An environment cannot freeze an encoder either, so it has no score in transfer."
)


def describe_objective(cells: pd.DataFrame, objective: str, differences: pd.DataFrame, baseline: str) -> Text:
    """`differences` are from `compare_trained`."""
    differences = differences[differences.objective == objective]
    trained_cards = cells[cells.card.isin(cells.card[(cells.objective_label == objective) & ~cells.stored])]
    row = trained_cards[trained_cards.objective_label == objective]
    worst = row.loc[row.groupby("card", sort=False).score.idxmin()].itertuples()
    lowest = format_list(f"{cell.challenge} on {cell.card}, with {tables.format_score(cell)}" for cell in worst)
    sentences = [
        _describe_differences(differences[differences.reference == baseline], objective, baseline),
        *(
            _describe_differences(same, objective, leader)
            for card, leader in find_leaders(trained_cards).items()
            if leader != baseline
            and len(same := differences[(differences.card == card) & (differences.reference == leader)])
        ),
        f"Its worst challenge is {lowest}.",
        _describe_predictions(row[row.predicted_pass.notna()]),
    ]
    if row.metadata.iloc[0].is_external:
        sentences[-1] = _EXTERNAL_CAVEAT
    elif nearest := find_nearest(trained_cards, objective):
        compared = compare_cells(trained_cards, [objective], nearest)
        sentences.append(f"The built-in objective that it most resembles is {nearest}.")
        if compared.detected.any():
            sentences.append(f"It differs from that one in {_list_cells(compared[compared.detected])}.")
        elif (compared.verdict != TOO_FEW_SEEDS).any():
            sentences.append("No challenge tells the two apart.")
    return Text(" ".join(filter(None, sentences)), lead=f"{objective}.")


def _list_cells(differences: pd.DataFrame) -> str:
    return "; ".join(f"{format_list(card.challenge)} on {card.card.iloc[0]}" for card in split_by(differences, "card"))


def _describe_differences(differences: pd.DataFrame, objective: str, baseline: str) -> str:
    if objective == baseline:
        return "It is the baseline."
    if (tested := differences[differences.verdict != TOO_FEW_SEEDS]).empty:
        return f"It cannot be compared with {baseline}, which takes {MIN_SEEDS} seeds of each on the same challenge."
    if not tested.detected.any():
        largest = max(max(-estimate.low, estimate.high) for estimate in tested.estimate)
        cards, bound = format_list(tested.card), format_decimals(largest)
        return f"No difference from {baseline} is detected on {cards}. One of up to {bound} is not ruled out."
    return " ".join(
        f"It is detectably {verdict} than {baseline} in {_list_cells(same)}."
        for verdict in (BETTER, WORSE)
        if len(same := tested[tested.verdict == verdict])
    )


def _describe_predictions(cells: pd.DataFrame) -> str:
    if cells.empty:
        return ""
    wrong = [f"{cell.challenge} on {cell.card}" for cell in cells.itertuples() if cell.passes != cell.predicted_pass]
    sentence = f"Linear theory is right in {len(cells) - len(wrong)} of its {format_count(len(cells), 'prediction')}"
    return f"{sentence}, and wrong in {format_list(wrong, 5)}." if wrong else f"{sentence}."


def describe_best_worst_case(cells: pd.DataFrame) -> list[Text]:
    """An objective is called the best only if it is detectably better than every other."""
    sentences = []
    for card in split_by(cells, "card"):
        if len(ranked := rank_worst_cases(card)) > 1:
            best, rivals = next(ranked.itertuples()), find_rivals(card)
            highest = f"{best.objective_label}, with {tables.format_score(best, f' in {best.challenge}')}"
            if not rivals:
                sentences.append(f"On {best.card}, of {len(ranked)}: {highest}. It is detectably above every other.")
            else:
                others = "any other" if len(rivals) == len(ranked) - 1 > 2 else format_list(rivals, 5)
                sentences.append(
                    f"On {best.card} that is undecided. The highest of {len(ranked)} is that of {highest}, which is "
                    f"not told apart from {others}."
                )
    return [Text(" ".join(sentences), lead="Which objective has the best worst case?")] if sentences else []


def describe_relative_scales(cells: pd.DataFrame, baseline: str) -> list[Text]:
    """On a user's task the baseline passes the control by definition, however little it has learned."""
    controls = cells[(cells.objective_label == baseline) & (cells.challenge == CONTROL) & (cells.setting == "dmc")]
    return [
        Text(
            f"On {cell.task}, a score of 1 is the baseline's mean return in {CONTROL}, which is "
            f"{format_number(fmean(get_finals(cell, 'return').values()))}. If that is a poor return, these scores say "
            "little: raise the budget."
        )
        for cell in controls.itertuples()
        if cell.metadata.has_custom_task
    ]


def describe_failed_controls(cells: pd.DataFrame, baseline: str) -> list[Text]:
    failed = cells[(cells.objective_label == baseline) & (cells.challenge == CONTROL) & ~cells.passes]
    text = (
        f"On {format_list(failed.card)}, the baseline does not pass {CONTROL}, so a failure in another challenge says "
        "little about what that one stresses. A larger budget may help."
    )
    return [Text(text)] if len(failed) else []
