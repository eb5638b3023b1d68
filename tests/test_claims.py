"""The figures behind the papers' claims, against pandas and scipy on the published tables."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from comparisons import load
from reports.scores import build_score_table
from reports.statistics.comparison import compare
from results import claims, srl_study

RESULTS = Path(__file__).parents[1] / "results"


@cache
def load_data(name):
    return load(RESULTS / name).reported


def judge(monkeypatch, paper, *measured):
    """Return the estimates of the first claims of a paper that measure these, as a family of their own."""
    selected = [next(claim for claim in claims.CLAIMS[paper] if claim.measured == name) for name in measured]
    monkeypatch.setitem(claims.CLAIMS, paper, selected)
    return [row[-1].values for row in claims.build_claims_table(paper, load_data).rows]


def test_a_ratio_of_gaps_and_a_slope_have_t_intervals_that_share_their_error_rate(monkeypatch):
    ratio, slope = judge(
        monkeypatch, "cost-driven", "Gap with one cost over that with three", "Slope of the gap, corel"
    )
    rows = pd.read_csv(RESULTS / "lqg_windows/results.csv").query("metric == 'gap' and objective == 'cost'")
    gaps = np.log(rows.pivot(index="seed", columns="cost_window", values="value"))
    assert ratio[1:] == pytest.approx(np.exp(stats.ttest_rel(gaps["1"], gaps["3"]).confidence_interval(0.975)))
    rows = pd.read_csv(RESULTS / "lqg_rates/results.csv").query("metric == 'gap' and method == 'corel'")
    slopes = [stats.linregress(np.log(run.samples), np.log(run.value)).slope for _, run in rows.groupby("seed")]
    assert slope[1:] == pytest.approx(stats.ttest_1samp(slopes, 0).confidence_interval(0.975))


def test_every_task_weighs_the_same_in_what_reconstruction_gains(monkeypatch):
    rows = pd.read_csv(RESULTS / "srl/results.csv").query("metric == 'return' and objective != 'none'")
    seeds = rows[rows.samples == rows.groupby("task").samples.transform("max")].groupby(["objective", "task"]).value
    leave_one_out = seeds.apply(lambda returns: np.mean([returns.drop(row).std() for row in returns.index]))
    spread = seeds.size() * seeds.std() - (seeds.size() - 1) * leave_one_out
    means = pd.DataFrame({"value": seeds.mean(), "spread": spread})
    gains = means.loc["recon"] - means.loc["consistency"]
    expected = [gains.value.mean(), gains.value[gains.index.isin(claims.SPARSE_TASKS)].mean(), gains.spread.mean()]
    measured = ("Final return", "Final return on those tasks", "Standard deviation of the final return")
    assert [values[0] for values in judge(monkeypatch, "srl", *measured)] == pytest.approx(expected)


def test_the_pseudo_values_of_a_standard_deviation():
    # That of all three is 1. Those of the remaining pairs are √½, √2 and √½.
    expected = {4: 3 - 2 * 0.5**0.5, 5: 3 - 2 * 2**0.5, 6: 3 - 2 * 0.5**0.5}
    assert claims.jackknife_std({4: 1, 5: 2, 6: 3}) == pytest.approx(expected)


def test_objectives_of_equal_spread_are_seldom_told_apart_by_three_seeds():
    rng = np.random.default_rng(0)

    def simulate():
        return [claims.jackknife_std(dict(enumerate(rng.exponential(std, 3)))) for std in np.geomspace(5, 200, 12)]

    studies = (compare([{"scores": simulate(), "reference_scores": simulate()}]) for _ in range(200))
    assert np.mean([study.detected.any() for study in studies]) <= 0.05


def test_our_returns_and_minutes_stand_beside_the_published_means():
    rows = pd.read_csv(RESULTS / "srl/results.csv").query("samples == 100_000 and objective != 'none'")
    returns, seconds = (
        rows[rows.metric == name].groupby(["objective", "task"]).value for name in ("return", "seconds")
    )
    table = srl_study.build_table(build_score_table(load_data("srl")))
    cells = {row[0]: dict(zip(table.header, row, strict=True)) for row in table.rows}
    for objective in ("consistency", "recon"):
        assert cells["mean"][objective].split()[0] == f"{returns.mean()[objective].mean():.0f}"
        cheetah = returns.get_group((objective, "cheetah-run"))
        assert cells["cheetah-run"][objective] == f"{cheetah.mean():.0f} ± {cheetah.std():.0f}"
    assert cells["mean"]["minutes"] == f"{seconds.mean().mean() / 60:.1f}"
    assert [cells["mean"][name] for name in ("TD-MPC", "TD-MPC2", "SimbaV2", "BRO")] == ["700", "623", "732", "749"]
