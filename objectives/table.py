"""The named objectives, and all that is needed to write another. It loads without torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from objectives import terms
from objectives.objective import Loss, MovingAverage, Objective, Sizes
from objectives.parameters import from_function, no_such_parameter, split_name
from objectives.support.errors import InputError, unknown
from objectives.support.loading import load_named
from objectives.terms import CONSISTENCY, COST, END, INVERSE, ONE_STEP_COST, RECONSTRUCTION, VALUE

__all__ = [
    "CONSISTENCY",
    "COST",
    "END",
    "INVERSE",
    "NAMED",
    "ONE_STEP_COST",
    "PRETRAINING",
    "RECONSTRUCTION",
    "VALUE",
    "Loss",
    "MovingAverage",
    "Objective",
    "Sizes",
    "find_objective",
]


def bisimulation(weight: float = 0.1) -> Objective:
    """`weight` is that of the bisimulation loss."""
    return Objective(
        (*COST, CONSISTENCY, Loss("bisimulation", terms.bisimulation_error, weight, reads=())),
        description="Predicts costs and its own next latent states, and spaces states by their costs (DBC)",
        keeps=("relevant", "predictable"),
    )


def contrastive(weight: float = 0.1, temperature: float = 0.2) -> Objective:
    """`weight` is that of InfoNCE, whose cosines are divided by `temperature`."""
    if not temperature > 0:
        raise InputError(f"The temperature must be above 0, not {temperature}.")
    error = partial(terms.contrastive_error, temperature=temperature)
    return Objective(
        (*COST, Loss("contrastive", error, weight, reads=("stop_gradient",))),
        description="Predicts costs, and tells its own next latent states from other samples' (CPC, TACO)",
        keeps=("relevant", "predictable"),
    )


def _jepa_losses(weight: float, prediction_weight: float) -> tuple[Loss, Loss]:
    return (
        Loss("prediction", terms.prediction_error, prediction_weight, reads=()),
        Loss("spread", terms.spread_error, weight, reads=()),
    )


def jepa(weight: float = 0.1, prediction_weight: float = 1.0) -> Objective:
    """`weight` is that of VICReg's regulariser, and `prediction_weight` that of predicting the live encoding."""
    return Objective(
        (*COST, *_jepa_losses(weight, prediction_weight)),
        description="Predicts costs and its own next latent states, which are kept spread out (JEPA, VICReg)",
        keeps=("relevant", "predictable"),
    )


def jepa_only(weight: float = 10.0, prediction_weight: float = 1.0) -> Objective:
    """The parameters are those of `jepa`."""
    return Objective(
        _jepa_losses(weight, prediction_weight),
        detached=COST,
        description="Predicts only its own next latent states, which are kept spread out (LeWorldModel, VICReg)",
        keeps=("predictable",),
    )


def bottleneck(weight: float = 0.03, noise: float = 0.1) -> Objective:
    """`weight` is the price of a nat. Surprises below `noise`, as a share of the latents' deviation, cost little."""
    if not noise > 0:
        raise InputError(f"The noise must be above 0, not {noise}.")
    error = partial(terms.bottleneck_error, noise=noise)
    return Objective(
        (*COST, CONSISTENCY, Loss("bottleneck", error, weight, reads=())),
        description="Predicts costs and its own next latent states, and pays for what it cannot predict (RePo)",
        keeps=("relevant",),
    )


NAMED = {
    "cost": Objective(
        COST,
        name="cost",
        description="Predicts costs and their sums, and nothing else (CoReL, MuZero)",
        keeps=("relevant",),
    ),
    "consistency": Objective(
        (*COST, CONSISTENCY),
        name="consistency",
        description="Predicts costs and its own next latent states (TD-MPC)",
        keeps=("relevant", "predictable"),
    ),
    "recon": Objective(
        (*COST, CONSISTENCY, RECONSTRUCTION),
        name="recon",
        description="Predicts costs, its own next latent states and the observations (TD-MPC + SRL)",
        keeps=("relevant", "predictable", "observable"),
    ),
    "inverse": Objective(
        (*COST, CONSISTENCY, INVERSE),
        name="inverse",
        description="Predicts costs and its own next latent states, and infers the action between two steps",
        keeps=("relevant", "predictable", "controllable"),
    ),
    "recon-only": Objective(
        (RECONSTRUCTION,),
        detached=(*COST, CONSISTENCY),
        name="recon-only",
        description="Predicts the observations, and nothing else (world models, system identification)",
        keeps=("observable",),
    ),
    "inverse-only": Objective(
        (INVERSE,),
        detached=(*COST, CONSISTENCY),
        name="inverse-only",
        description="Infers the action between two steps, and nothing else (AC-State)",
        keeps=("controllable",),
    ),
    "consistency-only": Objective(
        (CONSISTENCY,),
        detached=COST,
        name="consistency-only",
        description="Predicts its own next latent states, and nothing else (self-prediction)",
        keeps=("predictable",),
    ),
    "bisimulation": from_function(bisimulation, "bisimulation"),
    "contrastive": from_function(contrastive, "contrastive"),
    "jepa": from_function(jepa, "jepa"),
    "jepa-only": from_function(jepa_only, "jepa-only"),
    "bottleneck": from_function(bottleneck, "bottleneck"),
    "untrained": Objective(
        (),
        detached=(*COST, CONSISTENCY),
        name="untrained",
        description="Nothing trains the encoder, which keeps its random weights (a control)",
    ),
}
PRETRAINING = Objective((CONSISTENCY, RECONSTRUCTION))


def find_objective(wanted: str | Objective | Callable[..., Objective], /, **parameters: Any) -> Objective:
    """The objective that a user asks for, with its `name` and its `parameters` filled in.

    Args:
        wanted: An objective; a function with keyword defaults that returns one; or a name. A name is that of a
            built-in objective, `my_module:thing` or `path/to/file.py:thing`, and may end in literal values, as in
            `contrastive(temperature=0.5)`.
        parameters: Further values, which replace those in the name.
    """
    found: Any = wanted
    if isinstance(wanted, str):
        name, in_brackets = split_name(wanted)
        found, parameters = _look_up(name), in_brackets | parameters
    elif isinstance(wanted, Objective):
        name = wanted.name
    else:
        function = wanted.func if isinstance(wanted, partial) else wanted
        name = getattr(function, "__name__", type(function).__name__)

    if not isinstance(found, Objective):
        if not callable(found):
            raise InputError(
                f"'{name}' is a {type(found).__name__}; it must be an objectives.table.Objective, "
                "or a function that returns one."
            )
        return from_function(found, name, **parameters)
    if not parameters:
        return found if found.name == name else found.found_as(name, found.function, found.parameters)
    if found.function is None:
        raise no_such_parameter(name, next(iter(parameters)), {})
    return from_function(found.function, name, **{**found.parameters, **parameters})


def built_in_name(objective: str | Objective) -> str | None:
    """The key of `NAMED` that an objective stands under, whatever a user's own happens to be called."""
    if isinstance(objective, str):
        return objective if objective in NAMED else None
    entry = NAMED.get(objective.name)
    if entry is not None and entry.function is objective.function and (entry.function or entry == objective):
        return objective.name
    return None


def _look_up(name: str) -> object:
    if name in NAMED:
        return NAMED[name]
    if ":" not in name:
        raise unknown("objective", name, NAMED, "your own as my_module:my_objective or my_file.py:my_objective")
    return load_named(name)
