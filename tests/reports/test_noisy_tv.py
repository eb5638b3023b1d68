"""Theory's claims, judged on results whose answers are written out."""

import numpy as np
import pytest
from scipy import stats

from reports.document import write_report
from reports.layouts.noisy_tv.claims import CONTROL, judge_claims
from reports.layouts.noisy_tv.experiments import split_experiments
from tests.reports.synthetic import make_data, make_runs, make_scores

OFFSETS = np.array([-1, 0, 1, -0.5, 0.5])


def make_cell(objective, loudness, finals, probes=None, method="gradient", overrides=("rho",), rho=1):
    """`probes` are each seed's R² of the distractor."""
    metadata = {"comparison": "noisy_tv", "overrides": overrides}
    metrics = {} if probes is None else {"probe_r2/tv": probes}
    settings = {"latent": 4, "distractor_loudness" if method == "tdmpc" else "loudness": loudness, "rho": rho}
    return make_runs(objective, finals, method=method, metadata=metadata, metrics=metrics, **settings)


def judge(*cells):
    (experiment,) = split_experiments(make_scores(*cells))
    return {claim.statement: outcome for claim, outcome in judge_claims(experiment).items()}


@pytest.mark.parametrize(
    ("probes", "verdict"),
    [
        (0.05 + 0.01 * OFFSETS, "holds"),
        (0.8 + 0.1 * OFFSETS, "fails"),
        (0.2 + 0.1 * OFFSETS, "not detected"),
        ([0.04, 0.05, 0.06], "too few seeds"),
    ],
)
def test_only_a_whole_interval_decides(probes, verdict):
    assert judge(make_cell("cost", 3, [0.1] * len(probes), probes))["cost drops the TV"][0] == verdict


def test_harm_is_the_paired_rise_of_the_gap_up_to_one():
    quiet, loud = [0.1, 0.2, 0.3, 0.2, 0.1], [0.9, 5, np.inf, 1, 0.8]
    verdicts = judge(make_cell("recon-only", 0, quiet), make_cell("recon-only", 3, loud))
    verdict, estimate = verdicts["The TV crowds out recon-only"]
    expected = stats.ttest_rel(np.minimum(loud, 1), quiet).confidence_interval(0.975)  # the control is a second claim
    assert (verdict, (estimate.low, estimate.high)) == ("holds", pytest.approx(tuple(expected)))
    assert len(verdicts) == 2


def test_an_agent_that_never_learned_is_not_called_unharmed():
    verdicts = judge(*(make_cell("cost", loudness, 101 + OFFSETS, method="tdmpc") for loudness in (0, 3)))
    assert verdicts["The TV barely hurts cost"][0] == "not detected"
    assert (verdicts[CONTROL.statement][0], verdicts[CONTROL.statement][1].value) == ("fails", pytest.approx(0.899))


@pytest.mark.parametrize(
    ("gaps", "verdict", "shown"),
    [
        ([0.02, 0.03, 0.95, 0.02, 0.03], "not detected", 0.21),
        (0.03 + 0.01 * OFFSETS, "holds", 0.4),
        (0.91 + 0.01 * OFFSETS, "fails", 0.91),
    ],
)
def test_all_learn_only_if_every_cell_clears_the_threshold(gaps, verdict, shown):
    outcome, estimate = judge(make_cell("cost", 0, gaps), make_cell("recon", 0, 0.4 + 0.01 * OFFSETS))[
        CONTROL.statement
    ]
    assert (outcome, estimate.value) == (verdict, pytest.approx(shown))


def test_a_claim_that_would_barely_hold_alone_is_undecided_among_many():
    cells = [make_cell("cost", 3, [0.1] * 5, 0.1 + 0.103 * OFFSETS + 0.003)]
    assert judge(*cells)["cost drops the TV"][0] == "holds"
    cells += [make_cell(name, 3, [0.1] * 5, 0.5 + OFFSETS / 3) for name in ("recon", "consistency", "recon-only")]
    cells += [make_cell(name, 0, [0.1] * 5) for name in ("cost", "recon-only")]
    assert judge(*cells)["cost drops the TV"][0] == "not detected"


def test_an_objective_without_theory_gets_none_and_no_empty_tally(tmp_path, pdf_text):
    data = make_data(*(make_cell("mine:own", loudness, [0.1, 0.2], [0.5, 0.6]) for loudness in (0, 3)))
    text = pdf_text(write_report(data, tmp_path))
    assert "no theory" in text
    assert "0 of 0" not in text


def test_a_cell_from_two_versions_of_the_code_is_shown_twice():
    assert (
        len(split_experiments(make_scores(*(make_cell("cost", 3, [0.1], overrides=(), rho=rho) for rho in (1, 2)))))
        == 2
    )


def test_runs_under_other_settings_are_another_experiment():
    scores = make_scores(*(make_cell("cost", loudness, [0.1], rho=rho) for loudness in (0, 3) for rho in (0.5, 1)))
    assert [list(experiment.title) for experiment in split_experiments(scores)] == [
        ["lqg: linear learner on task, 100 trajectories, rho=0.5"] * 2,
        ["lqg: linear learner on task, 100 trajectories, rho=1"] * 2,
    ]
