"""What the reader of each dataset format returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Shaped

from objectives.support.errors import InputError

MAX_TRANSITIONS = 20_000_000


@dataclass(frozen=True)
class DatasetHeader:
    """What a dataset declares about itself. An NPZ file has only a name."""

    name: str
    task: str = ""
    """A DeepMind Control name, or `gym:` and an id. Empty if it is unknown."""
    env_spec: str = ""
    """The Gymnasium registration of its environment, as JSON."""
    action_bounds: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """The lower and the upper bounds, if all are finite."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The `TASK_SETTINGS` of a dataset that latentbench wrote. Its actions are then normalised to [-1, 1]."""


@dataclass(frozen=True)
class StoredEpisode:
    """An episode in the units of its file."""

    observations: dict[str, Shaped[np.ndarray, "decisions+1 ..."]]
    """By the path of each entry. An observation that is a single array has the path ""."""
    actions: Shaped[np.ndarray, "decisions ..."]
    rewards: Shaped[np.ndarray, "decisions"]
    terminated: bool
    recorded_length: int
    """Its decisions in the file, including a last one that was dropped for lack of a next observation."""


def check_transition_count(name: str, transition_count: int) -> None:
    if transition_count > MAX_TRANSITIONS:
        raise InputError(
            f"The dataset '{name}' has {transition_count:,} transitions, past the limit of {MAX_TRANSITIONS:,}."
        )
