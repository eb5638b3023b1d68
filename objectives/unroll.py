"""Unroll a latent model over a batch and score an objective on it. Both settings train through `score`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from traceback import extract_tb

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from objectives.heads import check_declared
from objectives.model import Batch, LatentModel, Latents
from objectives.objective import Loss, MovingAverage, Objective, Sizes
from objectives.randomness import seeded_globals
from objectives.settings import LossSettings
from objectives.support.errors import InputError
from objectives.support.loading import package_of


class Unroll:
    """z_{i+1} = d(z_i, a_i) from a given z_0, and the model's predictions along it, each made on first use.

    An unroll whose z_0 is detached passes no gradient to the encoder by any other way either.
    """

    def __init__(self, model: LatentModel, batch: Batch, first: Latents, settings: LossSettings) -> None:
        self.model, self.first, self.settings = model, first, settings
        self.batch: Batch = batch
        self.times = batch.start + _steps(len(batch.inputs), batch.start)

    @cached_property
    def latents(self) -> Float[Tensor, "H+1 *batch latent"]:
        states = [self.first]
        for i in range(len(self.times) - 1):
            states.append(self.model.step(states[-1], self.batch.actions[i : i + 1], self.times[i : i + 1]))
        return torch.cat(states)

    @cached_property
    def encodings(self) -> Float[Tensor, "H+1 *batch latent"]:
        """The live encoder's states of steps 0 to H."""
        return torch.cat([self.first, self.encode(self.batch.inputs[1:])])

    @cached_property
    def targets(self) -> Float[Tensor, "H *batch latent"]:
        """The encodings of steps 1 to H that `latents[1:]` should match."""
        if not self.settings.stop_gradient and self.first.requires_grad:
            return self.encode(self.batch.inputs[1:])
        with torch.no_grad():
            return self.model.encode_target(self.batch.inputs[1:], self.times[1:])

    @cached_property
    def costs(self) -> Float[Tensor, "steps *batch"]:
        steps = len(self.batch.costs)
        return self.model.cost(self.latents[:steps], self.batch.actions, self.times[:steps])

    @cached_property
    def values(self) -> Float[Tensor, "heads steps *batch"]:
        steps = len(self.batch.value_targets)
        return self.model.values(self.latents[:steps], self.batch.actions, self.times[:steps])

    @cached_property
    def end_logits(self) -> Float[Tensor, "H *batch"]:
        before = self.latents[:-1]
        return self.head("end", before, self.batch.actions[: len(before)])[..., 0]

    @cached_property
    def decoded(self) -> Float[Tensor, "H+1 *batch observation"]:
        return self.model.decode(self.latents, self.times)

    @cached_property
    def inferred_actions(self) -> Float[Tensor, "H *batch action"]:
        """a_0 from z_0 and each later step. An encoded history of that step would leave z_0 nothing to add."""
        later = self.batch.later_observations
        if later is None:
            later = self.encode(self.batch.inverse_inputs)
        return torch.cat([self.head(f"inverse{j}", self.first, x) for j, x in enumerate(later.split(1), start=1)])

    def encode(self, inputs: Tensor) -> Float[Tensor, "H *batch latent"]:
        """The live encoder on inputs of steps 1 to H."""
        with torch.set_grad_enabled(self.first.requires_grad):
            return self.model.encode(inputs, self.times[1:])

    def head(self, name: str, *inputs: Tensor) -> Tensor:
        """A loss's own head, on time-major inputs joined along their last axis."""
        self.module(name)
        joined = torch.cat(inputs, dim=-1)
        return self.model.head(name, joined, self.times[: len(joined)])

    def module(self, name: str) -> nn.Module:
        """A loss's own module, for calling it in another way than `head` does, or reading its parameters."""
        if name not in self.model.heads:
            raise InputError(
                f"It uses the head '{name}', which no loss declares. Add it to what the loss's heads function "
                f"returns, as in Loss(..., heads=lambda sizes: {{'{name}': (sizes.latent, sizes.latent)}})."
            )
        return self.model.heads[name]


@dataclass(frozen=True)
class Scores:
    terms: dict[str, Float[Tensor, "*batch"]]
    """Each loss per sample: Σ ρ^i error_i over the steps inside the episode, before any weight."""
    shapes: dict[str, tuple[int, ...]]
    """Of what each loss returned."""
    total: Float[Tensor, "*batch"]
    """The terms under their weights and the batch's sample weights."""
    unroll: Unroll
    """The unroll on which the value is scored, so that an agent can reuse its predictions."""


