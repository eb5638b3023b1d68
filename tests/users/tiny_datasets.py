"""Small offline datasets."""

import gymnasium
import numpy as np
import toy_tasks  # noqa: F401  (it registers the environments)


def record_arrays(env_id="FixedWalk-v0", episode_count=12, seed=0):
    """Return random episodes in the layout of an NPZ dataset."""
    env, rows = gymnasium.make(env_id), []
    env.action_space.seed(seed)
    for episode in range(episode_count):
        observation, is_done = env.reset(seed=seed + episode)[0], False
        while not is_done:
            action = env.action_space.sample()
            next_observation, reward, terminal, timeout, _ = env.step(action)
            rows.append((observation, action, reward, terminal, timeout, next_observation))
            observation, is_done = next_observation, terminal or timeout
    keys = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))


def save_arrays(path, arrays, **changes):
    """A change to None removes the array."""
    np.savez(path, **{key: array for key, array in (arrays | changes).items() if array is not None})
    return path
