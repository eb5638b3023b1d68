"""What a learned latent state holds, measured against the Kalman estimate on fresh trajectories."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from jaxtyping import Float

from lqg.evaluation import baseline_costs
from lqg.learners.result import Learned
from lqg.linear_algebra import square_root
from lqg.optimal import kalman
from lqg.plant import Plant
from lqg.simulation import simulate, simulate_steady
from lqg.structure import summed_weight
from objectives import diagnostics
from objectives.verdicts import DiagnosticInputs

Paths = Float[np.ndarray, "time episode size"]
_EPISODES = 2000
_STRETCH = 20
_SETTLING = 500
_LOSS_BLOCK = 25
_UNTRAINED_HISTORY = 11
"""The steps that the untrained encoder reads: as many as `gradient` does by default."""


class HeldOut:
    """Fresh trajectories with their Kalman estimates. In steady state, stretches of one long trajectory."""

    def __init__(self, plant: Plant, steady: bool, exploration: float, rng: np.random.Generator) -> None:
        self.plant, self.steady, estimator = plant, steady, kalman(plant, steady)
        if steady:
            self.data = simulate_steady(plant, _SETTLING + _EPISODES * _STRETCH, rng, exploration)
            self.estimates = _stretches(estimator.run_steady(self.data.y[0], self.data.u[0])[:-1])
            self.inputs = _stretches(self.data.u[0])
        else:
            self.data = simulate(plant, _EPISODES, rng, exploration)
            self.estimates = np.array(list(estimator.run(self.data.y, self.data.u)))
            self.inputs = self.data.u.swapaxes(0, 1)
        self._untrained_seed = int(rng.spawn(1)[0].integers(2**63))

    @cached_property
    def baselines(self) -> tuple[float, float]:
        """J* and J0."""
        return baseline_costs(self.plant, self.steady)

    def latents(self, learned: Learned) -> Paths:
        if self.steady:
            return _stretches(learned.encoder.latents_steady(self.data)[:-1])
        return np.array(list(learned.encoder.latents(self.data)))

    def representation_errors(self, learned: Learned) -> Float[np.ndarray, "time"]:
        """At each t, the relative root-mean-square distance from z to S Q̄^½ x̂, least over orthogonal S.

        A best linear map would hide spurious directions, and with them the n^(−1/4) phase.
        """
        latents, estimates = self.latents(learned), self.estimates
        if self.steady:
            latents, estimates = (x.reshape(1, -1, x.shape[-1]) for x in (latents, estimates))
        errors = []
        for t, (z, estimate, window) in enumerate(zip(latents, estimates, learned.cost_windows, strict=True)):
            target = estimate @ square_root(summed_weight(self.plant, t, window, self.steady))
            size, overlap = np.square(target).sum(), np.linalg.svdvals(z.T @ target).sum()
            errors.append(math.sqrt(max(0, np.square(z).sum() + size - 2 * overlap) / size) if size else math.nan)
        return np.array(errors)

    def collect_diagnostic_inputs(self, learned: Learned, parts: Mapping[str, slice]) -> DiagnosticInputs:
        """A latent basis holds for one t only. Probes average over the episode's second half, once the filter
        has seen enough; the other measures are taken at its middle.
        """
        z, steps = self.latents(learned), len(self.estimates) - 1
        t = steps // 2
        late = np.unique(np.linspace(t, steps - 1, 5).astype(int)).tolist()
        trained, untrained = {s: z[s] for s in late}, {s: self._untrained(s, z.shape[-1]) for s in late}
        predicted, unrolls = z[t], []
        for s in range(t, min(steps, t + 10)):
            i = 0 if self.steady else s
            predicted = predicted @ learned.model.A[i].T + self.inputs[s] @ learned.model.B[i].T
            unrolls.append((predicted, z[s + 1]))
        return DiagnosticInputs(
            latents=z[t],
            states=self.estimates[t],
            probes=self._by_part(diagnostics.compute_probe_r2, trained, parts),
            shares=self._by_part(diagnostics.compute_variance_share, trained, parts),
            untrained_probes=self._by_part(diagnostics.compute_probe_r2, untrained, parts),
            untrained_shares=self._by_part(diagnostics.compute_variance_share, untrained, parts),
            colour=self.estimates[t][:, 0],
            colour_name="estimate of state 1",
            initial_variance=learned.initial_variance,
            action_changes=self._action_changes(learned, 0 if self.steady else t, self.inputs[t]),
            steps=(z[t], z[t + 1]) if self.steady else None,
            unrolls=unrolls,
            consistency=loss_blocks(learned.losses["consistency"]) if "consistency" in learned.losses else None,
        )

    def _by_part(
        self, measure: Callable[..., float], latents: Mapping[int, np.ndarray], parts: Mapping[str, slice]
    ) -> dict[str, float]:
        """The mean of a measure over the steps that `latents` has."""
        episodes = np.arange(_EPISODES)
        return {
            name: float(np.mean([measure(z, self.estimates[t][:, part], episodes) for t, z in latents.items()]))
            for name, part in parts.items()
        }

    def _untrained(self, t: int, size: int) -> np.ndarray:
        """z_t of a Gaussian projection of the recent history, with each entry in units of its deviation."""
        observations = _stretches(self.data.y[0, :-1]) if self.steady else self.data.y.swapaxes(0, 1)
        first = max(0, t + 1 - _UNTRAINED_HISTORY)
        history = np.hstack([*observations[first : t + 1], *self.inputs[max(0, first - 1) : t]])
        projection = np.random.default_rng([self._untrained_seed, t]).standard_normal((history.shape[1], size))
        return diagnostics.standardise(history) @ projection

    def _action_changes(self, learned: Learned, t: int, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Under the same noise, changing u_t by Δ changes y_{t+1} by C B Δ and nothing else that is seen."""
        following, inner = 0 if self.steady else t + 1, learned.encoder.filter
        through_sensors = inner.L[following] @ self.plant.C[following] @ self.plant.B[t]
        encoded = learned.encoder.readout[following] @ (inner.G[following] + through_sensors)
        return changes @ encoded.T, changes @ learned.model.B[t].T


def loss_blocks(losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A loss curve's means over blocks of updates, and their standard errors."""
    blocks = np.array_split(losses, -(-len(losses) // _LOSS_BLOCK))
    return np.array([block.mean() for block in blocks]), np.array([block.std() / len(block) ** 0.5 for block in blocks])


def _stretches(series: np.ndarray) -> Paths:
    return series[_SETTLING:].reshape(_EPISODES, _STRETCH, -1).swapaxes(0, 1)
