"""Encoders of the kind that a user would bring."""

import numpy as np
import torch
from torch import nn


class Normalised(nn.Module):
    """Has batch statistics, dropout, noise, a lazy layer and a `.view`."""

    def __init__(self, shape, latent):
        super().__init__()
        self.first = nn.Conv2d(shape[0], 2, 5, 4) if len(shape) == 3 else nn.Linear(int(np.prod(shape)), 16)
        self.rest = nn.Sequential(nn.LazyLinear(16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, latent))

    def forward(self, x):
        z = self.rest(self.first(x).view(len(x), -1))
        return z + 0.01 * torch.randn_like(z) if self.training else z


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x) + np.random.normal(0, 0.01)  # noqa: NPY002


def make(observation_shape, latent):
    return Normalised(observation_shape, latent)


def noisy(observation_shape, latent):
    return Noisy(observation_shape[0], latent)


def fixed(observation_shape, latent):
    return nn.ZeroPad1d((0, latent - observation_shape[0]))


def with_frozen_backbone(observation_shape, latent):
    backbone = nn.Sequential(nn.Linear(observation_shape[0], 16), nn.BatchNorm1d(16), nn.Dropout(0.5))
    return nn.Sequential(backbone.requires_grad_(False).eval(), nn.Linear(16, latent))


def with_each_kind_of_batch_norm(observation_shape, latent):
    frozen, in_eval_mode, trained = (nn.BatchNorm1d(observation_shape[0]) for _ in range(3))
    layers = [frozen.requires_grad_(False), in_eval_mode.eval(), trained]
    return nn.Sequential(*layers, nn.Linear(observation_shape[0], latent))


def too_wide(observation_shape, latent):
    return nn.Linear(observation_shape[0], latent + 1)


def too_narrow(observation_shape, latent):
    return nn.Linear(observation_shape[0] + 1, latent)


def forgetful(observation_shape, latent):
    nn.Linear(observation_shape[0], latent)


def without_arguments():
    return nn.Identity()


module = nn.Identity()
