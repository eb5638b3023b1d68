"""The losses: pure functions of tensors that return the error per step and sample.

Nothing here loads torch until it is called, so that the table of objectives can be read without it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from jaxtyping import Float
    from numpy import ndarray
    from torch import Tensor

    Array = TypeVar("Array", Tensor, ndarray)
    """The losses that have a closed form also score its NumPy predictions."""


def difference(predicted: Array, target: Array, leading_axes: int = 0) -> Array:
    """`predicted - target`, refusing the silent broadcast of (B, 1) against (B,). `target` lacks the leading axes."""
    if predicted.shape[leading_axes:] != target.shape:
        raise ValueError(f"Prediction {tuple(predicted.shape)} and target {tuple(target.shape)} differ in shape.")
    return predicted - target


def cost(predicted: Float[Array, "time *batch"], observed: Float[Array, "time *batch"]) -> Float[Array, "time *batch"]:
    """Squared error of the one-step cost or reward (Tian et al., Part I; Hansen et al., 2022)."""
    return difference(predicted, observed) ** 2


def value(
    predicted: Float[Tensor, "heads time *batch"], target: Float[Tensor, "time *batch"]
) -> Float[Tensor, "time *batch"]:
    """Squared distance from the value target, summed over the value heads."""
    return difference(predicted, target.detach(), leading_axes=1).square().sum(0)


def end(logit: Float[Tensor, "time *batch"], ended: Float[Tensor, "time *batch"]) -> Float[Tensor, "time *batch"]:
    """Cross-entropy of the prediction that a transition terminates its episode."""
    return difference(logit.logaddexp(logit.new_zeros(())), logit * ended)


def consistency(
    predicted: Float[Tensor, "time *batch latent"], target: Float[Tensor, "time *batch latent"]
) -> Float[Tensor, "time *batch"]:
    """Mean squared distance from each predicted latent state to its encoding (Hansen et al., 2022).

    With gradient through `target`, the encoder can lower this by mapping everything to one point.
    """
    return difference(predicted, target).square().mean(-1)


def reconstruction(
    decoded: Float[Array, "time *batch observation"], observed: Float[Array, "time *batch observation"]
) -> Float[Array, "time *batch"]:
    """Mean squared error of the observation decoded from each unrolled latent state (Matthies et al.)."""
    return (difference(decoded, observed) ** 2).mean(-1)


def inverse(
    inferred: Float[Array, "time *batch action"], taken: Float[Array, "*batch action"]
) -> Float[Array, "time *batch"]:
    """Mean squared error of the first action, inferred from the first state and each later one (AC-State)."""
    return (difference(inferred, taken, leading_axes=1) ** 2).mean(-1)


def bisimulation(
    latents: Float[Tensor, "time+1 *batch latent"], costs: Float[Tensor, "time *batch"], discount: float
) -> Float[Tensor, "time *batch"]:
    """Two states should be as far apart as their costs plus their discounted successors (Zhang et al., 2021).

    Each sample is paired with the one before it. Distances are in the 1-norm, and the error is Huber's.
    """
    distances = (latents - latents.roll(1, -2)).abs().sum(-1)
    target = (costs - costs.roll(1, -1)).abs() + discount * distances[1:].detach()
    error = difference(distances[:-1], target).abs()
    quadratic_part = error.clamp(max=1)
    return quadratic_part * (error - quadratic_part / 2)


def contrastive(
    predicted: Float[Tensor, "time *batch latent"], target: Float[Tensor, "time *batch latent"], temperature: float
) -> Float[Tensor, "time *batch"]:
    """InfoNCE on cosines: each prediction must pick out its own target from the batch's (van den Oord et al., 2018)."""
    queries, keys = (z * (z.square().sum(-1, keepdim=True) + 1e-8).rsqrt() for z in (predicted, target))
    log_chances = (queries @ keys.mT / temperature).log_softmax(-1)
    return -log_chances.diagonal(dim1=-2, dim2=-1)


def spread(latents: Float[Tensor, "time *groups sample latent"]) -> Float[Tensor, "time *groups"]:
    """VICReg's regulariser: each deviation's shortfall from 1, and the squared covariances (Bardes et al., 2022)."""
    samples, size = latents.shape[-2:]
    centred = latents - latents.mean(-2, keepdim=True)
    covariance = centred.mT @ centred / (samples - 1)
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    shortfall = (1 - (variances + 1e-4).sqrt()).relu().mean(-1)
    return shortfall + 2 * covariance.triu(1).square().sum((-2, -1)) / size


def bottleneck(
    latents: Float[Tensor, "time *groups sample latent"],
    surprises: Float[Tensor, "time *groups sample latent"],
    noise: float,
) -> Float[Tensor, "time *groups"]:
    """The nats that the encoder adds to the dynamics' prediction, as RePo bounds them (Zhu et al., 2023).

    It is the capacity ½ log det(I + N⁻¹E) of a Gaussian channel, where E is the second moment of `surprises`, the
    encodings less their predictions. The channel's noise N is `noise`² times the covariance of `latents`, so that
    shrinking them saves nothing. A tenth of their mean variance is added to N's every direction, so that fading
    one direction out does.
    """
    from torch import linalg

    latents, surprises = latents.double(), surprises.double()  # a young encoder's variance can be tiny beside E
    centred = latents - latents.mean(-2, keepdim=True)
    variances = centred.square().mean(-2)
    floor = (0.1 * variances.mean(-1, keepdim=True) + 1e-6).expand_as(variances).diag_embed()
    samples = latents.shape[-2]
    N = noise**2 * (centred.mT @ centred / samples + floor)
    E = surprises.mT @ surprises / samples
    with_signal, without = (linalg.cholesky_ex(M).L.diagonal(dim1=-2, dim2=-1).log().sum(-1) for M in (N + E, N))
    return (with_signal - without).float()
