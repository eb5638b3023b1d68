"""Distractors have the stated statistics, and leave the task unchanged."""

import numpy as np
import pytest

from deep.envs import get_env_spec, get_state_parts
from deep.envs.distractors import DistractorProcess


@pytest.mark.parametrize(
    ("kind", "correlations"),
    [("slow", [0.95] * 3), ("white", [0] * 3), ("oscillating", 0.98 * np.cos([0.3, 0.3, 1.4]))],
)
def test_each_kind_has_its_standard_deviation_and_autocorrelation(kind, correlations):
    process, values = DistractorProcess(3, 2.0, kind), []
    process.reset(np.random.default_rng(0).spawn(1)[0])
    for _ in range(40_000):
        process.step()
        values.append(process.values)
    x = np.array(values, float)
    assert x.std(0) == pytest.approx(2, rel=0.08)
    assert (x[1:] * x[:-1]).mean(0) / np.square(x).mean(0) == pytest.approx(correlations, abs=0.015)


def test_frozen_distractors_change_only_between_episodes(create_env, roll_out):
    env = create_env("gym:toy_tasks:Walk-v0", distractors=1000, distractor_loudness=2.0, distractor_kind="frozen")
    first, second = (roll_out(env, seed=seed).episode.observations[:, 1:] for seed in (0, 1))
    assert (first == first[0]).all()
    assert np.std(first[0] - second[0]) == pytest.approx(2 * 2**0.5, rel=0.1)


@pytest.mark.parametrize("task", ["cartpole-swingup", "gym:Pendulum-v1", "gym:toy_tasks:Remembering-v0"])
@pytest.mark.parametrize("kind", ["slow", "oscillating", "white"])
def test_distractors_are_independent_of_physics_reward_and_actions(task, kind, create_env, roll_out):
    env = create_env(task, distractors=5, distractor_loudness=30, distractor_kind=kind)
    distracted, other_actions = (roll_out(env, action_seed=seed, max_steps=200) for seed in (0, 1))
    plain, observations = roll_out(create_env(task), max_steps=200).episode, distracted.episode.observations
    assert np.array_equal(distracted.episode.rewards, plain.rewards)
    assert np.array_equal(observations[:, :-5], plain.observations)
    assert np.array_equal(observations[:, -5:], other_actions.episode.observations[:, -5:])
    assert not np.array_equal(observations[:, :-5], other_actions.episode.observations[:, :-5])
    assert np.array_equal(distracted.states[:, get_state_parts(env)["distractors"]], observations[:, -5:])
    assert observations[:, -5:].std() > 5
    assert get_env_spec(env).target_size == 5 + (1 if "Remembering" in task else plain.observations.shape[1])


@pytest.mark.parametrize("task", ["cartpole-swingup", "gym:toy_tasks:Walk-v0", "gym:toy_tasks:Remembering-v0"])
def test_the_added_actions_move_only_the_controlled_distractors(task, create_env, roll_out):
    env = create_env(task, distractors=2, distractor_kind="controlled", distractor_loudness=3)
    plain = roll_out(create_env(task), 0.3, max_steps=80).episode
    idle, pushed = (roll_out(env, [0.3, push, push], max_steps=80).episode for push in (0, 1))
    assert np.array_equal(pushed.rewards, plain.rewards)
    assert np.array_equal(pushed.observations[:, :-2], plain.observations)
    displacement = (pushed.observations - idle.observations)[:3, -2:]
    assert displacement == pytest.approx(np.array([[0, 0], [1.5, 1.5], [2.925, 2.925]]), abs=1e-5)


def test_a_moving_background_leaves_the_foreground_and_the_task_unchanged(create_env, roll_out):
    plain, distracted = (
        roll_out(create_env("gym:toy_tasks:Walk-v0", obs="pixels", image_size=40, distractors=count))
        for count in (0, 3)
    )
    before, after = (rollout.episode.observations.astype(int) for rollout in (plain, distracted))
    assert np.array_equal(distracted.episode.rewards, plain.episode.rewards)
    assert np.array_equal(distracted.states[:, :1], plain.states)
    assert (before == 255).any()
    assert (after[before == 255] == 255).all()
    assert before[:, :, :10].max() == 0
    assert np.abs(np.diff(after[:, :, :10], axis=0)).mean() > 1


_BACKGROUND_SCRIPT = """
import numpy as np
from deep.envs import make_env
from deep.settings import settings_for

def render(task, count):
    settings = settings_for(task, obs="pixels", image_size=84, distractor_loudness=3, distractors=count)
    env = make_env(task, settings, training=False)
    env.reset(seed=0)
    return env, *env.step(env.action_space.high)[:2]

(_, plain, reward), (_, painted, same_reward) = (render("cartpole-swingup", count) for count in (0, 8))
unchanged, is_cart = (plain == painted).all(0), plain[0].astype(int) > plain[2] + 40
print(reward == same_reward, is_cart.sum() > 5, unchanged[is_cart].mean() > 0.7, unchanged.mean() < 0.15)

(env, plain, _), (_, painted, _) = (render("finger-turn-easy", count) for count in (0, 8))
physics, unchanged = env.unwrapped._env.physics, (plain == painted).all(0)
segmentation = physics.render(84, 84, 0, segmentation=True)
is_target = (segmentation == (physics.model.name2id("target", "site"), 6)).all(-1)  # 6 is mjOBJ_SITE
print(is_target.sum() > 50, unchanged[is_target].all(), unchanged.mean() < 0.5)
"""


def test_in_deepmind_control_the_sky_and_the_ground_are_painted_but_no_body_or_target(rendering):
    process = rendering("-c", _BACKGROUND_SCRIPT)
    assert process.stdout.split() == ["True"] * 7, process.stderr
