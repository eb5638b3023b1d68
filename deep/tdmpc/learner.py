"""One update of TD-MPC + SRL for a stack: the objective's losses, then the policy, then the moving averages."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from deep.data.source import DataSource
from deep.envs import EnvSpec
from deep.noise import DrawNormal, NoiseSource, read_noise
from deep.settings import AgentSettings
from deep.tdmpc.averages import update_moving_average
from deep.tdmpc.batches import count_batch_noise, prepare_batch
from deep.tdmpc.interface import ControlModel, reduce_twin_values, squash_actions
from deep.tdmpc.world_model import WorldModel
from objectives.model import Batch
from objectives.optimizer import Adam
from objectives.support.graph_capture import CapturedFunction, select_substitutes
from objectives.table import PRETRAINING, Objective
from objectives.unroll import discounted_sum, get_loss_weights, score

AVERAGE_INTERVAL = 5
"""Updates between moves of the average. Weights change too little in so few for more moves to be worth their time."""


class LearnerState:
    """What one run has learned: `model`, its optimizers, and `average`, which is `model` if `average_rate` is 1."""

    def __init__(self, model: WorldModel, objective: Objective, settings: AgentSettings) -> None:
        self.model, self.objective, self.settings = model, objective, settings
        self.average = model if settings.average_rate == 1 else deepcopy(model).eval()
        encoder, others, policy = model.get_parameter_groups()
        self.optimizers = Adam([encoder, others]), Adam([policy])

    def start_transfer(self) -> None:
        """Freeze the encoder, restart rewards and values from 0, and make Adam forget the size of their gradients."""
        self.model.freeze_encoder()
        self.model.reset_reward()
        for optimizer in self.optimizers:
            optimizer.reset()

    def state_dict(self) -> dict[str, Any]:
        """The average is the agent's to store, and so is the model where they are one."""
        model = None if self.average is self.model else self.model.state_dict()
        return {"optimisers": [optimizer.state_dict() for optimizer in self.optimizers], "model": model}

    def load_state_dict(self, state: dict[str, Any], average_state: dict[str, Tensor]) -> None:
        self.average.load_state_dict(average_state)
        self.model.load_state_dict(state["model"] or average_state)
        for optimizer, stored in zip(self.optimizers, state["optimisers"], strict=True):
            optimizer.load_state_dict(stored)


class Learner:
    """Updates runs in step. They may differ in their weights, their data and the weights of their losses."""

    def __init__(self, spec: EnvSpec, device: torch.device, accelerate: bool = True) -> None:
        self.update_count = 0
        self._spec, self._device = spec, device
        self.captured_update = CapturedFunction(partial(_update_run, spec), device, accelerate, select_substitutes())
        self._update_targets = CapturedFunction(_update_targets, device, accelerate)
        self._update_average = CapturedFunction(_update_average, device, accelerate)
        self._loss_weights: dict[tuple, Tensor] = {}

    def update(
        self,
        states: Sequence[LearnerState],
        sources: Sequence[DataSource],
        noise: NoiseSource,
        seeds: Sequence[int],
        pretraining: bool = False,
    ) -> dict[str, Float[Tensor, "run"]]:
        """Return the training metrics, on the device. `seeds` are for the global generators, which a loss may use."""
        settings, models = states[0].settings, [state.model for state in states]
        for model in models:
            if not model.training:
                model.train()
        objectives = [PRETRAINING if pretraining else state.objective for state in states]
        if (key := (pretraining, *states)) not in self._loss_weights:
            weights = [get_loss_weights(objective, x.settings) for objective, x in zip(objectives, states, strict=True)]
            self._loss_weights = {key: torch.stack(weights).to(self._device)}
        policy_noise_count = (settings.unroll + 1) * settings.batch * self._spec.action_size
        noise_count = sources[0].count_noise(settings.batch) + count_batch_noise(self._spec, settings)
        metrics = self.captured_update(
            models,
            [state.optimizers for state in states],
            sources,
            objectives,
            [state.settings for state in states],
            self._loss_weights[key],
            *(self._repeat_for_runs(step_size, states) for step_size in self._get_step_sizes(states[0])),
            noise.draw(noise_count + policy_noise_count),
            seeds=seeds,
        )
        self.update_count += 1
        if self.update_count % settings.target_every == 0:
            self._update_targets(models, self._repeat_for_runs(settings.target_rate, states))
        if settings.average_rate < 1 and self.update_count % AVERAGE_INTERVAL == 1:
            rate = max(settings.average_rate, 10 / (self.update_count + 9))  # at first, a tenth of the run so far
            self.move_averages([state.average for state in states], models, 1 - (1 - rate) ** AVERAGE_INTERVAL)
        return metrics

    def move_averages(self, averages: Sequence[WorldModel], models: Sequence[WorldModel], rate: float) -> None:
        """With a `rate` of 1, this copies `models`."""
        self._update_average(averages, models, self._repeat_for_runs(rate, models))

    def _get_step_sizes(self, state: LearnerState) -> tuple[float, float]:
        """Return those of the encoder and of the other networks."""
        settings = state.settings
        divisor = 1 + self.update_count / (settings.decay_updates or math.inf)
        encoder_rate = 0 if state.model.is_frozen else settings.encoder_learning_rate or settings.learning_rate
        return encoder_rate / divisor, settings.learning_rate / divisor

    def _repeat_for_runs(self, value: float, runs: Sequence[object]) -> Float[Tensor, "run"]:
        """A number that changes must reach a graph as a tensor."""
        return torch.full((len(runs),), value, dtype=torch.float32, device=self._device)


