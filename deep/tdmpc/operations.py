"""The floating-point operations that the plain algorithm needs, counted from the layer sizes."""

from dataclasses import dataclass
from itertools import pairwise

from deep.settings import AgentSettings

COUNTED = ("cost", "consistency", "recon")


@dataclass(frozen=True)
class Operations:
    plan: int
    update: int


def _weights(*sizes: int) -> int:
    return sum(inputs * outputs for inputs, outputs in pairwise(sizes))


def count_operations(
    settings: AgentSettings, observation: int, action: int, objective: str = "consistency"
) -> Operations:
    """For one of `COUNTED`, from states. Matrix products only: 2 per weight and row for a forward pass, as many
    for the gradient of the inputs, and as many for that of the weights.
    """
    latent, width, H = settings.latent, settings.width, settings.unroll
    encoder, policy = _weights(observation, settings.encoder_width, latent), _weights(latent, width, width, action)
    dynamics, reward = (_weights(latent + action, width, width, outputs) for outputs in (latent, 1))
    twin_q, guided = 2 * reward, int(settings.policy_share * settings.plan_samples)

    sequence = settings.plan_horizon * (dynamics + reward) + policy + twin_q
    sampling = settings.iterations * (settings.plan_samples + guided) * sequence
    plan = encoder + guided * settings.plan_horizon * (policy + dynamics) + sampling

    model = 3 * encoder - observation * settings.encoder_width + 3 * H * (dynamics + reward + twin_q)
    model += 3 * (H + 1) * encoder if objective == "recon" else 0  # the decoder mirrors the encoder
    targets = H * ((1 if objective == "cost" else 2) * encoder + policy + twin_q)
    improvement = min(settings.policy_steps or H + 1, H + 1) * (3 * policy - latent * width + 2 * twin_q)
    return Operations(2 * plan, 2 * settings.batch * (model + targets + improvement))
