"""Exponential moving averages of networks: the targets, and the model that is evaluated."""

import torch
from torch import Tensor, nn


@torch.no_grad()
def update_moving_average(average: nn.Module, source: nn.Module, rate: Tensor | float) -> None:
    """Move the parameters of `average` by `rate` of the way to those of `source`, and copy its buffers."""
    for average_parameter, parameter in zip(average.parameters(), source.parameters(), strict=True):
        average_parameter.lerp_(parameter, rate)
    for average_buffer, buffer in zip(average.buffers(), source.buffers(), strict=True):
        average_buffer.copy_(buffer)
