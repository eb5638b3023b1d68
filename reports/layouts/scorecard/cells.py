"""The score table of a scorecard, and what is computed from it.

A *cell* is one objective in one challenge. A *card* holds the cells of one setting. Runs that depart from the benchmark
suite, or that are of an earlier version of it, get a card of their own, so that only like is compared with like.
Several tasks or plants of a user get a card each, and a *pooled* one with their means.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from objectives.table import NAMED
from reports.blocks import format_factor
from reports.data import CONTROL, EXTERNAL_METHOD, SETTINGS, TUNED, ReportData, group_by
from reports.figures.scorecard import PART_LABELS
from reports.layouts.scorecard.pooling import add_pooled_rows, summarise_strata
from reports.scores import Series, get_finals, split_by
from reports.statistics.comparison import BETTER, compare
from reports.statistics.estimates import ALPHA, BySeed

NEGLIGIBLE = 0.02
"""A smaller difference of scores is never reported as detected. On a plant, far smaller ones are significant."""
_MIN_STD_ERROR = 0.005
_PERMUTATION_COUNT = 10_000


def build_cells(data: ReportData, scores: pd.DataFrame) -> pd.DataFrame:
    """Return the score table in order of card and challenge, with `estimate` on the scale from 0 to 1.

    The added columns are `challenge`, `changes`, `card` (also as `unversioned_card` and `version`), `pool`, `probes`,
    `tuning`, `weight_factor`, `objective_index` and those of `summarise_strata`. A series whose scores have no scale
    is omitted.
    """
    newest_version = max((metadata.settings["battery"] for metadata in scores.metadata), default=0)
    rows = [row for series in scores.itertuples() if (row := _build_cell(series, newest_version))]
    for same in group_by(rows, lambda row: (row["card"], row["objective_label"])).values():
        if len({row["weight_factor"] for row in same}) > 1:  # the last one that was tuned keeps the plain label
            tuned_factors = [row["weight_factor"] for row in same if row["tuning"] == TUNED]
            for row in (row for row in same if row["weight_factor"] not in tuned_factors[-1:]):
                row["objective_label"] += f" {format_factor(row['weight_factor'])}"
    rows = add_pooled_rows(
        list({(row["card"], row["objective_label"], row["challenge"]): row for row in rows}.values())
    )
    trained = [row["objective_label"] for row in rows if not row["stored"]]
    objectives, challenges = list(dict.fromkeys([*trained, *NAMED])), list(data.challenges)
    for row in rows:
        row["objective_index"] = objectives.index(row["objective_label"])
    rows.sort(key=lambda row: challenges.index(row["challenge"]))
    rows.sort(key=lambda row: (SETTINGS.index(row["setting"]), row["pool"], row["changes"]))
    return pd.DataFrame(rows).drop(columns=["Index", "finals"], errors="ignore")


def _build_cell(series: Series, newest_version: int) -> dict[str, Any] | None:
    metadata, finals = series.metadata, get_finals(series, "score")
    if not finals and len(series.diverged_seeds) < len(series.seeds):
        return None
    finals |= dict.fromkeys(series.diverged_seeds, 0.0)
    version, predicted_score = metadata.settings["battery"], metadata.predicted_score
    changes = ", ".join([*metadata.departures, *[f"version {version}"] * (version != newest_version)])
    return series._asdict() | {
        "setting": metadata.challenge_setting,
        "challenge": metadata.settings["challenge"],
        "changes": changes,
        "card": metadata.challenge_setting + (f" ({changes})" if changes else ""),
        "unversioned_card": metadata.card,
        "version": version,
        **summarise_strata([finals], np.nan if predicted_score is None else predicted_score),
        "probes": _average_probes(series),
        "tuning": metadata.tuning,
        "weight_factor": metadata.weight_factor,
    }


def _average_probes(series: Series) -> dict[str, float]:
    """Return the probes' mean R² for the task's own state, and for the distractors or the goal if there are any."""
    parts = [metric.removeprefix("probe_r2/") for metric in series.curves if metric.startswith("probe_r2/")]
    return {
        kind: float(np.mean([r2 for part in same for r2 in get_finals(series, f"probe_r2/{part}").values()] or np.nan))
        for kind, same in group_by(parts, lambda part: part if part in PART_LABELS else "task").items()
    }


def select_parts(cells: pd.DataFrame, cards: Collection[str]) -> pd.DataFrame:
    """Return the cells of `cards`, with those of each task in the place of pooled ones."""
    return cells[cells.pool.isin(cards) | (cells.card.isin(cards) & ~cells.card.isin(cells.pool))]


def get_challenges(data: ReportData, cells: pd.DataFrame) -> list[str]:
    return [name for name in data.challenges if name in set(cells.challenge)]


def get_objectives(cells: pd.DataFrame) -> list[str]:
    """Return the trained objectives in the order given, and then the stored ones."""
    return list(cells.sort_values("objective_index").objective_label.unique())


def get_passing(card: pd.DataFrame) -> list[str]:
    """Return the objectives that pass the control challenge. A user's own agent is no objective."""
    return list(card.objective_label[(card.challenge == CONTROL) & card.passes & (card.method != EXTERNAL_METHOD)])


