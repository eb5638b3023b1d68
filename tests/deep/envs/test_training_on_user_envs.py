"""Users' environments and encoders, through training, checkpoints, `act` and `latentbench play`."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from toy_tasks import TINY, TINY_FLAGS
from unusual_envs import ImageAndVector, Integrator

from comparisons.checkpoint import load_agent
from deep.agent import Agent
from deep.noise import read_noise
from deep.settings import settings_for
from deep.tdmpc.batches import prepare_batch
from deep.tdmpc.encoders import unpack_vectors
from deep.training import Trainer
from objectives.support.errors import InputError
from objectives.table import NAMED

pytestmark = pytest.mark.integration


def create_trainer(task, steps, seeds=0, **overrides):
    return closing(Trainer(task, NAMED["recon"], settings_for("gym:", **TINY | overrides), steps, seeds))


@pytest.fixture
def train_job(quick, tmp_path):
    """Returns the directory of one finished job on a task."""

    def train_job(task):
        flags = ["--objective", "cost", "--seeds", 1, "--steps", 60, "--out", tmp_path, *TINY_FLAGS]
        status, _, errors = quick("dmc", "--task", f"gym:unusual_envs:{task}", *flags)
        assert status == 0, errors
        return next((tmp_path / "jobs").iterdir())

    return train_job


def test_play_and_act_use_the_statistics_from_training(train_job, quick, monkeypatch):
    job, observations, choose_actions = train_job("Normalised-v0"), [], Agent.choose_actions
    monkeypatch.setattr(Agent, "choose_actions", lambda self, x: observations.append(x) or choose_actions(self, x))
    assert "mean return 20.0" in quick("play", job, "--episodes", 1)[1]
    assert np.abs(observations).max() < 15  # 50 without statistics

    agent, env = load_agent(job), gymnasium.make("Normalised-v0")
    with pytest.raises(InputError, match="load_statistics"):
        agent.act(env.reset(seed=0)[0])
    agent.load_statistics(env)
    mean, variance = (agent.env_state[f"1.obs_rms.{name}"]["values"][0] for name in ("mean", "var"))
    for seed in (0, 1):
        observation = env.reset(seed=seed)[0]
        assert observation == pytest.approx((50 + Integrator().reset(seed=seed)[0] - mean) / variance**0.5, abs=1e-4)
    agent.reset()
    assert abs(agent.act(observation)) <= 1


def test_an_agent_for_numpy_keys_loads_and_acts(train_job):
    agent, env = load_agent(train_job("NumpyKeys-v0")), gymnasium.make("NumpyKeys-v0")
    agent.reset()
    assert env.action_space.contains(agent.act(env.reset(seed=0)[0]))


def test_a_stack_trains_on_an_image_with_a_vector_that_is_standardised_and_never_shifted():
    sizes = {"obs": "pixels", "image_size": 40, "batch": 4, "random_decisions": 20, "channels": 4, "shift": 3}
    with create_trainer("gym:unusual_envs:ImageAndVector-v0", 20, [0, 1], **sizes) as trainer:
        list(trainer.run())
    agent = trainer.get_agent(1)
    assert trainer.update_count == 20
    assert agent.model.encoder.vector_encoder.centre[1:4].tolist() == [0, 1, 0]
    agent.reset()
    assert ImageAndVector().action_space.contains(agent.act(ImageAndVector().reset(seed=0)[0]))

    draw_normal = read_noise(torch.linspace(-2, 2, 1000)[::7].repeat(100))
    windows = trainer.runs[1].replay.sample(4, 3, draw_normal)
    batch = prepare_batch(windows, agent.model, agent.spec, agent.settings, draw_normal)
    vectors = unpack_vectors(batch.inputs.view(windows.observations.shape), 4)
    assert torch.equal(vectors, unpack_vectors(windows.observations, 4))
    assert (batch.observations == 100 / 255).all()


@pytest.mark.parametrize("seeds", [0, [0, 1]])
def test_a_frozen_backbone_never_changes(seeds):
    encoder = "own_encoders:with_frozen_backbone"
    with create_trainer("cartpole-balance", 60, seeds, encoder=encoder, episode_limit=20) as trainer:
        before = trainer.state_dict()["agent"]["model"]
        list(trainer.run())
        state = trainer.state_dict()
    for after in (state["agent"]["model"], state["learner"]["model"]):
        changed = {name for name in before if "encoder.network" in name and not torch.equal(before[name], after[name])}
        assert {name.partition("network.")[2] for name in changed} == {"1.weight", "1.bias"}
