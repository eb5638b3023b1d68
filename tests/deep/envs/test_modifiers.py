"""Reward noise, hidden entries, goals and a transferred reward change a task as stated, and in no other way."""

import numpy as np
import pytest
from toy_tasks import Walk

from deep.envs.modifiers import DriftingGoal
from objectives.support.errors import InputError

WALK = "gym:toy_tasks:Walk-v0"
CONTROLLED = {"distractors": 2, "distractor_kind": "controlled"}


def test_a_seed_gives_the_rollout_of_the_released_version(create_env, roll_out):
    """The expected values are from commit 1b19c6c, so published results stay reproducible."""
    env = create_env(WALK, goal=1.0, action_repeat=3, **CONTROLLED)
    rollout = roll_out(env, [0.25, 0.5, -0.5], seed=7)
    assert rollout.episode.observations[-1] == pytest.approx([1.5, 1.494501, 1.0323, -0.596366], abs=1e-5)
    assert rollout.total_reward == pytest.approx(-27.017938, abs=1e-5)


@pytest.mark.parametrize(
    ("task", "hide", "hidden"),
    [
        ("cartpole-swingup", "velocities", [3, 4]),
        ("reacher-easy", "to_target, 0", [0, 2, 3]),
        ("gym:Pendulum-v1", "2", [2]),
        ("gym:toy_tasks:Remembering-v0", "0", [0, 1, 2]),
    ],
)
def test_hidden_entries_are_zero_in_the_observation_and_not_in_the_state(task, hide, hidden, create_env, roll_out):
    plain, masked = (roll_out(create_env(task, hide=value), 0.3, max_steps=80) for value in ("", hide))
    expected = plain.episode.observations
    assert expected[:, hidden].any(0).all()
    expected[:, hidden] = 0
    assert np.array_equal(masked.episode.observations, expected)
    assert np.array_equal(masked.states, plain.states)


@pytest.mark.parametrize(("reward", "distance", "expected"), [(4, 0, 4), (4, 1, 2.4261), (4, 50, 0), (-4, 50, -8)])
def test_a_reward_falls_with_the_distance_from_the_goal(reward, distance, expected):
    goal = DriftingGoal(Walk(), 2.0)
    goal.reset(seed=0)
    assert goal.compute_reward(reward, goal.position + distance) == pytest.approx(expected, abs=1e-4)


def test_the_goal_is_observed_and_the_first_entry_must_track_it(create_env, roll_out):
    plain, tracking = (roll_out(create_env(WALK, goal=goal), 0.3) for goal in (0.0, 1.0))
    position, goal = tracking.episode.observations.T
    expected = plain.episode.rewards * (2 - np.exp(-2 * np.square(position[1:] - goal[:-1])))
    assert tracking.episode.rewards == pytest.approx(expected, rel=1e-4)
    assert tracking.total_reward == pytest.approx(expected.sum(), rel=1e-4)
    assert 0.05 < np.diff(goal).std() < 0.2


def test_reward_noise_reaches_the_training_rewards_and_no_return(create_env, roll_out):
    training_env, evaluation_env = (create_env(WALK, training, reward_noise=3) for training in (True, False))
    noise = []
    for seed in range(20):
        noisy, clean = roll_out(training_env, seed=seed), roll_out(evaluation_env, seed=seed)
        assert noisy.total_reward == clean.total_reward == pytest.approx(clean.episode.rewards.sum())
        noise += list(noisy.episode.rewards - clean.episode.rewards)
    assert np.std(noise) == pytest.approx(3, rel=0.12)
    assert abs(np.corrcoef(noise[20:], noise[:-20])[0, 1]) < 0.15
    assert np.array_equal(roll_out(training_env, seed=19).episode.rewards, noisy.episode.rewards)


def test_the_reward_moves_after_transfer_at_in_training_and_from_the_start_in_evaluation(create_env, roll_out):
    settings = {"transfer_at": 30, "action_repeat": 3, **CONTROLLED}
    evaluation = roll_out(create_env(WALK, **settings))
    signals = evaluation.episode.observations[1:, 1:]
    expected = np.array([3] * 6 + [2]) * np.exp(-np.square(signals / 0.4) / 2).mean(1)
    assert evaluation.episode.rewards == pytest.approx(expected, abs=1e-5)
    training_env = create_env(WALK, training=True, **settings)
    first_return = roll_out(create_env(WALK, **settings | {"transfer_at": 0})).total_reward
    returns = [roll_out(training_env).total_reward for _ in range(3)]
    assert returns == [first_return, first_return, pytest.approx(expected.sum())]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"transfer_at": 60}, "distractor_kind=controlled"),
        ({"hide": "velocities"}, "positions from 0 to 0"),
        ({"goal": 1.0, "obs": "pixels"}, "work on states"),
    ],
)
def test_a_modifier_that_cannot_apply_is_refused(overrides, message, create_env):
    with pytest.raises(InputError, match=message):
        create_env(WALK, **overrides)
