"""From a frozen encoder to a controller: least squares for A, B and Q, then Riccati."""

import numpy as np

from lqg.learners.quadratic import fit_cost
from lqg.learners.result import Encoder, LatentPlant, Learned, certainty_equivalent
from lqg.linear_algebra import least_squares
from lqg.simulation import Trajectories


def refit(encoder: Encoder, data: Trajectories) -> Learned:
    """The same fit for every objective, so that a comparison is between the encoders alone."""
    dynamics, Q, previous = [], [], np.empty((0, 0))
    for t, z in enumerate(encoder.latents(data)):
        Q.append(fit_cost(z, data.state_cost(t)))
        if t:
            dynamics.append(least_squares(np.hstack([previous, data.u[:, t - 1]]), z))
        previous = z
    A, B = np.split(np.array(dynamics), [previous.shape[1]], axis=2)
    model = LatentPlant(A, B, np.array(Q))
    return Learned(certainty_equivalent(encoder, model, data), encoder, model)
