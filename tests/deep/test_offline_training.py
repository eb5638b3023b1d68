"""Training on a fixed dataset: its stacks, its resumes and its held-out errors."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny_datasets import record_arrays, save_arrays
from tiny_runs import FIXED_WALK, assert_same, read_tensors
from toy_tasks import TINY

from deep.data.dataset import scan_dataset
from deep.envs import EnvSpec, Episode
from deep.events import Evaluation
from deep.held_out import measure_prediction_errors
from deep.offline import OfflineTrainer
from deep.settings import settings_for
from objectives.table import NAMED


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return scan_dataset(save_arrays(tmp_path_factory.mktemp("data") / "walk.npz", record_arrays(episode_count=20)))


def train(dataset, task, updates, seeds, states=None, **overrides):
    trainer = OfflineTrainer(dataset, task, NAMED["recon"], settings_for("gym:", **TINY | overrides), updates, seeds)
    if states:
        trainer.load_state_dicts(states, [[] for _ in states])
    return trainer, [event for event in trainer.run() if isinstance(event, Evaluation)]


@pytest.mark.integration
def test_a_run_is_the_same_alone_and_extended_inside_a_block_in_a_stack_that_shares_the_dataset(dataset):
    alone, _ = train(dataset, None, 30, [1])
    short, _ = train(dataset, None, 7, [0, 1])
    extended, _ = train(dataset, None, 30, [0, 1], [short.state_dict(run) for run in (0, 1)], eval_every=13)
    assert_same(read_tensors(extended, 1), read_tensors(alone))
    first, second = (run.replay for run in extended.runs)
    assert first.observations.data_ptr() == second.observations.data_ptr()
    assert not torch.equal(first.masses, second.masses)


@pytest.mark.integration
def test_the_agent_learns_control_from_random_actions_without_exploring(dataset, monkeypatch):
    monkeypatch.setattr("deep.data.replay.ReplayBuffer.add", None)
    trainer, (before, after) = train(dataset, FIXED_WALK, 200, 0, eval_every=200, eval_episodes=4)
    assert (before.steps, after.steps, trainer.update_count, trainer.runs[0].replay.row_count) == (0, 200, 200, 420)
    assert before.mean_return < -5 < -3 < after.mean_return


def test_held_out_errors_are_those_of_open_loop_predictions():
    """The system adds its action, and the reward is the state. The model adds half of the action."""
    actions = np.random.default_rng(0).uniform(-1, 1, (8, 1)).astype(np.float32)
    states = np.concatenate([[[3]], 3 + actions.cumsum(0)], dtype=np.float32)
    model = SimpleNamespace(encode=lambda x: x, decode=lambda z: 2 * z, step=lambda z, a: z + a / 2)
    vars(model).update(eval=lambda: model, cost=lambda z, a: 4 * z[:, 0])
    vars(model).update(scale_rewards=lambda rewards: 4 * rewards, scale_targets=lambda targets: 2 * targets)
    agent = SimpleNamespace(model=model, spec=EnvSpec((1,), (-1,), (1,), (1,), False), device="cpu")
    errors = measure_prediction_errors(agent, [Episode(states, actions, states[:-1, 0], False, 8)], decodes=True)

    def compute_error(shift):
        pairs = np.array([(t, t + k + shift) for t in range(8) for k in range(5) if t + k < 8])
        first, last = states[pairs.T, 0]
        return np.sqrt(np.mean(((last - first) / 2) ** 2)) / last.std()

    expected = {
        "reward_error": compute_error(0),
        "latent_error": compute_error(1),
        "observation_error": compute_error(1),
    }
    assert errors == pytest.approx(expected, rel=1e-4)
