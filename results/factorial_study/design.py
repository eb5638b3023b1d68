"""The factors, the tasks, and the levels that each run gets."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

TASKS = ("reacher-hard", "cheetah-run")
STEPS, FIRST_SEED, STACK_COUNT, STACK_SIZE = 50_000, 1000, 8, 4


class Factor(NamedTuple):
    baseline: str
    """What revision 1 of `small` does with `recon`: level 0."""
    alternative: str


STACK_FACTORS = {
    "two_hot": Factor("squared errors of the reward and the values", "two-hot cross-entropies"),
    "hidden_norm": Factor("no LayerNorm in the encoder, dynamics and policy", "one after their first layers"),
    "smooth_heads": Factor("sharp-heads true", "false"),
    "small_planner": Factor("3 iterations of 96 samples, with 12 elites", "2 of 48, with 6"),
}
"""These change the graph, so the runs of a stack share their levels. The runs are independent nonetheless."""
RUN_FACTORS = {
    "running_statistics": Factor("input statistics of the random phase", "refitted after each episode"),
    "latent_norm": Factor("a free latent state", "a LayerNorm on it"),
    "uniform_replay": Factor("prioritised replay", "uniform"),
    "fast_targets": Factor("target-rate 0.02", "0.04"),
    "long_discount": Factor("discount 0.95", "0.975"),
    "small_steps": Factor("learning-rate 0.002", "0.001"),
    "weight_decay": Factor("no weight decay", "0.1"),
    "weak_consistency": Factor("consistency-weight 10", "2"),
    "no_reconstruction": Factor("recon-weight 0.25", "0"),
    "more_exploration": Factor("last-floor 0.2", "0.4"),
    "one_step_td": Factor("td-lambda 0.7", "0"),
    "lower_twin": Factor("twin-value mean", "lower"),
    "no_action_penalty": Factor("action-penalty 0.01", "0"),
    "no_compression": Factor("compress-beyond 4", "0"),
    "no_average": Factor("the averaged weights are evaluated", "the trained weights"),
    "mean_action": Factor("evaluation draws an elite", "it takes the planner's mean"),
}
FACTORS = STACK_FACTORS | RUN_FACTORS
_STACK_COLUMNS = (1, 2, 4, 7)
"""The columns of an 8 × 8 Sylvester matrix of which none is the product of two others."""


def draw_design(task: str) -> pd.DataFrame:
    """Return a row for each run, with its stack, its seed and its level of each factor.

    The levels are randomly chosen columns of a Hadamard matrix, so every factor is balanced and orthogonal to the
    others. Each stack's rows are permuted and its signs flipped at random, which spreads an interaction over many
    columns instead of aliasing it with one.
    """
    rng = np.random.default_rng([FIRST_SEED, TASKS.index(task)])
    between_stacks = hadamard(STACK_COUNT)
    stack_signs = between_stacks[:, rng.permutation(_STACK_COLUMNS)].repeat(STACK_SIZE, axis=0)
    contrasts = np.stack([rng.permutation(hadamard(STACK_SIZE)[:, 1:]) for _ in range(STACK_COUNT)])
    contrasts *= rng.choice([-1, 1], (STACK_COUNT, 1, STACK_SIZE - 1))
    run_signs = np.einsum("src,sk->srck", contrasts, between_stacks).reshape(len(stack_signs), -1)
    signs = np.hstack([stack_signs, rng.permutation(run_signs, axis=1)[:, : len(RUN_FACTORS)]])
    levels = pd.DataFrame(signs * rng.choice([-1, 1], len(FACTORS)) > 0, columns=list(FACTORS)).astype(int)
    seeds = FIRST_SEED + 1000 * TASKS.index(task) + levels.index
    return pd.DataFrame({"task": task, "stack": levels.index // STACK_SIZE, "seed": seeds}).join(levels)
