"""The scorecard's section on tuning: each objective's factor, and how its scores move with that factor."""

import pandas as pd

from reports.blocks import Block, Table, Text, format_count, format_decimals, format_factor, format_list
from reports.data import TUNED, TUNING_METRIC, UNTUNABLE, UNTUNED, ReportData
from reports.figures.canvas import Canvas
from reports.figures.scorecard import draw_tuning
from reports.layouts.scorecard.cells import NEGLIGIBLE, get_challenges, get_objectives
from reports.scores import split_by

_PROTOCOL = (
    "One factor multiplies an objective's own losses in all challenges of a setting. It is the one with the highest "
    "mean score on seeds that are not reported. If that is at an end of the grid, the grid is extended once."
)


def build_trials(data: ReportData, cells: pd.DataFrame) -> pd.DataFrame:
    """Return the tuning runs of the objectives in `cells` that were tuned, one in each row.

    The columns are `card`, `objective_label`, `objective_index`, `chosen_factor`, `challenge`, `factor`, `seed`
    and `score`.
    """
    scores = data.results[(data.results.metric == TUNING_METRIC) & data.results.config.isin(data.tuning_metadata)]
    rows = []
    for config, seed, score in zip(scores.config, scores.seed, scores.value, strict=True):
        run = data.tuning_metadata[config]
        key = (run.card, run.settings["battery"], run.objective_label)
        rows.append((*key, run.settings["challenge"], run.weight_factor, seed, score))
    key_columns = ["unversioned_card", "version", "objective_label"]
    trials = pd.DataFrame(rows, columns=[*key_columns, "challenge", "factor", "seed", "score"])
    tuned = cells[cells.tuning == TUNED].drop_duplicates(key_columns).rename(columns={"weight_factor": "chosen_factor"})
    merged = tuned[[*key_columns, "card", "objective_index", "chosen_factor"]].merge(trials, on=key_columns)
    return merged.drop_duplicates(["card", "objective_label", "challenge", "factor", "seed"], keep="last")


def describe_tuning(cells: pd.DataFrame, trials: pd.DataFrame) -> str:
    """Return how the objectives in `cells` were tuned, for one cell of a table."""
    untuned, trials = get_objectives(cells[cells.tuning == UNTUNED]), trials[trials.card.isin(cells.card)]
    trials = trials[trials.objective_label.isin(cells.objective_label)]
    if trials.empty:
        return "none"
    counts = trials.groupby(["card", "objective_label"]).factor.nunique()
    factor_counts = format_list(map(str, sorted(set(counts)))).replace(" and ", " or ")
    text = f"{factor_counts} weights on {format_count(trials.seed.nunique(), 'other seed')}"
    return text + (f"; none for {format_list(untuned, 3)}" if untuned else "")


def build_tuning_table(trials: pd.DataFrame) -> Table:
    """`trials` are those of one card."""
    means, rows = trials.pivot_table(index="objective_label", columns="factor", values="score"), []
    for name in get_objectives(trials):
        chosen = trials.chosen_factor[trials.objective_label == name].iloc[0]
        good_factors = means.columns[means.loc[name] >= means.loc[name].max() - NEGLIGIBLE]
        extent = " to ".join(dict.fromkeys(map(format_factor, good_factors[[0, -1]])))
        rows.append([name, *map(format_decimals, means.loc[name]), format_factor(chosen), extent])
    title = trials.card.iloc[0]
    header = [title, *map(format_factor, means.columns), "chosen", f"within {NEGLIGIBLE} of the best"]
    caption = (
        f"{title}: the mean score of the tuning runs over all challenges, at each factor on the objective's weight."
    )
    return Table(header, rows, caption, name=f"tuning {title}")


def build_tuning_section(data: ReportData, cells: pd.DataFrame, trials: pd.DataFrame, canvas: Canvas) -> list[Block]:
    blocks: list[Block] = [Text("Tuning", "heading"), Text(_PROTOCOL, "opening")]
    for index, card in enumerate(split_by(cells, "card"), start=1):
        states = {UNTUNABLE: "A single loss has no weight to tune", UNTUNED: "Not tuned"}
        sentences = [
            f"{text}: {format_list(names, 20)}."
            for state, text in states.items()
            if (names := get_objectives(card[card.tuning == state]))
        ]
        blocks += [Text(" ".join(sentences), lead=f"{card.card.iloc[0]}.")] if sentences else []
        if len(card_trials := trials[trials.card == card.card.iloc[0]]):
            challenges = get_challenges(data, card_trials)
            blocks += [build_tuning_table(card_trials), draw_tuning(canvas, card_trials, challenges, f"tuning-{index}")]
    return blocks
