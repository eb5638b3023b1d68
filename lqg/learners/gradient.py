"""`gradient`: train a linear latent model on any objective, then refit its dynamics and cost by least squares."""

import logging
import math
from collections.abc import Hashable, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from lqg.controller import history_filter
from lqg.learners.linear_model import LinearHead, LinearModel, factor
from lqg.learners.refit import refit
from lqg.learners.result import Encoder, LatentPlant, Learned, certainty_equivalent
from lqg.learners.settings import LearnerSettings
from lqg.learners.windows import BatchBuilder, WindowSource
from lqg.simulation import Trajectories
from objectives.model import Batch
from objectives.optimizer import Adam
from objectives.stack_key import get_stack_key
from objectives.support.errors import StackingError
from objectives.support.graph_capture import CapturedFunction
from objectives.table import Objective, Sizes
from objectives.unroll import add_heads, get_loss_weights, not_finite, score

_UPDATE_BLOCK_SIZE = 50
"""Updates between two checks for divergence."""


def build_model(source: WindowSource, objective: Objective, settings: LearnerSettings, seed: int) -> LinearModel:
    sizes = Sizes(settings.latent_size, source.inputs, source.sensors, settings.unroll, history=True)
    model = LinearModel(source.whiteners, source.output_scales, sizes, torch.Generator().manual_seed(seed))
    add_heads(objective, model, sizes, np.random.default_rng([seed, 0]))
    return model


class GradientRun:
    """A model with one copy for each data set. The copies share no parameter or statistic, only each step's overhead.

    `seed` draws the first weights and seeds the global generators, and `rng` draws the batches.
    """

    def __init__(
        self,
        datasets: Sequence[Trajectories],
        objective: Objective,
        settings: LearnerSettings,
        seed: int,
        rng: np.random.Generator,
    ) -> None:
        self.objective, self.settings, self.seed, self.rng = objective, settings, seed, rng
        self.source = WindowSource(datasets, settings)
        self._initial_rng_state = deepcopy(rng.bit_generator.state)
        self.reset()

    def reset(self) -> None:
        self.rng.bit_generator.state = self._initial_rng_state
        self.model = build_model(self.source, self.objective, self.settings, self.seed)
        others = [parameter for parameter in self.model.parameters() if parameter is not self.model.encoder]
        self.optimizer = Adam([[self.model.encoder], others])
        self.initial_variances = self.model.variance().tolist()
        self.loss_blocks: dict[str, list[Float[np.ndarray, "update copy"]]] = {}
        self.error: Exception | None = None

    @property
    def stack_key(self) -> Hashable:
        return get_stack_key(self.objective, self.settings), self.source.whiteners.shape, self.source.inputs

    def extract_results(self) -> list[Learned]:
        """Return the result for each data set, or raise what ended the training."""
        if self.error:
            raise self.error
        results = []
        for copy, data in enumerate(self.source.datasets):
            encoder, trained = _extract_matrices(self.model, self.source, copy)
            losses = {name: np.concatenate(blocks, dtype=float)[:, copy] for name, blocks in self.loss_blocks.items()}
            results.append(
                replace(
                    refit(encoder, data),
                    losses=losses,
                    before_refit=certainty_equivalent(encoder, trained, data),
                    initial_variance=self.initial_variances[copy],
                    heads=_extract_heads(self.model, copy),
                )
            )
        return results


def train_runs(runs: Sequence[GradientRun], accelerate: bool = True) -> None:
    """Train runs with Adam, in stacks where that is possible. A run's numbers do not depend on the others.

    A run that fails keeps the exception as its `error`.
    """
    stacks: dict[Hashable, list[GradientRun]] = {}
    for run in runs:
        stacks.setdefault(run.stack_key, []).append(run)
    for stack in stacks.values():
        try:
            _train_stack(stack, accelerate)
        except Exception as error:
            if len(stack) == 1:
                stack[0].error = error
                continue
            reason = error if isinstance(error, StackingError) else f"one of them raised {type(error).__name__}"
            logging.getLogger(__name__).debug(f"Training {len(stack)} runs separately, because {reason}.")
            for run in stack:
                run.reset()
                train_runs([run], accelerate)


