"""SPR (Schwarzer et al., 2021): predicted latents, projected and then predicted, point as their targets' do."""

from torch import nn
from torch.nn import functional

from objectives.table import COST, Loss, MovingAverage, Objective


def spr(weight=1.0, width=16, rate=0.01):
    def heads(sizes):
        return {
            "projection": nn.Sequential(nn.Linear(sizes.latent, width), nn.ReLU(), nn.Linear(width, width)),
            "target_projection": MovingAverage("projection", rate),
            "predictor": nn.Linear(width, width),
        }

    def error(unroll):
        predicted = unroll.head("predictor", unroll.head("projection", unroll.latents[1:]))
        target = unroll.head("target_projection", unroll.targets).detach()
        return 1 - functional.cosine_similarity(predicted, target, dim=-1)

    return Objective((*COST, Loss("spr", error, weight, heads)))
