"""Which runs are averaged together, and the tables of their scores."""

from dataclasses import replace

import numpy as np
import pytest

from reports.document import get_scores
from reports.layouts.final_scores import build_budget_tables, build_score_tables
from tests.reports.synthetic import CRASHED, DIVERGED, make_data, make_runs, make_scores


def test_the_score_is_the_last_evaluation_and_its_seeds_are_shown():
    scores = make_scores(make_runs("cost", [100, 300, 500, 700, 900], first=5000), make_runs("recon", [42], first=5000))
    cost, recon = build_score_tables(scores)[0].rows
    assert [cost[3], cost[4].values[0], cost[5], cost[7]] == ["5", 500, "316", "100 to 900"]
    assert [*recon[3:6], recon[7]] == ["1", "42", "-", "-"]


def test_runs_of_different_repeat_profile_or_length_are_never_pooled():
    scores = make_scores(
        make_runs("cost", [10, 20], action_repeat=2, profile="small"),
        make_runs("cost", [70], length=200, first_seed=2, action_repeat=2, profile="small"),
        make_runs("cost", [30], action_repeat=4, profile="small"),
        make_runs("cost", [50], action_repeat=4, profile="paper"),
    )
    assert {series.label: series.estimate.value for series in scores.itertuples()} == {
        "cost, action_repeat=2, profile=small, to 100": 15,
        "cost, action_repeat=2, profile=small, to 200": 70,
        "cost, action_repeat=4, profile=small": 30,
        "cost, action_repeat=4, profile=paper": 50,
    }


def test_labels_show_parameters_and_reference_results():
    scores = make_scores(
        make_runs("contrastive", [1], **{"objective.temperature": 0.5}),
        make_runs("contrastive", [1], **{"objective.temperature": 1}),
        make_runs("consistency", [1], metadata={"origin": "Revision 1."}),
    )
    assert list(scores.label) == ["contrastive(temperature=0.5)", "contrastive(temperature=1)", "consistency (stored)"]


@pytest.mark.parametrize(("failure", "seed_count", "mean"), [(DIVERGED, 3, 600), (CRASHED, 2, 900)])
@pytest.mark.parametrize("first", [None, 950])
def test_a_diverged_seed_counts_as_the_worst_and_a_crashed_one_not_at_all(failure, seed_count, mean, first):
    scores = get_scores(make_data(make_runs("cost", [890, failure, 910], first=first)))
    expected = [100, seed_count, mean, seed_count - 2]
    assert scores[["samples", "seeds", "estimate", "diverged"]].to_numpy().tolist() == [expected]


def test_an_objective_whose_seeds_all_diverged_is_scored_where_it_was_to_end():
    data = make_data(make_runs("cost", [5, 6]), make_runs("recon", [DIVERGED] * 2, first=7))
    assert get_scores(data)[["samples", "estimate"]].to_numpy().tolist() == [[100, 5.5], [100, 0]]
    assert list(get_scores(replace(data, runs=data.runs.assign(steps=300))).samples) == [100, 300]


def test_the_worst_score_is_the_lowest_seen_on_a_gymnasium_task_and_infinite_on_a_plant():
    scores = make_scores(
        make_runs("cost", [-200, DIVERGED], first=-1200, task="gym:Pendulum-v1"),
        make_runs("cost", [0.1, DIVERGED], method="gradient"),
    )
    assert list(scores.finals) == [{0: -200, 1: -1200}, {0: 0.1, 1: np.inf}]


def test_published_seeds_get_their_spread_and_area_and_a_published_mean_does_not():
    published = {
        "mean": [(-1, 100, 70)],
        "curves": [(1, 0, 0), (1, 50, 40), (1, 100, 60), (1, 200, 999), (2, 0, 0), (2, 100, 80), (3, 0, 0)],
        "late": [(1, 50, 10), (1, 100, 30)],
    }
    references = {name: [(seed, step, "return", value) for seed, step, value in published[name]] for name in published}
    (table,) = build_score_tables(make_scores(make_runs("cost", [1, 2], metadata={"references": references})))
    assert [[cell.partition(" (")[0] for cell in row[1:]] for row in table.rows[1:]] == [
        ["mean", "100", "-", "70", "-", "-", "-"],
        ["curves", "100", "2", "70", "14.1", "35", "60 to 80"],
        ["late", "100", "1", "30", "-", "-", "-"],
    ]


def test_longer_runs_are_tabulated_at_the_papers_budgets():
    metadata, runs, rows = make_runs("recon", [300, 320], length=100_000)
    later = [(config, seed, status, 200_000, metric, 0) for config, seed, status, _, metric, _ in rows]
    (table,) = build_budget_tables(make_scores((metadata, runs, rows + later)))
    assert table.rows == [["task", "recon", "310 ± 14.1", "-"]]


@pytest.mark.parametrize(("method", "expected"), [("tdmpc", [1, 2]), ("gradient", [0, 3])])
def test_the_best_score_of_each_task_is_marked(method, expected):
    finals = {("a", "cost"): 0.1, ("a", "recon"): 0.2, ("b", "cost"): 0.9, ("b", "recon"): 0.5, ("c", "cost"): 1}
    scores = make_scores(
        *(make_runs(name, [value], task=task, method=method) for (task, name), value in finals.items())
    )
    assert [row for row, column in build_score_tables(scores)[0].best_cells if column == 4] == expected
