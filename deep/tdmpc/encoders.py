"""The encoder: a built-in or user-defined network, behind the scaling of its input."""

import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from deep.envs import EnvSpec
from deep.envs.spec import RGB_PLANES
from deep.settings import AgentSettings
from deep.tdmpc.image_layers import make_image_network
from deep.tdmpc.layers import build_mlp, normalise_latents
from deep.tdmpc.user_networks import NetworkWrapper, load_user_network


class _Encoder(NetworkWrapper):
    centre: Tensor
    scale: Tensor

    def __init__(self, network: nn.Module, latent_norm: bool) -> None:
        super().__init__(network)
        self.latent_norm = latent_norm

    def _finish_latents(self, latents: Float[Tensor, "sample latent"], batch_shape: torch.Size) -> Tensor:
        return (normalise_latents(latents) if self.latent_norm else latents).reshape(*batch_shape, -1)


class StateEncoder(_Encoder):
    """Encodes flat states with any leading axes. `network` gets them as one batch."""

    def __init__(self, network: nn.Module, size: int, compress_beyond: float, latent_norm: bool = False) -> None:
        super().__init__(network, latent_norm)
        self._compress_beyond = compress_beyond
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def standardise(self, states: Float[Tensor, "sample size"]) -> None:
        """Scale each input by its standard deviation over `states`, so that large velocities do not dominate.

        An input that has barely varied so far may vary later, so the factor is at most 10.
        """
        frame_count = len(self.centre) // states.shape[1]
        self.centre.copy_(states.mean(0).repeat(frame_count))
        self.scale.copy_(1 / states.std(0).clamp(min=0.1).repeat(frame_count))

    def forward(self, states: Float[Tensor, "*batch size"]) -> Float[Tensor, "*batch latent"]:
        scaled = (states.reshape(-1, states.shape[-1]) - self.centre) * self.scale
        if self._compress_beyond:  # unbounded: a good policy's speed can be ten standard deviations of a random one's
            scaled = self._compress_beyond * (scaled / self._compress_beyond).asinh()
        return self._finish_latents(self.network(scaled), states.shape[:-1])


class ImageEncoder(_Encoder):
    """Encodes stacked uint8 observations with any leading axes. `network` gets their frames as one batch of floats.

    Args:
        vector_encoder: Encodes the vectors that accompany the frames, if `spec` has any. The two outputs are added,
            which equals concatenating the two networks' features before one final linear layer.
    """

    def __init__(
        self,
        network: nn.Module,
        spec: EnvSpec,
        channels_last: bool,
        vector_encoder: StateEncoder | None,
        latent_norm: bool,
    ) -> None:
        super().__init__(network, latent_norm)
        self._spec, self._channels_last, self.vector_encoder = spec, channels_last, vector_encoder
        self.register_buffer("centre", self._convert_to_float(torch.zeros(1, *_get_network_input_shape(spec))))
        self.register_buffer("scale", torch.tensor(1 / 255))

    def centre_on(self, frame: Float[Tensor, "3 side side"]) -> None:
        """Subtract `frame` from the input and amplify the rest, so that a static background does not dominate."""
        self.centre.copy_(frame.repeat(self._spec.frame_count, 1, 1))
        self.scale.fill_(1 / 32)

    def forward(self, observations: Tensor) -> Float[Tensor, "*batch latent"]:
        frames = observations.reshape(-1, *observations.shape[-3:])
        if self.vector_encoder is None:
            latents = self._encode_frames(frames)
        else:
            planes = frames.unflatten(1, (self._spec.frame_count, -1))
            vectors = unpack_vectors(planes, self._spec.vector_size).flatten(1)
            latents = self._encode_frames(planes[:, :, :RGB_PLANES].flatten(1, 2)) + self.vector_encoder(vectors)
        return self._finish_latents(latents, observations.shape[:-3])

    def _encode_frames(self, frames: Tensor) -> Tensor:
        return self.network((self._convert_to_float(frames) - self.centre).mul_(self.scale))

    def _convert_to_float(self, frames: Tensor) -> Tensor:
        if self._channels_last:  # vmap supports no `memory_format`; reordering uint8 is faster than reordering floats
            return frames.permute(0, 2, 3, 1).contiguous().float().permute(0, 3, 1, 2)
        return frames.contiguous().float()


def unpack_vectors(observations: UInt8[Tensor, "*batch planes side side"], size: int) -> Float[Tensor, "*batch size"]:
    """Return the vectors whose little-endian float32 bytes fill the planes after the first three.

    The decoding is arithmetic, so that it needs no reinterpreting view under vmap or graph capture.
    """
    packed = observations[..., RGB_PLANES:, :, :].flatten(-3)[..., : 4 * size]
    byte0, byte1, byte2, byte3 = packed.unflatten(-1, (size, 4)).float().unbind(-1)
    exponent = 2 * (byte3 % 128) + (byte2 >= 128)
    significand = (exponent > 0) + byte2 % 128 / 2**7 + byte1 / 2**15 + byte0 / 2**23
    return (1 - 2 * (byte3 >= 128)) * significand * torch.exp2(exponent - 127)


def make_encoder(spec: EnvSpec, settings: AgentSettings) -> StateEncoder | ImageEncoder:
    """Return the encoder for `spec.frame_count` observations, concatenated along their first axis."""
    shape = _get_network_input_shape(spec)
    if settings.encoder:
        network = load_user_network("encoder", settings.encoder, (shape, settings.latent), shape, settings.latent)
    elif spec.is_pixels:
        network = make_image_network(shape[0], settings)
    else:
        network = _make_state_network(shape[0], settings)
    compress_beyond = settings.compress_beyond if settings.standardise_inputs else 0
    if not spec.is_pixels:
        return StateEncoder(network, shape[0], compress_beyond, settings.latent_norm)
    size = spec.frame_count * spec.vector_size
    vector_encoder = StateEncoder(_make_state_network(size, settings), size, compress_beyond) if size else None
    # Channels last is faster, but would break a `.view` in a user's network.
    return ImageEncoder(network, spec, not settings.encoder, vector_encoder, settings.latent_norm)


def _get_network_input_shape(spec: EnvSpec) -> tuple[int, ...]:
    return (spec.frame_count * (RGB_PLANES if spec.is_pixels else spec.shape[0]), *spec.shape[1:])


def _make_state_network(size: int, settings: AgentSettings) -> nn.Module:
    return build_mlp([size, settings.encoder_width, settings.latent], settings.activation)
