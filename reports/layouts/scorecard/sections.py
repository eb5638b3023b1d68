"""The scorecard's report: its first page, the full grid, half a page for each challenge, and the tables."""

from itertools import batched

import pandas as pd

from reports.blocks import Block, Image, Table, Terms, Text, format_list
from reports.data import ReportData, group_by
from reports.figures.canvas import Canvas
from reports.figures.scorecard import PASS_MARK, draw_challenge, draw_scorecard
from reports.glossary import describe_objective
from reports.layouts.finding import NO_SCORES, describe_caveats
from reports.layouts.provenance import build_provenance
from reports.layouts.scorecard import agreement, tables
from reports.layouts.scorecard.cells import build_cells, compare_trained, get_challenges, get_objectives, select_parts
from reports.layouts.scorecard.first_page import build_first_page
from reports.layouts.scorecard.tuning import build_trials, build_tuning_section
from reports.scores import split_by

_CARDS_PER_FIGURE = 3
_UNSCALED = (
    "Some runs have no score. On a user's own task, 1 is the baseline's mean return in plain, and that is missing or "
    "no higher than the return of no action or of random actions. More steps may help."
)
_FIGURE_KEY = (
    f"Each figure shows the mean score, a tick for each seed, the pass mark of {PASS_MARK}, and a 95% interval that "
    "allows for runs that fail to learn. Beside it is what the latent state kept: how well a linear probe reads the "
    "task's state, and any distractor or goal (held-out R², in percent)."
)


def build_sections(data: ReportData, scores: pd.DataFrame, canvas: Canvas) -> dict[str, list[Block]]:
    notes = describe_caveats(data, scores) + (
        [Text(data.reference_warning.replace("`", ""))] if data.reference_warning else []
    )
    cells = build_cells(data, scores)
    notes += [Text(_UNSCALED)] if any("score" not in curves for curves in scores.curves[scores.diverged == 0]) else []
    if cells.empty:
        return {"Scorecard": [NO_SCORES, *notes], "Settings": build_provenance(data)}
    main, parts = cells[cells.pool == ""], select_parts(cells, set(cells.card))
    challenges, baseline, trials = get_challenges(data, cells), data.baseline_name, build_trials(data, parts)
    differences = compare_trained(main, baseline)
    page, paragraphs = build_first_page(data, cells, differences, trials, notes, canvas)
    marked = differences[differences.detected & (differences.reference == baseline)]
    grids = [
        draw_scorecard(canvas, cards, get_challenges(data, cards), marked, baseline, f"scorecard-{index}")
        for index, cards in enumerate(_split_figures(cells), start=1)
    ]
    descriptions = {cell.objective_label: describe_objective(cell.metadata) for cell in cells.itertuples()}
    return {
        "Scorecard": [page, *grids, Terms([(name, descriptions[name]) for name in get_objectives(cells)]), *paragraphs],
        "The challenges": [
            Text(_FIGURE_KEY),
            *(block for name in challenges for block in _build_challenge(data, canvas, main[main.challenge == name])),
        ],
        "Does theory carry over?": [
            *agreement.describe_carry_over(cells),
            *tables.build_theory_tables(parts),
            *agreement.build_concordance_tables(cells, challenges),
            *agreement.build_task_agreement_tables(cells),
            *agreement.build_disagreement_tables(cells),
        ],
        "Which objective should one use?": [
            *tables.build_worst_case_tables(main),
            *tables.build_separation_tables(main, challenges),
            *build_tuning_section(data, parts, trials, canvas),
        ],
        "Scores": [
            *tables.build_difference_tables(differences, baseline),
            *build_summary(data, scores),
            *map(tables.build_interval_table, split_by(cells, "card")),
        ],
        "Settings": build_provenance(data, lists_stored=False),
    }


def build_summary(data: ReportData, scores: pd.DataFrame) -> list[Table]:
    cells = build_cells(data, scores)
    return [tables.build_means_table(card, get_challenges(data, card)) for card in split_by(cells, "card")]


def export_scores(data: ReportData, scores: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (
            *(cell.setting, cell.changes, cell.challenge, cell.objective_label, cell.stored, cell.seed_count, "score"),
            *(cell.score, cell.estimate.low, cell.estimate.high, cell.diverged),
            *(cell.predicted_pass, cell.predicted_score, cell.is_decided, cell.tuning, cell.weight_factor),
        )
        for cell in build_cells(data, scores).itertuples()
    ]
    columns = ["setting", "changes", "challenge", "objective", "stored", "seeds", "metric"]
    columns += ["estimate", "low", "high", "diverged", "predicted_to_pass", "predicted_score"]
    return pd.DataFrame(rows, columns=[*columns, "decided", "tuning", "weight_factor"])


def _split_figures(cells: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the cells of each figure, those with the user's runs first. Each shows its first card's theory."""

    def get_key(card: pd.DataFrame) -> tuple[bool, str]:
        return bool(card.changes.iloc[0]), card.task.iloc[0] if card.metadata.iloc[0].has_custom_task else ""

    groups = group_by(split_by(cells, "card"), get_key).values()
    figures = [pd.concat(batch) for cards in groups for batch in batched(cards, _CARDS_PER_FIGURE)]
    return sorted(figures, key=lambda figure: figure.stored.all())


def _build_challenge(data: ReportData, canvas: Canvas, cells: pd.DataFrame) -> list[Block]:
    name = cells.challenge.iloc[0]
    challenge, images = data.challenges[name], list[Block]()
    clauses = [
        f"{format_list(objectives)} should {outcome}"
        for expected, outcome in ((True, "pass"), (False, "fail"))
        if (objectives := get_objectives(cells[(cells.predicted_pass == expected) & (cells.changes == "")]))
    ]
    for index, cards in enumerate(_split_figures(cells), start=1):
        draw_challenge(canvas, cards, f"{name}-{index}")
        on_suite = [metadata.challenge_setting for metadata in cards.metadata if not metadata.has_custom_task]
        environments = " ".join(f"{setting}: {challenge[setting]}." for setting in dict.fromkeys(on_suite))
        images.append(Image(f"{name}-{index}", environments))
    theory = challenge["theory"] + (f" Computed from the plant's matrices: {'; '.join(clauses)}." if clauses else "")
    return [Text(f"{name}: {challenge['question']}", "heading"), Text(theory, "opening", lead="Theory."), *images]
