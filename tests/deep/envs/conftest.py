import numpy as np
import pytest

from deep.envs import collect_rollout, get_env_spec, make_env
from deep.settings import settings_for


@pytest.fixture(scope="session")
def create_env():
    """Returns `make_env` for a task's default settings with overrides."""

    def create_env(task, training=False, **overrides):
        settings = settings_for(task if isinstance(task, str) else "gym:", **overrides)
        return make_env(task, settings, training=training)

    return create_env


@pytest.fixture(scope="session")
def roll_out():
    """Returns one rollout of an environment, with a constant `action` or with random actions from `action_seed`."""

    def roll_out(env, action=None, seed=0, action_seed=0, max_steps=np.inf):
        rng, shape = np.random.default_rng(action_seed), (1, 1, get_env_spec(env).action_size)

        def policy(_):
            return rng.uniform(-1, 1, shape) if action is None else np.broadcast_to(action, shape)

        return collect_rollout(env, policy, seed, max_steps)

    return roll_out
