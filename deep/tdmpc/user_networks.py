"""Networks that a user's function builds: the encoder and the dynamics."""

from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn

from objectives.support.errors import InputError
from objectives.support.loading import load_named

_SIGNATURES = {"encoder": "make(observation_shape, latent)", "dynamics": "make(latent_size, action_size)"}


class NetworkWrapper(nn.Module):
    """Holds `network`. Its submodules that are in evaluation mode now, such as a frozen backbone, stay in it."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self._frozen_names = tuple(name for name, module in network.named_modules() if not module.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self._frozen_names:
            self.network.get_submodule(name).training = False
        return self


class UserDynamics(NetworkWrapper):
    """Takes joined latent states and actions with any leading axes. `network` gets them as one batch."""

    def __init__(self, name: str, latent_size: int, action_size: int) -> None:
        input_shape = (latent_size + action_size,)
        super().__init__(load_user_network("dynamics", name, (latent_size, action_size), input_shape, latent_size))

    def forward(self, joined: Tensor) -> Tensor:
        return self.network(joined.reshape(-1, joined.shape[-1])).reshape(*joined.shape[:-1], -1)


def load_user_network(
    setting: str, name: str, arguments: tuple[Any, int], input_shape: tuple[int, ...], latent_size: int
) -> nn.Module:
    """Call the function `name` with `arguments`, and try its network once, which gives lazy layers their sizes.

    The result is in training mode, except for the submodules that the user put in evaluation mode or froze entirely.
    """
    make, subject = load_named(name), f"The `{setting}` '{name}'"
    if isinstance(make, nn.Module):
        raise InputError(f"{subject} is a module. Name a function {_SIGNATURES[setting]} that returns one.")
    try:
        network = deepcopy(make(*arguments))  # a cached module would carry one run's weights to the next
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{subject} failed when called as make{arguments} ({cause}).") from error
    if not isinstance(network, nn.Module):
        raise InputError(f"{subject} returned a {type(network).__name__}. It must return a torch.nn.Module.")
    for module in network.modules():
        if {parameter.requires_grad for parameter in module.parameters()} == {False}:
            module.eval()
    modes = {module: module.training for module in network.modules()}
    batch_shape, expected_shape = (2, *input_shape), (2, latent_size)
    try:
        with torch.no_grad():
            output = network.eval()(torch.zeros(batch_shape))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{subject} failed on a batch of shape {batch_shape} ({cause}).") from error
    actual = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
    if actual != expected_shape:
        raise InputError(
            f"{subject} turns a batch of shape {batch_shape} into {actual}. It must give {expected_shape}."
        )
    for module, is_training in modes.items():
        module.training = is_training
    return network
