"""Small environments with the habits of real ones: global state, odd spaces, and failures on demand."""

import os
import random
import signal
import sys
import time

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


class Integrator(gymnasium.Env):
    """A point that each action moves by a tenth of itself. Every step has reward 1."""

    def __init__(self):
        self.action_space = spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.step_count, self.reset_seed = self.np_random.uniform(-1, 1), 0, seed
        return self.observe(), {}

    def step(self, action):
        self.position += 0.1 * float(action[0])
        self.step_count += 1
        return self.observe(), 1.0, False, False, {}

    def observe(self):
        return np.array([self.position])


class GlobalNoise(Integrator):
    """Draws from the global generators, in its constructor too."""

    def __init__(self):
        super().__init__()
        self.offset = np.random.random()  # noqa: NPY002

    def observe(self):
        return super().observe() + self.offset + np.random.randn() + random.random()  # noqa: NPY002


class UnpicklableError(Exception):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")


class FailingOnDemand(Integrator):
    """Misbehaves at the third step of the episodes with the seeds below. Its reward tells whether torch is loaded."""

    RAISING_SEED, CRASHING_SEED, HANGING_SEED, TRUNCATING_SEED = 101, 102, 103, 104

    def step(self, action):
        observation, *_ = super().step(action)
        seed = self.reset_seed if self.step_count == 3 else None
        if seed == self.RAISING_SEED:
            raise UnpicklableError(7, "the solver failed")
        if seed == self.CRASHING_SEED:
            os.kill(os.getpid(), signal.SIGKILL)
        if seed == self.HANGING_SEED:
            os.write(1, b"%d\n" % os.getpid())
            time.sleep(600)
        return observation, float("torch" in sys.modules), False, seed == self.TRUNCATING_SEED, {}


class SharedSimulator(Integrator):
    """All instances advance one step counter, which truncates at 20. With `noise`, no episode repeats."""

    step_counter = 0

    def __init__(self, noise=0.0):
        super().__init__()
        self.noise = noise

    def reset(self, **arguments):
        SharedSimulator.step_counter = 0
        return super().reset(**arguments)

    def step(self, action):
        SharedSimulator.step_counter += 1
        observation = super().step(action)[0] + self.noise * np.random.default_rng().normal()
        return observation, 1.0, False, SharedSimulator.step_counter >= 20, {}


class SelfEnding(Integrator):
    """Ends its episodes at step `length` without a TimeLimit wrapper."""

    def __init__(self, length=1440, terminates=False, terminal_value=None):
        super().__init__()
        self.length, self.terminates, self.terminal_value = length, terminates, terminal_value

    def step(self, action):
        observation, is_last = super().step(action)[0], self.step_count >= self.length
        if is_last and self.terminal_value is not None:
            observation[:] = self.terminal_value
        info = {"state_parts": {"position": observation}}
        return observation, 1.0, is_last and self.terminates, is_last and not self.terminates, info


class MutatingAction(Integrator):
    """Halves its argument in place, and returns the action that it received as the reward."""

    def step(self, action):
        reward = float(action[0])
        action *= 0.5
        return super().step(action)[0], reward, False, False, {}


class ImageAndVector(Integrator):
    """Observes a constant image, the position and a discrete gear. The reward is highest at position 0."""

    def __init__(self, side=64):
        super().__init__()
        self.metadata = {"terminates": False}
        image = spaces.Box(0, 255, (side, side, 3), np.uint8)
        sensors = spaces.Dict(position=self.observation_space, gear=spaces.Discrete(3, start=1))
        self.observation_space = spaces.Dict(image=image, sensors=sensors)

    def observe(self):
        image = np.full(self.observation_space["image"].shape, 100, np.uint8)
        return {"sensors": {"position": np.array([self.position]), "gear": 2}, "image": image}

    def step(self, action):
        return super().step(action)[0], -abs(self.position), False, False, {}


class NumpyKeys(Integrator):
    """The keys of its observation, and its metadata, are NumPy scalars."""

    def __init__(self):
        super().__init__()
        self.metadata = {"terminates": np.False_}
        self.observation_space = spaces.Dict({key: self.observation_space for key in np.array(["x", "y"])})

    def observe(self):
        return {key: np.array([self.position + index]) for index, key in enumerate(self.observation_space)}


def create_normalised_env():
    """The wrappers of CleanRL's continuous-control scripts, around a position that is far from 0."""
    env = wrappers.TransformObservation(Integrator(), lambda observation: observation + 50, None)
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(wrappers.ClipAction(env)))
    return wrappers.ClipReward(env, -10, 10)


gymnasium.register("Normalised-v0", create_normalised_env, max_episode_steps=20)
gymnasium.register("ImageAndVector-v0", ImageAndVector, max_episode_steps=10)
gymnasium.register("NumpyKeys-v0", NumpyKeys, max_episode_steps=20)
gymnasium.register("Integrator-v0", Integrator, max_episode_steps=20)
gymnasium.register("GlobalNoise-v0", GlobalNoise, max_episode_steps=20)
gymnasium.register("FailingOnDemand-v0", FailingOnDemand, max_episode_steps=20)
