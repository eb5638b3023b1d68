"""TD-MPC's latent model (Hansen et al., 2022) with the SRL paper's decoder, as a `ControlModel`."""

from copy import deepcopy
from functools import partial
from typing import Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from deep.envs import EnvSpec
from deep.envs.spec import RGB_PLANES
from deep.settings import AgentSettings
from deep.tdmpc.averages import update_moving_average
from deep.tdmpc.encoders import ImageEncoder, StateEncoder, make_encoder, unpack_vectors
from deep.tdmpc.image_layers import ImageDecoder
from deep.tdmpc.layers import TwinQ, build_mlp, normalise_latents
from deep.tdmpc.user_networks import UserDynamics
from objectives.heads import Heads
from objectives.model import Actions, Latents
from objectives.randomness import seeded_globals
from objectives.table import Objective, Sizes
from objectives.unroll import add_heads


class WorldModel(nn.Module):
    """The model is time-invariant, so every `t` is ignored. Its first weights come from torch's global generator."""

    reward_scale: Tensor
    target_mean: Tensor
    target_scale: Tensor

    def __init__(self, spec: EnvSpec, settings: AgentSettings) -> None:
        super().__init__()
        latent, width, joined = settings.latent, settings.width, settings.latent + spec.action_size
        self._width, self._activation, self._can_terminate = width, settings.activation, spec.can_terminate
        build_network = partial(build_mlp, activation=settings.activation)
        self.encoder = make_encoder(spec, settings)
        self.decoder: nn.Module
        if spec.is_pixels:
            self.decoder = ImageDecoder(settings)
        else:
            self.decoder = build_network([latent, settings.encoder_width, spec.target_size])
        self.dynamics: nn.Module
        if settings.dynamics:
            self.dynamics = UserDynamics(settings.dynamics, latent, spec.action_size)
        else:
            self.dynamics = build_network([joined, width, width, latent])
        head_activation = "relu" if settings.sharp_heads else settings.activation
        self.reward = build_mlp(
            [joined, width, width, 1], head_activation, zero_output=True, layer_norm=settings.sharp_heads
        )
        self.q = TwinQ(joined, width, head_activation)
        self.policy = build_mlp([latent, width, width, spec.action_size], head_activation)
        self.heads = Heads()
        self.is_frozen = False
        """Whether the encoder has stopped learning."""
        self.target_encoder = deepcopy(self.encoder).requires_grad_(False).eval()
        self.target_q = deepcopy(self.q).requires_grad_(False)
        self.register_buffer("reward_scale", torch.tensor(settings.reward_scale or 1.0))
        self.register_buffer("target_mean", torch.zeros(1 if spec.is_pixels else spec.target_size))
        self.register_buffer("target_scale", torch.ones_like(self.target_mean))

    @property
    def is_encoder_trainable(self) -> bool:
        return not self.is_frozen and any(parameter.requires_grad for parameter in self.encoder.parameters())

    def train(self, mode: bool = True) -> Self:
        """Targets and a frozen encoder never have dropout or a batch's own statistics, as a user's encoder may."""
        super().train(mode)
        self.encoder.train(mode and not self.is_frozen)
        self.target_encoder.eval()
        return self

    def encode(self, inputs: Tensor, t: Tensor | None = None) -> Latents:
        return self.encoder(inputs)

    def encode_target(self, inputs: Tensor, t: Tensor | None = None) -> Latents:
        return self.target_encoder(inputs)

    def step(self, z: Latents, actions: Actions, t: Tensor | None = None) -> Latents:
        next_z = self.dynamics(torch.cat([z, actions], -1))
        return normalise_latents(next_z) if self.encoder.latent_norm else next_z

    def cost(self, z: Latents, actions: Actions, t: Tensor | None = None) -> Float[Tensor, "*batch"]:
        return self.reward(torch.cat([z, actions], -1)).squeeze(-1)

    def values(self, z: Latents, actions: Actions, t: Tensor | None = None) -> Float[Tensor, "2 *batch"]:
        return self.q(torch.cat([z, actions], -1))

    def decode(self, z: Latents, t: Tensor | None = None) -> Tensor:
        return self.decoder(z)

    def add_head(self, name: str, inputs: int, outputs: int) -> None:
        if name != "end" or self._can_terminate:
            self.heads[name] = build_mlp([inputs, self._width, self._width, outputs], self._activation)

    def head(self, name: str, x: Tensor, t: Tensor | None = None) -> Tensor:
        return self.heads[name](x)

    def predict_target_values(self, z: Latents, actions: Actions) -> Float[Tensor, "2 *batch"]:
        return self.target_q(torch.cat([z, actions], -1))

    def predict_continuation(self, z: Latents, actions: Actions) -> Float[Tensor, "*batch"] | None:
        if "end" not in self.heads:
            return None
        return self.head("end", torch.cat([z, actions], -1)).squeeze(-1).neg().sigmoid()

    def propose_actions(self, z: Latents) -> Actions:
        return self.policy(z)

    def scale_rewards(self, rewards: Tensor) -> Tensor:
        return rewards * self.reward_scale

    def scale_targets(self, observations: Tensor) -> Tensor:
        return (observations - self.target_mean) / self.target_scale

    def get_parameter_groups(self) -> list[list[nn.Parameter]]:
        """Return the parameters of the encoder, of the other networks that the objective trains, and of the policy."""
        others = nn.ModuleList([self.dynamics, self.reward, self.q, self.decoder, self.heads])
        return [list(module.parameters()) for module in (self.encoder, others, self.policy)]

    def update_targets(self, rate: Tensor) -> None:
        update_moving_average(self.target_encoder, self.encoder, rate)
        update_moving_average(self.target_q, self.q, rate)

    def freeze_encoder(self) -> None:
        self.is_frozen = True
        self.train(self.training)

    @torch.no_grad()
    def reset_reward(self) -> None:
        """Zero the last layer of the reward and of each Q network."""
        for network in (self.reward, *self.q.children(), *self.target_q.children()):
            for parameter in list(network.children())[-1].parameters():
                parameter.zero_()

    def fit_units(self, observations: np.ndarray, spec: EnvSpec, settings: AgentSettings) -> None:
        """Set the scaling of inputs and targets from the observations so far, in place."""
        for network in (self.encoder, self.target_encoder, self.decoder) if settings.standardise_inputs else ():
            if isinstance(network, StateEncoder):
                network.standardise(torch.from_numpy(observations))
            elif isinstance(network, ImageEncoder | ImageDecoder):
                network.centre_on(torch.from_numpy(observations[:, :RGB_PLANES].mean(0, dtype=np.float32)))
            if isinstance(network, ImageEncoder) and network.vector_encoder is not None:
                network.vector_encoder.standardise(unpack_vectors(torch.from_numpy(observations), spec.vector_size))
        if settings.standardise_targets and not spec.is_pixels:
            targets = torch.from_numpy(observations[:, list(spec.newest)] if spec.newest else observations)
            self.target_mean.copy_(targets.mean(0))
            self.target_scale.copy_(torch.where(targets.std(0) > 1e-6, targets.std(0), 1))


def build_model(spec: EnvSpec, settings: AgentSettings, objective: Objective, rng: np.random.Generator) -> WorldModel:
    """Return a model on the CPU, with the heads that the objective's losses bring. `rng` draws its first weights."""
    with seeded_globals(rng):
        model = WorldModel(spec, settings)
    add_heads(objective, model, Sizes(settings.latent, spec.action_size, spec.target_size, settings.unroll), rng)
    return model
