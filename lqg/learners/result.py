"""What every learner returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from lqg.controller import Controller, Filter
from lqg.linear_algebra import Matrices
from lqg.optimal import riccati
from lqg.simulation import Trajectories
from objectives.support.errors import InputError


@dataclass(frozen=True)
class Encoder:
    """The map from a history to the learner's own latent state: a filter, and a readout of its state."""

    filter: Filter
    readout: Matrices

    def latents(self, data: Trajectories) -> Iterator[Float[np.ndarray, "n latent"]]:
        """z_0 to z_T of each trajectory."""
        for readout, state in zip(self.readout, self.filter.run(data.y, data.u), strict=True):
            yield state @ readout.T

    def latents_steady(self, data: Trajectories) -> Float[np.ndarray, "T+1 latent"]:
        return self.filter.run_steady(data.y[0], data.u[0]) @ self.readout[0].T


@dataclass(frozen=True)
class LatentPlant:
    """z_{t+1} ≈ A_t z_t + B_t u_t, with the cost z'Q_t z + u'R_t u."""

    A: Matrices
    B: Matrices
    Q: Matrices


@dataclass(frozen=True)
class Learned:
    controller: Controller
    encoder: Encoder
    model: LatentPlant
    cost_windows: tuple[int, ...] = ()
    """For a cost-driven closed form, how many costs each z_t was made to sum."""
    losses: dict[str, Float[np.ndarray, "update"]] = field(default_factory=dict)
    before_refit: Controller | None = None
    """For `gradient`, the controller from the dynamics and cost head as they were trained."""
    initial_variance: float | None = None
    """For `gradient`, the latent state's total variance before training."""
    heads: dict[str, np.ndarray] = field(default_factory=dict)
    """For `gradient`, `decoder` and `heads.NAME` as (time, outputs, inputs); a module's are `heads.NAME.KEY`."""


def certainty_equivalent(encoder: Encoder, model: LatentPlant, data: Trajectories) -> Controller:
    """The learned model's Riccati gains on the learned state; NaN, which scores `inf`, if it has none."""
    try:
        K = riccati(model.A, model.B, model.Q, data.R, data.steady).K
    except (InputError, np.linalg.LinAlgError):
        K = np.full_like(model.B.mT, np.nan)
    return encoder.filter.with_gains(K @ encoder.readout[: len(K)], data.steady)
