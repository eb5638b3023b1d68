"""The encoder reads the vector beside an image, and leaves a user's frozen layers unchanged."""

from copy import deepcopy

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from deep.envs import EnvSpec, convert_observation
from deep.settings import AgentSettings
from deep.tdmpc.encoders import make_encoder, unpack_vectors
from objectives.randomness import seeded_globals

ACTIONS = {"action_low": (-1.0,), "action_high": (1.0,), "action_shape": (1,), "can_terminate": False}
IMAGE_AND_VECTOR = EnvSpec((4, 40, 40), **ACTIONS, entries=("image", "vector"), vector_size=5)


def pack_observation(brightness, vector):
    observation = {"image": np.full((40, 40, 3), brightness, np.uint8), "vector": np.float32(vector)}
    return torch.from_numpy(convert_observation(observation, IMAGE_AND_VECTOR))


@given(
    arrays(np.float32, 5, elements=st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False))
)
def test_a_packed_vector_is_recovered_exactly(vector):
    assert np.array_equal(unpack_vectors(pack_observation(0, vector), 5), vector)


def test_the_latent_state_depends_on_the_image_and_on_the_vector_of_every_frame():
    with seeded_globals(np.random.default_rng(0)):
        encoder = make_encoder(IMAGE_AND_VECTOR, AgentSettings(obs="pixels", image_size=40))
    base, brighter, moved = pack_observation(0, [0] * 5), pack_observation(200, [0] * 5), pack_observation(0, [1] * 5)
    stacks = [[base] * 3, [base, base, brighter], [base, base, moved], [moved, base, base]]
    inputs = torch.stack([torch.cat(frames) for frames in stacks])
    latents = encoder(inputs)
    assert encoder.network[0].in_channels == 9
    assert torch.pdist(latents).min() > 1e-3
    assert torch.allclose(torch.vmap(encoder)(inputs[:, None])[:, 0], latents, atol=1e-5)


def test_frozen_layers_and_those_in_evaluation_mode_keep_their_statistics():
    settings = AgentSettings(encoder="own_encoders:with_each_kind_of_batch_norm")
    encoder = deepcopy(make_encoder(EnvSpec((3,), **ACTIONS), settings)).eval().train()
    encoder(torch.arange(12.0).view(4, 3))
    assert [bool(layer.running_mean.any()) for layer in encoder.network[:3]] == [False, False, True]
