"""Small environments of the kind that a user would bring."""

import os
import signal
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

TINY = {"width": 32, "encoder_width": 32, "latent": 8, "batch": 32, "plan_samples": 24, "elites": 4, "iterations": 2}
TINY |= {"random_decisions": 40, "eval_episodes": 2, "eval_every": 100}
TINY_FLAGS = [word for name, value in TINY.items() for word in (f"--{name.replace('_', '-')}", str(value))]


class Walk(gymnasium.Env):
    """A point on a line, moved by actions within [2, 6] of which 4 stands still."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None, reward=None, ends=lambda x: False, push=0.0):
        self.render_mode, self.reward, self.ends, self.push = render_mode, reward, ends, push
        self.action_space = spaces.Box(2, 6, (1,))
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.5, 0.5)
        return self.observe(), {}

    def observe(self):
        return np.array([self.x], np.float32)

    def step(self, action):
        assert self.action_space.contains(action)
        self.x = float(np.clip(self.x + self.push + 0.15 * (action[0] - 4), -1.5, 1.5))
        return self.observe(), -abs(self.x) if self.reward is None else self.reward, self.ends(self.x), False, {}

    def render(self):
        frame = np.zeros((40, 60, 3), np.uint8)
        frame[15:25, int(25 + 15 * self.x) :][:, :10] = 255
        return frame


class FixedWalk(Walk):
    """Promises episodes of equal length, so that its runs can share a stack."""

    metadata: ClassVar = Walk.metadata | {"terminates": False}


class Remembering(Walk):
    """Shows a window of its observations and one of its actions."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(observations=spaces.Box(-2, 2, (3, 1)), actions=spaces.Box(0, 6, (2, 1)))

    def reset(self, **options):
        self.seen, self.taken = [0.0] * 3, [0.0] * 2
        return super().reset(**options)

    def observe(self):
        self.seen = [*self.seen[1:], self.x]
        return {"actions": np.float32(self.taken)[:, None], "observations": np.float32(self.seen)[:, None]}

    def step(self, action):
        self.taken = [*self.taken[1:], action[0]]
        return super().step(action)


class Camera(Walk):
    """Observes a picture, whose lower half is brighter the further right the point is. It cannot render."""

    metadata: ClassVar = {"render_modes": []}
    render = gymnasium.Env.render

    def __init__(self, shape=(64, 64, 3)):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def observe(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        rows = picture.swapaxes(0, 1) if len(picture) == 3 else picture
        rows[len(rows) // 2 :] = round(128 + 80 * self.x)
        return picture


class Fragile(Walk):
    """Breaks in the jobs whose first evaluation starts from a chosen seed."""

    def reset(self, *, seed=None, options=None):
        if seed == int(os.environ["CRASH_AT_SEED"]):
            os.kill(os.getpid(), signal.SIGKILL)
        if seed == int(os.environ["OVERFLOW_AT_SEED"]):
            self.reward = -float("inf")
        return super().reset(seed=seed)


gymnasium.register("Walk-v0", Walk, max_episode_steps=20)
gymnasium.register("FixedWalk-v0", FixedWalk, max_episode_steps=20)
gymnasium.register("Remembering-v0", Remembering, max_episode_steps=20)
gymnasium.register("Camera-v0", Camera, max_episode_steps=10)
gymnasium.register("Fragile-v0", Fragile, max_episode_steps=20)
# In these two the reward is constant, so only the episode's end tells good from bad.
gymnasium.register("Ledge-v0", lambda: Walk(reward=1.0, ends=lambda x: x > 1, push=0.15), max_episode_steps=40)
gymnasium.register("Goal-v0", lambda: Walk(reward=-1.0, ends=lambda x: x > 1, push=-0.02), max_episode_steps=40)
