"""A run's rollouts depend on its seeds and actions alone, in this process and in workers."""

import random
import time
from contextlib import closing
from dataclasses import astuple
from functools import partial

import numpy as np
import psutil
import pytest
from gymnasium.wrappers import TimeLimit
from unusual_envs import FailingOnDemand

from deep.envs import EnvPool, collect_rollout, find_stacking_obstacle, make_env
from deep.envs.adapters import EnvError
from deep.settings import settings_for
from lqg.environment import PlantEnv
from lqg.testbeds import built_in

FAILING = "gym:unusual_envs:FailingOnDemand-v0"
WORKER_COUNTS = [0, pytest.param(2, marks=pytest.mark.integration)]


def apply_feedback(observations, action_size=1):
    return np.sin(observations.sum(-1, keepdims=True) + np.arange(action_size)).astype(np.float32)


def open_pool(task, run_count, worker_count=0, **overrides):
    settings = settings_for(task if isinstance(task, str) else "gym:", **{"eval_episodes": 2} | overrides)
    return closing(EnvPool(task, settings, run_count, worker_count=worker_count))


@pytest.mark.parametrize("worker_count", WORKER_COUNTS)
@pytest.mark.parametrize("task", ["reacher-easy", "gym:unusual_envs:GlobalNoise-v0", "gym:toy_tasks:Ledge-v0"])
def test_each_rollout_equals_that_of_a_separate_environment(task, worker_count):
    overrides = {"distractors": 2, "distractor_kind": "controlled", "reward_noise": 0.5, "episode_limit": 40}
    with open_pool(task, 4, worker_count, **overrides) as pool:
        policy = partial(apply_feedback, action_size=pool.spec.action_size)
        for training, seeds in [(True, {3: [5], 0: [6], 1: [7]}), (False, {1: [8, 9], 2: [5, 6]}), (True, {3: [8]})]:
            results = pool.collect(policy, seeds, training=training)
            assert list(results) == list(seeds)
            for run, rollouts in results.items():
                envs = (make_env(task, settings_for(task, **overrides), training=training) for _ in rollouts)
                expected = [collect_rollout(env, policy, seed) for env, seed in zip(envs, seeds[run], strict=True)]
                np.testing.assert_equal(list(map(astuple, rollouts)), list(map(astuple, expected)))


def test_an_environment_leaves_the_global_generators_of_the_caller_unchanged():
    before = np.random.get_state(), random.getstate()  # noqa: NPY002
    with open_pool("gym:unusual_envs:GlobalNoise-v0", 1) as pool:
        first, second = pool.collect(lambda x: np.zeros_like(x), {0: [1, 2]}, training=False)[0]
    np.testing.assert_equal((np.random.get_state(), random.getstate()), before)  # noqa: NPY002
    assert np.std(first.episode.observations - second.episode.observations) > 0.5


def test_the_batch_keeps_its_shape_and_the_policy_may_keep_its_arguments():
    batches = []

    def policy(observations):
        batches.append(observations)
        return np.float32([[[1.0], [0.0]]])

    with open_pool("gym:toy_tasks:Ledge-v0", 1) as pool:
        short, long = pool.collect(policy, {0: [1, 1]}, training=False)[0]
    assert len(short.episode.actions) < len(long.episode.actions) == len(batches)
    assert np.array_equal(np.array(batches)[:, 0, 1], long.episode.observations[:-1])


def test_max_steps_and_reward_moved_reach_the_environments():
    with open_pool("gym:toy_tasks:Walk-v0", 1, transfer_at=50, distractors=1, distractor_kind="controlled") as pool:
        policy = partial(apply_feedback, action_size=2)
        unmoved, moved, default = (
            pool.collect(policy, {0: [1]}, training=True, max_steps=7, reward_moved=value)[0][0]
            for value in (False, True, None)
        )
    assert unmoved.episode.steps == 7
    assert unmoved.total_reward < 0 < moved.total_reward == default.total_reward


