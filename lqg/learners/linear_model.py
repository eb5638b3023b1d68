"""A time-varying linear `LatentModel`. Several independent copies train side by side as one model."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from objectives.heads import Heads
from objectives.model import Actions, Latents, Times
from objectives.objective import Sizes

_RECENCY = 0.75
"""Each step back in the history starts smaller and learns more slowly by this factor."""
_HEAD_PACE = 0.1


class LinearHead(nn.Module):
    """A matrix for each time and copy."""

    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: Tensor, t: Times) -> Tensor:
        return x @ _at(self.weight, t)


class LinearModel(nn.Module):
    """z_t = M_t h_t,  z_{t+1} = A_t z_t + B_t u_t,  cost ‖P_t z‖² + b_t, and a linear decoder.

    The batch axes are (copy, start time, trajectory). Parameters are stored transposed, time first. The
    cost is that of the state alone, since the batch has taken u'Ru off it.
    """

    def __init__(
        self,
        whiteners: Float[Tensor, "T+1 copy history history"],
        output_scales: Float[Tensor, "T+1 copy 1 observation"],
        sizes: Sizes,
        generator: torch.Generator,
    ) -> None:
        """M and the decoder are learned in whitened units, so that one step size suits any plant's."""
        super().__init__()
        self.output_scales, self._generator, latent = output_scales, generator, sizes.latent
        history = whiteners.shape[-1]
        recency = _RECENCY ** (torch.arange(history).flip(0) // (sizes.action + sizes.observation))
        self.whiteners = whiteners * recency
        self.encoder = self._random(history, latent, 0.2 * history**0.5 * recency[:, None] ** 2)
        self.variance_weights = (whiteners != 0).any(-2) * recency**2
        self.dynamics = self._random(latent + sizes.action, latent, 0.3)
        self.cost_change, self.value_change = self._random(latent, latent, 0), self._random(latent, latent, 0)
        self.cost_offset, self.value_offset = self._random(1, 1, 0), self._random(1, 1, 0)
        self.decoder = self._random(latent, sizes.observation, 0.3)
        self.heads = Heads()

    def variance(self) -> Float[Tensor, "copy"]:
        """The latent state's total variance on the training data, averaged over time."""
        return (self.encoder.detach().square().sum(-1) * self.variance_weights).sum(-1).mean(0)

    def encode(self, inputs: Tensor, t: Times) -> Latents:
        return inputs @ _at(self.whiteners @ self.encoder, t)

    def encode_target(self, inputs: Tensor, t: Times) -> Latents:
        return self.encode(inputs, t)

    def step(self, z: Latents, actions: Actions, t: Times) -> Latents:
        return torch.cat([z, actions], -1) @ _at(self.dynamics, t)

    def cost(self, z: Latents, actions: Actions, t: Times) -> Float[Tensor, "time *batch"]:
        return _quadratic(z, _at(factor(self.cost_change), t), _at(self.cost_offset, t))

    def values(self, z: Latents, actions: Actions, t: Times) -> Float[Tensor, "1 time *batch"]:
        return _quadratic(z, _at(factor(self.value_change), t), _at(self.value_offset, t))[None]

    def decode(self, z: Latents, t: Times) -> Tensor:
        return z @ _at(self.decoder * self.output_scales, t)

    def add_head(self, name: str, inputs: int, outputs: int) -> None:
        self.heads[name] = LinearHead(self._random(inputs, outputs, 0.3))

    def head(self, name: str, x: Tensor, t: Times) -> Tensor:
        head = self.heads[name]
        return head(x, t) if isinstance(head, LinearHead) else head(x)

    def _random(self, inputs: int, outputs: int, gain: float | Tensor) -> nn.Parameter:
        noise = torch.randn(*self.output_scales.shape[:2], inputs, outputs, generator=self._generator)
        return nn.Parameter(gain * inputs**-0.5 * noise)


def factor(change: Tensor) -> Tensor:
    """A quadratic head's P, which leaves the identity slowly.

    A fast head learns to ignore a latent direction that starts out useless, which then gets no gradient.
    """
    return torch.eye(change.shape[-1]).add(change, alpha=_HEAD_PACE)


def _at(matrices: Float[Tensor, "T+1 copy rows columns"], t: Times) -> Float[Tensor, "time copy start rows columns"]:
    """Each window's matrices. Steps past the horizon are masked, so any matrix serves there."""
    chosen = matrices.index_select(0, t.flatten().clamp(max=len(matrices) - 1))
    return chosen.unflatten(0, (len(t), -1)).transpose(1, 2)


def _quadratic(z: Latents, P: Tensor, offset: Tensor) -> Tensor:
    return (P @ z.mT).square().sum(-2) + offset[..., 0]
