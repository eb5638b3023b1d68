"""The built-in losses as terms of an objective: what each takes from an unroll, and the heads that it brings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from objectives import losses
from objectives.objective import Loss, Sizes

if TYPE_CHECKING:
    from torch import Tensor

    from objectives.unroll import Unroll


def _cost(unroll: Unroll) -> Tensor:
    return losses.cost(unroll.costs, unroll.batch.costs)


def _value(unroll: Unroll) -> Tensor:
    return losses.value(unroll.values, unroll.batch.value_targets)


def _end(unroll: Unroll) -> Tensor | None:
    if unroll.batch.ends is None:
        return None
    return losses.end(unroll.end_logits, unroll.batch.ends)


def _end_head(sizes: Sizes) -> dict[str, tuple[int, int]]:
    return {"end": (sizes.latent + sizes.action, 1)}


def _consistency(unroll: Unroll) -> Tensor:
    return losses.consistency(unroll.latents[1:], unroll.targets)


def _reconstruction(unroll: Unroll) -> Tensor:
    return losses.reconstruction(unroll.decoded, unroll.batch.observations)


def _inverse(unroll: Unroll) -> Tensor:
    return losses.inverse(unroll.inferred_actions, unroll.batch.actions[0])


def _inverse_heads(sizes: Sizes) -> dict[str, tuple[int, int]]:
    later = sizes.observation if sizes.history else sizes.latent
    return {f"inverse{j}": (sizes.latent + later, sizes.action) for j in range(1, sizes.unroll + 1)}


def bisimulation_error(unroll: Unroll) -> Tensor:
    batch = unroll.batch
    partner_is_inside = batch.mask[1:].roll(1, -1)
    return losses.bisimulation(unroll.latents, batch.step_costs, batch.discount) * partner_is_inside


def contrastive_error(unroll: Unroll, temperature: float) -> Tensor:
    return losses.contrastive(unroll.latents[1:], unroll.targets, temperature)


def prediction_error(unroll: Unroll) -> Tensor:
    return losses.consistency(unroll.latents[1:], unroll.encodings[1:])


def spread_error(unroll: Unroll) -> Tensor:
    return losses.spread(unroll.encodings)


def bottleneck_error(unroll: Unroll, noise: float) -> Tensor:
    encoded = unroll.encodings[1:]
    surprises = (encoded - unroll.latents[1:]) * unroll.batch.mask[1:, ..., None]
    return losses.bottleneck(encoded, surprises, noise)


ONE_STEP_COST = Loss("cost", _cost, "cost_weight", reads=())
VALUE = Loss("value", _value, "value_weight", reads=())
END = Loss("end", _end, "cost_weight", _end_head, reads=())
CONSISTENCY = Loss("consistency", _consistency, "consistency_weight", reads=("stop_gradient",))
RECONSTRUCTION = Loss("reconstruction", _reconstruction, "recon_weight", reads=("standardise_targets",))
INVERSE = Loss("inverse", _inverse, "inverse_weight", _inverse_heads, reads=(), revision=2)
COST = (ONE_STEP_COST, VALUE, END)
