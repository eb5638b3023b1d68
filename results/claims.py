"""The papers' claims, each with the one measurement of a published study that decides it."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from reports.blocks import Table, format_estimate
from reports.data import ReportData
from reports.layouts.final_scores import COMPARISON_METHOD
from reports.layouts.rates import select_rate_curves
from reports.layouts.scorecard.cells import build_cells
from reports.scores import Series, build_score_table, get_curves, get_finals, split_by
from reports.statistics.comparison import CLAIM_VERDICTS, compare
from reports.statistics.estimates import BySeed, compute_areas, fit_slopes

SPARSE_TASKS = (
    "cartpole-swingup-sparse",
    "cup-catch",
    "finger-spin",
    "finger-turn-hard",
    "reacher-easy",
    "reacher-hard",
)
"""The tasks whose reward at each step is 0 or 1."""
Samples = tuple[list[BySeed], list[BySeed] | None]
"""The `scores` and `reference_scores` of `compare`."""


@dataclass(frozen=True)
class Claim:
    statement: str
    measured: str
    study: str
    select: Callable[[ReportData], Samples]
    side: str
    """Whether the claim is that the measurement is "above" or "below" the threshold."""
    threshold: float
    is_ratio: bool = False
    """Whether the samples are logarithms."""


def _find_series(table: pd.DataFrame, column: str, value: str) -> Series:
    (series,) = table[table[column] == value].itertuples()
    return series


def select_slopes(label: str, metric: str, data: ReportData) -> Samples:
    return [fit_slopes(select_rate_curves(_find_series(build_score_table(data), "label", label), metric))], None


def select_log_gaps(label: str, reference_label: str, data: ReportData) -> Samples:
    gaps = (
        get_finals(_find_series(build_score_table(data), "label", name), "gap") for name in (label, reference_label)
    )
    scores, reference_scores = ([{seed: math.log(gap) for seed, gap in by_seed.items()}] for by_seed in gaps)
    return scores, reference_scores


def select_recon_and_consistency(
    measure: Callable[[Series], BySeed], data: ReportData, tasks: Collection[str] = ()
) -> Samples:
    """Return the measure of both objectives on each of `tasks`, by default on all."""
    table = build_score_table(data)
    by_task = split_by(table[table.task.isin(tasks)] if tasks else table, "task")
    recon, consistency = (
        [measure(_find_series(rows, "objective", objective)) for rows in by_task]
        for objective in ("recon", "consistency")
    )
    return recon, consistency


def select_challenge_scores(setting: str, challenge: str, objective: str, reference: str, data: ReportData) -> Samples:
    cells = build_cells(data, build_score_table(data)).set_index(["card", "challenge", "objective_label"])
    return cells.strata[setting, challenge, objective], cells.strata[setting, challenge, reference]


def compute_return_areas(series: Series) -> BySeed:
    curves = get_curves(series, "return")
    return dict(zip(curves.index, compute_areas(curves.columns.to_numpy(), curves.to_numpy()).tolist(), strict=True))


def jackknife_std(scores: BySeed) -> BySeed:
    """Return each seed's pseudo-value of the standard deviation. Their mean estimates it; they are nearly independent.

    Distances from the mean, as in Levene's test, are not: with three seeds their interval is far too narrow.
    """
    values, count = np.array(list(scores.values())), len(scores)
    leave_one_out = np.array([np.delete(values, index).std(ddof=1) for index in range(count)])
    return dict(zip(scores, (count * values.std(ddof=1) - (count - 1) * leave_one_out).tolist(), strict=True))


_select_final_returns = partial(select_recon_and_consistency, lambda series: series.finals)
_COREL, _REGRESSION = "cost by corel", "cost by regression"
CLAIMS = {
    "cost-driven": (
        Claim(
            "With costs alone to predict, the controller improves with data",
            "Slope of the gap, corel",
            "lqg_rates",
            partial(select_slopes, _COREL, "gap"),
            "below",
            0,
        ),
        Claim(
            "In the first steps, the representation error falls as n^−1/4",
            "Its slope, corel",
            "lqg_rates",
            partial(select_slopes, _COREL, "representation_error/early"),
            "below",
            -0.2,
        ),
        Claim(
            "In later steps it falls as n^−1/2",
            "Its slope, corel-whitened",
            "lqg_rates",
            partial(select_slopes, f"{_COREL}-whitened", "representation_error/late"),
            "below",
            -0.4,
        ),
        Claim(
            "The published form has reached that rate by a million trajectories",
            "Its slope, corel",
            "lqg_rates",
            partial(select_slopes, _COREL, "representation_error/late"),
            "below",
            -0.4,
        ),
        Claim(
            "The gap can fall as 1/n",
            "Its slope, our regression",
            "lqg_rates",
            partial(select_slopes, _REGRESSION, "gap"),
            "below",
            -0.8,
        ),
        Claim(
            "Costs must be summed over several steps",
            "Gap with one cost over that with three",
            "lqg_windows",
            partial(select_log_gaps, f"{_REGRESSION}, cost_window=1", f"{_REGRESSION}, cost_window=3"),
            "above",
            1,
            is_ratio=True,
        ),
        Claim(
            "In steady state, the gap falls as 1/n with explicit dynamics",
            "Its slope, corel-e",
            "lqg_steady",
            partial(select_slopes, "cost by corel-e", "gap"),
            "below",
            -0.8,
        ),
        Claim(
            "It does so with implicit dynamics too, as in MuZero",
            "Its slope, corel-i-whitened",
            "lqg_steady",
            partial(select_slopes, "cost by corel-i-whitened, align=True", "gap"),
            "below",
            -0.8,
        ),
        Claim(
            "The published form has reached that rate by a million steps",
            "Its slope, corel-i",
            "lqg_steady",
            partial(select_slopes, "cost by corel-i, align=True", "gap"),
            "below",
            -0.8,
        ),
        Claim(
            "Implicit dynamics need their coordinates aligned",
            "Gap without alignment over that with it",
            "lqg_steady",
            partial(select_log_gaps, "cost by corel-i, align=False", "cost by corel-i, align=True"),
            "above",
            1,
            is_ratio=True,
        ),
        Claim(
            "A distractor misleads reconstruction more than cost prediction",
            "Score in tv on lqg, cost less recon-only",
            "scorecard",
            partial(select_challenge_scores, "lqg", "tv", "cost", "recon-only"),
            "above",
            0,
        ),
    ),
    "srl": (
        Claim("It ends with a higher return", "Final return", "srl", _select_final_returns, "above", 0),
        Claim(
            "It learns faster",
            "Area under the curve",
            "srl",
            partial(select_recon_and_consistency, compute_return_areas),
            "above",
            0,
        ),
        Claim(
            "It helps where rewards are sparse",
            "Final return on those tasks",
            "srl",
            partial(_select_final_returns, tasks=SPARSE_TASKS),
            "above",
            0,
        ),
        Claim(
            "Its seeds agree better",
            "Standard deviation of the final return",
            "srl",
            partial(select_recon_and_consistency, lambda series: jackknife_std(series.finals)),
            "below",
            0,
        ),
        Claim(
            "It helps where rewards are noisy",
            "Score in noisy-cost on dmc",
            "scorecard",
            partial(select_challenge_scores, "dmc", "noisy-cost", "recon", "consistency"),
            "above",
            0,
        ),
        Claim("It helps from pixels", "Final return on cartpole", "pixels", _select_final_returns, "above", 0),
    ),
}


def judge_claims(paper: str, load_data: Callable[[str], ReportData]) -> pd.DataFrame:
    """Test a paper's claims as one family. `load_data` takes the name of a study."""
    family = []
    for claim in CLAIMS[paper]:
        scores, reference_scores = claim.select(load_data(claim.study))
        threshold = math.log(claim.threshold) if claim.is_ratio else claim.threshold
        row = {"claim": claim, "scores": scores, "reference_scores": reference_scores, "threshold": threshold}
        family.append(row | {"sign": 1 if claim.side == "above" else -1})
    return compare(family)


def build_claims_table(paper: str, load_data: Callable[[str], ReportData]) -> Table:
    rows = []
    for row in judge_claims(paper, load_data).itertuples():
        claim, estimate = row.claim, row.estimate.exp() if row.claim.is_ratio else row.estimate
        test = f"{claim.measured}: {claim.side} {claim.threshold:g}"
        rows.append([claim.statement, CLAIM_VERDICTS[row.verdict], test, format_estimate(estimate)])
    return Table(["claim", "verdict", "test", "measured (t interval)"], rows, COMPARISON_METHOD)
