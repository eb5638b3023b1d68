"""Evaluate an agent without an environment, by its predictions on episodes that it was not trained on."""

from collections import defaultdict

import numpy as np
import torch

from deep.agent import Agent
from deep.diagnostics import encode_episode
from deep.envs import EnvSpec, Episode, Rollout
from deep.envs.images import compute_thumbnail
from deep.envs.spec import RGB_PLANES

PREDICTION_STEPS = 5
"""Decisions of each open-loop prediction. It is fixed, so that errors are comparable across settings."""


def convert_to_rollout(episode: Episode, spec: EnvSpec) -> Rollout:
    """A dataset has no true state, so probes regress on the observation, or on a thumbnail of the image."""
    states = episode.observations
    if spec.is_pixels:
        states = np.stack([compute_thumbnail(np.moveaxis(planes[:RGB_PLANES], 0, -1)) for planes in states])
    return Rollout(episode, 0, states, float(episode.rewards.sum()))


@torch.no_grad()
def measure_prediction_errors(agent: Agent, episodes: list[Episode], decodes: bool) -> dict[str, float]:
    """Unroll the dynamics from every state, with the recorded actions, for 1 to `PREDICTION_STEPS` decisions.

    Each error is a root mean square over all those predictions, relative to that of predicting the held-out mean.

    Args:
        decodes: Whether the decoder was trained, so that there is an `observation_error`.
    """
    model, spec = agent.model.eval(), agent.spec
    sums: dict[str, _ErrorSums] = defaultdict(_ErrorSums)
    for episode in episodes:
        path = predicted = encode_episode(agent, episode.observations)
        actions, rewards = (torch.as_tensor(x, device=agent.device) for x in (episode.actions, episode.rewards))
        targets = torch.as_tensor(episode.observations, device=agent.device).flatten(1)
        if spec.is_pixels:
            targets = targets[:, : spec.target_size] / 255
        else:
            targets = model.scale_targets(targets[:, list(spec.newest)] if spec.newest else targets)
        for offset in range(min(PREDICTION_STEPS, len(actions))):
            z, taken = predicted[:-1], actions[offset:]
            predicted = model.step(z, taken)
            sums["reward_error"].add(model.cost(z, taken)[:, None], model.scale_rewards(rewards[offset:, None]))
            sums["latent_error"].add(predicted, path[offset + 1 :])
            if decodes:
                sums["observation_error"].add(model.decode(predicted).flatten(1), targets[offset + 1 :])
    return {name: entry.compute_relative_error() for name, entry in sums.items()}


class _ErrorSums:
    def __init__(self) -> None:
        self._count, self._squared_error, self._squared_target = 0, 0.0, 0.0
        self._origin = self._target = torch.zeros(())

    def add(self, predictions: torch.Tensor, targets: torch.Tensor) -> None:
        if not self._count:  # moments around the first target are exactly 0 for a constant one
            self._origin = targets[0].double()
        deviations = targets.double() - self._origin
        self._count += len(targets)
        self._squared_error += float((predictions - targets).double().square().sum())
        self._squared_target += float(deviations.square().sum())
        self._target = deviations.sum(0) + self._target

    def compute_relative_error(self) -> float:
        """Where the target is constant, the error is absolute."""
        spread = self._squared_target - float(self._target.square().sum()) / self._count
        return (self._squared_error / (spread if spread > 0 else self._count)) ** 0.5
