"""The challenges as Gymnasium environments."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from comparisons import InputError
from comparisons.challenges import make_env
from comparisons.challenges.suite import CHALLENGES, VERSION

pytestmark = pytest.mark.filterwarnings("ignore:.*Box observation space m..imum value is")


def collect_rewards(env, step_count, seed=0):
    env.reset(seed=seed)
    return np.array([env.step(np.zeros(env.action_space.shape))[1] for _ in range(step_count)])


@pytest.mark.parametrize("setting", ["bridge", "dmc"])
@pytest.mark.parametrize("challenge", CHALLENGES)
def test_every_challenge_passes_check_env(challenge, setting):
    with closing(make_env(challenge, setting)) as env:
        assert env.unwrapped is env
        check_env(env)


@pytest.mark.parametrize(
    ("challenge", "keywords", "sizes"),
    [
        ("tv", {}, (5 + 6, 1, 2500)),
        ("Noisy_Cost", {}, (5, 1, 2500)),
        ("toy", {"task": "walker-walk"}, (24 + 4, 6 + 4, 10_000)),
        ("static", {"task": "gym:Pendulum-v1"}, (3 + 8, 1, 20_000)),
        ("scarce", {"setting": "bridge"}, (4 * (1 + 1), 1, 700)),
        ("tv", {"setting": "bridge", "task": "steady"}, (4 * (2 + 4 + 1), 1, 2000)),
    ],
)
def test_spaces_and_budget_follow_the_challenge_and_the_task(challenge, keywords, sizes):
    with closing(make_env(challenge, **keywords)) as env:
        assert (*env.observation_space.shape, *env.action_space.shape, env.step_budget) == sizes


def test_training_has_noisy_rewards_and_an_empty_info():
    with closing(make_env("noisy-cost")) as noisy, closing(make_env("noisy-cost", training=False)) as true:
        assert np.std(collect_rewards(noisy, 120) - collect_rewards(true, 120)) == pytest.approx(3, rel=0.2)
        assert (noisy.step([0])[4], true.step([0])[4]["state"].shape) == ({}, (5,))


def test_transfer_moves_the_reward_after_its_steps():
    with (
        closing(make_env("transfer", "bridge")) as env,
        closing(make_env("transfer", "bridge", training=False)) as true,
    ):
        expected = collect_rewards(true, 100)
        assert [np.allclose(collect_rewards(env, 100), expected) for _ in range(11)] == [False] * 10 + [True]


def test_an_unseeded_vector_starts_apart_and_resets_itself():
    with closing(gymnasium.make_vec(f"latentbench/plain-v{VERSION}", 2)) as envs:
        first, second = envs.reset()[0]
        truncations = [envs.step(envs.action_space.sample())[3].all() for _ in range(127)]
    assert not np.array_equal(first, second)
    assert np.flatnonzero(truncations).tolist() == [124]


def test_ids_work_in_subprocesses_without_torch(python):
    script = f"""
import sys, gymnasium
for setting in ("dmc", "bridge"):
    envs = gymnasium.make_vec("comparisons.challenges:latentbench/tv-v{VERSION}", 2, "async", setting=setting)
    envs.reset(seed=0)
    print(envs.step(envs.action_space.sample())[0].shape, "torch" in sys.modules)
    envs.close()
"""
    assert python("-c", script).stdout.splitlines() == ["(2, 11) False", "(2, 24) False"]


@pytest.mark.parametrize(
    ("action", "error", "cause"),
    [
        ([0, 0], InputError, r"shape \(2,\)"),
        (None, InputError, "NoneType"),
        ((np.zeros(1), None), InputError, "not a tuple"),
        ([1.5], InputError, "outside the bounds"),
        ([np.nan], FloatingPointError, "NaN"),
    ],
)
def test_a_bad_action_is_refused(action, error, cause):
    env = make_env("plain", "bridge")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0])
    env.reset()
    with pytest.raises(error, match=cause):
        env.step(action)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["telly"], "Unknown challenge"),
        (["tv", "lqg"], "Choose from: bridge, dmc"),
        (["tv", "dmc", "cartpole-swing"], "Unknown task"),
        (["hidden", "bridge", "oscillator"], "is the plant steady itself"),
    ],
)
def test_a_bad_argument_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        make_env(*arguments)
