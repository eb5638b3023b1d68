"""Objectives as data: which losses reach the encoder, which only train the heads, and their weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

from objectives.settings import LossSettings
from objectives.support.errors import InputError, unknown

if TYPE_CHECKING:
    from torch import Tensor, nn

Kept = Literal["relevant", "observable", "controllable", "predictable"]
"""What shows in the cost, in the observations, or follows the actions. What is predictable may be kept, or not."""
_COST_NAMES = ("cost", "value", "end")


@dataclass(frozen=True)
class Sizes:
    """What a loss may need to know to size its heads."""

    latent: int
    action: int
    observation: int
    unroll: int
    history: bool = False
    """Whether the encoder reads earlier observations too, so that the batch has `later_observations`."""


@dataclass(frozen=True)
class MovingAverage:
    """A head that no gradient trains: a copy of the head `of` that moves `rate` of the way to it after each update."""

    of: str
    rate: float = 0.01

    def __post_init__(self) -> None:
        if not 0 <= self.rate <= 1:
            raise InputError(f"The moving average of '{self.of}' needs a rate from 0 to 1, not {self.rate}.")


def no_heads(sizes: Sizes) -> dict[str, tuple[int, int]]:
    return {}


@dataclass(frozen=True)
class Loss:
    """One term of an objective.

    Attributes:
        name: What curves and messages call it.
        error: From an `objectives.unroll.Unroll` to the error per step and sample: H + 1 steps if it scores
            states, and H if it scores transitions. A term of the whole batch leaves out the sample axis.
        weight: A number, or the name of the field of `LossSettings` that holds one.
        heads: The networks that the loss brings, by name. Each is its numbers of inputs and outputs, a newly
            built `torch.nn.Module`, or a `MovingAverage` of another.
        reads: The fields of `LossSettings` that it depends on, besides its weight and the unroll's. None means any.
        revision: Raised whenever the loss's behaviour changes, which outdates kept results.
    """

    name: str
    error: Callable[[Any], Tensor | None]
    weight: float | str = 1.0
    heads: Callable[[Sizes], Mapping[str, tuple[int, int] | nn.Module | MovingAverage]] = no_heads
    _: KW_ONLY
    reads: tuple[str, ...] | None = None
    revision: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not callable(self.error):
            raise InputError(f"A loss needs a name and then a function, as in Loss('mine', error), not {self.name!r}.")
        if not callable(self.heads):
            raise InputError(f"The heads of the loss '{self.name}' must be a function from Sizes to a dictionary.")
        settings = [entry.name for entry in fields(LossSettings)]
        if isinstance(self.weight, str):
            if self.weight not in (weights := [name for name in settings if name.endswith("_weight")]):
                raise InputError(f"In the loss '{self.name}': {unknown('weight', self.weight, weights, 'a number')}")
        elif not isinstance(self.weight, Real) or not math.isfinite(self.weight):
            raise InputError(f"The weight of the loss '{self.name}' must be a finite number, not {self.weight!r}.")
        for name in self.reads or ():
            if name not in settings:
                raise InputError(f"In what the loss '{self.name}' reads: {unknown('setting', name, settings)}")

    @property
    def is_built_in(self) -> bool:
        function = self.error.func if isinstance(self.error, partial) else self.error
        return getattr(function, "__module__", None) == "objectives.terms"

    def weight_in(self, settings: LossSettings) -> float:
        return getattr(settings, self.weight) if isinstance(self.weight, str) else self.weight


@dataclass(frozen=True)
class Objective:
    """What a latent state is trained to predict. Two objectives are equal if their losses are.

    Attributes:
        encoder: The losses that train the whole model.
        detached: The losses that start from a detached z_0, and so train everything but the encoder.
        name: What `find_objective` found it by.
        description: One line, for lists of objectives.
        keeps: The parts of the state that linear theory says it keeps; None where theory is silent.
        parameters: The values that `function` was called with, defaults included.
        function: What made it, and can make it again with other parameters.
    """

    encoder: tuple[Loss, ...]
    detached: tuple[Loss, ...] = ()
    _: KW_ONLY
    name: str = field(default="", compare=False)
    description: str = field(default="", compare=False)
    keeps: tuple[Kept, ...] | None = field(default=None, compare=False)
    # `dataclasses.replace` drops these two, since its result is no longer what the function returned.
    parameters: Mapping[str, Any] = field(default_factory=dict, init=False, compare=False)
    function: Callable[..., Objective] | None = field(default=None, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        for group in (self.encoder, self.detached):
            if not isinstance(group, tuple | list) or not all(isinstance(loss, Loss) for loss in group):
                raise InputError("An objective takes tuples of losses, as in Objective((*COST, Loss('mine', error))).")
        names = [loss.name for loss in self.losses]
        if not names or len(set(names)) < len(names):
            raise InputError(f"An objective needs at least one loss, and a name of its own for each: {names}.")

    @property
    def losses(self) -> tuple[Loss, ...]:
        return (*self.encoder, *self.detached)

    @property
    def is_built_in(self) -> bool:
        """Whether all its losses are. A user's loss may do anything in Python."""
        return all(loss.is_built_in for loss in self.losses)

    def found_as(
        self, name: str, function: Callable[..., Objective] | None, parameters: Mapping[str, Any]
    ) -> Objective:
        """A copy that knows its name, and the call that made it."""
        found = replace(self, name=name)
        vars(found).update(function=function, parameters=parameters)
        return found

    @property
    def tuned_losses(self) -> tuple[Loss, ...]:
        """The losses that `weight_factor` multiplies; none if one loss, or cost alone, trains the encoder."""
        others = [loss for loss in self.encoder if not (loss.is_built_in and loss.name in _COST_NAMES)]
        own = [loss for loss in others if not (loss.is_built_in and loss.name == "consistency")]
        return tuple(own or others) if len(self.encoder) > 1 else ()

    def get_weights(self, settings: LossSettings) -> list[float]:
        """Return the weight of each of `losses`, with `weight_factor` applied."""
        tuned = self.tuned_losses
        return [loss.weight_in(settings) * (settings.weight_factor if loss in tuned else 1) for loss in self.losses]

    def has(self, loss: Loss) -> bool:
        return any(own.name == loss.name for own in self.losses)

    def unused_settings(self) -> set[str]:
        """The fields of `LossSettings` that cannot change what this objective learns."""
        used = {"unroll", "rho", *["weight_factor"] * bool(self.tuned_losses)}
        for loss in self.losses:
            if loss.reads is None:
                return {"weight_factor"} - used
            used |= {str(loss.weight), *loss.reads} - {"stop_gradient"}
            if "stop_gradient" in loss.reads and loss in self.encoder:  # a detached unroll's targets have none anyway
                used.add("stop_gradient")
        return {entry.name for entry in fields(LossSettings)} - used
