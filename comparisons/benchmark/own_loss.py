"""`consistency` as a user would write it, to show what a loss from outside the project costs."""

from objectives.table import COST, Loss, Objective

consistency = Objective((*COST, Loss("own", lambda u: (u.latents[1:] - u.targets).square().mean(-1), weight=2.0)))
