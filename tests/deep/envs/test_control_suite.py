"""DeepMind Control tasks give exactly dm_control's rewards and observations, under any of their names."""

import numpy as np
import pytest

from deep.envs import get_canonical_task, get_env_spec, get_episode_steps, rescale_action
from deep.envs.control_suite import load_suite
from objectives.support.errors import InputError


@pytest.mark.parametrize(
    ("domain", "task"),
    [
        ("acrobot", "swingup"),
        ("ball_in_cup", "catch"),
        ("cheetah", "run"),
        ("finger", "turn_hard"),
        ("hopper", "hop"),
        ("quadruped", "walk"),
        ("reacher", "hard"),
        ("walker", "run"),
    ],
)
def test_skipping_intermediate_observations_changes_no_reward_or_observation(domain, task, create_env, roll_out):
    env = create_env(f"{domain}-{task}", action_repeat=4)
    episode = roll_out(env, seed=3, max_steps=100).episode
    reference = load_suite().load(domain, task, task_kwargs={"random": 3})
    observations, rewards = [reference.reset().observation], []
    for action in episode.actions:
        steps = [reference.step(rescale_action(action, get_env_spec(env))) for _ in range(4)]
        observations.append(steps[-1].observation)
        rewards.append(sum(step.reward for step in steps))
    flattened = [np.concatenate([np.ravel(value) for value in entries.values()]) for entries in observations]
    assert np.array_equal(episode.observations, np.float32(flattened))
    assert np.array_equal(episode.rewards, np.float32(rewards))


def test_action_repeat_counts_environment_steps_and_stops_at_the_end_of_the_episode(create_env, roll_out):
    env = create_env("cartpole-balance", action_repeat=3)
    rollout = roll_out(env, action=0)
    assert (len(rollout.episode.actions), rollout.episode.steps, rollout.episode.terminated) == (334, 1000, False)
    assert get_episode_steps(env) == 1000
    reference = load_suite().load("cartpole", "balance", task_kwargs={"random": rollout.seed})
    reference.reset()
    rewards = [reference.step([0.0]).reward for _ in range(1000)]
    assert rollout.total_reward == pytest.approx(sum(rewards))
    assert rollout.episode.rewards[-1] == pytest.approx(rewards[-1])


def test_actions_are_rescaled_to_the_bounds_of_the_task(create_env):
    spec, bounds = get_env_spec(create_env("quadruped-walk")), load_suite().load("quadruped", "walk").action_spec()
    assert (bounds.maximum != 1).any()
    assert rescale_action(np.ones(12), spec) == pytest.approx(bounds.maximum)
    assert rescale_action(-np.ones(12), spec) == pytest.approx(bounds.minimum)


def test_instances_have_no_large_skybox_and_later_models_keep_theirs(create_env):
    model = create_env("cheetah-run").unwrapped._env.physics.model
    assert model.ptr.nbuffer < 1e6 < load_suite().load("cheetah", "run").physics.model.ptr.nbuffer


def test_tasks_have_the_names_of_the_papers_and_of_dm_control():
    names = ("cup-catch", "ball_in_cup-catch", "Ball-In-Cup_catch")
    assert set(map(get_canonical_task, names)) == {"cup-catch"}
    assert get_canonical_task("finger-turn_hard") == "finger-turn-hard"
    with pytest.raises(InputError, match="Did you mean 'cheetah-run'"):
        get_canonical_task("cheeta-run")
    with pytest.raises(InputError, match="unbounded"):
        get_canonical_task("lqr-lqr_2_1")


def test_triton_is_loaded_before_the_renderer(python, tmp_path):
    (tmp_path / "triton.py").write_text("import sys; print('dm_control' in sys.modules)")
    code = "from deep.envs.control_suite import load_suite; load_suite(render=True)"
    assert python("-c", code, PYTHONPATH=str(tmp_path)).stdout == "False\n"


_RENDER_SCRIPT = """
from deep.envs import render_frame
from deep.envs.control_suite import ControlSuiteEnv, load_suite

for domain, task, camera_id in [("reacher", "easy", 0), ("cartpole", "swingup", 0), ("quadruped", "escape", 2)]:
    envs = [ControlSuiteEnv(f"{domain}-{task}", render=True) for _ in range(2)]
    reference = load_suite().load(domain, task)
    for seed, side in [(0, 40), (1, 24), (2, 40)]:
        env, other_env = envs[seed % 2], envs[1 - seed % 2]
        env.reset(seed=seed), env.step(env.action_space.high)
        if seed < 2:
            other_env.reset(seed=9), render_frame(other_env, side)
        else:
            other_env.close()
        reference.task.random.seed(seed), reference.reset(), reference.step(env.action_space.high)
        print((render_frame(env, side) == reference.physics.render(side, side, camera_id)).all())
"""


def test_instances_that_share_a_context_and_cache_cameras_render_what_dm_control_does(rendering):
    process = rendering("-c", _RENDER_SCRIPT)
    assert (process.stdout.split(), process.stderr) == (["True"] * 9, "")
