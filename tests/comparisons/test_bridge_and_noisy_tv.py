"""The bridge and the noisy-TV study at small size."""

import json

import pandas as pd
import pytest
from pypdf import PdfReader
from toy_tasks import TINY, TINY_FLAGS

from comparisons import run
from lqg.evaluation import baseline_costs
from lqg.testbeds import built_in


def test_the_bridge_scores_the_agent_and_the_linear_learners_against_one_optimum(quick, pdf_text, tmp_path):
    flags = ["bridge", "--objective", "recon", "--horizon", 20, *TINY_FLAGS, "--seeds", 2, "--out", tmp_path]
    assert quick(*flags, "--steps", 100)[0] == quick(*flags, "--steps", 300)[0] == 0
    results, text = pd.read_csv(tmp_path / "results.csv"), pdf_text(tmp_path / "report.pdf")
    assert set(results.setting) == {"bridge"}
    assert set(results.unit) == {"env_steps"}
    final = results.query("samples == 300").pivot(index=["method", "seed"], columns="metric", values="value")
    assert set(final.index.unique("method")) == {"tdmpc", "ho-kalman", "corel-e"}
    optimal, idle = baseline_costs(built_in("steady", horizon=20))
    assert final.gap.to_numpy() == pytest.approx((final.cost - optimal) / (idle - optimal))
    assert final.excess.to_numpy() == pytest.approx(final.cost / optimal - 1)
    assert results.query("method == 'tdmpc' and metric == 'gap'").samples.tolist() == [100, 200, 300] * 2
    for words in (
        "on the same noise",
        "the window costs no more",
        "optimal action / bound",
        "decisions to a gap of 0.2",
    ):
        assert words in text
    assert "mean return" in quick("play", next(tmp_path.glob("jobs/*tdmpc*")), "--episodes", 1)[1]


def test_the_bridge_on_a_file_with_an_unstable_plant_that_changes_with_time(quick, pdf_text, tmp_path):
    plant = {"A": [[[1.2]], [[1.1]], [[1.3]]], "B": 1, "C": 1, "Q": 1, "R": 1, "W": 1, "V": 1, "S0": 1, "horizon": 3}
    (tmp_path / "own.json").write_text(json.dumps(plant))
    flags = ["--plant", tmp_path / "own.json", "--objective", "inverse", *TINY_FLAGS, "--steps", 120, "--seeds", 1]
    assert quick("bridge", *flags, "--out", tmp_path)[0] == 0
    gaps = pd.read_csv(tmp_path / "results.csv").query("metric == 'gap' and samples == 120")
    assert set(gaps.method) == {"tdmpc", "gradient", "regression"}
    assert "actions, and the time" in pdf_text(tmp_path / "report.pdf")


def test_the_noisy_tv_on_all_three_settings_in_one_report(quick, pdf_text, tmp_path, monkeypatch):
    flags = ["noisy_tv", "--objective", "cost", "recon-only", "--latent", 4, "--loudness", 0, 3, "--seeds", 1]
    agent = ["--width", 16, "--plan-samples", 8, "--elites", 2, "--iterations", 1, "--random-decisions", 10]
    agent += ["--eval-episodes", 1, "--steps", 100, "--episode-limit", 80]
    with monkeypatch.context() as patch:
        patch.setattr("reports.document.write_report", lambda *_: None)  # only the second report is read
        assert quick(*flags, "--n", 600, "--updates", 20, "--out", tmp_path)[0] == 0
    status, printed, _ = quick(*flags, "--setting", "bridge", "dmc", *agent, "--out", tmp_path)
    assert status == 0
    first_page = PdfReader(tmp_path / "report.pdf").pages[0].extract_text()
    for words in ("lqg: linear", "bridge: deep", "dmc: deep", "theory", "random encoder", "cost by regression"):
        assert words in first_page
    text, results = pdf_text(tmp_path / "report.pdf"), pd.read_csv(tmp_path / "results.csv")
    assert all(words in text for words in ("standardised targets", "gap, moved cost", "6 Settings"))
    assert "not detected" in printed
    assert "holds" not in printed  # one seed decides nothing
    assert results.notna().all(axis=None)
    assert {"probe_r2/tv", "probe_r2/distractors", "transfer_gap"} <= set(results.metric)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("noisy_tv --steps 1e4", "--steps would have no effect on --setting lqg"),
        ("noisy_tv --width 8", "--width would have no effect"),
        ("noisy_tv --setting dmc --n 100", "--n would have no effect"),
        ("noisy_tv --loudness -1", "--loudness must be from 0"),
        ("noisy_tv --latent 0", "--latent must be at least 1"),
        ("noisy_tv --n 20", "Raise --n"),
        ("noisy_tv --sweep latent=2,3", "use --latent"),
        ("noisy_tv --method regression --objective recon", "No such pair"),
        ("noisy_tv --setting dmc --task gym:Pendulum-v1", "returns from 0 to 1,000"),
        ("bridge --plant stedy", "steady"),
        ("bridge --steps 400", "before the random phase"),
        ("bridge --plant drift --horizon 900 --steps 800", "before the random phase"),
        ("bridge --window 150", "Lower --horizon or --window"),
        ("bridge --window 0", "--window must be at least 1"),
        ("bridge --sweep action_repeat=1,2", "no effect on a plant"),
        ("bridge --objective cost --recon-weight 1", "--recon-weight would have no effect"),
        ("dmc --distractor-loudness 3", "--distractor-loudness would have no effect"),
    ],
)
def test_a_mistake_is_named_before_any_work(quick, tmp_path, arguments, cause):
    status, _, errors = quick(*arguments.split(), "--out", tmp_path / "out")
    assert (status, cause in errors) == (2, True), errors
    assert not (tmp_path / "out").exists()


def test_the_bridges_modifiers_change_the_plant_for_every_learner(here):
    modifiers = {"distractors": 2, "distractor_kind": "frozen", "hide": "1", "reward_noise": 0.5}
    study = run(
        "bridge", objective="cost", horizon=10, steps=800, seeds=1, **TINY | {"random_decisions": 800}, **modifiers
    )
    agent, *linear = study.result_set.configurations.values()
    assert study.agent("cost").spec.shape == (4 * (3 + 1),)
    assert {entry.settings["plant"] for entry in linear} == {agent.settings["plant"]}
    assert {entry.settings["cost_noise"] for entry in linear} == {0.5}
    assert "probe_r2/distractors" in set(study.results.metric)


def test_after_a_transfer_the_bridge_scores_and_plays_under_the_moved_cost(here, quick):
    toy = {"distractors": 1, "distractor_kind": "controlled", "transfer_at": 60}
    study = run("bridge", objective="cost", plant="oscillator", horizon=20, steps=100, seeds=1, **TINY, **toy)
    costs = study.results.query("metric == 'cost'").set_index("method").value
    assert costs["zero-control"] == pytest.approx(21)  # the toy has a variance of 1 at each of 21 steps
    assert costs["kalman-riccati"] < costs["tdmpc"]
    assert quick("play", next(study.directories[0].glob("jobs/*")), "--episodes", 1)[0] == 0
