"""The identified model as the entries of a plant file, in the log's own units."""

from typing import Any

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from lqg.identification.estimation.estimator import Estimator
from lqg.linear_algebra import clip_to_semidefinite, spectral_radius, symmetric


def make_plant_entries(estimator: Estimator) -> dict[str, Any]:
    """Of the deviations from the operating point. A steady-state model gets a horizon and an S0 as well."""
    scaling, timing, plant = estimator.dataset.scaling, estimator.dataset.timing, estimator.model.regulation_plant
    model = estimator.estimate.dynamics.add_memory(estimator.estimate.cost_structure.memory)
    x, last_u, u_scale, from_y = slice(model.size), slice(model.size, None), scaling.u_scale, scaling.from_y
    V = symmetric(from_y @ plant.V @ from_y.T)
    V += 1e-9 * np.eye(V.shape[1]) * np.where(V[0].diagonal() > 0, V[0].diagonal(), 1)  # for copied sensors
    sequences = {"A": model.A, "B": model.B / u_scale, "C": from_y @ model.C, "W": model.W, "V": V}
    sequences |= {"Q": plant.Q[:-1, x, x], "R": plant.R / np.outer(u_scale, u_scale)}
    if timing.D is not None:
        sequences |= {"D": from_y @ timing.D[None] / u_scale, "N": plant.Q[:-1, x, last_u] / u_scale}
        sequences["R"] += plant.Q[:-1, last_u, last_u] / np.outer(u_scale, u_scale)
    entries: dict[str, Any] = {name: M[0] if (M[0] == M).all() else M for name, M in sequences.items()}
    if estimator.horizon:
        entries |= {"QT": plant.Q[-1], "S0": plant.S0, "horizon": estimator.horizon}
    else:
        A, W = model.A[0], model.W[0]
        S0 = clip_to_semidefinite(solve_discrete_lyapunov(A, W)) if spectral_radius(A) < 0.999 else W
        entries |= {"S0": S0, "horizon": 20 + max(timing.delays)}
    hold = scaling.restore_controller(estimator.model.hold_controller)
    entries |= {"delay": timing.delays} if any(timing.delays) else {}
    return entries | {"continuous": False, "y_offset": hold.y_offset, "u_offset": hold.u_offset}
