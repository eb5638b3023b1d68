"""Habits of users' environments that must not change a return, or must be reported."""

import io
import pickle
import threading
from contextlib import closing
from dataclasses import asdict, astuple
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from gymnasium.utils import EzPickle
from gymnasium.wrappers.utils import RunningMeanStd
from unusual_envs import ImageAndVector, Integrator, MutatingAction, SelfEnding, SharedSimulator

from deep.envs import (
    EnvPool,
    EnvSpec,
    collect_rollout,
    convert_observation,
    find_stacking_obstacle,
    get_env_spec,
    get_episode_steps,
    get_state_parts,
    has_image_observations,
)
from deep.envs.adapters import EnvError
from deep.envs.serialisation import convert_to_task
from deep.settings import settings_for
from objectives.support.errors import InputError

NORMALISED = "gym:unusual_envs:Normalised-v0"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def open_pool(task, run_count=1, worker_count=0, **overrides):
    settings = settings_for("gym:", **{"eval_episodes": 2} | overrides)
    return closing(EnvPool(task, settings, run_count, worker_count=worker_count))


def hold_still(observations):
    return np.zeros((*observations.shape[:2], 1), np.float32)


def reload_safely(value):
    torch.save(value, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


@pytest.mark.parametrize("noise", [0, 1])
def test_instances_that_share_a_simulator_are_refused_unless_episodes_run_one_at_a_time(noise):
    task = partial(SharedSimulator, noise)
    with pytest.raises(InputError, match=r"share state.*length.*`eval_episodes=1`"):
        open_pool(task)
    with open_pool(task, eval_episodes=1) as pool:
        returns = [pool.collect(hold_still, {0: [1]}, training=mode)[0][0].total_reward for mode in (True, False)]
    assert returns == [20, 20]


def test_a_function_that_returns_one_instance_is_refused_and_does_not_stack():
    env = Integrator()
    env.metadata = {"episode_steps": 20}
    with pytest.raises(InputError, match="share state"):
        open_pool(lambda: env)
    assert "share state" in find_stacking_obstacle(lambda: env, settings_for("gym:"))


def test_unseeded_noise_is_not_taken_for_shared_state():
    rng = np.random.default_rng(0)

    def create_noisy_env():
        return wrappers.TransformReward(SelfEnding(1), lambda _: float(rng.integers(2)))

    for _ in range(20):
        with open_pool(create_noisy_env) as pool:
            assert pool.step_limit == 10_000


@pytest.mark.parametrize("worker_count", [0, pytest.param(1, marks=pytest.mark.integration)])
def test_evaluation_has_the_frozen_training_statistics_of_its_own_run_and_true_rewards(worker_count):
    with open_pool(NORMALISED, 2, worker_count) as pool:
        training = [pool.collect(hold_still, {0: [seed]}, training=True)[0][0] for seed in (1, 2, 3)]
        state = pool.get_state(0)
        evaluation = pool.collect(hold_still, {0: [4, 5], 1: [4, 5]}, training=False)
        diagnostic = collect_rollout(pool.make_evaluation_env(0), hold_still, 4)
        assert pool.get_state(0) == state
    positions = np.array([50 + Integrator().reset(seed=seed)[0][0] for seed in (1, 2, 3, 4)])
    samples, weights = [0, *positions[:3]], [1e-4, 21, 21, 21]  # Gymnasium's prior has mean 0 and weight 1e-4
    mean = np.average(samples, weights=weights)
    std = np.average((samples - mean) ** 2, weights=weights) ** 0.5
    assert evaluation[0][0].episode.observations == pytest.approx((positions[3] - mean) / std, rel=1e-3)
    assert evaluation[1][0].episode.observations == pytest.approx(positions[3])
    assert np.array_equal(diagnostic.episode.observations, evaluation[0][0].episode.observations)
    assert {rollout.total_reward for rollout in [*training, *evaluation[0], *evaluation[1]]} == {20}
    assert (evaluation[0][0].episode.rewards == 1).all()
    assert training[-1].episode.rewards.max() < 0.5


def test_the_statistics_survive_a_checkpoint_exactly():
    with open_pool(NORMALISED) as original, open_pool(NORMALISED, 2) as resumed:
        original.collect(hold_still, {0: [1]}, training=True)
        resumed.set_state(1, reload_safely(original.get_state(0)))
        expected = original.collect(hold_still, {0: [2]}, training=True)[0][0]
        np.testing.assert_equal(astuple(resumed.collect(hold_still, {1: [2]}, training=True)[1][0]), astuple(expected))
        with open_pool("gym:unusual_envs:Integrator-v0") as plain, pytest.raises(InputError, match="same normalis"):
            plain.set_state(0, original.get_state(0))


class CustomRewardScaler(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.ret_rms = RunningMeanStd()

    def reward(self, reward):
        self.ret_rms.update(np.array([reward]))
        return reward / np.sqrt(self.ret_rms.var + 1e-8)


def test_a_users_own_normaliser_is_recognised_under_action_repeat():
    with open_pool(lambda: CustomRewardScaler(SelfEnding(20)), action_repeat=3) as pool:
        (rollout,) = pool.collect(hold_still, {0: [1]}, training=True)[0]
        assert pool.get_state(0)["0.ret_rms.count"] == pytest.approx(20, abs=1e-3)
    assert rollout.total_reward == 20 < rollout.episode.rewards.sum()


def test_other_state_between_episodes_is_reported():
    def create_drifting_env():
        counter = iter(range(10**6))
        return wrappers.TransformObservation(SelfEnding(20), lambda observation: observation + next(counter), None)

    with pytest.warns(UserWarning, match="depends on earlier episodes"), open_pool(create_drifting_env):
        pass


@pytest.mark.parametrize(
    ("task", "overrides", "expected"),
    [
        (SelfEnding, {}, 1440),
        (partial(SelfEnding, terminates=True), {"action_repeat": 7}, 1440),
        (lambda: wrappers.TimeLimit(Integrator(), 1200), {}, 1200),
        (SelfEnding, {"episode_limit": 30}, 30),
        (Integrator, {"episode_limit": 30}, 30),
    ],
)
def test_an_episode_runs_to_its_own_end_or_to_a_requested_limit(task, overrides, expected, create_env, roll_out):
    assert roll_out(create_env(task, **overrides), 0).total_reward == expected


def test_an_environment_that_never_ends_is_cut_with_a_warning(create_env, roll_out):
    with pytest.warns(UserWarning, match="cut at 1,000 steps"):
        env = create_env(Integrator)
    assert roll_out(env, 0).total_reward == 1000


def test_an_episode_that_ends_only_under_a_poor_policy_is_cut_with_a_warning(create_env, roll_out):
    class Balancing(Integrator):
        def step(self, action):
            return super().step(action)[0], 1.0, abs(self.position) > 2, False, {}

    env = create_env(Balancing, action_repeat=1000)
    with pytest.warns(UserWarning, match="did not end within 10,000 steps"):
        assert roll_out(env, 0).total_reward == 10_000
    assert get_episode_steps(env) is None


def test_each_repeated_step_gets_its_own_copy_of_the_action(create_env, roll_out):
    rollout = roll_out(create_env(MutatingAction, action_repeat=20, episode_limit=20), 1)
    assert (rollout.total_reward, rollout.episode.actions.tolist()) == (20, [[1]])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: wrappers.TimeLimit(wrappers.ClipAction(env), 20)])
