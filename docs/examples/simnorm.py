"""TD-MPC2's SimNorm (Hansen, Su and Wang, 2024): the latent state is a row of softmaxes, each over 8 numbers."""

from torch import nn


def build_network(input_size: int, latent_size: int) -> nn.Module:
    simnorm = [nn.Unflatten(1, (-1, 8)), nn.Softmax(-1), nn.Flatten()]
    return nn.Sequential(nn.Linear(input_size, 128), nn.ELU(), nn.Linear(128, latent_size), *simnorm)


def make_encoder(observation_shape: tuple[int, ...], latent_size: int) -> nn.Module:
    return build_network(observation_shape[0], latent_size)


def make_dynamics(latent_size: int, action_size: int) -> nn.Module:
    return build_network(latent_size + action_size, latent_size)