def add_heads(objective: Objective, model: LatentModel, sizes: Sizes, rng: np.random.Generator) -> None:
    """Give `model` the heads that the objective's losses bring. Their own modules are initialised from `rng`."""
    with seeded_globals(rng):
        for loss in objective.losses:
            with blamed_on(loss):
                declared, again = loss.heads(sizes), loss.heads(sizes)
            check_declared(loss, declared, again, model.heads)
            for name, head in declared.items():
                if isinstance(head, nn.Module):
                    model.heads[name], model.heads.built_by[name] = head, loss.name
                elif not isinstance(head, MovingAverage):
                    model.add_head(name, *head)
            for name, head in declared.items():
                if isinstance(head, MovingAverage):
                    model.heads.add_average(name, head)


def get_loss_weights(objective: Objective, settings: LossSettings) -> Float[Tensor, "loss"]:
    return torch.tensor(objective.get_weights(settings), dtype=torch.float32)


def score(
    objective: Objective,
    model: LatentModel,
    batch: Batch,
    settings: LossSettings,
    loss_weights: Float[Tensor, "loss"] | None = None,
) -> Scores:
    """Every term of `objective`, per sample.

    `loss_weights`, from `get_loss_weights`, replace the objective's own, so that runs in one graph may differ in them.
    """
    weights = objective.get_weights(settings) if loss_weights is None else loss_weights
    weight_by_name = {loss.name: weights[index] for index, loss in enumerate(objective.losses)}
    first = model.encode(batch.inputs[:1], batch.start[None])
    terms, shapes, weighted = {}, {}, []
    live, detached = Unroll(model, batch, first, settings), Unroll(model, batch, first.detach(), settings)
    for unroll, group in ((live, objective.encoder), (detached, objective.detached)):
        for loss in group:
            with blamed_on(loss):
                error = loss.error(unroll)
            if error is None:
                continue
            terms[loss.name] = _per_sample(loss, error, unroll)
            shapes[loss.name] = tuple(error.shape)
            weighted.append(weight_by_name[loss.name] * terms[loss.name])
    if not terms:
        raise InputError(f"The loss '{objective.losses[0].name}' returned nothing, and no other loss did either.")
    valued = detached if any(loss.name == "value" for loss in objective.detached) else live
    return Scores(terms, shapes, sum(weighted[1:], weighted[0]) * batch.weights, valued)


def not_finite(objective: Objective, broken: Sequence[str], update: int) -> FloatingPointError:
    """The error for the first update at which some losses are not finite.

    One loss's broken gradient spoils the weights, and so every loss at the next update. A user's is the suspect then.
    """
    own = [loss.name for loss in objective.losses if loss.name in broken and not loss.is_built_in]
    if not own:
        return FloatingPointError(f"The {broken[0]} loss is not finite at update {update}; lower `learning_rate`.")
    names = " or ".join(f"'{name}'" for name in own)
    return FloatingPointError(
        f"The loss {names}, or its gradient, is not finite at update {update}. Look for a square root, a logarithm "
        "or a division at 0; or lower its weight, or `learning_rate`."
    )


@contextmanager
def blamed_on(loss: Loss) -> Iterator[None]:
    """Turn a failure in a user's loss into a message that names the loss, and the line of theirs that failed."""
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if loss.is_built_in:
            raise
        own = [frame for frame in extract_tb(error.__traceback__) if package_of(frame.filename) is None]
        place = f" in line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"The loss '{loss.name}' failed{place}. {cause}") from error


def _per_sample(loss: Loss, error: object, unroll: Unroll) -> Float[Tensor, "*batch"]:
    """The sum over the steps of a loss's error. Every sample gets the whole of a term that has no sample axis."""
    if not isinstance(error, Tensor):
        raise InputError(f"The loss '{loss.name}' returned a {type(error).__name__}. It must return one tensor.")
    batch, H = unroll.first.shape[1:-1], len(unroll.times) - 1
    groups = batch[:-1]
    if error.shape in ((), groups):
        return error[..., None].expand(batch)
    if len(error) in (H, H + 1):
        if error.shape[1:] == batch:
            return discounted_sum(error, unroll.batch, unroll.settings.rho)
        if error.shape[1:] in (groups, (*groups, 1)):
            shared = error.reshape(len(error), *groups, 1).expand(-1, *batch)
            return discounted_sum(shared, unroll.batch, unroll.settings.rho)
    raise InputError(
        f"The loss '{loss.name}' returned shape {tuple(error.shape)}. It must be H or H + 1 steps by the batch: here "
        f"{(H, *batch)} or {(H + 1, *batch)}. A term of the whole batch leaves out the last axis, or is one number."
    )


def discounted_sum(error: Float[Tensor, "steps *batch"], batch: Batch, rho: float) -> Float[Tensor, "*batch"]:
    """Σ ρ^i error_i inside the episode. With H steps they are transitions, which need the state after them."""
    mask = batch.mask[-len(error) :]
    return (error * (rho ** _steps(len(error), mask[0]) * mask)).sum(0)


def _steps(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device).view(count, *[1] * like.dim())
