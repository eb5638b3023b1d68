"""The networks that encode and decode frames: those of TD-MPC and SRL, and cheaper ones that work on patches."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from deep.settings import AgentSettings
from deep.tdmpc.layers import build_linear

KERNELS = (7, 5, 3, 3)
"""Of TD-MPC's convolutions, which all have stride 2."""
PATCH = 4
"""The side of a patch, in pixels."""


def make_image_network(plane_count: int, settings: AgentSettings) -> nn.Sequential:
    """Return the network from a batch of stacked frames to their latent states."""
    side, channels, layers = settings.image_size, settings.channels, nn.Sequential()
    if settings.convolutions == "tdmpc":
        for inputs, kernel in zip((plane_count, channels, channels, channels), KERNELS, strict=True):
            layers.extend([nn.Conv2d(inputs, channels, kernel, stride=2), nn.ReLU(inplace=True)])
        layers.extend([nn.Flatten(), build_linear(channels * _compute_sides(side)[-1] ** 2, settings.latent)])
        _initialise_orthogonally(layers)
    else:
        padding = math.ceil(-side % PATCH / 2)
        layers.extend([nn.Conv2d(plane_count, channels, PATCH, PATCH, padding), nn.ReLU(inplace=True)])
        for _ in range(2):
            layers.extend([nn.Conv2d(channels, channels, 4, stride=2, padding=1), nn.ReLU(inplace=True)])
        grid_side = math.ceil(side / PATCH) // 4
        layers.extend([nn.Flatten(), *_make_normalised_layers(channels * grid_side**2, settings.width)])
        layers.append(build_linear(settings.width, settings.latent))
    return layers


class ImageDecoder(nn.Module):
    """From a latent state to one flattened RGB frame in [0, 1]."""

    centre: Tensor

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__()
        side, channels = settings.image_size, settings.channels
        self.linear: nn.Module
        self.convolutions = nn.Sequential()
        if settings.convolutions == "tdmpc":
            sides = _compute_sides(side)
            grid_side = sides[-1]
            self.linear = build_linear(settings.latent, channels * grid_side**2)
            for depth in reversed(range(len(KERNELS))):
                dropped_rows = (sides[depth] - KERNELS[depth]) % 2  # by the strided convolution
                outputs = channels if depth else 3
                self.convolutions.append(
                    nn.ConvTranspose2d(channels, outputs, KERNELS[depth], 2, output_padding=dropped_rows)
                )
                if depth:
                    self.convolutions.extend([nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
            _initialise_orthogonally(self.convolutions)
        else:
            grid_side, hidden_channels = math.ceil(side / (2 * PATCH)), math.ceil(channels / 2)
            projection = build_linear(settings.width, channels * grid_side**2)
            hidden_layers = _make_normalised_layers(settings.latent, settings.width)
            self.linear = nn.Sequential(*hidden_layers, projection, nn.ReLU(inplace=True))
            self.convolutions.extend([nn.ConvTranspose2d(channels, hidden_channels, 4, 2, 1), nn.ReLU(inplace=True)])
            self.convolutions.extend([nn.Conv2d(hidden_channels, 3 * PATCH**2, 1), nn.PixelShuffle(PATCH)])
        self._grid_shape = (channels, grid_side, grid_side)
        self.register_buffer("centre", torch.zeros(1, 3, side, side))

    @torch.no_grad()
    def centre_on(self, frame: Float[Tensor, "3 side side"]) -> None:
        """Initialise the output near `frame`, so that the first gradients concern the moving parts."""
        self.centre.copy_((frame / 255).logit(0.01))
        *_, last_weight, _ = self.convolutions.parameters()
        last_weight.mul_(0.1)

    def forward(self, z: Float[Tensor, "*batch latent"]) -> Float[Tensor, "*batch pixel"]:
        grid, side = self.linear(z.reshape(-1, z.shape[-1])).view(-1, *self._grid_shape), self.centre.shape[-1]
        # Channels last is faster, and vmap supports no `memory_format`.
        logits = self.convolutions(grid.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2))
        if logits.shape[-1] > side:
            logits = logits[..., :side, :side]
        return (self.centre + logits).sigmoid_().reshape(*z.shape[:-1], -1)


def _make_normalised_layers(inputs: int, width: int) -> list[nn.Module]:
    return [build_linear(inputs, width), nn.LayerNorm(width), nn.ReLU(inplace=True)]


def _compute_sides(side: int) -> list[int]:
    """Return the side of the image, and of the output of each of TD-MPC's convolutions."""
    sides = [side]
    for kernel in KERNELS:
        sides.append((sides[-1] - kernel) // 2 + 1)
    return sides


def _initialise_orthogonally(layers: nn.Module) -> None:
    """As TD-MPC does. The networks on patches keep torch's smaller weights, from which they learn faster."""
    for layer in layers.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
            nn.init.orthogonal_(layer.weight, nn.init.calculate_gain("relu"))
            nn.init.zeros_(layer.bias)
