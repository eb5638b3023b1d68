"""The scorecard's means over several tasks, on written-out and simulated scores."""

import numpy as np
import pytest
from scipy import stats

from reports.layouts.scorecard import agreement, cells
from reports.layouts.scorecard.first_page import select_rows
from tests.reports.synthetic import make_runs
from tests.reports.test_scorecard import CHALLENGES, build_cells

POOLED = "dmc (mean of x and y)"


def make_cells(scores, setting="dmc", factors=None):
    """`scores` has, for each task and objective, a table of challenges by seeds."""
    metadata = {"comparison": "scorecard", "setting": setting, "overrides": ()}
    return build_cells(
        *(
            make_runs(name, seeds, task=task, metadata=metadata, metrics={"score": seeds}, **settings)
            for task, by_objective in scores.items()
            for name, table in by_objective.items()
            for challenge, seeds in zip(CHALLENGES, table, strict=False)
            for factor in [(factors or {}).get(task, 1)]
            for settings in [{"challenge": challenge, "battery": 2, "custom_task": True, "weight_factor": factor}]
        )
    )


def test_a_pooled_cell_has_a_stratified_interval_and_tasks_weigh_equally():
    """The variances of the two means are 0.01/3 and 0.01/3, so that of their mean is 0.01/6, with 4 degrees."""
    table = make_cells({"x": {"mine": [[0.1, 0.2, 0.3]]}, "y": {"mine": [[0.7, 0.8, 0.9]]}}).set_index("card")
    estimate = table.estimate[POOLED]
    assert (estimate.value, estimate.std_error, estimate.degrees_of_freedom) == pytest.approx(
        (0.5, (0.01 / 6) ** 0.5, 4)
    )
    assert table.is_decided.to_dict() == {POOLED: True, "dmc (x)": False, "dmc (y)": False}
    assert table.pool.to_dict() == {POOLED: "", "dmc (x)": POOLED, "dmc (y)": POOLED}
    assert make_cells({"x": {"mine": [[0.0] * 9]}, "y": {"mine": [[1.0]]}}).set_index("card").score[POOLED] == 0.5


def test_many_tasks_with_one_seed_each_decide_nothing():
    assert not make_cells({task: {"mine": [[1.0]]} for task in "uvwxyz"}).is_decided.any()


def test_a_second_plant_with_the_same_noise_adds_no_evidence():
    table = make_cells({task: {"mine": [[0.5, 0.6, 0.7, 0.8, 0.9]]} for task in "xy"}, "lqg")
    assert [estimate.std_error for estimate in table.estimate] == pytest.approx([0.005**0.5] * 3)


def test_three_seeds_on_two_tasks_detect_what_neither_task_does():
    rng = np.random.default_rng(0)
    scores = {x: {"mine": rng.normal(0.9, 0.02, (1, 3)), "base": rng.normal(0.5, 0.02, (1, 3))} for x in "xy"}
    verdicts = cells.compare_cells(make_cells(scores), ["mine"], "base").set_index("card").verdict
    assert verdicts.to_dict() == {POOLED: "better", "dmc (x)": "too few seeds", "dmc (y)": "too few seeds"}


def test_objectives_are_pooled_only_over_the_same_tasks():
    complete = [[1.0], [0.5], [0.25]]
    table = make_cells({"x": {"mine": complete, "base": complete}, "y": {"mine": [[0.0]], "base": [[0.0], [0.0]]}})
    assert table[table.card == POOLED].set_index(["objective", "challenge"]).score.to_dict() == {
        ("mine", "plain"): 0.5,
        ("base", "plain"): 0.5,
        ("base", "a"): 0.25,
        ("mine", "b"): 0.25,
        ("base", "b"): 0.25,
    }
    assert set(make_cells({"x": {"mine": complete}, "y": {"other": complete}}).card) == {"dmc (x)", "dmc (y)"}


def test_worst_cases_are_compared_where_a_challenge_was_posed_on_fewer_tasks():
    noise = np.linspace(-0.02, 0.02, 5)
    scores = {"x": {"good": [0.9 + noise] * 2, "bad": [0.9 - noise, 0.2 + noise]}}
    table = make_cells(scores | {"y": {"good": [0.9 + noise], "bad": [0.9 - noise]}})
    assert cells.find_rivals(table[table.card == POOLED]) == []


def test_tasks_with_different_factors_show_none():
    table = make_cells({task: {"mine": [[1.0]]} for task in "xy"}, factors={"x": 4})
    assert np.isnan(select_rows(table[table.pool == ""], "mine").weight_factor).tolist() == [True]


def test_the_agreement_of_two_tasks_is_their_mean_rank_correlation():
    rng = np.random.default_rng(0)
    x = rng.random((6, 3, 1))
    y = (x + rng.random(x.shape)) / 2
    table = make_cells({"x": dict(zip("abcdef", x, strict=True)), "y": dict(zip("abcdef", y, strict=True))})
    (row,) = agreement.build_task_agreement_tables(table)[0].rows
    expected = np.mean([stats.spearmanr(x[:, column, 0], y[:, column, 0]).statistic for column in range(3)])
    assert (row[1:3], row[3][:4], row[3][-4:]) == (["x", "y"], f"{expected:.2f}", "of 6")
    assert agreement.build_task_agreement_tables(table[table.objective.isin(["a", "b", "c"])]) == []