def test_actions_have_the_dtype_of_the_space_and_lie_within_its_bounds(dtype, wrap, create_env):
    space, received = spaces.Box(dtype(-0.1), dtype(0.7), (1,), dtype), []

    def create_recording_env():
        return wrap(wrappers.TransformAction(Integrator(), lambda action: received.append(action) or action, space))

    env = create_env(create_recording_env, episode_limit=20)
    env.reset(seed=0)
    for value in (-1, 0, 1):
        env.step(np.float32([value]))
    assert all(action.dtype == dtype and space.contains(action) for action in received)
    assert np.ravel(received) == pytest.approx([-0.1, 0.3, 0.7], abs=2 * float(np.finfo(dtype).eps))


def test_clip_action_is_named_where_its_inner_bounds_do_not_apply(create_env):
    with pytest.raises(InputError, match="remove the ClipAction wrapper"):
        create_env(lambda: wrappers.TransformAction(wrappers.ClipAction(Integrator()), lambda a: a / 10, None))


@pytest.mark.parametrize("side", [64, 84])
def test_an_image_and_a_vector_become_one_array(side, create_env):
    env = create_env(partial(ImageAndVector, side), image_size=40, episode_limit=10)
    (observation, _), spec = env.reset(seed=0), get_env_spec(env)
    assert has_image_observations(partial(ImageAndVector, side))
    assert (spec.shape, spec.vector_size, spec.target_size) == ((4, 40, 40), 4, 3 * 40 * 40)
    assert (observation[:3] == 100).all()
    assert observation[3].ravel().view("<f4")[:4] == pytest.approx([env.unwrapped.position, 0, 1, 0])
    assert list(get_state_parts(env)) == ["sensors", "thumbnail"]
    assert np.array_equal(convert_observation(env.unwrapped.observe(), spec), observation)
    with pytest.raises(InputError, match="has 0 numbers, and the agent needs 4"):
        convert_observation(env.unwrapped.observe()["image"], spec)


