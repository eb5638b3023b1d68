"""The scorecard's tables. `cells` are from `build_cells`."""

from collections.abc import Sequence

import pandas as pd

from reports.blocks import Table, format_decimals, format_estimate, format_seeds_to_decide
from reports.figures.scorecard import UNDECIDED_MEANING, format_weight, list_scores
from reports.layouts.final_scores import COMPARISON_METHOD, SCORE_INTERVALS
from reports.layouts.scorecard.cells import NEGLIGIBLE, find_separations, get_objectives, rank_worst_cases
from reports.scores import Series, split_by


def format_score(cell: Series, suffix: str = "") -> str:
    return format_estimate(cell.estimate, format_decimals, suffix)


def _format_outcome(cell: Series) -> str:
    return "undecided" if not cell.is_decided else "passes" if cell.passes else "fails"


def _format_seed_range(cell: Series) -> str:
    return " to ".join(format_decimals(extreme(list_scores(cell))) for extreme in (min, max))


def build_means_table(card: pd.DataFrame, challenges: Sequence[str]) -> Table:
    title, stored = card.card.iloc[0], card.groupby("objective_label").stored.all()
    means = card.pivot(index="objective_label", columns="challenge", values="score").reindex(columns=challenges)
    weights = {cell.objective_label: format_weight(cell) for cell in card.itertuples()}
    rows = [
        [name + (" (stored)" if stored[name] else ""), *map(format_decimals, means.loc[name]), weights[name]]
        for name in get_objectives(card)
    ]
    caption = f"{title}: mean scores across seeds, from 0 (no control) to 1 (the best)."
    return Table([title, *challenges, "weight"], rows, caption, name=f"scorecard {title}").mark_best(
        range(1, 1 + len(challenges))
    )


def build_interval_table(card: pd.DataFrame) -> Table:
    formatters = (format_score, _format_seed_range, _format_outcome)
    rows = [
        [cell.challenge, cell.objective_label, str(cell.seed_count), *(write(cell) for write in formatters)]
        for cell in card.itertuples()
    ]
    title, header = card.card.iloc[0], ["challenge", "objective", "seeds", "score", "range", "outcome"]
    caption = f"{title}: each mean score, and the range of its seeds. {SCORE_INTERVALS} {UNDECIDED_MEANING}"
    return Table(header, rows, caption, name=f"intervals {title}").mark_best([3], within=[0])


def build_difference_tables(differences: pd.DataFrame, baseline: str) -> list[Table]:
    rows = [
        [
            row.card,
            row.challenge,
            row.objective,
            format_score(row),
            row.verdict,
            format_seeds_to_decide(row.seeds_to_decide),
        ]
        for row in differences[differences.reference == baseline].itertuples()
    ]
    header = ["setting", "challenge", "objective", f"less {baseline}", "verdict", "seeds to decide"]
    caption = f"Differences of score. {COMPARISON_METHOD} A difference below {NEGLIGIBLE} is never called one."
    return [Table(header, rows, caption, name="differences")] if rows else []


def build_worst_case_tables(cells: pd.DataFrame) -> list[Table]:
    columns = {
        card.card.iloc[0]: {
            cell.objective_label: format_score(cell, f" in {cell.challenge}")
            for cell in rank_worst_cases(card).itertuples()
        }
        for card in split_by(cells, "card")
    }
    objectives = [name for name in get_objectives(cells) if any(name in column for column in columns.values())]
    rows = [[name, *(column.get(name, "-") for column in columns.values())] for name in objectives]
    caption = (
        f"Each objective's lowest mean score. The lowest of several noisy means tends to be too low. {SCORE_INTERVALS}"
    )
    table = Table(["worst case", *columns], rows, caption, name="worst cases")
    return [table.mark_best(range(1, 1 + len(columns)))] if rows else []


def build_separation_tables(cells: pd.DataFrame, challenges: Sequence[str]) -> list[Table]:
    columns = {
        card.card.iloc[0]: {
            challenge: ", ".join(f"{cell.objective_label} {format_decimals(cell.score)}" for cell in pair.itertuples())
            for challenge, pair in find_separations(card).items()
        }
        for card in split_by(cells, "card")
    }
    rows = [[name, *(column.get(name, "-") or "not detected" for column in columns.values())] for name in challenges]
    rows.append(["separating", *(f"{sum(map(bool, column.values()))} of {len(column)}" for column in columns.values())])
    undecided = (~card.is_decided for card in split_by(cells, "card"))
    rows.append(["undecided cells", *(f"{mask.sum()} of {len(mask)}" for mask in undecided)])
    caption = (
        "Which challenges separate two objectives that both pass plain? The best and the worst of them, where their "
        "distance is more than chance gives (a permutation test, with Bonferroni's rule over a column's challenges)."
    )
    return [Table(["challenge", *columns], rows, caption, name="separations")] if any(columns.values()) else []


def build_theory_tables(cells: pd.DataFrame) -> list[Table]:
    rows = []
    for card in split_by(cells[cells.predicted_pass.notna()], "card"):
        outcomes = (card.passes[card.predicted_pass == expected] == expected for expected in (True, False))
        columns = [card.passes == card.predicted_pass, card.passes, *outcomes]
        rows.append([card.card.iloc[0], *(f"{correct.sum()} of {len(correct)}" for correct in columns)])
    header = ["setting", "theory is right", 'always "pass" is right', "predicted passes", "predicted failures"]
    caption = (
        "Cells in which the computed theory tells pass from fail, beside a rule that always predicts a pass, and how "
        "many of its predictions of each kind came true. It assumes unlimited data, so scarce and noisy-cost are "
        "left out."
    )
    return [Table(header, rows, caption, name="theory")] if rows else []
