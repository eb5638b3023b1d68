"""What earlier versions wrote still opens, whole. The fixtures are never written again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from comparisons import InputError, load, run
from comparisons.checkpoint import load_agent, load_checkpoint, load_episodes
from comparisons.store.run_directory import RunDirectory
from deep.settings import PIXEL_ONLY, WITHOUT_ADDITIONS, AgentSettings
from deep.training import Trainer
from lqg.evaluation import score
from lqg.testbeds import built_in
from objectives.table import NAMED

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")
FORMAT_3 = FORMAT_1.with_name("format-3")
ROOT, FIRST_EPISODE = Path(__file__).parents[1], "replay/episode-0000000.npz"
(RUN,) = FORMAT_1.glob("output/jobs/cartpole*")


@pytest.mark.parametrize(("stored", "end"), [(FORMAT_1, "4.51"), (FORMAT_2, "2.11"), (FORMAT_3, "1.22")], ids="123")
@pytest.mark.parametrize("left_out", ["results.csv", "jobs"], ids=["from the jobs", "from the small files"])
def test_an_output_directory_gives_the_same_rows_and_a_report(cli, pdf_text, tmp_path, left_out, stored, end):
    shutil.copytree(stored / "output", tmp_path / "old")
    shutil.move(tmp_path / "old" / left_out, tmp_path)
    assert cli("report", tmp_path / "old")[0] == 0
    for name in ("results.csv", "training.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "old" / name), pd.read_csv(stored / "output" / name))
    assert f"reached a mean return of {end}" in pdf_text(tmp_path / "old/report.pdf")


def test_a_checkpoint_gives_the_same_model():
    model, action = load_agent(RUN).model, torch.ones(1, 1)
    z = model.encode(torch.tensor([[0.1, -1, 0, 0.2, 0.3]]))
    assert z[0].tolist() == pytest.approx([-0.243516, 0.022940, 0.243324, -0.476266], abs=1e-5)
    assert model.step(z, action)[0].tolist() == pytest.approx([0.130648, -0.076598, -0.141179, 0.288360], abs=1e-5)
    assert model.values(z, action)[:, 0].tolist() == pytest.approx([0.018161, 0.041643], abs=1e-5)


def test_format_2_gives_what_its_runs_learned():
    study, action = load(FORMAT_2 / "output"), torch.ones(1, 1)
    model = study.agent("contrastive(temperature=0.5)").model
    z = model.encode(torch.tensor([[0.1, -1, 0, 0.2, 0.3]]))
    assert model.step(z, action)[0].tolist() == pytest.approx([0.238828, -0.363899, -0.397124, 0.188288], abs=1e-5)
    assert score(built_in("drift", horizon=3), study.agent("cost").controller).gap == pytest.approx(0.0308, abs=1e-4)


def test_a_checkpoint_with_one_changed_weight_is_corrupt(tmp_path):
    contents, weights = (RUN / "checkpoint.pt").read_bytes(), torch.load(RUN / "checkpoint.pt")["agent"]["model"]
    own = max(weights.values(), key=torch.numel).numpy().tobytes()
    (tmp_path / "checkpoint.pt").write_bytes(contents.replace(own, bytes(4) + own[4:]))
    with pytest.raises(InputError, match="corrupt"):
        load_checkpoint(tmp_path)


def test_a_checkpoint_trains_on():
    configuration, state = RunDirectory(RUN).read().configuration, load_checkpoint(RUN)
    trainer = Trainer(configuration.task, NAMED["recon"], AgentSettings.among(configuration.settings), 320, seed=0)
    trainer.load_state_dicts([state], [load_episodes(RUN, 3)])
    assert (trainer.runs[0].replay.row_count, trainer.update_count) == (33, 30)
    list(trainer.run())
    assert {int(moments["step"]) for moments in trainer.runs[0].learner.optimizers[0].states} == {40}


def test_a_controller_has_the_same_cost(cli):
    assert "cost               19.3411419138" in cli("evaluate", "drift", FORMAT_1 / "controller.npz")[1]


@pytest.mark.parametrize("stored", [FORMAT_1, FORMAT_2, FORMAT_3], ids=lambda path: path.name)
def test_an_adopted_run_trains_on_under_its_stored_settings(quick, tmp_path, stored):
    out = shutil.copytree(stored / "output", tmp_path / "old")
    before, (path,) = load(out).results, out.glob("jobs/cartpole*")
    configuration, first_episode = RunDirectory(path).read().configuration, (path / FIRST_EPISODE).read_bytes()
    unused = PIXEL_ONLY | NAMED[configuration.objective].unused_settings()
    settings = WITHOUT_ADDITIONS | configuration.settings
    settings = {key: value for key, value in settings.items() if "." not in key and key not in unused}
    after = run("dmc", objective=configuration.objective_label, steps=320, seeds=1, adopt=True, out=out, **settings)
    assert set(after.results.config) == set(before.config)
    assert after.results.query("metric == 'decisions' and samples == 320").value.item() == 40
    assert (path / FIRST_EPISODE).read_bytes() == first_episode


@pytest.mark.parametrize(
    ("reason", "diverged"),
    [("FloatingPointError: nan", True), ("PhysicsError: Physics state is invalid.", True), ("OSError: full", False)],
)
def test_a_failure_of_format_2_is_a_divergence_if_its_reason_says_so(tmp_path, reason, diverged):
    (path,) = shutil.copytree(FORMAT_2 / "output", tmp_path / "old").glob("jobs/cartpole*/job.json")
    stored = json.loads(path.read_text())
    path.write_text(json.dumps(stored | {"record": stored["record"] | {"status": "failed", "reason": reason}}))
    assert load(tmp_path / "old").reported.runs.query("status == 'failed'").diverged.item() == diverged


@pytest.mark.parametrize("directory", sorted(ROOT.glob("results/*/settings.json")), ids=lambda path: path.parent.name)
def test_a_published_study_opens_with_every_row(directory):
    study, expected = load(directory.parent), pd.read_csv(directory.with_name("results.csv"), low_memory=False)
    assert study.problems == []
    columns = ["config", "seed", "status", "samples", "metric", "value"]
    pd.testing.assert_frame_equal(study.results[columns], expected[columns])


def test_the_same_command_adopts_a_linear_run(quick, tmp_path):
    out = shutil.copytree(FORMAT_1 / "output", tmp_path / "old")
    keywords = {"method": "regression", "n": 200, "sizes": 1, "horizon": 3, "seeds": 1, "out": out, "dry_run": True}
    assert [len(run("lqg_rates", **keywords, adopt=adopt).seconds) for adopt in (False, True)] == [1, 0]


def test_new_runs_are_not_ranked_against_those_of_other_code_which_stay_on_disk(quick, tmp_path):
    out = shutil.copytree(FORMAT_1 / "output", tmp_path / "old", ignore=shutil.ignore_patterns("jobs"))
    old = set(load(out).scores.config)
    assert not old & set(run("lqg_rates", method="regression", n=100, horizon=3, seeds=1, out=out).scores.config)
    assert {f"{name}-seed0" for name in old} < {path.parent.name for path in out.glob("jobs/*/diagnostics.npz")}


def test_a_table_of_format_1_that_is_cut_inside_a_number_is_not_read(tmp_path):
    out = shutil.copytree(FORMAT_1 / "output", tmp_path / "old", ignore=shutil.ignore_patterns("jobs"))
    text = (out / "results.csv").read_text()
    (out / "results.csv").write_text(text[: text.rindex(",effective_rank,") + len(",effective_rank,1")])
    study = load(out)
    assert (len(study.scores), "results.csv" in study.problems[0]) == (1, True)
