"""The scorecard as users call it, and the stored results that it stands on."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader
from toy_tasks import TINY

from comparisons import InputError, load, run
from comparisons.challenges.planning import ChallengeSetup
from comparisons.challenges.suite import CHALLENGES
from comparisons.references import checks, revisions
from comparisons.references import scorecard as stored
from deep.envs import collect_rollout, get_env_spec, make_env
from deep.noise import create_random_policy
from objectives import losses
from objectives.table import COST, NAMED, Loss, Objective

COPY = """
from objectives.table import CONSISTENCY, COST, Loss, Objective

copy = Objective((*COST, CONSISTENCY, Loss("seen", lambda u: (u.decoded - u.batch.observations).square().mean(-1), 1)))
"""


@pytest.fixture
def own_references(tmp_path, monkeypatch):
    """A copy of the stored results, cut down to `lqg`, and of the checks' record, with another source hash."""
    directory, table = shutil.copytree(stored.DIRECTORY, tmp_path / "references"), stored._read_table()
    table[table.setting == "lqg"].to_csv(directory / "results.csv", index=False)
    (tmp_path / "checks.json").write_text(json.dumps(checks.read_record() | {"source_hash": "other"}))
    monkeypatch.setattr(checks, "RECORD_PATH", tmp_path / "checks.json")
    monkeypatch.setattr(stored, "DIRECTORY", directory)
    stored.load_references.cache_clear()
    yield
    stored.load_references.cache_clear()


def test_without_an_objective_nothing_is_trained_and_the_report_is_that_of_the_stored_results(cli, tmp_path, pdf_text):
    status, printed, _ = cli("scorecard", "--out", tmp_path)
    assert (status, (tmp_path / "jobs").exists(), "bottleneck (stored)" in printed) == (0, False, True)
    results = pd.read_csv(tmp_path / "results.csv")
    scores = results[(results.metric == "score") & (results.setting == "lqg")]
    assert scores.groupby(["objective", "challenge"]).size().tolist() == [10] * len(NAMED) * len(CHALLENGES)
    assert scores.config.str.endswith("-stored").all()
    assert len(load(tmp_path).scores.query("stored and setting == 'lqg'")) == 130
    trials = results.query("metric == 'tuning_score' and setting == 'lqg'")
    chosen = trials.groupby(["objective", "weight_factor"]).value.mean().unstack().idxmax(axis=1)
    assert chosen.to_dict() == scores.groupby("objective").weight_factor.first()[chosen.index].to_dict()
    assert set(chosen.index) == {name for name, objective in NAMED.items() if objective.tuned_losses}
    first_page, text = PdfReader(tmp_path / "report.pdf").pages[0].extract_text(), pdf_text(tmp_path / "report.pdf")
    assert all(words in first_page for words in ("best worst case", "top built-in", "untrained", "other seeds"))
    assert all(words in text for words in ("revision 1 of the linear learner", CHALLENGES["toy"].question))


def test_a_users_copy_is_trained_alone_named_after_its_original_and_set_against_the_baseline(quick, tmp_path, pdf_text):
    (tmp_path / "own.py").write_text(COPY)
    factor = stored.load_references().configurations["lqg-toy-recon-stored"].weight_factor / 4
    flags = ["--challenge", "toy", "Transfer", "--weight-factor", factor, "--out", tmp_path / "out"]
    assert quick("scorecard", "--objective", f"{tmp_path}/own.py:copy", *flags)[0] == 0
    assert len(list((tmp_path / "out/jobs").iterdir())) == 20
    text = pdf_text(tmp_path / "out/report.pdf")
    assert "most resembles is recon. No challenge tells the two apart." in text
    assert "detectably better than consistency in transfer on lqg" in text
    results = load(tmp_path / "out").results.query("setting == 'lqg' and seed < 10")
    results = results.pivot(index=["challenge", "config", "seed"], columns="metric", values="value")
    assert np.allclose(results.score["toy"], (1 - results.gap["toy"]).clip(0, 1))
    assert np.allclose(results.score["transfer"], (1 - results.transfer_gap["transfer"]).clip(0, 1))


