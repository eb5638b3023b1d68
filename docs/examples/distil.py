"""Self-distillation, after DINO: a predicted latent state must fall in the class that a teacher gives its encoding."""

from torch import Tensor

from objectives.table import COST, Loss, MovingAverage, Objective, Sizes
from objectives.unroll import Unroll


def distil(weight: float = 0.1, classes: int = 16, temperature: float = 0.5) -> Objective:
    def heads(sizes: Sizes) -> dict:
        return {"student": (sizes.latent, classes), "teacher": MovingAverage("student", rate=0.01)}

    def error(unroll: Unroll) -> Tensor:
        """One cross-entropy for each transition and sample."""
        guessed = unroll.head("student", unroll.latents[1:]).log_softmax(-1)
        scores = unroll.head("teacher", unroll.targets).detach()
        wanted = ((scores - scores.mean(-2, keepdim=True)) / temperature).softmax(-1)
        return -(wanted * guessed).sum(-1)

    return Objective((*COST, Loss("distillation", error, weight, heads)), description="Self-distillation")
