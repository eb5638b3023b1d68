"""Collect from a trained agent the arrays that the latent-state diagnostics need."""

from collections.abc import Callable
from contextlib import closing

import gymnasium
import numpy as np
import torch
from torch import Tensor

from deep.agent import Agent
from deep.envs import Episode, Rollout, collect_rollout, get_state_parts
from deep.noise import create_random_policy
from deep.stack_trainer import StackTrainer
from deep.tdmpc.world_model import build_model
from objectives import diagnostics
from objectives.table import COST, Objective
from objectives.verdicts import DiagnosticInputs

_RANDOM_EPISODE_COUNT = 3
_MAX_UNROLL = 10
_BRANCH_COUNT = 12
_MAX_BRANCH_STEP = 20


def encode_episode(agent: Agent, observations: np.ndarray) -> Tensor:
    """Return the latent state at each step of one episode."""
    stacks = (np.arange(len(observations))[:, None] + np.arange(1 - agent.spec.frame_count, 1)).clip(0)
    chunks = (observations[rows] for rows in np.array_split(stacks, 1 + len(stacks) // 128))
    return torch.cat([agent.model.encode(torch.as_tensor(x, device=agent.device).flatten(1, 2)) for x in chunks])


@torch.no_grad()
def collect_diagnostic_inputs(
    trainer: StackTrainer, run: int, evaluation: list[Rollout], consistency_curve: tuple[np.ndarray, np.ndarray] | None
) -> DiagnosticInputs:
    """Use the last evaluation's episodes and a few random ones, since a good policy visits few states.

    Without an environment there are only the held-out episodes of `evaluation`.
    """
    state = trainer.runs[run]
    agent, rng = state.agent, state.create_rng("diagnostics")
    agent.model.eval()
    rollouts, action_changes = evaluation, None
    parts = {"thumbnail" if agent.spec.is_pixels else "observation": np.arange(evaluation[0].states.shape[1])}
    if trainer.envs:
        with closing(trainer.envs.make_evaluation_env(run)) as env:
            policy = create_random_policy(agent.spec.action_size, [rng])
            seeds = rng.integers(2**32, size=_RANDOM_EPISODE_COUNT)
            rollouts = evaluation + [collect_rollout(env, policy, seed) for seed in seeds.tolist()]
            parts, action_changes = get_state_parts(env), _compare_branches(agent, env, rollouts, rng)
    paths = [encode_episode(agent, rollout.episode.observations) for rollout in rollouts]
    latents, states = _to_array(torch.cat(paths)), np.concatenate([rollout.states for rollout in rollouts])
    episodes = np.repeat(np.arange(len(rollouts)), [len(path) for path in paths])
    initial_model = build_model(agent.spec, agent.settings, Objective(COST), state.create_rng("weights"))
    initial_model.encoder.load_state_dict(dict(agent.model.encoder.named_buffers()), strict=False)
    untrained = Agent(initial_model.to(agent.device).eval(), agent.spec, agent.settings)
    initial_latents = torch.cat([encode_episode(untrained, rollout.episode.observations) for rollout in rollouts])
    first_name, first_part = next(iter(parts.items()))
    colour_index = int((states[:, first_part].std(0) > 0).argmax())

    def measure_parts(measure: Callable[..., float], encoded: np.ndarray) -> dict[str, float]:
        return {name: measure(encoded, states[:, part], episodes) for name, part in parts.items()}

    return DiagnosticInputs(
        latents=latents,
        states=states,
        probes=measure_parts(diagnostics.compute_probe_r2, latents),
        shares=measure_parts(diagnostics.compute_variance_share, latents),
        untrained_probes=measure_parts(diagnostics.compute_probe_r2, _to_array(initial_latents)),
        untrained_shares=measure_parts(diagnostics.compute_variance_share, _to_array(initial_latents)),
        colour=states[:, first_part[colour_index]],
        colour_name=f"{first_name}[{colour_index}]",
        initial_variance=float(initial_latents.var(0).sum()),
        action_changes=action_changes,
        steps=(
            _to_array(torch.cat([path[:-1] for path in paths])),
            _to_array(torch.cat([path[1:] for path in paths])),
        ),
        unrolls=_predict_unrolls(agent, rollouts, paths),
        consistency=consistency_curve,
    )


@torch.no_grad()
def reconstruct_frames(agent: Agent, episode: Episode, step_count: int) -> np.ndarray:
    """Return frames, and those decoded along an unroll from the first, at an episode's start and from its middle.

    Bytes, with the axes (window, frame or reconstruction, step, side, side, 3).
    """
    step_count, windows = min(step_count, len(episode.actions)), []
    last_start = len(episode.actions) - step_count
    agent.model.eval()
    for start in sorted({min(agent.spec.frame_count, last_start), last_start // 2}):
        unrolled = [encode_episode(agent, episode.observations[: start + 1])[-1:]]
        for action in torch.as_tensor(episode.actions[start : start + step_count], device=agent.device):
            unrolled.append(agent.model.step(unrolled[-1], action[None]))
        decoded = _to_array(agent.model.decode(torch.cat(unrolled))).reshape(-1, 3, *agent.spec.shape[1:])
        frames = episode.observations[start : start + step_count + 1, :3]
        windows.append([frames, np.round(255 * decoded).astype(np.uint8)])
    return np.moveaxis(np.array(windows), 3, -1)


def _to_array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _predict_unrolls(agent: Agent, rollouts: list[Rollout], paths: list[Tensor]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the predicted and the encoded latent states, for each length of unroll."""
    actions = [torch.as_tensor(rollout.episode.actions, device=agent.device) for rollout in rollouts]
    running, pairs = list(zip(paths, paths, actions, strict=True)), []
    for length in range(1, _MAX_UNROLL + 1):
        running = [
            (agent.model.step(z[:-1], taken[length - 1 :]), path, taken) for z, path, taken in running if len(z) > 1
        ]
        if sum(len(z) for z, _, _ in running) < 2:
            break
        predicted, encoded = zip(*((z, path[length:]) for z, path, _ in running), strict=True)
        pairs.append((_to_array(torch.cat(predicted)), _to_array(torch.cat(encoded))))
    return pairs


def _compare_branches(
    agent: Agent, env: gymnasium.Env, rollouts: list[Rollout], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """Reach a state again by replaying its seed and actions, and take another action from it.

    Returns the encoded and the predicted change of the next latent state, or None if the environment does not repeat.
    """
    encoded, predicted = [], []
    for branch in range(_BRANCH_COUNT):
        rollout = rollouts[branch % len(rollouts)]
        episode = rollout.episode
        t = int(rng.integers(min(len(episode.actions), _MAX_BRANCH_STEP)))
        info = env.reset(seed=rollout.seed)[1]
        for action in episode.actions[:t]:
            _, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                return None
        if not np.allclose(info["state"], rollout.states[t], rtol=1e-4, atol=1e-5):
            return None
        other_action = rng.uniform(-1, 1, agent.spec.action_size).astype(np.float32)
        z, next_z = encode_episode(agent, episode.observations[: t + 2])[-2:]
        other_observations = np.concatenate([episode.observations[: t + 1], env.step(other_action)[0][None]])
        both_actions = torch.as_tensor(np.stack([episode.actions[t], other_action]), device=agent.device)
        encoded.append(encode_episode(agent, other_observations)[-1] - next_z)
        predicted.append(agent.model.step(z.expand(2, -1), both_actions).diff(dim=0)[0])
    return _to_array(torch.stack(encoded)), _to_array(torch.stack(predicted))