def test_a_departure_from_the_suite_trains_the_baseline_and_is_never_set_beside_stored_results(here):
    study = run("scorecard", objective="cost", challenge="plain", updates=3, seeds=2, baseline="recon", no_tune=True)
    scores = study.scores.query("setting == 'lqg'")
    assert list(scores.objective[scores.changes == "updates=3"]) == ["cost", "recon"]
    assert list(scores.stored) == list(scores.changes == "")


@pytest.mark.parametrize(("setting", "steps", "lengths"), [("bridge", 300, [105, 450]), ("dmc", 400, [240, 400])])
def test_challenges_run_on_a_deep_setting_in_proportion_to_the_steps(here, monkeypatch, setting, steps, lengths):
    names = ["scarce", "transfer"]
    for name in names:  # every return of 80 steps is inside this range, so no score on dmc is clipped
        monkeypatch.setitem(CHALLENGES, name, replace(CHALLENGES[name], returns=(-20, 180)))
    short = TINY | {"eval_every": steps, "random_decisions": 5, "eval_episodes": 1, "iterations": 1, "batch": 4}
    short |= {"no_tune": True} | ({"episode_limit": 80} if setting == "dmc" else {})
    study = run("scorecard", objective="consistency", setting=setting, challenge=names, steps=steps, seeds=1, **short)
    own = study.scores.query("not stored")
    assert (study.problems, list(own.challenge)) == ([], names)
    rows = study.results[~study.results.config.str.endswith("-stored")]
    final_values = rows.query("metric in ('return', 'gap')").sort_values("samples").groupby("challenge").value.last()
    expected = (final_values + 20) / 200 if setting == "dmc" else (1 - final_values).clip(0, 1)
    assert list(own.estimate) == pytest.approx(list(expected[names]))
    assert sorted(run.record.steps for run in study.result_set.runs.values() if run.path) == lengths


def test_a_diverged_seed_scores_zero(here):
    broken = Objective((*COST, Loss("broken", lambda u: (u.latents.sum(-1) * 0).sqrt())))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("comparisons.execution.inspection.check_objective", lambda *_: None)
        study = run("scorecard", objective={"mine": broken}, challenge="plain", seeds=2, no_tune=True)
    assert study.scores.query("objective == 'mine'")[["estimate", "diverged"]].values.tolist() == [[0, 2]]
    assert study.results.query("objective == 'mine' and metric == 'score'").value.tolist() == [0, 0]


def test_stored_results_that_the_code_no_longer_reproduces_are_left_out_and_can_be_made_again(
    here, own_references, monkeypatch, caplog
):
    error = losses.reconstruction
    monkeypatch.setattr(losses, "reconstruction", lambda *pair: 2 * error(*pair))
    study = run("scorecard", objective="cost", challenge="plain", baseline="recon", seeds=1, no_tune=True, out="new")
    assert set(study.scores.query("stored").objective) == set(NAMED) - {"recon", "recon-only"}
    assert list(study.scores.query("not stored").objective) == ["cost", "recon"]
    assert "20 of the 130 reference results" in caplog.text
    assert "python -m comparisons.references.scorecard" in caplog.text

    with pytest.raises(InputError, match="The check 'lqg objective recon' fails"):
        stored.store_references([study.directories[0]])
    lqg_checks = {name: check for name, check in checks.list_checks().items() if name.startswith("lqg")}
    for name in ("lqg objective recon", "lqg objective recon-only"):
        lqg_checks[name].revisions["loss reconstruction"] += 1
    monkeypatch.setattr(checks, "list_checks", lambda: lqg_checks)
    checks.record_checks()
    stored.store_references([study.directories[0]])
    scores = run("scorecard", out="again").scores
    assert scores.query("objective == 'recon'")[["challenge", "seeds"]].values.tolist() == [["plain", 1]]
    assert (len(scores), stored.load_references().reference_warning) == (111, "")


