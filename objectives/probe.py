"""The losses and gradients of a model on one batch, as numbers that another processor reproduces."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from objectives.model import Batch
from objectives.objective import Objective
from objectives.settings import LossSettings
from objectives.unroll import blamed_on, score

_PERTURBATION_STD = 0.05


@torch.no_grad()
def perturb_weights(model: nn.Module) -> None:
    """Add noise that depends only on each parameter's name and shape. A layer that is zero passes no gradient."""
    for name, parameter in model.named_parameters():
        if parameter.is_floating_point():
            noise = np.random.default_rng(list(name.encode())).standard_normal(parameter.shape, np.float32)
            parameter.add_(torch.as_tensor(noise), alpha=_PERTURBATION_STD)


def measure_losses(objective: Objective, model: Any, batch: Batch, settings: LossSettings) -> dict[str, float]:
    """Return the weighted total, and each loss's mean with the norms of its gradient and of the encoder's part.

    Args:
        model: A `LatentModel` and `torch.nn.Module`, whose attribute `encoder` holds the encoder's parameters.
    """
    scores = score(objective, model, batch, settings)
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    values = {"total_loss": scores.total.mean().item()}
    for loss in (loss for loss in objective.losses if loss.name in scores.terms):
        mean, gradients = scores.terms[loss.name].mean(), {}
        if mean.requires_grad:
            with blamed_on(loss):
                results = torch.autograd.grad(mean, list(parameters.values()), retain_graph=True, allow_unused=True)
            gradients = {name: result for name, result in zip(parameters, results, strict=True) if result is not None}
        encoder_gradients = [gradient for name, gradient in gradients.items() if name.split(".")[0] == "encoder"]
        values[f"loss/{loss.name}"] = mean.item()
        values[f"gradient_norm/{loss.name}"] = compute_norm(gradients.values())
        values[f"encoder_gradient_norm/{loss.name}"] = compute_norm(encoder_gradients)
    return values


def compute_norm(tensors: Iterable[Tensor]) -> float:
    """Return the Euclidean norm over all entries, summed in double precision."""
    return sum(tensor.detach().abs().double().square().sum().item() for tensor in tensors) ** 0.5
