"""The factorial study's design and its analysis."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from reports.statistics.estimates import Estimate
from results.factorial_study import effects
from results.factorial_study.design import FACTORS, TASKS, draw_design


@pytest.mark.parametrize("task", TASKS)
def test_factors_are_balanced_and_orthogonal(task):
    signs = np.column_stack([np.ones(32), 2 * draw_design(task)[list(FACTORS)] - 1])
    assert np.array_equal(signs.T @ signs, 32 * np.eye(21))


def test_the_published_runs_have_the_levels_of_the_design():
    runs = effects.read_runs()
    assert len(runs.merge(pd.concat(map(draw_design, TASKS)))) == len(runs) == 64


def test_one_factors_effect_is_that_of_a_t_test():
    low, high = np.array([1.0, 4, 2, 5]), np.array([7.0, 6, 9, 12])
    effect = effects.estimate_effects(pd.DataFrame({"a": [0] * 4 + [1] * 4}), pd.Series([*low, *high]))["a"]
    assert (effect.value, effect.low, effect.high) == pytest.approx(
        (5.5, *stats.ttest_ind(high, low).confidence_interval())
    )


def test_the_selection_rule_gives_the_factors_that_the_docs_name():
    runs = effects.read_runs()
    by_task = [effects.estimate_effects(rows[list(FACTORS)], rows.final_return) for _, rows in runs.groupby("task")]
    selected = {
        name
        for name, mean in effects.average_effects(by_task).items()
        if mean.value > mean.std_error and all(task[name].value > -task[name].std_error for task in by_task)
    }
    expected = {"smooth_heads", "running_statistics", "latent_norm", "one_step_td", "mean_action"}
    assert selected == {*expected, "no_reconstruction"}


def test_the_mean_effect_has_the_standard_error_of_a_mean_of_independent_effects():
    by_task = [{"a": Estimate(value, 0, 0, std_error, 11)} for value, std_error in ((10, 3), (30, 4))]
    effect = effects.average_effects(by_task)["a"]
    assert (effect.value, effect.std_error) == pytest.approx((20, 2.5))
