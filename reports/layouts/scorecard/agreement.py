"""How well the scorecard's rankings agree between settings, and between the tasks of one setting."""

from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from objectives.table import NAMED
from reports.blocks import Table, Text, format_decimals, format_estimate
from reports.data import TUNED, UNTUNED
from reports.figures.scorecard import PASS_MARK, UNDECIDED_MEANING
from reports.layouts.scorecard.cells import get_objectives, get_passing
from reports.layouts.scorecard.tables import format_score
from reports.scores import split_by
from reports.statistics import concordance

_MEAN_CORRELATION = "mean over challenges"
_FAILURES_ON_PLANT, _FAILURES_OF_AGENT = "lqg's failures that fail here", "failures here that fail on lqg"
_CORRELATION_METHOD = (
    "Objectives that fail plain fail everywhere, which inflates the agreement. The 95% intervals take the objective as "
    "the unit, and each holds on its own."
)


def _align_means(
    cards: Sequence[pd.DataFrame], objectives: Collection[str], passing_only: bool
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return two cards' means by objective and challenge, for the objectives that ran every shared challenge."""
    included = [name for name in objectives if not passing_only or all(name in get_passing(card) for card in cards)]
    shared = pd.merge(*(x[x.objective_label.isin(included)] for x in cards), on=["objective_label", "challenge"])
    if shared.empty:
        return np.empty(0), np.empty(0), []
    means = shared.pivot(index="objective_label", columns="challenge", values=["score_x", "score_y"]).dropna()
    return means.score_x.to_numpy(), means.score_y.to_numpy(), list(means.score_x.columns)


def describe_concordance(cells: pd.DataFrame, setting: str, passing_only: bool) -> dict[str, str]:
    """Return a column of the table "carry over": how well `lqg` predicts a deep setting for the built-in objectives.

    It is empty if fewer than two of them ran every shared challenge in both.
    """
    cards = [cells[cells.card == name] for name in ("lqg", setting)]
    on_plant, deep, challenges = _align_means(cards, NAMED, passing_only)
    if (count := len(deep)) < 2:
        return {}
    correlations = dict(zip(challenges, concordance.compute_rank_correlations(on_plant, deep), strict=True))
    estimates = {name: concordance.estimate_correlation(value, count) for name, value in correlations.items()}
    estimates[_MEAN_CORRELATION] = concordance.estimate_mean_correlation(on_plant, deep)
    column = {"objectives": str(count)} | {key: format_estimate(estimates[key], format_decimals) for key in estimates}
    for name, first, second in ((_FAILURES_ON_PLANT, on_plant, deep), (_FAILURES_OF_AGENT, deep, on_plant)):
        condition, event = first < PASS_MARK, second < PASS_MARK
        fraction = format_estimate(concordance.estimate_conditional_fraction(event, condition), "{:.0%}".format)
        column[name] = (
            f"{(event & condition).sum()} of {condition.sum()}, or {fraction}" if condition.any() else "no failure"
        )
    return column


def describe_carry_over(cells: pd.DataFrame) -> list[Text]:
    if not (column := describe_concordance(cells, "dmc", passing_only=True)):
        return []
    text = (
        f"Among the {column['objectives']} built-in objectives that pass plain on both, the rank correlation of lqg "
        f"and dmc is {column[_MEAN_CORRELATION]}. Failures on the plant that are failures on DeepMind Control: "
        f"{column[_FAILURES_ON_PLANT]}. The reverse: {column[_FAILURES_OF_AGENT]}."
    )
    return [Text(text)]


def build_concordance_tables(cells: pd.DataFrame, challenges: Sequence[str]) -> list[Table]:
    columns = {
        f"{setting}, {'passing plain' if passing_only else 'all'}": column
        for setting in ("bridge", "dmc")
        for passing_only in (False, True)
        if (column := describe_concordance(cells, setting, passing_only))
    }
    names = ["objectives", *challenges, _MEAN_CORRELATION, _FAILURES_ON_PLANT, _FAILURES_OF_AGENT]
    rows = [[name, *(column.get(name, "-") for column in columns.values())] for name in names]
    caption = (
        "Spearman's correlation between the built-in objectives' mean scores on lqg and in each deep setting, and how "
        f"often a failure (a mean below {PASS_MARK}) is shared. {_CORRELATION_METHOD}"
    )
    if len({TUNED, UNTUNED} & set(cells.tuning[cells.changes == ""])) > 1:
        caption += " Only some of these results are tuned, so the settings also differ in their weights."
    return [Table(["against lqg", *columns], rows, caption, name="carry over")] if columns else []


def _describe_agreement(cards: Sequence[pd.DataFrame], passing_only: bool) -> str:
    first, second, _ = _align_means(cards, get_objectives(cards[0]), passing_only)
    if len(first) < concordance.MIN_OBJECTIVES:
        return "-"
    return format_estimate(concordance.estimate_mean_correlation(first, second), format_decimals, f" of {len(first)}")


def build_task_agreement_tables(cells: pd.DataFrame) -> list[Table]:
    """Return a table with a row for each pair of pooled tasks that have enough objectives for an interval."""
    rows = [
        [pair[0].setting.iloc[0], *(card.task.iloc[0] for card in pair), overall, _describe_agreement(pair, True)]
        for parts in split_by(cells[cells.pool != ""], "pool")
        for pair in combinations(split_by(parts, "card"), 2)
        if (overall := _describe_agreement(pair, False)) != "-"
    ]
    caption = (
        "Do two tasks rank the objectives alike? Spearman's correlation between their mean scores, averaged over the "
        f"challenges, with the number of objectives. {_CORRELATION_METHOD}"
    )
    header = ["setting", "task", "other task", "all objectives", "those passing plain on both"]
    return [Table(header, rows, caption, name="task agreement")] if rows else []


def build_disagreement_tables(cells: pd.DataFrame) -> list[Table]:
    """The bridge has the plant's environment and the deep learner, so it sides with whichever of the two matters."""
    lookup, tables = {(cell.card, cell.objective_label, cell.challenge): cell for cell in cells.itertuples()}, []
    for setting in ("dmc", "bridge"):
        rows, causes = [], []
        for (card, objective, challenge), on_plant in lookup.items():
            deep = lookup.get((setting, objective, challenge))
            if card != "lqg" or not deep or deep.passes == on_plant.passes:
                continue
            pair, bridge = (on_plant, deep), lookup.get(("bridge", objective, challenge)) if setting == "dmc" else None
            is_decided = on_plant.is_decided and deep.is_decided
            rows.append([challenge, objective, *map(format_score, pair), "yes" if is_decided else "no"])
            cause = "the learner" if bridge and bridge.passes == deep.passes else "the environment"
            is_tuned_alike = bridge and len({cell.tuning for cell in (*pair, bridge)}) == 1
            cause = cause if is_decided and is_tuned_alike and bridge and bridge.is_decided else "undecided"
            causes.append([format_decimals(bridge.score), cause] if bridge else ["-", "-"])
        header = ["challenge", "objective", "lqg", setting, "both decided"]
        caption = (
            f"Every cell whose mean passes on one of lqg and {setting}, and fails on the other. {UNDECIDED_MEANING}"
        )
        if any(cause != "-" for _, cause in causes):
            header, rows = [*header, "bridge", "cause"], [row + cause for row, cause in zip(rows, causes, strict=True)]
            caption += (
                " A cause is named only if all three cells are decided and tuned alike: the learner where the bridge "
                "sides with dmc, and otherwise the environment."
            )
        tables += [Table(header, rows, caption, name=f"disagreements {setting}")] if rows else []
    return tables
