"""Model predictive path integral control (MPPI) in latent space, for a stack of runs with several episodes each."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from deep.envs import EnvSpec
from deep.noise import DrawNormal, NoiseSource, draw_uniform, read_noise
from deep.settings import AgentSettings
from deep.tdmpc.interface import ControlModel, sample_policy
from objectives.support.graph_capture import CapturedFunction, select_substitutes


@dataclass(frozen=True)
class Plan:
    action: Float[Tensor, "episode action"]
    mean: Float[Tensor, "horizon episode action"]
    """Where the next plan starts from."""
    first_returns: Float[Tensor, "episode sample"]
    """Predicted in the first iteration. Unlike the others, they do not depend on how near-ties among elites fall."""


class Planner:
    """Holds what plans carry from one decision to the next. Call `reset` at the start of the episodes."""

    def __init__(self, spec: EnvSpec, device: torch.device, accelerate: bool = True) -> None:
        self._spec, self._device = spec, device
        self.captured_plan = CapturedFunction(
            _encode_and_plan, device, accelerate, select_substitutes(), discontinuous_outputs=("action", "mean")
        )
        self.reset([0])

    def reset(self, seeds: Sequence[int]) -> None:
        """Forget the last plan and the last frames. There is one seed for each run."""
        self._seeds, self._noise = list(seeds), NoiseSource(seeds, self._device)
        self._mean = torch.empty(0)
        self._frames: deque[np.ndarray] = deque(maxlen=self._spec.frame_count)

    def choose_actions(
        self,
        models: Sequence[ControlModel],
        settings: AgentSettings,
        observations: Shaped[np.ndarray, "run episode ..."],
        decision_count: int,
        explore: bool = False,
    ) -> Float[np.ndarray, "run episode action"]:
        """Return actions in [-1, 1]. `decision_count`, the decisions of training so far, sets the schedules."""
        self._frames.extend([observations.copy()] * (1 if self._frames else self._spec.frame_count))
        horizon, min_std = get_schedule(settings, decision_count)
        run_count, episode_count = observations.shape[:2]
        if self._mean.shape != (shape := (run_count, horizon, episode_count, self._spec.action_size)):
            self._mean = torch.zeros(shape, device=self._device)
        self._seeds = [seed + 1 for seed in self._seeds]
        outputs = self.captured_plan(
            models,
            [settings] * run_count,
            [explore] * run_count,
            torch.from_numpy(np.concatenate(self._frames, axis=2)),
            self._mean,
            torch.full((run_count,), min_std, device=self._device),
            self._noise.draw(count_plan_noise(shape[1:], settings)),
            seeds=self._seeds,
        )
        self._mean = outputs["mean"]
        return outputs["action"].cpu().numpy()


def get_schedule(settings: AgentSettings, decision_count: int) -> tuple[int, float]:
    """Return the planning horizon and the minimum standard deviation after `decision_count` decisions of training."""

    def get_progress(duration: int) -> float:
        return min(1.0, decision_count / duration) if duration else 1.0

    horizon = int(1 + (settings.plan_horizon - 1) * get_progress(settings.horizon_decisions))
    decrease = (settings.first_floor - settings.last_floor) * get_progress(settings.floor_decisions)
    return horizon, settings.first_floor - decrease


def predict_returns(
    model: ControlModel,
    z: Float[Tensor, "episode sample latent"],
    actions: Float[Tensor, "horizon episode sample action"],
    settings: AgentSettings,
    draw_normal: DrawNormal,
) -> Float[Tensor, "episode sample"]:
    """Σ γ^i r_i + γ^H min Q, each term weighted by the probability that the episode is still running."""
    states = [z]
    for action in actions:
        states.append(model.step(states[-1], action))
    visited, last = torch.stack(states[:-1]), states[-1]
    rewards, continuation = model.cost(visited, actions), model.predict_continuation(visited, actions)
    total = model.values(last, sample_policy(model, last, settings, draw_normal)).amin(0)
    for i in reversed(range(len(actions))):
        future = total if continuation is None else continuation[i] * total
        total = torch.add(rewards[i], future, alpha=settings.discount)
    return total


def count_plan_noise(mean_shape: tuple[int, ...], settings: AgentSettings) -> int:
    """Return how many numbers `plan` draws at most."""
    horizon, episode_count, action_size = mean_shape
    policy_count = _count_policy_samples(settings)
    per_iteration = (horizon + 1) * settings.plan_samples + policy_count
    action_count = horizon * policy_count + settings.iterations * per_iteration + 1
    return episode_count * (action_count * action_size + settings.elites)


@torch.no_grad()
def plan(
    model: ControlModel,
    z: Float[Tensor, "episode latent"],
    last_mean: Float[Tensor, "horizon episode action"],
    min_std: Float[Tensor, ""],
    explore: bool,
    settings: AgentSettings,
    draw_normal: DrawNormal,
) -> Plan:
    """Refit a Gaussian over action sequences to the elites, weighted by exp(τ(G − G_max))."""
    horizon, episode_count, action_size = last_mean.shape
    policy_count = _count_policy_samples(settings)
    actions = z.new_empty(horizon, episode_count, policy_count + settings.plan_samples, action_size)
    state = z[:, None].expand(-1, policy_count, -1)
    for i in range(horizon if policy_count else 0):
        if i:
            state = model.step(state, actions[i - 1, :, :policy_count])
        actions[i, :, :policy_count] = sample_policy(model, state, settings, draw_normal)

    starts = z[:, None].expand(-1, actions.shape[2], -1)
    mean = torch.cat([last_mean[1:], torch.zeros_like(last_mean[:1])])[:, :, None]
    std = torch.full_like(mean, settings.initial_deviation)
    predicted_returns = []
    for _ in range(settings.iterations):
        noise = draw_normal((horizon, episode_count, settings.plan_samples, action_size))
        actions[:, :, policy_count:] = torch.addcmul(mean, std, noise).clamp_(-1, 1)
        predicted_returns.append(predict_returns(model, starts, actions, settings, draw_normal))
        returns, elite_indices = predicted_returns[-1].topk(settings.elites)
        elites = actions.gather(2, elite_indices[None, :, :, None].expand(horizon, -1, -1, action_size))
        weights = (settings.temperature * returns).softmax(-1)[:, :, None]
        elite_mean = (weights * elites).sum(2, keepdim=True)
        std = (weights * (elites - elite_mean).square()).sum(2, keepdim=True).sqrt_()
        std = torch.maximum(std.clamp_(max=settings.initial_deviation), min_std)
        mean = elite_mean.lerp_(mean, settings.momentum)

    if settings.mean_action and not explore:
        return Plan(mean[0, :, 0], mean[:, :, 0], predicted_returns[0])
    # The largest of weight / Exp(1) is a draw by weight, and unlike multinomial it needs no check on the host.
    chosen = (weights / -draw_uniform(draw_normal, weights.shape).log()).argmax(1, keepdim=True)
    action = elites[0].gather(1, chosen.expand(-1, -1, action_size))[:, 0]
    if explore:
        action = torch.addcmul(action, std[0, :, 0], draw_normal(action.shape)).clamp_(-1, 1)
    return Plan(action, mean[:, :, 0], predicted_returns[0])


def _count_policy_samples(settings: AgentSettings) -> int:
    return int(settings.policy_share * settings.plan_samples)


@torch.no_grad()
def _encode_and_plan(
    model: ControlModel,
    settings: AgentSettings,
    explore: bool,
    observations: Tensor,
    last_mean: Tensor,
    min_std: Tensor,
    noise: Tensor,
) -> dict[str, Tensor]:
    return vars(plan(model, model.encode(observations), last_mean, min_std, explore, settings, read_noise(noise)))
