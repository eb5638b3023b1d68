"""`random`: an untrained encoder, as the reference for what any encoder of that size would keep."""

import numpy as np

from lqg.controller import history_filter
from lqg.learners.refit import refit
from lqg.learners.result import Encoder, Learned
from lqg.learners.settings import LearnerSettings
from lqg.linear_algebra import second_moment
from lqg.simulation import Trajectories


def random_encoder(data: Trajectories, settings: LearnerSettings, rng: np.random.Generator) -> Learned:
    """One Gaussian projection of the history that `gradient` reads, each entry in units of its deviation."""
    window = history_filter(settings.history_rows(data.horizon), data.u.shape[2], data.y.shape[2], data.horizon + 1)
    spreads = np.sqrt([np.diag(second_moment(history)) for history in window.run(data.y, data.u)])
    projection = rng.standard_normal((settings.latent_size, spreads.shape[1]))
    return refit(Encoder(window, projection / np.where(spreads > 0, spreads, np.inf)[:, None]), data)