def _train_stack(runs: list[GradientRun], accelerate: bool) -> None:
    settings, captured_update = runs[0].settings, CapturedFunction(_update_run, enabled=accelerate)
    first_step_sizes = torch.tensor([settings.encoder_learning_rate or settings.learning_rate, settings.learning_rate])
    for block_start in range(0, settings.updates, _UPDATE_BLOCK_SIZE):
        states = [(run.objective, run.settings, run.model, run.optimizer, run.source.batch_builder) for run in runs]
        loss_weights = torch.stack([get_loss_weights(run.objective, run.settings) for run in runs])
        history = []
        for update in range(block_start, min(block_start + _UPDATE_BLOCK_SIZE, settings.updates)):
            step_sizes = first_step_sizes * ((1 + math.cos(math.pi * update / settings.updates)) / 2)
            drawn = zip(*(run.source.draw_trajectories(run.rng) for run in runs), strict=True)
            tensors = (loss_weights, step_sizes.expand(len(runs), -1), *map(torch.stack, drawn))
            seeds = [run.seed + update for run in runs]
            history.append(captured_update(*zip(*states, strict=True), *tensors, seeds=seeds))
        losses = {name: torch.stack([terms[name] for terms in history], dim=1).numpy() for name in history[0]}
        for index, run in enumerate(runs):
            is_finite = np.array([np.isfinite(values[index]).all(-1) for values in losses.values()])
            if not is_finite.all():
                offset = int(is_finite.all(0).argmin())
                names = [name for name, row in zip(losses, is_finite, strict=True) if not row[offset]]
                run.error = not_finite(run.objective, names, block_start + offset + 1)
            for name, values in losses.items():
                run.loss_blocks.setdefault(name, []).append(values[index])
        if not (runs := [run for run in runs if run.error is None]):
            return


def _update_run(
    objective: Objective,
    settings: LearnerSettings,
    model: LinearModel,
    optimizer: Adam,
    batch_builder: BatchBuilder,
    loss_weights: Tensor,
    step_sizes: Tensor,
    *trajectories: Tensor,
) -> dict[str, Tensor]:
    model.zero_grad()
    batch = _add_sample_weights(batch_builder.build_batch(*trajectories), model)
    scores = score(objective, model, batch, settings, loss_weights)
    scores.total.mean((1, 2)).sum().backward()
    optimizer.step(step_sizes)
    model.heads.move_averages()
    return {name: term.detach().mean((1, 2)) for name, term in scores.terms.items()}


@torch.no_grad()
def _add_sample_weights(batch: Batch, model: LinearModel) -> Batch:
    """A cost's noise grows with the cost, so windows that start far out count for less."""
    level = model.encode(batch.inputs[:1], batch.start[None])[0].square().sum(-1)
    return replace(batch, weights=1 / (0.5 + level / (level.mean(-1, keepdim=True) + 1e-30)))


def _extract_matrices(model: LinearModel, source: WindowSource, copy: int) -> tuple[Encoder, LatentPlant]:
    """One copy's matrices, in the plant's own units."""
    M, dynamics, P = (
        x[:, copy].detach().double().numpy()
        for x in (model.whiteners @ model.encoder, model.dynamics, factor(model.cost_change))
    )
    A, B = np.split(dynamics[:-1].mT, [M.shape[2]], axis=2)
    Q = P.mT @ P * source.cost_scales[copy][:, None, None]
    encoder = Encoder(history_filter(source.rows, source.inputs, source.sensors, len(M)), M.mT)
    return encoder, LatentPlant(A, B / source.input_scales[copy], Q)


def _extract_heads(model: LinearModel, copy: int) -> dict[str, np.ndarray]:
    tensors = {"decoder": (model.decoder * model.output_scales)[:, copy].mT}
    for name, head in model.heads.items():
        if isinstance(head, LinearHead):
            tensors[f"heads.{name}"] = head.weight[:, copy].mT
        else:
            tensors |= head.state_dict(prefix=f"heads.{name}.")
    return {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}