def compare_cells(
    cells: pd.DataFrame, objectives: Collection[str], reference: str, candidates: Sequence[str] = ()
) -> pd.DataFrame:
    """Compare the objectives with `reference` in each challenge of each card, as one family.

    `candidates` are further references, of which a report shows one that it chooses by their results. All of them
    join the family, with as much weight together as `reference` has.
    """
    strata = cells.set_index(["card", "challenge", "objective_label"]).strata.to_dict()
    weights = {name: 1 / len(candidates) for name in candidates} | {reference: 1.0}
    family = (
        {"card": cell.card, "challenge": cell.challenge, "objective": cell.objective_label, "reference": name}
        | {"scores": cell.strata, "reference_scores": strata[cell.card, cell.challenge, name], "weight": weight}
        | {"negligible": NEGLIGIBLE, "pools": ((name, cell.card), (name, cell.card, cell.challenge))}
        for cell in cells[cells.objective_label.isin(objectives)].itertuples()
        for name, weight in weights.items()
        if name != cell.objective_label and (cell.card, cell.challenge, name) in strata
    )
    differences = compare(family, ["card", "challenge", "objective", "reference"])
    return differences.assign(estimate=[estimate.clip(-1, 1) for estimate in differences.estimate])


def compare_trained(cells: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """Compare each trained objective with the baseline, and with every built-in one that could have led."""
    candidates = [name for name in get_objectives(cells) if name in NAMED]
    trained = cells[~cells.stored]
    return compare_cells(cells[cells.card.isin(trained.card)], set(trained.objective_label), baseline, candidates)


def find_nearest(cells: pd.DataFrame, objective: str) -> str | None:
    """Return the built-in objective whose scores differ least from those of `objective`, in standard errors."""
    variances = np.nan_to_num([estimate.std_error**2 for estimate in cells.estimate])
    table = cells.assign(variance=variances).pivot(
        index=["card", "challenge"], columns="objective_label", values=["score", "variance"]
    )
    squares = table.score.sub(table.score[objective], axis=0) ** 2
    squares /= table.variance.add(table.variance[objective], axis=0) + _MIN_STD_ERROR**2
    candidates = squares[[name for name in NAMED if name in squares and name != objective]].dropna(how="all")
    counts = candidates.count(axis=1)
    distances = candidates[counts == counts.max()].dropna(axis=1).sum()  # over the cells with the most candidates
    return distances.idxmin() if len(candidates) and len(distances) else None


def rank_worst_cases(card: pd.DataFrame) -> pd.DataFrame:
    """Return the lowest cell of each objective that ran all the card's challenges, the highest of them first."""
    complete = card[card.groupby("objective_label").challenge.transform("size") == card.challenge.nunique()]
    lowest = complete.loc[complete.groupby("objective_label", sort=False).score.idxmin()]
    return lowest.sort_values("score", ascending=False, kind="stable")


def find_leaders(cells: pd.DataFrame) -> dict[str, str]:
    """Map each card with three or more built-in objectives to the one whose worst case is the highest."""
    rankings = (rank_worst_cases(card) for card in split_by(cells[cells.objective_label.isin(NAMED)], "card"))
    return {ranked.card.iloc[0]: ranked.objective_label.iloc[0] for ranked in rankings if len(ranked) > 2}


def find_rivals(card: pd.DataFrame) -> list[str]:
    """Return the objectives whose worst case is not detectably below the highest one.

    It is below if every cell of the highest is detectably better than the other's lowest cell. The family has a
    comparison for each objective and challenge, which is also how many ways there are to choose those two.
    """
    best, *others = rank_worst_cases(card).itertuples()
    family = (
        {"objective": other.objective_label, **_align_strata(strata, other.strata)}
        | {"negligible": NEGLIGIBLE, "pools": ("all",)}
        for other in others
        for strata in card.strata[card.objective_label == best.objective_label]
    )
    differences = compare(family, ["objective"])
    return list(differences.objective[differences.verdict != BETTER].unique())


def _align_strata(strata: Sequence[BySeed], references: Sequence[BySeed]) -> dict[str, Sequence[BySeed]]:
    """Two challenges may have been posed on different tasks. Each side's runs then count as one unpaired sample."""
    if len(strata) == len(references):
        return {"scores": strata, "reference_scores": references}
    scores, others = ([score for stratum in side for score in stratum.values()] for side in (strata, references))
    return {"scores": [dict(enumerate(scores))], "reference_scores": [dict(enumerate(others, start=len(scores)))]}


def find_separations(card: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Map each challenge to its best and worst cell among the objectives that pass the control, if these differ.

    Best and worst are chosen by their results, which `compare` does not allow for. A permutation test of the range
    does. A challenge that separates none maps to no rows.
    """
    passing = card[card.objective_label.isin(get_passing(card))]
    columns = [cells.sort_values("score", ascending=False, kind="stable") for cells in split_by(passing, "challenge")]
    columns, separations = [cells for cells in columns if len(cells) > 1], {}
    for cells in columns:
        is_detected = (
            compute_range_p_value(list(cells.strata)) < ALPHA / len(columns) and np.ptp(cells.score) > NEGLIGIBLE
        )
        separations[cells.challenge.iloc[0]] = cells.iloc[[0, -1] if is_detected else []]
    return separations


def compute_range_p_value(samples: Sequence[Sequence[BySeed]]) -> float:
    """Return how often the samples' means span as wide a range when each seed's scores are permuted among them.

    Each sample has the same strata, which weigh equally.
    """
    weighted = []
    for stratum in zip(*samples, strict=True):
        seeds = sorted(set.intersection(*map(set, stratum)))
        weighted += [[scores[seed] / len(seeds) for scores in stratum] for seed in seeds]
    if not weighted:
        return 1.0
    terms = np.transpose(weighted)
    permuted = np.random.default_rng(0).permuted(np.tile(terms, (_PERMUTATION_COUNT, 1, 1)), axis=1)
    is_as_wide = np.ptp(permuted.sum(2), axis=1) >= np.ptp(terms.sum(1)) - 1e-12
    return float((1 + is_as_wide.sum()) / (1 + _PERMUTATION_COUNT))