@pytest.mark.parametrize("worker_count", WORKER_COUNTS)
def test_an_exception_or_a_non_finite_action_fails_only_its_own_run(worker_count):
    def policy(observations):
        actions = apply_feedback(observations)
        actions[1, 1] = np.nan
        return actions

    with open_pool(FAILING, 3, worker_count) as pool:
        results = pool.collect(policy, {0: [1, FailingOnDemand.RAISING_SEED], 1: [2, 3], 2: [4, 5]}, training=False)
        expected = pool.collect(apply_feedback, {2: [4, 5]}, training=False)[2]
    assert "7: the solver failed" in str(results[0])
    assert (type(results[1]), str(results[1])) == (FloatingPointError, "The planner's action is not finite.")
    np.testing.assert_equal(list(map(astuple, results[2])), list(map(astuple, expected)))


@pytest.mark.parametrize("worker_count", WORKER_COUNTS)
def test_while_waiting_is_called_once_for_each_step_of_workers_and_may_raise(worker_count):
    calls = []
    with open_pool(FAILING, 2, worker_count) as pool:
        collect = partial(pool.collect, apply_feedback, {0: [1], 1: [2]}, training=True)
        if worker_count:
            with pytest.raises(ZeroDivisionError):
                collect(while_waiting=lambda: 1 / 0)
        results = collect(while_waiting=lambda: calls.append(None))
    assert len(calls) == (20 if worker_count else 0)
    assert [rollouts[0].episode.steps for rollouts in results.values()] == [20, 20]


@pytest.mark.integration
def test_a_crashed_worker_fails_only_its_own_runs_and_workers_do_not_import_torch():
    with open_pool(FAILING, 4, worker_count=2) as pool:
        first = pool.collect(apply_feedback, {0: [FailingOnDemand.CRASHING_SEED], 1: [1], 2: [2]}, training=True)
        second = pool.collect(apply_feedback, {2: [2], 3: [3]}, training=True)
    for error in (first[0], first[2], second[2]):
        assert isinstance(error, EnvError)
        assert "status -9" in str(error)
    assert [(run[0].episode.steps, run[0].total_reward) for run in (first[1], second[3])] == [(20, 0), (20, 0)]


def test_a_blocked_worker_exits_when_its_parent_is_killed(start):
    parent = start(
        "-c",
        "from deep.envs import EnvPool; from deep.settings import settings_for\n"
        f"pool = EnvPool('{FAILING}', settings_for('gym:', eval_episodes=1), 1, worker_count=1)\n"
        f"pool.collect(lambda x: 0 * x, {{0: [{FailingOnDemand.HANGING_SEED}]}}, training=True)",
    )
    worker = psutil.Process(int(parent.stderr.readline()))
    parent.kill()
    parent.communicate(timeout=60)  # the worker shares the parent's standard error, which closes when both have exited
    deadline = time.monotonic() + 60
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline


def create_non_terminating_env():
    env = TimeLimit(FailingOnDemand(), 20)
    env.metadata = {"terminates": False}
    return env


@pytest.mark.parametrize(
    ("task", "episode_steps"),
    [
        ("cartpole-swingup", 1000),
        (partial(PlantEnv, built_in("oscillator")), built_in("oscillator").horizon),
        (create_non_terminating_env, 20),
        ("gym:toy_tasks:Ledge-v0", None),
    ],
)
def test_only_tasks_with_a_fixed_episode_length_stack(task, episode_steps):
    with open_pool(task, 1) as pool:
        assert pool.episode_steps == episode_steps
    assert (find_stacking_obstacle(task, settings_for("gym:")) is None) == (episode_steps is not None)


def test_an_episode_that_is_shorter_than_promised_fails_its_run_in_a_stack():
    with open_pool(create_non_terminating_env, 2) as pool:
        results = pool.collect(apply_feedback, {0: [FailingOnDemand.TRUNCATING_SEED], 1: [1]}, training=True)
    assert "ended after 3 steps" in str(results[0])
    assert results[1][0].episode.steps == 20
