"""Theory's claims with their thresholds, which are fixed here and do not depend on any result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from reports.blocks import Table, format_decimals, format_estimate
from reports.layouts.final_scores import COMPARISON_METHOD
from reports.layouts.noisy_tv.experiments import get_grid
from reports.scores import MAX_RETURN, Series, get_finals
from reports.statistics.comparison import BETTER, CLAIM_VERDICTS, NOT_DETECTED, WORSE, compare
from reports.statistics.estimates import BySeed, Estimate

LEARNED_REGRET = 0.5
"""A run has learned if its normalised regret is below this."""


class Claim(NamedTuple):
    """That a measure of one objective lies on one side of a threshold, at the greatest loudness."""

    statement: str
    objective: str
    measure: str
    """A key of `_MEASURES`."""
    side: str
    threshold: float
    latent: str = "small"
    """The smallest or the "large" latent size."""
    reference: str = ""
    """An objective whose measure is subtracted."""

    def describe_test(self) -> str:
        parts = [_MEASURES[self.measure]]
        parts += [f"{self.objective} less {self.reference}"] if self.reference else []
        parts += [f"{self.latent} latent size"] if self.measure not in ("control", "transfer") else []
        return f"{', '.join(parts)}: {self.side} {self.threshold:g}"


_MEASURES = {
    "control": "each regret at loudness 0",
    "task": "R² of those parts",
    "tv": "R² of the TV",
    "regret": "regret",
    "harm": "rise in regret",
    "transfer": "regret under the moved cost",
}
CONTROL = Claim("Control: all learn without the TV", "", "control", "below", LEARNED_REGRET)
CLAIMS = (
    CONTROL,
    Claim("cost keeps what the task needs", "cost", "task", "above", 0.5),
    Claim("cost drops the TV", "cost", "tv", "below", 0.25),
    Claim("recon-only keeps the TV", "recon-only", "tv", "above", 0.5, latent="large"),
    Claim("Adding reconstruction draws in the TV", "recon", "tv", "above", 0, reference="consistency"),
    Claim("The TV barely hurts cost", "cost", "harm", "below", 0.15),
    Claim("The TV crowds out recon-only", "recon-only", "harm", "above", 0.25),
    Claim("With a large latent size, recon-only recovers", "recon-only", "harm", "below", 0.15, latent="large"),
    Claim("With a small one, cost beats recon-only", "recon-only", "regret", "above", 0, reference="cost"),
    Claim("cost does not transfer", "cost", "transfer", "above", 0.5),
    Claim("recon-only transfers", "recon-only", "transfer", "below", 0.25),
)


def _compute_regret(series: Series, metric: str = "") -> BySeed:
    """Return 0 at the best score and 1 where control does no good: the gap up to 1, or 1 − return / 1,000."""
    finals = get_finals(series, metric or series.metric).items()
    return {seed: 1 - value / MAX_RETURN if series.metric == "return" else min(value, 1) for seed, value in finals}


def _select_samples(claim: Claim, experiment: pd.DataFrame) -> list[tuple[BySeed, BySeed | None]]:
    """Return the values, and those to subtract, for each cell that the claim speaks of; none if they were not run."""
    grid, rows = (
        get_grid(experiment),
        list(experiment[experiment.is_main_method & ~experiment.standardised].itertuples()),
    )
    if claim.measure == "control":
        return [(_compute_regret(row), None) for row in rows if not row.transfer and row.distractor_std == 0]
    if claim.measure == "transfer":
        transfers = (row for row in rows if row.transfer and row.objective_label == claim.objective)
        return [(regret, None) for row in transfers if (regret := _compute_regret(row, "transfer_gap"))]
    latent, max_std = grid.latent.max() if claim.latent == "large" else grid.latent.min(), grid.distractor_std.max()
    if max_std == 0 or (claim.latent == "large" and latent == grid.latent.min()):
        return []
    values = {
        (row.objective_label, row.distractor_std): row.probes.get(claim.measure, _compute_regret(row))
        for row in rows
        if row.latent == latent
    }
    sample = values.get((claim.objective, max_std))
    if not claim.reference and claim.measure != "harm":
        return [(sample, None)] if sample else []
    reference = values.get((claim.reference, max_std) if claim.reference else (claim.objective, 0))
    return [(sample, reference)] if sample and reference else []


def judge_claims(experiment: pd.DataFrame) -> dict[Claim, tuple[str, Estimate]]:
    """Return the verdict and estimate of each claim whose cells were run. They are one family of comparisons."""
    family = []
    for claim in CLAIMS:
        samples = _select_samples(claim, experiment)
        family += [
            {"claim": claim, "scores": [sample], "reference_scores": [reference] if reference else None}
            | {"threshold": claim.threshold, "sign": 1 if claim.side == "above" else -1, "weight": 1 / len(samples)}
            for sample, reference in samples
        ]

    def rank_support(cell: Any) -> tuple[bool, bool, float]:
        end = cell.estimate.low if cell.sign > 0 else cell.estimate.high
        return cell.verdict != WORSE, cell.verdict == BETTER, cell.sign * np.nan_to_num(end, nan=cell.estimate.value)

    verdicts = {}
    for cell in sorted(compare(family).itertuples(), key=rank_support, reverse=True):  # the weakest cell decides
        verdicts[cell.claim] = CLAIM_VERDICTS[cell.verdict], cell.estimate.clip(-1, 1)
        # Where nothing was learned without the distractor, no harm could show.
        if cell.claim.measure == "harm" and np.mean(list(cell.reference_scores[0].values())) >= LEARNED_REGRET:
            verdicts[cell.claim] = NOT_DETECTED, Estimate(cell.estimate.value)
    return {claim: verdicts[claim] for claim in CLAIMS if claim in verdicts}


def build_claims_table(experiments: Sequence[pd.DataFrame]) -> Table:
    columns = [
        {
            claim: f"{verdict}: {format_estimate(estimate, format_decimals)}"
            for claim, (verdict, estimate) in verdicts.items()
        }
        for verdicts in map(judge_claims, experiments)
    ]
    settings = [experiment.setting.iloc[0] for experiment in experiments]
    titles = [
        name if settings.count(name) == 1 else rows.title.iloc[0]
        for name, rows in zip(settings, experiments, strict=True)
    ]
    return Table(
        ["claim", "test", *titles],
        [
            [claim.statement, claim.describe_test(), *(cells.get(claim, "not run") for cells in columns)]
            for claim in CLAIMS
        ],
        "Means across seeds, at the greatest loudness. A claim holds or fails only where the whole interval lies on "
        f"one side of its threshold. Each column is one family. {COMPARISON_METHOD} The control must hold in every "
        "cell, and shows its weakest. The regret is normalised: the gap, counted up to 1, or the fraction of the best "
        "return of 1,000 that is missed. Its rise is from the control at loudness 0, paired by seed, and has no "
        "interval if that control did not learn.",
        name="claims",
    )
