"""The networks that losses bring. A model holds them, and so trains, stores and resumes them with its own."""

from collections.abc import Mapping
from copy import deepcopy
from numbers import Integral
from typing import Any

import torch
from torch import nn

from objectives.objective import Loss, MovingAverage
from objectives.support.errors import InputError


class Heads(nn.ModuleDict):
    """A model's heads by name, some of which may be moving averages of others."""

    def __init__(self) -> None:
        super().__init__()
        self.averages: dict[str, MovingAverage] = {}
        self.built_by: dict[str, str] = {}
        """For each module that a loss built itself, that loss's name."""

    def add_average(self, name: str, average: MovingAverage) -> None:
        self[name] = deepcopy(self[average.of]).requires_grad_(False)
        self.averages[name] = average

    @torch.no_grad()
    def move_averages(self) -> None:
        """Call it after each update."""
        for name, average in self.averages.items():
            for own, followed in zip(self[name].parameters(), self[average.of].parameters(), strict=True):
                own.lerp_(followed, average.rate)


def check_declared(loss: Loss, declared: Any, again: Any, existing: Heads) -> None:
    """Refuse what two calls of a loss's `heads` returned, unless each head can be added to the existing ones."""
    if not isinstance(declared, Mapping):
        raise InputError(f"The heads of the loss '{loss.name}' must be a dictionary, not a {type(declared).__name__}.")
    for name, head in declared.items():
        subject = f"The head '{name}' of the loss '{loss.name}'"
        if not isinstance(name, str) or not name or "." in name or hasattr(existing, name):
            raise InputError(f"{subject} needs another name: this one is taken, or is not a word without dots.")
        if isinstance(head, nn.Module):
            if any(map(nn.parameter.is_lazy, head.parameters())):
                raise InputError(f"{subject} has lazy layers. Give them their sizes, which are in Sizes.")
            if set(head.parameters()) & set(again[name].parameters()):
                raise InputError(
                    f"{subject} is the same module every time, so one job would start where another ended. "
                    "Build it inside the function that returns the heads."
                )
        elif isinstance(head, MovingAverage):
            if head.of not in existing and isinstance(declared.get(head.of, head), MovingAverage):
                raise InputError(f"{subject} is a moving average of '{head.of}', which is not a trained head.")
        elif not _is_pair_of_sizes(head):
            raise InputError(f"{subject} must be (inputs, outputs), a torch.nn.Module or a MovingAverage: {head!r}.")


def _is_pair_of_sizes(head: Any) -> bool:
    if not isinstance(head, tuple | list) or len(head) != 2:
        return False
    return all(isinstance(size, Integral) and int(size) > 0 for size in head)
