"""The agent's fully connected networks, initialised orthogonally as in TD-MPC."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn

from objectives.support.errors import InputError

ACTIVATIONS = {"relu": nn.ReLU, "elu": nn.ELU}


class MLP(nn.Sequential):
    """Layers that see all leading axes as one, so that the activations work in place on whole tensors."""

    @property
    def end_sizes(self) -> tuple[int, int]:
        """The numbers of inputs and outputs."""
        return self[0].get_parameter("weight").shape[1], self[-1].get_parameter("weight").shape[0]

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], -1)


def normalise_latents(z: Float[Tensor, "*batch latent"]) -> Float[Tensor, "*batch latent"]:
    """Give each latent state a mean of 0 and a variance of 1, so that no loss can be lowered by shrinking it."""
    return nn.functional.layer_norm(z, z.shape[-1:])


def build_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def build_mlp(sizes: list[int], activation: str, zero_output: bool = False, layer_norm: bool = False) -> MLP:
    """If `layer_norm`, the first hidden layer has LayerNorm. If `zero_output`, the output starts at zero."""
    *hidden, last = (build_linear(inputs, outputs) for inputs, outputs in pairwise(sizes))
    if zero_output:
        nn.init.zeros_(last.weight)
    layers: list[nn.Module] = []
    for layer in hidden:
        if layer_norm and not layers:
            nonlinearity = nn.Tanh() if activation == "elu" else ACTIVATIONS[activation](inplace=True)
            layers += [layer, nn.LayerNorm(layer.out_features), nonlinearity]
        else:
            layers += [layer, ACTIVATIONS[activation](inplace=True)]
    return MLP(*layers, last)


class TwinQ(nn.Module):
    """Two Q networks. On a CPU they are faster one after the other, which stays in cache, than batched."""

    def __init__(self, inputs: int, width: int, activation: str) -> None:
        super().__init__()
        self.one = build_mlp([inputs, width, width, 1], activation, zero_output=True, layer_norm=True)
        self.two = build_mlp([inputs, width, width, 1], activation, zero_output=True, layer_norm=True)

    def forward(self, x: Float[Tensor, "*batch inputs"]) -> Float[Tensor, "2 *batch"]:
        return torch.stack([self.one(x), self.two(x)]).squeeze(-1)


class StoredWeights(nn.Module):
    """Stands in for a user's module whose code is not at hand: the entries of a state dictionary under a prefix."""

    def __init__(self, weights: Mapping[str, Tensor], prefix: str) -> None:
        super().__init__()
        for name in dict.fromkeys(key.removeprefix(prefix).split(".")[0] for key in weights if key.startswith(prefix)):
            if prefix + name in weights:
                self.register_buffer(name, weights[prefix + name].clone())
            else:
                self.add_module(name, StoredWeights(weights, f"{prefix}{name}."))

    def forward(self, *inputs: Tensor) -> Tensor:
        raise InputError("This head was loaded without its code. Give Agent.from_state_dict the objective as well.")
