"""`dmc --dataset` and `latentbench collect`."""

import shutil
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from tiny_datasets import record_arrays, save_arrays
from tiny_runs import FIXED_WALK
from toy_tasks import TINY

from comparisons import dmc, run
from comparisons.checkpoint import load_episodes
from comparisons.options import parse_keywords
from objectives.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
SMALL = {name: value for name, value in TINY.items() if name not in ("random_decisions", "eval_episodes", "eval_every")}
SMALL |= {"objective": "recon", "seeds": 1}


@pytest.fixture
def walk(cli, tmp_path, monkeypatch):
    """The path of a dataset with task modifiers, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    status, printed, _ = cli("collect", "--task", FIXED_WALK, "--steps", 490, "--action-repeat", 2, "--distractors", 2)
    assert (status, "25 episodes, 245 transitions" in printed) == (0, True)
    return "datasets/FixedWalk-v0-random-v0"


def plan_run(**keywords):
    options = parse_keywords(dmc.Options, SMALL | keywords)
    (spec,) = dmc.plan_runs(options, options.list_combinations())
    return spec


def test_a_dataset_brings_its_task_and_its_contents_are_its_identity(walk, cli):
    spec = plan_run(dataset=walk)
    assert (spec.task.name, spec.agent.action_repeat, spec.agent.distractors) == (FIXED_WALK, 2, 2)
    assert not spec.configuration.overrides.count("distractors")
    assert plan_run(dataset=Path(walk).name).configuration.identity == spec.configuration.identity
    assert plan_run(dataset=shutil.move(walk, "moved")).configuration.identity == spec.configuration.identity
    cli("collect", "--task", FIXED_WALK, "--steps", 490, "--action-repeat", 2, "--distractors", 2, "--seed", 1)
    other = plan_run(dataset=walk).configuration
    assert other.identity != spec.configuration.identity
    assert other.problem != spec.configuration.problem


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dmc --dataset WALK --task gym:Pendulum-v1", "is of another task: gym:toy_tasks:FixedWalk-v0, not gym:Pend"),
        ("dmc --dataset WALK --action-repeat 4", "recorded with --action-repeat 2, not 4"),
        ("dmc --dataset WALK --obs pixels", "recorded with --obs 'state'"),
        ("dmc --dataset WALK --steps 100", "--steps would have no effect"),
        ("dmc --dataset WALK --pretrain-steps 100", "--pretrain-steps would have no effect"),
        ("dmc --dataset WALK --updates 0", "--updates must be from 1"),
        ("dmc --updates 100", "--updates needs a --dataset"),
        ("collect --task gym:Pendulum-v1 --out WALK", "never replaces anything"),
        ("collect WALK", "is not a run's directory"),
        ("collect", "Name either"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(walk, cli, arguments, message):
    status, _, errors = cli(*arguments.replace("WALK", walk).split())
    assert (status, message in errors) == (2, True), errors
    assert [path.name for path in Path().iterdir()] == ["datasets"]


def test_a_dataset_from_minaris_data_collector_trains_as_it_is(here, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")
    env = minari.DataCollector(gymnasium.make("Pendulum-v1", max_episode_steps=15, g=2.0))
    for seed in range(2):
        env.reset(seed=seed)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    env.create_dataset("pendulum/random-v0")
    study = run("dmc", dataset="pendulum/random-v0", updates=3, eval_episodes=1, **SMALL)
    returns = study.results.query("metric == 'return'")
    assert (study.problems, list(returns.samples), set(returns.unit)) == ([], [0, 3], {"updates"})
    assert returns.value.min() > -15 * 16.3  # the recorded time limit, at the largest cost of a step
    assert study.agent("recon").spec.action_high == (2,)


def test_a_replay_trains_offline_and_is_reported_apart_from_its_online_run(quick, tmp_path, monkeypatch, pdf_text):
    monkeypatch.chdir(tmp_path)
    run("dmc", task=FIXED_WALK, steps=40, random_decisions=40, eval_episodes=1, **SMALL)
    (job,) = Path("runs/dmc/jobs").iterdir()
    assert quick("collect", job, "--out", "replay")[0] == 0
    for expected, actual in zip(load_episodes(job, 2), minari.MinariDataset("replay/data"), strict=True):
        np.testing.assert_array_equal(actual.actions, expected.actions)
    save_arrays("walk.npz", record_arrays())
    run("dmc", dataset="replay", updates=40, eval_episodes=1, **SMALL)
    study = run("dmc", dataset="walk.npz", updates=40, eval_every=20, **SMALL | {"seeds": 2})
    assert study.problems == []
    assert study.scores[["metric", "samples", "seeds"]].values.tolist() == [
        ["return", 40, 1],
        ["return", 40, 1],
        ["reward_error", 40, 2],
    ]
    held_out = study.results.query("setting == 'dataset' and samples == 40")
    assert {"latent_error", "observation_error", "probe_r2/observation"} <= set(held_out.metric)
    text = pdf_text(study.report())
    assert "with the dataset replay-v0" in text
    assert "interquartile" not in text
    assert "plant" not in text
    with pytest.raises(InputError, match="`eval_episodes` would have no effect"):
        run("dmc", dataset="walk.npz", eval_episodes=1, **SMALL)
