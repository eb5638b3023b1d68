from objectives.table import COST, Loss, Objective


def slow(weight: float = 0.1) -> Objective:
    """Predict costs, with a latent state that changes little from one step to the next."""
    change = Loss("change", lambda unroll: unroll.encodings.diff(dim=0).square().mean(-1), weight)
    return Objective((*COST, change))
