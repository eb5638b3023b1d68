"""One run of a stack: its seed, its networks and its data."""

import numpy as np
import torch
from torch import Tensor

from deep.agent import Agent
from deep.data.replay import PrioritisedReplay
from deep.envs import EnvSpec
from deep.settings import AgentSettings
from deep.tdmpc.learner import LearnerState
from deep.tdmpc.world_model import build_model
from objectives.table import Objective

_STREAMS = ("weights", "episode", "updates", "evaluation", "diagnostics")


class RunState[Replay: PrioritisedReplay]:
    """`agent` is the one to evaluate, store and play: its weights are a moving average of `learner.model`'s."""

    def __init__(
        self,
        index: int,
        seed: int,
        objective: Objective,
        settings: AgentSettings,
        spec: EnvSpec,
        replay: Replay,
        device: torch.device,
        accelerate: bool,
    ) -> None:
        self.index, self.seed = index, seed
        model = build_model(spec, settings, objective, self.create_rng("weights")).to(device)
        self.learner = LearnerState(model, objective, settings)
        self.agent = Agent(self.learner.average, spec, settings, accelerate)
        self.replay = replay
        self.seconds = 0.0
        """Of processor time, which other jobs on the same cores do not inflate."""

    def create_rng(self, stream: str, count: int = 0) -> np.random.Generator:
        """Each episode, block of updates and evaluation has a generator of its own, made from the seed and a count.

        The counts are therefore the whole random state, and evaluating never changes what is learned.
        """
        return _create_rng(self.seed, stream, count)

    def fit_units(self, observations: Tensor) -> None:
        self.learner.model.fit_units(observations.cpu().numpy(), self.agent.spec, self.agent.settings)

    def fit_reward_scale(self) -> None:
        self.learner.model.reward_scale.fill_(1 / (float(self.replay.rewards.abs().max()) or 1))


def _create_rng(seed: int, stream: str, count: int) -> np.random.Generator:
    return np.random.default_rng([seed, _STREAMS.index(stream), count])


def draw_evaluation_seeds(seed: int, steps: int, episode_count: int) -> tuple[int, list[int]]:
    """Return the planner's seed and the episodes' reset seeds, for the evaluation of a run after `steps`."""
    rng = _create_rng(seed, "evaluation", steps)
    return draw_seed(rng), rng.integers(2**32, size=episode_count).tolist()


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))
