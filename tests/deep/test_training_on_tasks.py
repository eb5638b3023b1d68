"""The trainer and the agent on modified tasks, on image observations and on every benchmark task."""

import gymnasium
import numpy as np
import pytest
import torch
from tiny_runs import WALK, add_random_episode, create_trainer, flatten_weights, list_episodes, make_update
from toy_tasks import Camera

from deep.envs import get_canonical_task, get_env_spec, make_env
from deep.envs.control_suite import load_suite
from deep.settings import settings_for
from deep.tdmpc.batches import hide_actions
from deep.training import Evaluation, Metrics
from objectives.support.errors import InputError

pytestmark = pytest.mark.integration
CONTROLLED = {"distractors": 2, "distractor_kind": "controlled", "reward_scale": 1}


def test_an_agent_without_velocities_reads_three_observations_and_ignores_those_that_it_is_handed():
    trainer = create_trainer(lambda: gymnasium.make("Pendulum-v1", max_episode_steps=20), 60, hide="2")
    list(trainer.run())

    def plan_after(*observations):
        trainer.agent.reset()
        for item in observations:
            trainer.agent.act(item)
        return trainer.agent.planner._mean.tolist()

    assert trainer.agent.model.encoder.network.end_sizes == (9, 8)
    assert plan_after([1, 0, 0], [0, 1, 0]) == plan_after([1, 0, 8], [0, 1, -8]) != plan_after([0, 1, 0], [0, 1, 0])


def test_noise_reaches_the_rewards_in_replay_and_no_return():
    clean, noisy = (
        create_trainer(WALK, 400, reward_noise=noise, random_decisions=400, eval_every=1000) for noise in (0, 3)
    )
    episodes = [
        [next(item for item in run if isinstance(item, Metrics)) for _ in range(20)]
        for run in (clean.run(), noisy.run())
    ]
    assert [item.values for item in episodes[0]] == [item.values for item in episodes[1]]
    noise = np.concatenate([b.episode.rewards - a.episode.rewards for a, b in zip(*episodes, strict=True)])
    assert noise.std() == pytest.approx(3, rel=0.12)
    assert abs(np.corrcoef(noise[20:], noise[:-20])[0, 1]) < 0.15


def test_after_a_transfer_the_encoder_stands_still_and_the_agent_learns_the_new_reward():
    trainer, encoders, returns = (
        create_trainer(WALK, 900, **CONTROLLED, transfer_at=200, eval_every=900, eval_episodes=10),
        {},
        [],
    )
    for event in trainer.run():
        encoders[trainer.counts.steps] = flatten_weights(trainer.runs[0].learner.model.encoder)
        returns += [event.mean_return] if isinstance(event, Evaluation) else []
    assert not torch.equal(encoders[180], encoders[200])
    assert torch.equal(encoders[200], encoders[900])
    assert trainer.runs[0].replay.row_count == 35 * 21
    assert trainer.runs[0].replay.rewards.min() >= 0
    assert returns[0] < 8 < 11 < returns[1]  # of 20 steps; doing nothing gains 7.4


@pytest.mark.parametrize("stop", [60, 80, 120])
def test_a_run_that_is_resumed_around_its_transfer_ends_with_the_same_weights(stop):
    whole, resumed = (create_trainer(WALK, 160, **CONTROLLED, transfer_at=60, reward_noise=0.1) for _ in range(2))
    events = []
    while not whole.is_finished:
        events += whole.advance()
        if whole.counts.steps == stop and not resumed.counts.steps:
            resumed.load_state_dicts([whole.state_dict()], [list_episodes(events)])
    list(resumed.run())
    assert torch.equal(flatten_weights(whole.agent.model), flatten_weights(resumed.agent.model))


def test_a_history_is_reconstructed_from_its_newest_entry_and_hides_its_actions():
    env = make_env("gym:toy_tasks:Remembering-v0", settings_for("gym:"), training=True)
    env.reset(seed=0)
    states = np.stack([env.step(np.array([action]))[0] for action in (1.0, 0.5, -1.0, 0.0)])
    assert states[-1, list(get_env_spec(env).newest)] == pytest.approx([env.unwrapped.x])
    hidden = hide_actions(torch.from_numpy(states[1:, None]), get_env_spec(env))[:, 0]
    assert hidden[:, list(get_env_spec(env).past_actions)].tolist() == [[6, 0], [0, 0], [0, 0]]


def test_every_benchmarking_task_builds_steps_and_updates():
    tasks = load_suite().BENCHMARKING
    assert len(tasks) >= 28
    for task in (get_canonical_task(f"{domain}-{name}") for domain, name in tasks):
        trainer = create_trainer(task, 1000, eval_episodes=1, options={"accelerate": False})
        episode = add_random_episode(trainer, 24)
        assert all(value.isfinite() for value in make_update(trainer).values()), task
        assert trainer.agent.choose_actions(episode.observations[None, :1]).shape == (1, 1, trainer.spec.action_size)
        trainer.close()


def test_an_agent_trains_and_acts_on_pictures_without_render():
    trainer = create_trainer("gym:toy_tasks:Camera-v0", 10, obs="pixels", batch=2, random_decisions=5, channels=2)
    list(trainer.run())
    assert any(isinstance(layer, torch.nn.Conv2d) for layer in trainer.agent.model.encoder.modules())
    trainer.agent.reset()
    assert Camera().action_space.contains(trainer.agent.act(Camera().reset()[0]))


def test_a_transfer_without_room_for_both_random_phases_is_refused():
    with pytest.raises(InputError, match="from 40 to 60"):
        create_trainer(WALK, 100, transfer_at=100, **CONTROLLED)
