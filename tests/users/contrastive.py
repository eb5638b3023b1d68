"""A contrastive objective: each predicted latent state must pick out its own encoding from the batch's."""

from torch import Tensor
from torch.nn import functional

from objectives.table import COST, Loss, Objective, Sizes
from objectives.unroll import Unroll

TEMPERATURE = 0.2


def heads(sizes: Sizes) -> dict[str, tuple[int, int]]:
    """One head, by its numbers of inputs and outputs: linear on an LQG plant, an MLP in the deep agent."""
    return {"projection": (sizes.latent, sizes.latent)}


def info_nce(unroll: Unroll) -> Tensor:
    """The error per step and sample. The last batch axis holds the samples that can be contrasted."""
    queries = functional.normalize(unroll.head("projection", unroll.latents[1:]), dim=-1)
    keys = functional.normalize(unroll.targets, dim=-1)
    log_chances = (queries @ keys.mT / TEMPERATURE).log_softmax(-1)
    return -log_chances.diagonal(dim1=-2, dim2=-1)


objective = Objective(encoder=(*COST, Loss("contrastive", info_nce, weight=0.1, heads=heads)))
