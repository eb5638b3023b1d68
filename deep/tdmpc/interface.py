"""What the learner's losses and the planner ask of a model."""

from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor

from deep.noise import DrawNormal
from deep.settings import AgentSettings
from objectives.model import Actions, LatentModel, Latents, Times

_MAX_POLICY_NOISE = 0.3


class ControlModel(LatentModel, Protocol):
    """A time-invariant `LatentModel` with a policy. What `LatentModel` calls cost is here reward."""

    def encode(self, inputs: Tensor, t: Times | None = None) -> Latents: ...

    def step(self, z: Latents, actions: Actions, t: Times | None = None) -> Latents: ...

    def cost(self, z: Latents, actions: Actions, t: Times | None = None) -> Float[Tensor, "*batch"]: ...

    def values(self, z: Latents, actions: Actions, t: Times | None = None) -> Float[Tensor, "2 *batch"]: ...

    def predict_target_values(self, z: Latents, actions: Actions) -> Float[Tensor, "2 *batch"]: ...

    def predict_continuation(self, z: Latents, actions: Actions) -> Float[Tensor, "*batch"] | None:
        """Return the probability that the episode goes on, or None if only a time limit ends it."""

    def propose_actions(self, z: Latents) -> Actions:
        """Return the policy's output before its tanh."""

    def scale_rewards(self, rewards: Tensor) -> Tensor:
        """Return `rewards` in the units that `cost` predicts."""

    def scale_targets(self, observations: Tensor) -> Tensor:
        """Return flat `observations` in the units that `decode` predicts."""


def squash_actions(unbounded: Actions, noise_std: float, draw_normal: DrawNormal) -> Actions:
    """Return the tanh of `unbounded`, with clipped noise. The gradient passes straight through the clipping."""
    actions = unbounded.tanh()
    noise = (noise_std * draw_normal(actions.shape)).clamp_(-_MAX_POLICY_NOISE, _MAX_POLICY_NOISE)
    noisy = noise.add_(actions.detach()).clamp_(-1, 1)
    return actions + (noisy - actions.detach()) if actions.requires_grad else noisy


def sample_policy(model: ControlModel, z: Latents, settings: AgentSettings, draw_normal: DrawNormal) -> Actions:
    return squash_actions(model.propose_actions(z), settings.policy_noise, draw_normal)


def reduce_twin_values(values: Float[Tensor, "2 *batch"], settings: AgentSettings) -> Float[Tensor, "*batch"]:
    return torch.minimum(*values) if settings.twin_value == "lower" else values.mean(0)
