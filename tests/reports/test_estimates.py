"""Every interval that a report labels 95%, against written-out values and simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from reports.layouts.final_scores import build_aggregate_tables
from reports.scores import compute_median, estimate_return
from reports.statistics import aggregates, concordance, estimates
from tests.reports.synthetic import make_contrasts, make_runs, simulate_returns

BASELINE = {"a": [100, 200, 300, 400], "b": [500, 600, 700, 1000]}
CANDIDATE = {"a": [200, 350, 450, 500], "b": [0, 650, 800, 900]}


def get_min_covered(study_count):
    """A coverage of 95% gives fewer covered studies once in a hundred simulations."""
    return stats.binom.ppf(0.01, study_count, 0.95)


def test_the_plain_interval_is_students():
    estimate = estimates.estimate_mean([100, 300, 500, 700, 900])
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((500, 107, 893), abs=0.5)
    assert not estimates.estimate_mean([500]).has_interval


def test_seeds_that_all_succeed_get_the_clopper_pearson_bound():
    estimate = estimates.estimate_bounded_mean([1] * 5, 0, 1)
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(5, 5).proportion_ci(method="exact"))


@pytest.mark.parametrize("seed_count", [3, 5, 8, 30])
@pytest.mark.parametrize("failure_rate", [0, 0.05, 0.2, 0.5, 0.8])
def test_a_mean_return_is_covered_where_seeds_fail_to_learn(seed_count, failure_rate):
    rng, truth = np.random.default_rng(0), 900 - 850 * failure_rate
    samples = (simulate_returns(rng, failure_rate, seed_count).tolist() for _ in range(1000))
    assert sum(estimate_return(sample, "dmc", (0, 1000)).contains(truth) for sample in samples) >= get_min_covered(1000)


@pytest.mark.parametrize("seed_count", [3, 5, 8])
@pytest.mark.parametrize("failure_rate", [0, 0.2, 0.4])
def test_a_geometric_mean_gap_is_covered_where_seeds_fail_to_learn(seed_count, failure_rate):
    rng, truth = np.random.default_rng(0), np.exp(-5 * (1 - failure_rate))
    logarithms = -5 * (rng.random((1000, seed_count)) >= failure_rate) + rng.normal(0, 0.2, (1000, seed_count))
    covered = sum(estimates.estimate_geometric_mean(np.exp(sample)).contains(truth) for sample in logarithms)
    assert covered >= get_min_covered(1000)


def test_with_many_seeds_the_interval_approaches_students():
    sample = np.random.default_rng(0).normal(500, 150, 1000)
    bounded, plain = estimate_return(sample, "dmc", (0, 1000)), estimates.estimate_mean(sample)
    assert bounded.high - bounded.low == pytest.approx(plain.high - plain.low, rel=0.03)


def test_a_diverged_seed_is_counted():
    assert [compute_median([1, np.inf, 3]), compute_median([1, np.inf, np.inf, 3])] == [3, np.inf]
    assert estimates.estimate_geometric_mean([1, np.inf]).value == np.inf


def test_the_area_is_the_mean_over_steps_and_not_over_points():
    assert estimates.compute_areas(np.array([0, 1, 4.0]), np.array([[0, 8, 8.0]])) == [7]


def test_each_seed_has_its_own_slope():
    sizes = np.array([10, 100, 1000.0])
    errors = pd.DataFrame([3 / sizes, sizes**-0.5], index=[4, 7], columns=sizes)
    assert estimates.fit_slopes(errors) == pytest.approx({4: -1, 7: -0.5})


def test_the_aggregates_agree_with_written_out_values():
    # The candidate's middle half is 350, 450, 500 and 650.
    # It wins 1.5 + 3 + 4 + 4 of 16 pairs on a, and 0 + 2 + 3 + 3 on b.
    runs = [make_runs("consistency", BASELINE[task], task=task) for task in "ab"]
    runs += [make_runs("recon", CANDIDATE[task], task=task) for task in "ab"]
    baseline, candidate = build_aggregate_tables(*make_contrasts(*runs))[0].rows
    assert [cell.values[0] for cell in baseline[1:3]] == pytest.approx([0.45, 0.475])
    assert [cell.values[0] for cell in candidate[1:4]] == pytest.approx([0.4875, 0.48125, 20.5 / 32])


def test_on_plants_the_normalised_score_is_the_fraction_of_the_benefit_gained():
    gaps = {"consistency": {"a": [0.1, 0.3], "b": [2, np.inf]}, "recon": {"a": [0.2, 0.4], "b": [1.5, 3]}}
    runs = [make_runs(name, gaps[name][task], task=task, method="gradient") for name in gaps for task in "ab"]
    baseline, candidate = build_aggregate_tables(*make_contrasts(*runs))[0].rows
    assert [cell.values[0] for cell in baseline[1:3]] == pytest.approx([0.35, 0.4])
    assert [cell.values[0] for cell in candidate[1:4]] == pytest.approx([0.3, 0.35, (1 / 4 + 3 / 4) / 2])


def test_the_profile_is_the_fraction_of_runs_above_each_threshold():
    profile = aggregates.estimate_profile(list(map(np.array, CANDIDATE.values())), np.array([-1, 0, 475, 900]))
    assert [point.value for point in profile] == [1, 7 / 8, 1 / 2, 0]
    assert (profile[1].low, profile[1].high) == pytest.approx(stats.binomtest(7, 8).proportion_ci(method="wilson"))


def test_a_task_with_more_seeds_weighs_no_more():
    few, many = np.array([0.0, 0.2]), np.array([0.8] * 3 + [1.0] * 3)
    assert aggregates.estimate_iqm([few, many]).value == pytest.approx(0.5)
    assert aggregates.estimate_task_mean([few, many]).value == pytest.approx(0.5)
    assert not aggregates.estimate_iqm([few[:1], many]).has_interval


@pytest.mark.parametrize(
    ("failure_rates", "seed_count", "linked"),
    [([0] * 12, 8, False), ([0] * 8 + [0.4] * 4, 3, False), ([0.2] * 2, 3, False), ([0.3] * 4, 5, True)],
)
def test_aggregates_are_covered_with_few_seeds_and_failures(failure_rates, seed_count, linked):
    rng, rates, covered = np.random.default_rng(0), np.array(failure_rates)[:, None], []
    means, stds = rng.uniform(0.5, 0.8, rates.shape), rng.uniform(0.01, 0.08, rates.shape)

    def simulate(count):
        shape = (1 if linked else len(rates), count)
        return np.where(rng.random(shape) < rates, 0.1 * rng.random(shape), means + stds * rng.standard_normal(shape))

    population = simulate(20_000)
    iqm, median = stats.trim_mean(population, 0.25, axis=None), np.median(population, keepdims=True)[0]
    for _ in range(100):
        tasks, other = list(simulate(seed_count)), list(simulate(seed_count))
        covered.append(
            [
                aggregates.estimate_iqm(tasks, linked).contains(iqm),
                aggregates.estimate_task_mean(tasks, linked).contains(population.mean()),
                aggregates.estimate_improvement(tasks, other, linked).contains(0.5),
                aggregates.estimate_profile(tasks, median, linked)[0].contains(0.5),
            ]
        )
    assert np.sum(covered, axis=0).min() >= get_min_covered(100)


@pytest.mark.parametrize("objective_count", [5, 12])
def test_rank_correlations_are_scipys_with_ties_too(objective_count):
    first, second = np.random.default_rng(0).random((2, objective_count, 20)).round(1)
    expected = [stats.spearmanr(*pair).statistic for pair in zip(first.T, second.T, strict=True)]
    assert concordance.compute_rank_correlations(first, second) == pytest.approx(expected)


def test_intervals_over_objectives_cover_when_an_objective_is_good_or_bad_throughout():
    rng = np.random.default_rng(0)
    common = rng.normal(size=(300, 1, 9, 1)) + rng.normal(size=(300, 1, 9, 10))
    studies = common + 0.7 * rng.normal(size=(300, 2, 9, 1)) + 0.7 * rng.normal(size=(300, 2, 9, 10))
    correlations, fails = np.array([concordance.compute_rank_correlations(*pair) for pair in studies]), studies < -0.5
    truth, fraction = correlations.mean(), fails.all(1).sum() / fails[:, 0].sum()
    assert np.mean([concordance.estimate_correlation(r, 9).contains(truth) for r in correlations[:, 0]]) > 0.9
    assert np.mean([concordance.estimate_mean_correlation(*pair).contains(truth) for pair in studies]) > 0.9
    assert np.mean([concordance.estimate_conditional_fraction(b, a).contains(fraction) for a, b in fails]) > 0.9


def test_a_fraction_of_independent_cases_has_wilsons_interval():
    estimate = concordance.estimate_conditional_fraction(np.ones((10, 1), bool), np.ones((10, 1), bool))
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(10, 10).proportion_ci(method="wilson"))
