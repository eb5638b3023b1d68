"""`make_env` accepts what follows Gymnasium's API, and names what does not."""

from dataclasses import asdict

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TimeLimit
from toy_tasks import Camera, Walk

from deep.envs import EnvSpec, get_env_spec, get_state_parts, has_image_observations
from objectives.support.errors import InputError


class TransformedWalk(Walk):
    """A walk whose step results pass through `transform`."""

    def __init__(self, transform):
        super().__init__(reward=2.0)
        self.transform = transform

    def step(self, action):
        return self.transform(*super().step(action))


@pytest.fixture
def take_first_step(create_env):
    def take_first_step(transform, wrap=lambda env: env):
        env = create_env(lambda: wrap(TransformedWalk(transform)), action_repeat=3, episode_limit=10)
        env.reset(seed=0)
        return env.step(np.zeros(1))

    return take_first_step


@pytest.mark.parametrize(
    ("space", "message"), [(spaces.Discrete(3), "continuous actions"), (spaces.Box(0, np.inf, (1,)), "bounded actions")]
)
def test_discrete_and_unbounded_actions_are_refused(space, message, create_env):
    env = Walk()
    env.action_space = space
    with pytest.raises(InputError, match=message):
        create_env(lambda: env)


@pytest.mark.parametrize("reward", [np.array([2.0]), [2], torch.tensor([[2.0]]), np.float32(2)])
def test_a_reward_may_be_an_array_of_one_number(reward, take_first_step):
    assert take_first_step(lambda observation, _, *rest: (observation, reward, *rest))[1] == 6


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TimeLimit(env, 10)])
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda *result: (*result[:3], result[4]), "returned four values"),
        (lambda _, *rest: (np.zeros(2), *rest), r"does not fit.*shape \(2,\), and the space \(1,\)"),
        (lambda observation, *rest: ({"x": observation}, *rest), "does not fit"),
        (lambda observation, _, *rest: (observation, np.ones(2), *rest), "one number each"),
        (lambda observation, _, *rest: (observation, None, *rest), "one number each"),
    ],
)
def test_a_step_that_breaks_the_api_is_named(transform, message, wrap, take_first_step):
    with pytest.raises(InputError, match=message):
        take_first_step(transform, wrap)


def test_a_reset_that_returns_only_the_observation_is_named(create_env):
    env = Walk()
    env.reset = lambda seed: np.zeros(1)
    with pytest.raises(InputError, match="reset must return two values"):
        create_env(lambda: env).reset(seed=0)


@pytest.mark.parametrize("obs", ["state", "pixels"])
@pytest.mark.parametrize("shape", [(64, 64, 3), (84, 84, 3), (3, 64, 64), (84, 84), (48, 64, 1), (64, 64, 4)])
def test_an_image_observation_becomes_a_frame(shape, obs, create_env):
    env = create_env(lambda: Camera(shape), obs=obs, image_size=40, episode_limit=10)
    frame, info = env.reset(seed=0)
    assert (get_env_spec(env).is_pixels, frame.shape, len(info["state"])) == (True, (3, 40, 40), 64)
    assert (frame[:, :15] == 0).all()
    assert (frame[:, -15:] == round(128 + 80 * env.unwrapped.x)).all()


def test_image_observations_are_detected_and_stacked_ones_are_refused(create_env):
    assert has_image_observations("gym:toy_tasks:Camera-v0")
    assert not has_image_observations("gym:toy_tasks:Walk-v0")
    with pytest.raises(InputError, match="stacks frames itself"):
        create_env(lambda: Camera((4, 84, 84)))


def test_the_state_parts_are_known_before_the_first_reset(create_env):
    parts = get_state_parts(create_env("cartpole-swingup", goal=1.0, distractors=2))
    expected = {"position": [0, 1, 2], "velocity": [3, 4], "goal": [5], "distractors": [6, 7]}
    assert {name: indices.tolist() for name, indices in parts.items()} == expected


@pytest.mark.filterwarnings("ignore::UserWarning")  # about unbounded observations, and checking a wrapper
@pytest.mark.parametrize("task", ["cartpole-swingup", "gym:toy_tasks:Remembering-v0"])
def test_an_environment_with_every_modifier_passes_check_env(task, create_env):
    modifiers = {"distractors": 2, "distractor_kind": "controlled", "goal": 1.0, "hide": "0", "reward_noise": 0.5}
    env = create_env(task, training=True, transfer_at=1000, **modifiers)
    check_env(env, skip_render_check=True, skip_close_check=True)  # both rebuild the environment from a registration


@pytest.mark.parametrize(
    ("added_keys", "action_size", "frame_count"),
    [({}, 1, 1), ({"hidden": (1,), "toys": 2, "frames": 0}, 3, 3), ({"hidden": (1,), "toys": 0, "frames": 2}, 1, 2)],
)
def test_the_specs_of_formats_1_and_2_open(added_keys, action_size, frame_count):
    stored = {"shape": (3,), "action_low": (-2.0,), "action_high": (2.0,), "action_shape": (1,), "can_end": True}
    spec = EnvSpec.from_stored(stored | added_keys)
    assert (spec.action_size, spec.frame_count, spec.can_terminate) == (action_size, frame_count, True)
    assert EnvSpec.from_stored(asdict(spec)) == spec


def test_the_package_does_not_import_torch(python):
    assert python("-c", "import sys, deep.envs; print('torch' in sys.modules)").stdout == "False\n"
