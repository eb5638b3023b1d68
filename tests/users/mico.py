"""MICo (Castro et al., 2021): a diffuse distance between two states follows their costs and their successors'."""

import torch
from torch.nn import functional

from objectives.table import CONSISTENCY, COST, Loss, Objective


def distance(x, y, beta):
    cosine = functional.cosine_similarity(x, y, dim=-1)
    angle = torch.atan2((1 - cosine.square()).clamp(min=1e-6).sqrt(), cosine)
    return (x.square().sum(-1) + y.square().sum(-1)) / 2 + beta * angle


def mico(weight=0.01, beta=0.1):
    def error(unroll):
        batch, z, following = unroll.batch, unroll.encodings[:-1], unroll.targets.detach()
        partner = torch.randperm(z.shape[-2], device=z.device)
        later = distance(following, following[..., partner, :], beta)
        target = (batch.step_costs - batch.step_costs[..., partner]).abs() + batch.discount * later
        return functional.huber_loss(distance(z, z[..., partner, :].detach(), beta), target, reduction="none")

    return Objective((*COST, CONSISTENCY, Loss("mico", error, weight)))
