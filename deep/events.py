"""What a trainer reports. `run` is the index of a run in its stack."""

from dataclasses import dataclass, field

import numpy as np

from deep.envs import Episode, Rollout


@dataclass(frozen=True)
class Metrics:
    """Training metrics: each one's mean, and its standard error over the block of updates."""

    run: int
    steps: int
    updates: int
    values: dict[str, tuple[float, float]]
    episode: Episode | None = None
    """The episode that has just entered replay, if these are its metrics."""


@dataclass(frozen=True)
class Evaluation:
    """The agent as it was when `steps` environment steps had been taken, or on a dataset, `steps` updates made."""

    run: int
    steps: int
    decisions: int
    """Decisions that it had learned from, those of pre-training included."""
    seconds: float
    """Processor time of its training: the run's share of its stack's."""
    rollouts: list[Rollout]
    errors: dict[str, float] = field(default_factory=dict)
    """Without an environment: the errors of its predictions on `rollouts`, which are then the held-out episodes."""

    @property
    def mean_return(self) -> float:
        return float(np.mean([rollout.total_reward for rollout in self.rollouts]))


@dataclass(frozen=True)
class Failure:
    """The run has left its stack. A `FloatingPointError` is a divergence; a `StackingError` is no fault of its own."""

    run: int
    error: Exception


Event = Metrics | Evaluation | Failure
