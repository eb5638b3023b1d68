"""`comparisons.run` and `load`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from toy_tasks import TINY, Walk

from comparisons import InputError, load, run
from lqg.evaluation import score
from lqg.files.controllers import read_controller
from lqg.testbeds import built_in
from objectives.table import COST, NAMED, Loss, Objective

FIT = {"n": 2e2, "sizes": 2, "horizon": 3, "seeds": 2, "out": "out"}
NOTEBOOK = """
import gymnasium, numpy as np
from comparisons import run
from objectives.table import COST, Loss, Objective

REWARD = 7.0
class Flat(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}
    def step(self, action):
        return np.zeros(1, np.float32), REWARD, False, False, {}

gymnasium.register("Flat-v0", Flat)
def calm(weight=0.5):
    error = lambda u: u.head("calm", u.latents).square().mean(-1)
    return Objective((*COST, Loss("calm", error, weight, lambda sizes: {"calm": (sizes.latent, 3)})))

tasks = [Flat, "gym:Flat-v0"]
study = run("dmc", objective=calm, task=tasks, steps=20, episode_limit=10, random_decisions=10, batch=4, seeds=1)
print(study.scores[["task", "objective", "estimate"]].values.tolist(), list(study.agent(calm, task="Flat").model.heads))
"""


def calm(weight=0.5, power=2):
    return Objective((*COST, Loss("calm", lambda u: u.latents.abs().pow(power).mean(-1), weight)))


def test_a_study_gives_the_commands_rows_and_prints_nothing(here, quick, capsys):
    study = run("lqg_rates", method="regression", **FIT)
    assert capsys.readouterr() == ("", "")
    assert not Path("out/report.pdf").exists()
    quick("lqg_rates", "--method", "regression", "--n", 200, "--sizes", 2, "--horizon", 3, "--seeds", 2, "--out", "cli")
    for other in (pd.read_csv("cli/results.csv"), load("cli").results):
        pd.testing.assert_frame_equal(*(table.query("metric != 'seconds'") for table in (study.results, other)))
    gaps = study.results.query("metric == 'gap' and samples == 200").value
    assert study.scores.estimate.item() == pytest.approx(np.sqrt(gaps.prod()))
    assert study.scores.low.item() < gaps.min()


def test_run_needs_neither_typst_nor_cvxpy(python, tmp_path):
    script = "from comparisons import run\n"
    script += "print(len(run('lqg_rates', method='regression', n=200, horizon=3, seeds=1).summary()) > 0)"
    for name in ("typst", "cvxpy"):
        (tmp_path / f"blocked/{name}").mkdir(parents=True)
        (tmp_path / f"blocked/{name}/__init__.py").write_text("raise ImportError")
    process = python("-c", f"import sys; sys.path.insert(0, 'blocked')\n{script}", cwd=tmp_path)
    assert process.stdout == "True\n", process.stderr


def test_objects_from_a_notebook_reach_the_workers(python, tmp_path):
    (tmp_path / "objectives.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "bottleneck.py").touch()
    done = python("-c", NOTEBOOK, cwd=tmp_path)
    assert done.stdout == "[['Flat', 'calm', 70.0], ['gym:Flat-v0', 'calm', 70.0]] ['end', 'calm']\n", done.stderr


def test_what_was_learned_on_a_plant_scores_as_the_table_says(here):
    plant = built_in("drift", horizon=3)
    study = run("lqg_rates", plant={"mine": plant}, objective="recon", n=200, sizes=1, updates=5, seeds=1, out="out")
    learned, gap = study.agent("recon"), study.scores.estimate.item()
    assert score(plant, learned.controller).gap == pytest.approx(gap)
    assert score(plant, read_controller(next(Path("out").glob("jobs/*/controller.npz")))).gap == pytest.approx(gap)
    assert (learned.encoder.readout.shape[:2], learned.heads["decoder"].shape) == ((4, 3), (4, 2, 3))
    with pytest.raises(InputError, match="0 runs have the objective 'cost'"):
        study.agent("cost")


def test_a_sweep_over_a_parameter_shows_in_columns_labels_and_names(here):
    sweep = {"objective.weight": np.array([0.1, 1])}
    study = run("lqg_rates", objective=["cost", calm], sweep=sweep, method="gradient", updates=5, **FIT | {"seeds": 1})
    assert study.scores["objective.weight"].tolist()[1:] == [0.1, 1.0]
    assert study.scores.label.tolist()[1:] == ["calm(weight=0.1) by gradient", "calm(weight=1.0) by gradient"]
    assert study.scores.config[1].startswith("drift-calm-weight-0-1-gradient-")
    assert study.scores.estimate.nunique() == 3
    assert study.agent("calm(weight=1.0)").model.A.shape == (3, 3, 3)
    with pytest.raises(InputError, match="2 runs have"):
        study.agent(calm)


def test_objects_are_named_apart_from_each_other_and_from_the_built_in_ones(here):
    requested = [NAMED["cost"], Objective(COST), calm(0.1), calm(1.0)]
    study = run("lqg_rates", objective=requested, method="gradient", updates=2, **FIT | {"seeds": 1})
    assert study.scores.objective.tolist() == ["cost", "own cost", "cost+calm", "cost+calm #2"]


def test_an_environment_may_be_an_instance(here):
    study = run("dmc", task={"still": Walk(reward=2.0)}, objective="cost", episode_limit=20, steps=40, seeds=1, **TINY)
    assert study.scores[["task", "estimate"]].values.tolist() == [["still", 40]]


def test_several_plants_and_a_baseline_are_kept(here):
    run("lqg_rates", plant=["drift", "steady"], objective=["cost", "recon-only"], method="regression", **FIT)
    run("lqg_rates", baseline="recon-only", method="regression", **FIT)
    assert (len(load("out").scores), load("out").reported.baseline) == (4, "recon-only")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"seed": 1}, "Did you mean 'seeds'"),
        ({"n": 2.5}, "`n` cannot be 2.5"),
        ({"n": 0}, "`n` must be at least 1"),
        ({"steady_state": "perhaps"}, "`steady_state` cannot be"),
        ({"objective": 3}, "must be an objectives.table.Objective"),
        ({"objective": {"recon": calm}}, "name of a built-in objective"),
        ({"baseline": "jepa"}, "Unknown baseline 'jepa'"),
        ({"sweep": {"objective.weight": [1, 2]}}, "`objective.weight` would have no effect"),
        ({"method": "regression", "updates": 5}, "`updates` would have no effect"),
    ],
)
def test_a_mistake_names_the_keyword(here, keywords, message):
    with pytest.raises(InputError, match=message):
        run("lqg_rates", **keywords)
    assert not Path("runs").exists()


def test_a_run_for_a_gpu_can_be_estimated_where_there_is_none(here):
    cluster = {"slurm": True, "gpus": 1, "device": "cuda", "dry_run": True}
    assert len(run("dmc", task="gym:toy_tasks:Walk-v0", objective="cost", **cluster, **TINY).seconds) == 3


def test_help_survives_a_terminal_without_greek_letters(python):
    done = python("-m", "comparisons.lqg_rates", "--help", PYTHONIOENCODING="cp1252:strict")
    assert (done.returncode, "--early-steps" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("changes", "compared"),
    [
        ({}, True),
        ({"recon_weight": 1}, True),
        ({"latent": 8}, False),
        ({"task": "cartpole-balance"}, False),
        ({"dynamics": f"{Path(__file__).parents[2]}/docs/examples/simnorm.py:make_dynamics"}, False),
    ],
)
def test_a_single_objective_meets_the_stored_baseline_where_the_settings_are_the_same(
    here, monkeypatch, changes, compared
):
    def evaluate_untrained(trainer):
        trainer.is_finished = True
        return trainer.evaluate(5000)

    monkeypatch.setattr("deep.training.Trainer.advance", evaluate_untrained)
    study = run("dmc", objective="recon", steps=5000, seeds=1, **changes)
    assert ("consistency (stored)" in study.summary()) == compared
    assert "consistency" not in set(study.results.objective)
