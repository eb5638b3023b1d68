"""Small training runs, and what the tests compare of them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from toy_tasks import TINY

from deep.data.source import Windows
from deep.envs import collect_rollout
from deep.noise import NoiseSource, create_random_policy
from deep.settings import settings_for
from deep.training import Evaluation, Failure, Metrics, Trainer
from objectives.table import find_objective

WALK = "gym:toy_tasks:Walk-v0"
FIXED_WALK = "gym:toy_tasks:FixedWalk-v0"
PIXELS = {"obs": "pixels", "image_size": 40, "channels": 4, "batch": 4}


@dataclass
class FixedSource:
    """A data source that always gives the same windows."""

    windows: Windows
    priorities: torch.Tensor | None = None

    def count_noise(self, batch_size):
        return 0

    def sample(self, batch_size, horizon, draw_normal):
        return self.windows

    def update_priorities(self, rows, priorities):
        self.priorities = priorities


def create_trainer(task, steps, objective="recon", seed=0, options=None, **overrides):
    settings = settings_for(task if isinstance(task, str) else "gym:", **TINY | overrides)
    return Trainer(task, find_objective(objective), settings, steps, seed, **options or {})


def create_noise(seed=0):
    return partial(torch.randn, generator=torch.Generator().manual_seed(seed))


def add_random_episode(trainer, max_steps=np.inf):
    policy = create_random_policy(trainer.spec.action_size, [np.random.default_rng(0)])
    episode = collect_rollout(trainer.envs.make_evaluation_env(0), policy, 0, max_steps).episode
    for run in trainer.runs:
        run.replay.add(episode)
    return episode


def make_update(trainer, source=None):
    """Return the metrics of one update of every run, from `source` or from replay."""
    seeds = [run.seed + trainer.update_count for run in trainer.runs]
    sources = [source or run.replay for run in trainer.runs]
    return trainer.learner.update(
        [run.learner for run in trainer.runs], sources, NoiseSource(seeds, trainer.device), seeds
    )


def flatten_weights(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach().clone()


def list_episodes(events, run=0):
    return [event.episode for event in events if isinstance(event, Metrics) and event.episode and event.run == run]


def summarise_events(events, run=0):
    def summarise(event):
        if isinstance(event, Failure):
            return repr(event.error)
        return (
            (event.steps, event.decisions, event.mean_return)
            if isinstance(event, Evaluation)
            else (event.steps, event.values)
        )

    return [summarise(event) for event in events if event.run == run]


def read_tensors(trainer, run=0):
    state = trainer.state_dict(run)
    moments = [optimizer["state"] for optimizer in state["learner"]["optimisers"]]
    return state["agent"]["model"], state["learner"]["model"] or {}, moments, state["priorities"]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