@pytest.mark.integration
def test_a_changed_challenge_or_a_raised_revision_leaves_out_its_own_results(own_references, monkeypatch):
    monkeypatch.setitem(CHALLENGES, "scarce", replace(CHALLENGES["scarce"], lqg={"n": 21}))
    monkeypatch.setitem(revisions.CHALLENGE_REVISIONS, ("lqg", "toy"), 99)
    monkeypatch.setitem(revisions.CHALLENGE_REVISIONS, ("dmc", "tv"), 99)
    assert {name for name in CHALLENGES if not stored.has_reference(("lqg", name, "jepa"))} == {"scarce", "toy"}


@pytest.mark.parametrize("name", ["plain", "goal", "transfer"])
def test_a_score_of_zero_is_the_better_of_no_action_and_random_ones(name):
    setup, rng = ChallengeSetup("dmc", name, {}), np.random.default_rng(0)
    env = make_env(setup.task, setup.agent_settings, training=False)
    policies = [
        create_random_policy(get_env_spec(env).action_size, [rng]),
        lambda _: np.zeros((1, 1, get_env_spec(env).action_size), np.float32),
    ]
    returns = [np.mean([collect_rollout(env, policy, seed).total_reward for seed in range(12)]) for policy in policies]
    assert max(returns) == pytest.approx(CHALLENGES[name].returns[0], rel=0.3)


def test_theory_scores_any_objective_that_keeps_one_kind_of_state():
    kinds = (("relevant",), ("observable",), ("relevant", "observable"), None)
    objectives = [Objective(COST, keeps=keeps) for keeps in kinds]
    for setting in ("lqg", "dmc"):
        scores = list(map(ChallengeSetup(setting, "toy", {}).predict_score, objectives))
        assert scores == [pytest.approx(1, abs=0.01), pytest.approx(0, abs=0.01), None, None]
    assert ChallengeSetup("lqg", "toy", {"latent": 4}).predict_score(objectives[1]) == pytest.approx(1, abs=0.01)
    assert ChallengeSetup("lqg", "scarce", {}).predict_score(objectives[0]) is None


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"objective": "cost", "challenge": "telly"}, "Unknown challenge 'telly'"),
        ({"updates": 3}, "no `objective` is named"),
        ({"objective": "cost", "steps": 9000}, "`steps` would have no effect"),
        ({"objective": "cost", "n": 300}, "In the challenge scarce"),
        ({"objective": "cost", "task": "walker-walk", "setting": "lqg"}, "`task` would have no effect"),
        ({"objective": "cost", "plant": "drift", "challenge": "goal"}, "is the plant tracking itself"),
        ({"objective": "recon", "first_seed": 999_995}, "are for tuning"),
        ({"baseline": "mine"}, "Unknown baseline"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(here, keywords, cause):
    with pytest.raises(InputError, match=cause):
        run("scorecard", **keywords)


def test_every_built_in_objective_is_stored_and_passes_the_control_if_it_predicts_cost(here):
    scores = run("scorecard").scores
    on_bridge = {"cost", "consistency", "recon", "recon-only"}
    assert scores.groupby("setting").objective.agg(set).to_dict() == {
        "lqg": set(NAMED),
        "bridge": on_bridge,
        "dmc": set(NAMED) - {"untrained"},
    }
    assert set(scores.groupby(["setting", "objective"]).size()) == {len(CHALLENGES)}
    assert scores.groupby("setting").seeds.agg(set).to_dict() == {"lqg": {10}, "bridge": {5}, "dmc": {5}}
    control = scores[(scores.challenge == "plain") & ~scores.objective.str.endswith(("-only", "untrained"))]
    assert control.estimate.min() >= 0.8
