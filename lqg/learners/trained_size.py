"""The latent size that losses without a closed form ask for: train at growing sizes, and score held-out data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float

from lqg.learners.gradient import GradientRun, train_runs
from lqg.learners.settings import LearnerSettings
from lqg.simulation import Trajectories
from objectives.randomness import seeded_globals
from objectives.table import Objective
from objectives.unroll import score

_UPDATES = 400
_BATCHES = 16
_MIN_RELATIVE_GAIN = 0.05
"""The fraction of what is left of a loss that a larger size must remove."""
_MIN_GAIN = 0.002


def search_trained_size(
    objective: Objective,
    names: Sequence[str],
    data: Trajectories,
    training: int,
    sizes: Sequence[int],
    settings: LearnerSettings,
    seed: int,
) -> int:
    """Grow until two more sizes in a row gain on none of the named losses. The first `training` trajectories train."""
    best, best_gains = sizes[0], None
    for size in sizes:
        if size > best + 2:
            break
        sized = replace(settings, latent=size, updates=min(settings.updates, _UPDATES))
        run = GradientRun([data.part(0, training)], objective, sized, seed, np.random.default_rng(seed))
        train_runs([run])
        gains = _measure_gains(run, names, data.part(training, data.samples))
        if best_gains is None:
            best_gains = gains
        elif (gains - best_gains > np.maximum(_MIN_RELATIVE_GAIN * abs(1 - best_gains), _MIN_GAIN)).any():
            best, best_gains = size, np.maximum(gains, best_gains)
    return best


def _measure_gains(run: GradientRun, names: Sequence[str], held_out: Trajectories) -> Float[np.ndarray, "loss"]:
    """Return the fraction of each loss that z_0 saves, against the z_0 of another trajectory.

    A loss's own value cannot be compared between sizes, since its units may be those of the latent state.
    """
    if run.error:
        raise run.error
    savings, levels = np.zeros(len(names)), np.zeros(len(names))
    with seeded_globals(np.random.default_rng([run.seed, 1])):
        for _ in range(_BATCHES):
            batch = run.source.draw_batch(run.rng, [held_out])
            swapped = replace(batch, inputs=torch.cat([batch.inputs[:1].roll(1, -2), batch.inputs[1:]]))
            terms, swapped_terms = (score(run.objective, run.model, x, run.settings).terms for x in (batch, swapped))
            for i, name in enumerate(names):
                if name in terms:
                    savings[i] += (swapped_terms[name] - terms[name]).mean().item()
                    levels[i] += swapped_terms[name].abs().mean().item()
    return savings / np.where(levels > 0, levels, 1)
