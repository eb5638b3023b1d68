"""SIGReg (Balestriero and LeCun, 2025): random projections of the latents should look standard normal."""

import torch

from objectives.table import COST, Loss, Objective


def sigreg(weight=1.0, directions=16):
    def prediction(unroll):
        return (unroll.latents[1:] - unroll.encodings[1:]).square().mean(-1)

    def normality(unroll):
        """Epps and Pulley's statistic, with no sample axis."""
        z = unroll.encodings
        axes = torch.randn(z.shape[-1], directions, device=z.device)
        t = torch.linspace(0, 3, 9, device=z.device)
        phases = (z @ (axes / axes.norm(dim=0)))[..., None] * t
        normal = (-t.square() / 2).exp()
        distance = (phases.cos().mean(-3) - normal).square() + phases.sin().mean(-3).square()
        return torch.trapezoid(distance * normal, t).mean(-1)

    return Objective((*COST, Loss("prediction", prediction), Loss("normality", normality, weight)))
