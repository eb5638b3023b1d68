"""The comparison function, and how often a report declares a difference between identical objectives."""

import numpy as np
import pytest
from scipy import stats

from reports.layouts.final_scores import build_difference_tables
from reports.statistics.comparison import compare, count_seeds_to_decide
from reports.statistics.estimates import Estimate
from tests.reports.synthetic import DIVERGED, NOISE, make_contrasts, make_runs, simulate_returns


def by_seed(values, first_seed=0):
    return dict(enumerate(values, start=first_seed))


def compare_once(scores, reference_scores=None, **options):
    return next(compare([{"scores": scores, "reference_scores": reference_scores, **options}]).itertuples())


def get_verdicts(*runs, **options):
    contrasts = make_contrasts(*runs, **options)[1]
    return {(row.variant, row.reference): row.verdict for row in contrasts.itertuples() if row.primary}


def get_max_detections(study_count):
    """An error rate of 5% gives more detections in one simulation of ten."""
    return stats.binom.ppf(0.9, study_count, 0.05)


def test_differences_agree_with_scipy():
    a, b = [3.0, 5, 9, 4, 6], [1.0, 4, 5, 4.5, 7]
    paired = compare_once([by_seed(a)], [by_seed(b)]).estimate
    assert (paired.low, paired.high) == pytest.approx(stats.ttest_rel(a, b).confidence_interval())
    unpaired = compare_once([by_seed(a)], [by_seed(b, 10)]).estimate
    assert (unpaired.low, unpaired.high) == pytest.approx(stats.ttest_ind(a, b, equal_var=False).confidence_interval())


@pytest.mark.parametrize("first_seed", [0, 10])
def test_a_plant_run_twice_on_the_same_noise_is_no_further_evidence(first_seed):
    scores, reference = [by_seed([1, -2, 4, 0, 1])], [by_seed([0] * 5, first_seed)]
    once, twice = (compare_once(scores * count, reference * count, linked=True).estimate for count in (1, 2))
    assert (twice.low, twice.high) == pytest.approx((once.low, once.high))
    assert compare_once(scores * 2, reference * 2).estimate.std_error == pytest.approx(once.std_error / 2**0.5)


def test_the_seeds_to_decide_are_those_of_a_power_table():
    # A paired t test at 5% needs 10 pairs for 80% power at an effect of one standard deviation, and 34 at half of one.
    estimate = Estimate(0, std_error=3**-0.5, degrees_of_freedom=2, seed_count=3)
    assert [count_seeds_to_decide(estimate, effect, 0.05) for effect in (100, 1, 0.5, 0.01)] == [5, 10, 34, np.inf]


@pytest.mark.parametrize(("seed_count", "verdict"), [(1, "too few seeds"), (4, "too few seeds"), (5, "better")])
def test_a_verdict_on_one_task_needs_five_seeds(seed_count, verdict):
    result = compare_once([by_seed(100 * NOISE[:seed_count])])
    assert (result.verdict, result.estimate.has_interval) == (verdict, verdict == "better")


def test_three_lucky_seeds_on_one_task_do_not_decide_for_many_tasks():
    steady, lucky = by_seed([1, -1, 0.5]), by_seed([850, 851, 849])
    result = compare_once([steady] * 11 + [lucky])
    assert (result.verdict, result.estimate.contains(0)) == ("not detected", True)
    assert compare_once([steady] * 10 + [lucky] * 2).verdict == "better"


def test_skewed_slopes_whose_t_interval_holds_zero_are_not_detected():
    slopes = [-1.06, -0.35, -0.25, -0.21, -0.18]
    result = compare_once([by_seed(slopes)], sign=-1)
    assert (result.estimate.low, result.estimate.high) == pytest.approx((-0.87, 0.05), abs=0.005)
    assert result.verdict == "not detected"


def test_a_claim_about_a_skewed_slope_is_seldom_wrongly_upheld():
    rng = np.random.default_rng(0)
    verdicts = [compare_once([by_seed(0.3 * rng.gumbel(-np.euler_gamma, size=5))]).detected for _ in range(300)]
    assert sum(verdicts) <= get_max_detections(300)


@pytest.mark.parametrize(
    ("objective_count", "failure_rates", "seed_count", "study_count"),
    [
        (2, [0] * 8 + [0.4] * 4, 3, 150),
        (3, [0] * 8 + [0.4] * 4, 5, 50),
        (4, [0, 0.5], 3, 100),
        (3, [0], 8, 100),
        (7, [0], 5, 100),
        (12, [0.5], 5, 60),
    ],
)
def test_identical_objectives_are_told_apart_in_at_most_one_study_of_twenty(
    objective_count, failure_rates, seed_count, study_count
):
    rng = np.random.default_rng(0)

    def simulate(objective, task):
        finals = simulate_returns(rng, failure_rates[task], seed_count)
        return make_runs(str(objective), finals, task=str(task), first=rng.normal(50, 5, seed_count))

    shape = (objective_count, len(failure_rates))
    studies = (make_contrasts(*(simulate(*index) for index in np.ndindex(shape)))[1] for _ in range(study_count))
    assert sum(contrasts.detected.any() for contrasts in studies) <= get_max_detections(study_count)


