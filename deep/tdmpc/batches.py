"""From sampled windows to the `Batch` that the objectives score: image shifts, TD targets, hidden actions."""

import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor
from torch.nn import functional

from deep.data.source import Windows
from deep.envs import EnvSpec
from deep.envs.spec import RGB_PLANES
from deep.noise import DrawNormal, draw_uniform
from deep.settings import AgentSettings
from deep.tdmpc.interface import ControlModel, reduce_twin_values, sample_policy
from objectives.model import Batch


def compute_td_targets(
    rewards: Float[Tensor, "time batch"],
    ends: Float[Tensor, "time batch"],
    next_values: Float[Tensor, "time batch"],
    mask: Bool[Tensor, "time batch"],
    settings: AgentSettings,
) -> Float[Tensor, "time batch"]:
    """G = r + γ ((1 − λ) V(z') + λ G'), with V(z') alone where the window or the episode has no further step.

    Termination cuts the sum off; a time limit does not.
    """
    discounts = settings.discount * (1 - ends)
    targets = torch.addcmul(rewards, discounts, next_values)
    if not settings.td_lambda:
        return targets
    traces = settings.td_lambda * discounts[:-1] * mask[1:]
    for i in reversed(range(len(traces))):
        targets[i].addcmul_(traces[i], targets[i + 1] - next_values[i])
    return targets


def shift_images(
    images: UInt8[Tensor, "time batch planes side side"], max_shift: int, draw_normal: DrawNormal
) -> UInt8[Tensor, "time batch planes side side"]:
    """Move each stack of frames by up to `max_shift` whole pixels each way, repeating its border."""
    flat, side = images.flatten(0, 1), images.shape[-1]
    crops = functional.pad(flat, [max_shift] * 4, mode="replicate").unfold(2, side, 1).unfold(3, side, 1)
    rows, columns = (draw_uniform(draw_normal, (2, len(flat))) * (2 * max_shift + 1)).long()
    return crops[torch.arange(len(flat), device=images.device), :, rows, columns].view(images.shape)


def hide_actions(later_inputs: Float[Tensor, "H batch size"], spec: EnvSpec) -> Float[Tensor, "H batch size"]:
    """Zero the newest j actions that the state j steps into a window shows."""
    if not spec.past_actions:
        return later_inputs
    horizon, _, size = later_inputs.shape
    hidden = [spec.past_actions[-j * len(spec.action_low) :] for j in range(1, horizon + 1)]
    is_shown = [[[index not in indices for index in range(size)]] for indices in hidden]
    return later_inputs * torch.tensor(is_shown, device=later_inputs.device)


def count_batch_noise(spec: EnvSpec, settings: AgentSettings) -> int:
    """Return how many numbers `prepare_batch` draws at most."""
    return settings.batch * (settings.unroll * spec.action_size + 2 * (settings.unroll + 1))


@torch.no_grad()
def prepare_batch(
    windows: Windows, model: ControlModel, spec: EnvSpec, settings: AgentSettings, draw_normal: DrawNormal
) -> Batch:
    inputs, newest = windows.observations.flatten(2, 3), windows.observations[:, :, -1].flatten(2)
    if spec.is_pixels:
        inputs, observations = shift_images(inputs, settings.shift, draw_normal), newest[..., : spec.target_size] / 255
        if spec.vector_size:  # its planes are no image
            inputs.view(windows.observations.shape)[:, :, :, RGB_PLANES:] = windows.observations[:, :, :, RGB_PLANES:]
    else:
        if spec.newest:
            newest = newest.index_select(-1, torch.tensor(spec.newest, device=inputs.device))
        observations = model.scale_targets(newest)
    rewards, next_z = model.scale_rewards(windows.rewards), model.encode(inputs[1:])
    twin_values = model.predict_target_values(next_z, sample_policy(model, next_z, settings, draw_normal))
    next_values = reduce_twin_values(twin_values, settings)
    return Batch(
        inputs=inputs,
        observations=observations,
        actions=windows.actions,
        costs=rewards,
        step_costs=-rewards,
        discount=settings.discount,
        value_targets=compute_td_targets(rewards, windows.ends, next_values, windows.mask[1:], settings),
        inverse_inputs=hide_actions(inputs[1:], spec),
        start=torch.zeros(1, dtype=torch.long, device=inputs.device),
        mask=windows.mask,
        weights=windows.weights,
        ends=windows.ends if spec.can_terminate else None,
    )