def _update_run(
    spec: EnvSpec,
    model: WorldModel,
    optimizers: Sequence[Adam],
    source: DataSource,
    objective: Objective,
    settings: AgentSettings,
    loss_weights: Tensor,
    encoder_step_size: Tensor,
    step_size: Tensor,
    noise: Tensor,
) -> dict[str, Tensor]:
    draw_normal, (model_optimizer, policy_optimizer) = read_noise(noise), optimizers
    model.zero_grad()
    windows = source.sample(settings.batch, settings.unroll, draw_normal)
    batch = prepare_batch(windows, model, spec, settings, draw_normal)
    scores = score(objective, model, batch, settings, loss_weights)
    metrics = {f"loss/{name}": term.detach().mean() for name, term in scores.terms.items()}
    metrics["gradient_norm"] = _descend_gradient(
        model_optimizer, scores.total.mean() / settings.unroll, [encoder_step_size, step_size], settings
    )
    if "value" in scores.terms:
        errors = (scores.unroll.values.detach() - batch.value_targets).abs().sum(0)
        source.update_priorities(windows.rows, discounted_sum(errors, batch, settings.rho))
        latents = scores.unroll.latents.detach()
        policy_loss, metrics["policy_value"] = compute_policy_loss(model, latents, batch, settings, draw_normal)
        _descend_gradient(policy_optimizer, policy_loss, [step_size], settings)
    model.heads.move_averages()
    return metrics


def compute_policy_loss(
    model: ControlModel, latents: Tensor, batch: Batch, settings: AgentSettings, draw_normal: DrawNormal
) -> tuple[Tensor, Tensor]:
    """Return the action penalty less Σ ρ^i Q(z_i, π(z_i)), and the mean Q at the windows' first states."""
    latents = latents[: settings.policy_steps or None]
    unbounded = model.propose_actions(latents)
    twin_values = model.values(latents, squash_actions(unbounded, settings.policy_noise, draw_normal))
    values = reduce_twin_values(twin_values, settings)
    errors = settings.action_penalty * unbounded.square().mean(-1) - values
    first_steps = replace(batch, mask=batch.mask[: len(latents)])
    return discounted_sum(errors, first_steps, settings.rho).mean(), values[0].detach().mean()


def _descend_gradient(optimizer: Adam, loss: Tensor, step_sizes: Sequence[Tensor], settings: AgentSettings) -> Tensor:
    """Return the gradient's norm before clipping. The policy's step computes no gradient for the weights of Q."""
    parameters = [parameter for parameter in optimizer.parameters if parameter.requires_grad]
    loss.backward(inputs=parameters)
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    norm = flat.dot(flat).sqrt()
    factor = (settings.gradient_clip / (norm + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(factor)
    optimizer.step(step_sizes)
    return norm


def _update_targets(model: WorldModel, rate: Tensor) -> dict[str, Tensor]:
    model.update_targets(rate)
    return {}


def _update_average(average: WorldModel, model: WorldModel, rate: Tensor) -> dict[str, Tensor]:
    update_moving_average(average, model, rate)
    return {}
