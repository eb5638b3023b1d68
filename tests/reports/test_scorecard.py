"""The scorecard's statistics, on simulated scores whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from reports.layouts.scorecard import agreement, cells, sentences
from reports.scores import build_score_table
from tests.reports.synthetic import make_data, make_runs

CHALLENGES = ["plain", *"abcdefghi"]


def make_card(scores, setting="lqg"):
    """`scores` has each objective's table of challenges by seeds."""
    return build_cells(*list_runs(scores, setting))


def list_runs(scores, setting="lqg", version=2):
    metadata = {"comparison": "scorecard", "setting": setting, "overrides": ()}
    return [
        make_runs(name, seeds, metadata=metadata, metrics={"score": seeds}, challenge=challenge, battery=version)
        for name in scores
        for challenge, seeds in zip(CHALLENGES, scores[name], strict=False)
    ]


def build_cells(*runs):
    data = make_data(*runs, challenges=dict.fromkeys(CHALLENGES))
    return cells.build_cells(data, build_score_table(data))


def test_identical_objectives_are_seldom_told_apart_where_a_run_either_learns_or_fails():
    rng, card = np.random.default_rng(0), make_card(dict.fromkeys(["mine", "base"], np.ones((10, 5))))
    success_rates, detection_count = np.repeat(np.linspace(1, 0.2, 10), 2)[:, None], 0
    for _ in range(200):
        scores = np.where(rng.random((20, 5)) < success_rates, 0.93, 0.1) + rng.normal(0, 0.02, (20, 5))
        card["strata"] = [[dict(enumerate(seeds))] for seeds in scores.tolist()]
        detection_count += cells.compare_cells(card, ["mine"], "base").detected.any()
    assert detection_count <= stats.binom.ppf(0.9, 200, 0.05)


def test_a_difference_is_detected_with_its_sign_unless_it_is_negligible():
    base = 0.5 + np.random.default_rng(0).normal(0, 0.001, (2, 4, 5))
    card = make_card({"mine": base[1] + np.array([0, 0.3, -0.3, 0.015])[:, None], "base": base[0]})
    verdicts = cells.compare_cells(card, ["mine"], "base").verdict
    assert list(verdicts) == ["not detected", "better", "worse", "not detected"]


def test_the_p_value_of_a_range_is_that_of_counting():
    """The means span this range only if one of three samples gets all three low scores: 3 ways in 27."""
    samples = [[dict.fromkeys(range(3), score)] for score in (1.0, 1.0, 0.0)]
    assert cells.compute_range_p_value(samples) == pytest.approx(1 / 9, abs=0.01)


def test_only_objectives_that_pass_the_control_can_be_separated():
    rng = np.random.default_rng(0)
    scores = {name: rng.normal(0.9, 0.02, (3, 5)) for name in "uvwxyz"}
    scores["y"][1] -= 0.5
    scores["z"] -= 0.7
    separations = cells.find_separations(make_card(scores))
    assert {name: list(pair.objective[1:]) for name, pair in separations.items()} == {"plain": [], "a": ["y"], "b": []}


def test_the_nearest_objective_is_decided_by_the_cells_with_the_least_noise():
    exact, noisy = {"mine": 0.99, "cost": 0.96, "recon": 0.99}, {"mine": 0.5, "cost": 0.5, "recon": 0.6}
    noise = np.tile([-0.3, -0.1, 0, 0.1, 0.3], (3, 1))
    cards = [make_card({name: np.full((3, 5), exact[name]) for name in exact})]
    cards.append(make_card({name: noisy[name] + noise for name in noisy}, "dmc"))
    assert cells.find_nearest(pd.concat(cards), "mine") == "recon"
    assert cells.find_nearest(make_card({"mine": [[1]]}), "mine") is None


def test_the_best_worst_case_needs_every_challenge():
    card = make_card({"uneven": [[1.0], [0.4]], "even": [[0.7], [0.6]], "untried": [[1.0]]})
    assert list(cells.rank_worst_cases(card).objective) == ["even", "uneven"]


def test_a_disagreement_gets_the_cause_that_the_bridge_gives_only_if_all_its_cells_are_decided():
    means = {"lqg": [1, 1, 1, 0, 1], "dmc": [1, 0, 0, 0, 0], "bridge": [1, 0, 1, 0, 0.8]}
    noise = np.array([-0.02, -0.01, 0, 0.01, 0.02])
    cards = pd.concat(make_card({"cost": np.array(means[name])[:, None] + noise}, name) for name in means)
    rows = agreement.build_disagreement_tables(cards)[0].rows
    assert [(row[0], row[-1]) for row in rows] == [("a", "the learner"), ("b", "the environment"), ("d", "undecided")]
    cards.loc[cards.card == "lqg", "tuning"] = "tuned"
    assert {row[-1] for row in agreement.build_disagreement_tables(cards)[0].rows} == {"undecided"}


def test_a_cell_is_undecided_if_its_t_interval_holds_the_pass_mark_or_it_has_few_seeds():
    """These five deviations give a half-width of 2.776 × 0.158 / √5 = 0.196."""
    noise = np.array([-0.2, -0.1, 0, 0.1, 0.2])
    card = make_card({"mine": [0.61 + noise, 0.6 + noise, 0.9 + noise / 10, [1.0] * 4]})
    assert list(card.is_decided) == [False, True, True, False]


@pytest.mark.parametrize(("worst", "expected"), [(0.69, "undecided"), (0.3, "detectably above every other")])
def test_an_objective_is_called_the_best_only_if_that_is_detected(worst, expected):
    rng = np.random.default_rng(0)
    means = {"first": [0.9, 0.7], "second": [worst, 1.0], "third": [0.1, 0.9]}
    card = make_card({name: np.array(means[name])[:, None] + rng.normal(0, 0.03, (2, 10)) for name in means})
    assert expected in sentences.describe_best_worst_case(card)[0].text


def test_objectives_with_equal_worst_cases_seldom_have_a_best():
    rng, card = np.random.default_rng(0), make_card(dict.fromkeys("uv", np.ones((3, 5))))
    best_count = 0
    for _ in range(200):
        card["strata"] = [[dict(enumerate(seeds))] for seeds in rng.normal(0.7, 0.1, (6, 10)).tolist()]
        card["score"] = [np.mean(list(scores.values())) for (scores,) in card.strata]
        best_count += not cells.find_rivals(card)
    assert best_count <= 10


def test_runs_of_an_earlier_version_are_never_compared_with_the_newest():
    runs = [*list_runs({"old": np.zeros((1, 5))}, version=2), *list_runs({"base": np.ones((1, 5))}, version=3)]
    both = build_cells(*runs)
    assert both.set_index("objective").card.to_dict() == {"base": "lqg", "old": "lqg (version 2)"}
    assert cells.compare_cells(both, ["old"], "base").empty


@pytest.mark.parametrize(("score", "note_count"), [(0.7, 1), (0.9, 0)])
def test_a_baseline_that_fails_the_control_is_pointed_out(score, note_count):
    card = make_card({"base": [[score], [0.0]], "other": [[0.0], [0.0]]})
    assert len(sentences.describe_failed_controls(card, "base")) == note_count