def test_identical_objectives_are_seldom_told_apart_on_plants_that_share_their_noise():
    rng, detection_count = np.random.default_rng(0), 0
    for _ in range(60):
        noise = {name: rng.normal(-4, 0.5, 5) for name in "abc"}
        gaps = {(name, plant): np.exp(noise[name] + rng.normal(0, 0.05, 5)) for name in noise for plant in "wxyz"}
        runs = (make_runs(name, values, task=plant, method="gradient") for (name, plant), values in gaps.items())
        detection_count += make_contrasts(*runs)[1].detected.any()
    assert detection_count <= get_max_detections(60)


def test_a_difference_of_one_standard_deviation_on_twelve_tasks_is_detected():
    rng, means = np.random.default_rng(0), {"consistency": 500, "better": 560, "worse": 440, "same": 500}
    runs = [make_runs(name, rng.normal(means[name], 60, 5), task=str(task)) for name in means for task in range(12)]
    assert list(get_verdicts(*runs).values()) == ["better", "worse", "not detected"]


def test_intervals_are_bonferronis_with_the_baseline_subtracted():
    scores = {
        "cost": [90, 120, 80, 100, 95],
        "consistency": [100, 110, 120, 105, 99],
        "recon": [150, 130, 170, 160, 140],
    }
    (table,) = build_difference_tables(make_contrasts(*(make_runs(name, scores[name]) for name in scores))[1])
    for row, name in zip(table.rows, ("cost", "recon"), strict=True):
        expected = stats.ttest_rel(scores[name], scores["consistency"]).confidence_interval(1 - 0.05 / 2)
        assert row[1:3] == [name, "consistency"]
        assert row[3].values[1:] == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("names", "baseline", "expected"),
    [
        ("cost consistency recon", None, "consistency"),
        ("recon cost", None, "recon"),
        ("cost consistency", "cost", "cost"),
    ],
)
def test_the_baseline_is_named_beforehand_and_is_not_the_best(names, baseline, expected):
    runs = [make_runs(name, 100 * (1 + index) * NOISE) for index, name in enumerate(names.split())]
    assert {reference for _, reference in get_verdicts(*runs, baseline=baseline)} == {expected}


def test_a_baseline_may_be_named_with_its_parameters():
    runs = [make_runs("mine", 100 * weight * NOISE, **{"objective.weight": weight}) for weight in (1, 2)]
    assert get_verdicts(*runs, baseline="mine( weight=2 )") == {("mine(weight=1)", "mine(weight=2)"): "worse"}
    assert get_verdicts(*runs, baseline="mine") == {("mine(weight=2)", "mine(weight=1)"): "better"}


def test_objectives_are_compared_under_one_method_and_methods_under_one_objective():
    gaps = {("cost", "regression"): 0.001, ("cost", "gradient"): 0.006, ("recon", "gradient"): 0.003}
    assert get_verdicts(*(make_runs(name, gap * NOISE, method=method) for (name, method), gap in gaps.items())) == {
        ("recon by gradient", "cost by gradient"): "better",
        ("cost by regression", "cost by gradient"): "better",
    }


def test_objectives_are_compared_only_under_the_same_settings_and_length():
    runs = [make_runs(name, 100 * NOISE, latent=size) for name in ("consistency", "recon") for size in (2, 8)]
    runs += [make_runs("cost", 100 * NOISE, latent=4), make_runs("inverse", 100 * NOISE, latent=2, length=200)]
    assert set(get_verdicts(*runs)) == {
        ("recon, latent=2", "consistency, latent=2"),
        ("recon, latent=8", "consistency, latent=8"),
        ("consistency, latent=8", "consistency, latent=2"),
        ("recon, latent=8", "recon, latent=2"),
    }


def test_reference_results_are_the_baseline_until_the_study_has_its_own():
    runs = [make_runs("consistency", 400 * NOISE, metadata={"origin": "Revision 1."}), make_runs("recon", 800 * NOISE)]
    assert get_verdicts(*runs) == {("recon", "consistency (stored)"): "better"}
    assert get_verdicts(*runs, make_runs("consistency", 900 * NOISE)) == {("recon", "consistency"): "worse"}


@pytest.mark.parametrize("factor", [1, 1 + 1e-12, 1.0004])
def test_a_ratio_that_prints_as_one_is_no_difference(factor):
    runs = [make_runs(name, scale * NOISE / 10, method="gradient") for name, scale in (("cost", 1), ("mine", factor))]
    assert build_difference_tables(make_contrasts(*runs)[1])[0].rows[0][3:6] == ["1 (1 to 1)", "not detected", "-"]


def test_diverged_seeds_count_against_their_objective():
    assert set(get_verdicts(make_runs("cost", 800 * NOISE), make_runs("mine", [DIVERGED] * 5)).values()) == {"worse"}
    gaps = {"cost": NOISE / 100, "mine": [np.inf, DIVERGED, 2, 3, np.inf]}
    assert set(get_verdicts(*(make_runs(name, gaps[name], method="gradient") for name in gaps)).values()) == {"worse"}
