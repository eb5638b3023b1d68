"""What the first page says, and that it stays one page."""

import re

import numpy as np
import pytest
from pypdf import PdfReader

from objectives.table import NAMED
from reports.document import write_report
from reports.layouts.sentences import describe_group
from tests.reports.synthetic import CRASHED, DIVERGED, NOISE, make_contrasts, make_data, make_runs

BASELINE = [10, 20, 30, 40, 50]


def get_paragraph(*runs):
    return describe_group(*make_contrasts(*runs))[0]


def read_pages(data, directory):
    return [" ".join(page.extract_text().split()) for page in PdfReader(write_report(data, directory)).pages]


@pytest.mark.parametrize(
    ("differences", "finding", "evidence"),
    [
        ([-4, -5, -6, -5, -5], "recon did worse than cost", "lower by 5 (4.12 to 5.88)"),
        ([4, 5, 6, 5, 5], "recon did better than cost", "higher by 5 (4.12 to 5.88)"),
        ([4, -1, -6, -1, -1], "no difference was detected", "from 5.39 lower to 3.39 higher; it would take about 101"),
        ([0] * 5, "no difference was detected", "was the same"),
        ([4, 5, 6], "too few seeds", "it would take about"),
        ([5], "too few seeds", "lower by 15."),
    ],
)
def test_the_finding_claims_only_what_the_interval_shows(differences, finding, evidence):
    finals = [score + difference for score, difference in zip(BASELINE, differences, strict=False)]
    paragraph = get_paragraph(make_runs("cost", BASELINE), make_runs("recon", finals))
    assert finding in paragraph.lead
    assert evidence in paragraph.text


def test_a_difference_of_areas_or_on_single_tasks_is_the_finding_and_is_not_denied():
    faster = get_paragraph(make_runs("cost", BASELINE, first=0), make_runs("recon", [14, 19, 24, 39, 49], first=900))
    assert "recon did better than cost over the whole learning curve" in faster.lead
    means = {("cost", "a"): 800, ("cost", "b"): 200, ("recon", "a"): 200, ("recon", "b"): 800}
    crossed = get_paragraph(*(make_runs(name, mean * NOISE, task=task) for (name, task), mean in means.items()))
    assert "recon did better than cost on b; recon did worse on a" in crossed.lead


def test_the_finding_names_a_difference_exactly_when_some_verdict_does():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(25):
        runs = [
            make_runs(name, rng.normal(rng.choice([500, 530]), 15, 5), task=task, first=rng.choice([0, 60]) * NOISE)
            for name in ("cost", "recon")
            for task in "ab"[: 1 + len(outcomes) % 2]
        ]
        variants, contrasts = make_contrasts(*runs)
        (paragraph,) = describe_group(variants, contrasts)
        text, is_detected = f"{paragraph.lead} {paragraph.text}", contrasts.detected.any()
        assert bool(re.search("did (better|worse)", text)) == is_detected
        assert bool(re.search("[Nn]o (difference|objective)", text)) != is_detected
        outcomes.add((is_detected, contrasts.detected[contrasts.primary].any()))
    assert len(outcomes) == 3


@pytest.mark.integration
def test_the_figure_shows_the_comparisons_of_methods_that_the_text_makes(tmp_path):
    gaps = {("cost", "gradient"): 0.01, ("recon", "gradient"): 0.01, ("cost", "regression"): 0.001}
    data = make_data(*(make_runs(name, gap * NOISE, method=method) for (name, method), gap in gaps.items()))
    first_page = read_pages(data, tmp_path)[0]
    assert "regression did better than gradient" in first_page
    assert "cost by regression vs gradient" in first_page
    assert "not compared" not in first_page


@pytest.mark.integration
def test_two_settings_stand_side_by_side_and_agree_only_where_both_decide(tmp_path):
    gaps = {"consistency": 0.01, "recon": 0.005, "recon-only": 0.1, "cost": 0.005, "inverse": 0.01, "jepa": 0.02}
    returns = {"consistency": 500, "recon": 700, "recon-only": 200, "cost": 300, "inverse": 700}
    runs = [make_runs(name, mean * NOISE, task="cup-catch") for name, mean in returns.items()]
    runs += [make_runs(name, gap * NOISE, task="drift", method="gradient") for name, gap in gaps.items()]
    first_page = read_pages(make_data(*runs), tmp_path)[0]
    rows = [line.strip("| ").split(" | ") for line in (tmp_path / "tables/side-by-side.md").read_text().splitlines()]
    assert {row[0]: row[-1].partition(",")[0] for row in rows[2:8]} == {
        "consistency": "-",
        "recon": "agree: better",
        "recon-only": "agree: worse",
        "cost": "disagree",
        "inverse": "undecided",
        "jepa": "run in one setting",
    }
    for words in ("agree that recon did better", "disagree on cost", "gradient A linear", "drift A", "return The"):
        assert words in first_page


@pytest.mark.integration
def test_the_first_page_holds_many_objectives_and_tasks_and_no_page_is_only_a_heading(tmp_path):
    rng, names = np.random.default_rng(0), [*NAMED, "_a#b%c&d:mine", "`x`:$y$"]
    runs = [make_runs(name, rng.normal(500, 50, 3), task=f"task-{task}") for name in names for task in range(12)]
    first_page, *others = read_pages(make_data(*runs, corruption=("'results.csv' is truncated.",)), tmp_path)
    for name in NAMED:
        assert " ".join(f"{name} {NAMED[name].description}".split()[:4]) in first_page
    assert all(words in first_page for words in ("_a#b%c&d:mine A user", "`x`:$y$", "task-11 A task", "are corrupt"))
    assert others[0].startswith("2 Learning curves")
    assert min(map(len, others)) > 100
    assert all(words in " ".join(others) for words in ("is truncated", "Performance profile", "of improvement"))


@pytest.mark.integration
def test_stored_diverged_and_crashed_runs_are_named_on_the_first_page(tmp_path):
    recon = make_runs("recon", [800, 810, DIVERGED, CRASHED], first=5)
    stored = make_runs("consistency", 400 * NOISE, first=5, metadata={"origin": "They ship with latentbench."})
    first_page, *others = read_pages(make_data(recon, stored, baseline="cost"), tmp_path)
    for words in (
        "differs from consistency (stored)",
        "They ship with latentbench.",
        "counted as the worst score: recon (1 of 3 seeds)",
        "1 job failed for another cause",
        "The chosen baseline, cost, has no score",
    ):
        assert words in first_page
    assert f"failed no {CRASHED}" in others[-1]


@pytest.mark.integration
@pytest.mark.parametrize("method", ["tdmpc", "gradient"])
def test_a_study_in_which_everything_diverged_is_still_reported(tmp_path, method):
    data = make_data(*(make_runs(name, [DIVERGED] * 2, method=method) for name in ("cost", "recon")))
    assert "counted as the worst score: cost" in read_pages(data, tmp_path)[0]


@pytest.mark.integration
@pytest.mark.parametrize("comparison", ["dmc", "noisy_tv", "scorecard"])
def test_a_study_without_any_score_is_still_reported(tmp_path, comparison):
    settings = {"challenge": "plain", "latent": 2, "distractor_loudness": 1}
    data = make_data(make_runs("cost", [CRASHED], first=5, metadata={"comparison": comparison}, **settings))
    assert "No job has a final score yet" in read_pages(data, tmp_path)[0]