def test_the_images_of_several_cameras_are_tiled(create_env):
    observation = (np.full((32, 32, 3), 10, np.uint8), np.full((3, 64, 64), 200, np.uint8))
    space = spaces.Tuple([spaces.Box(0, 255, image.shape, np.uint8) for image in observation])
    env = create_env(lambda: wrappers.TransformObservation(SelfEnding(5), lambda _: observation, space), image_size=40)
    frame = env.reset(seed=0)[0]
    assert (frame.shape, set(frame[:, :, :18].flat), set(frame[:, :, 22:].flat)) == ((3, 40, 40), {10}, {200})
    assert np.array_equal(convert_observation(observation, get_env_spec(env)), frame)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_undefined_terminal_observation_is_replaced_by_the_previous_one(value, create_env, roll_out):
    rollout = roll_out(create_env(partial(SelfEnding, 10, True, value)), 1)
    assert (rollout.total_reward, rollout.episode.terminated) == (10, True)
    assert rollout.episode.observations[-1] == rollout.episode.observations[-2] == rollout.states[-1]


@pytest.mark.parametrize(("value", "error"), [(np.nan, EnvError), (-np.inf, FloatingPointError)])
def test_nan_is_a_failure_of_the_environment_and_only_overflow_a_divergence(value, error, create_env, roll_out):
    with pytest.raises(error, match=r"an observation that is .* at step 10"):
        roll_out(create_env(partial(SelfEnding, 10, False, value)))
    with pytest.raises(error, match=r"a reward that is .* at step 1\b"):
        roll_out(create_env(lambda: wrappers.TransformReward(SelfEnding(10), lambda _: value)))


def test_an_edit_to_a_mujoco_instance_holds_in_another_process(create_env, roll_out):
    def create_edited_env():
        env = gymnasium.make("InvertedPendulum-v5")
        env.unwrapped.model.opt.gravity[:] = (0, 0, -1)
        return env

    task = pickle.loads(pickle.dumps(convert_to_task(create_edited_env(), render=False)))
    copied, edited, stock = (
        roll_out(create_env(each), 0) for each in (task, create_edited_env, "gym:InvertedPendulum-v5")
    )
    assert np.array_equal(copied.episode.observations, edited.episode.observations)
    assert copied.total_reward > 2 * stock.total_reward


class RebuiltOnCopy(SelfEnding, EzPickle):
    """Has an attribute that cannot be copied, as Box2D environments do."""

    def __init__(self):
        SelfEnding.__init__(self, length=20)
        EzPickle.__init__(self)
        self.lock = threading.Lock()


def test_an_instance_whose_copy_would_lose_an_edit_is_refused():
    env = RebuiltOnCopy()
    assert convert_to_task(env, render=False)().length == 20
    env.length = 10
    with pytest.raises(InputError, match="Pass a function"):
        convert_to_task(env, render=False)


def test_a_spec_with_numpy_keys_loads_with_weights_only(create_env):
    env = create_env("gym:unusual_envs:NumpyKeys-v0")
    observation, spec = env.reset(seed=0)[0], EnvSpec.from_stored(reload_safely(asdict(get_env_spec(env))))
    reordered = dict(reversed(env.unwrapped.observe().items()))
    assert np.array_equal(convert_observation(reordered, spec), observation)
