"""Evaluate the agent on synthetic windows and a task on fixed actions, as numbers that another processor reproduces.

Losses and updates use no policy noise and no image shift, so they do not depend on the order of random draws.
"""

import sys
import warnings
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from deep.data.source import Windows
from deep.envs import EnvSpec, Task, get_env_spec, make_env
from deep.noise import DrawNormal, NoiseSource
from deep.settings import AgentSettings, check_run
from deep.tdmpc.batches import prepare_batch
from deep.tdmpc.learner import Learner, LearnerState
from deep.tdmpc.planner import Planner, get_schedule, plan, predict_returns
from deep.tdmpc.world_model import WorldModel, build_model
from objectives.model import Batch
from objectives.probe import compute_norm, measure_losses, perturb_weights
from objectives.randomness import seeded_globals
from objectives.settings import LossSettings
from objectives.support.errors import StackingError
from objectives.support.graph_capture import GraphCaptureWarning
from objectives.support.signed_sums import compute_signed_sums
from objectives.table import COST, Objective
from objectives.trial import Finding, try_objective

_STATE_SIZE, _ACTION_SIZE = 17, 6
"""The sizes of cheetah-run."""
_MAX_PIXEL_BATCH = 24
_UPDATE_COUNT = 6
"""The moving average first differs from the trained weights at update 6."""
_CAPTURE_CALL_COUNT = 22
"""Graph capture gives up on a Python value after it has changed 20 times."""
_DECISION_COUNT = 8
_CPU = torch.device("cpu")


@dataclass
class _FixedSource:
    """A `DataSource` that returns the same windows every time, and stores their last priorities."""

    windows: Windows
    priorities: Tensor

    def count_noise(self, batch_size: int) -> int:
        return 0

    def sample(self, batch_size: int, horizon: int, draw_normal: DrawNormal) -> Windows:
        return self.windows

    def update_priorities(self, rows: Tensor, priorities: Tensor) -> None:
        self.priorities.copy_(priorities)


def probe_agent(objective: Objective, settings: LossSettings, spec: EnvSpec | None = None) -> dict[str, float]:
    """Return the losses and gradient norms of `objectives.probe.measure_losses`, computed on the CPU.

    Args:
        settings: They may be an `AgentSettings`.
        spec: The task's, for losses that assume its sizes.
    """
    settings = _remove_noise(AgentSettings.among(vars(settings)))
    spec = spec or _create_spec(settings)
    with seeded_globals(np.random.default_rng(0)):
        model = _build_perturbed_model(objective, settings, spec)
        return measure_losses(objective, model, _create_batch(model, spec, settings), settings)


def try_on_agent(objective: Objective, settings: LossSettings, spec: EnvSpec | None = None) -> list[Finding]:
    """Return the findings of `objectives.trial.try_objective`. The arguments are those of `probe_agent`."""
    settings = AgentSettings.among(vars(settings))
    check_run(objective, settings, steps=sys.maxsize)
    spec = spec or _create_spec(settings)

    def build() -> tuple[WorldModel, Batch]:
        model = _build_model(objective, settings, spec)
        return model, _create_batch(model, spec, settings)

    return try_objective(objective, build, settings)


def find_capture_obstacle(objective: Objective, settings: AgentSettings, run_count: int) -> str | None:
    """Return why plans or updates of `run_count` stacked runs cannot be replayed from a graph on the CPU, or None."""
    spec, seeds = _create_spec(settings), range(run_count)
    states = [LearnerState(_build_perturbed_model(objective, settings, spec), objective, settings) for _ in seeds]
    sources = [_FixedSource(_create_windows(spec, settings), torch.zeros(settings.batch)) for _ in seeds]
    observations = np.stack([sources[0].windows.observations[0, :1, 0]] * run_count)
    learner, planner, noise = Learner(spec, _CPU), Planner(spec, _CPU), NoiseSource(seeds, _CPU)
    planner.reset(seeds)
    try:
        with warnings.catch_warnings(action="error", category=GraphCaptureWarning):
            for _ in range(_CAPTURE_CALL_COUNT if run_count == 1 else 2):
                learner.update(states, sources, noise, seeds)
                planner.choose_actions([state.model.eval() for state in states], settings, observations, 0)
    except (GraphCaptureWarning, StackingError) as obstacle:
        return str(obstacle)
    return None


def probe_updates(objective: Objective, settings: AgentSettings, spec: EnvSpec | None = None) -> dict[str, float]:
    """Return the metrics of the last of a few updates on one batch, and the norm of each network's change.

    With `settings.transfer_at`, the transfer precedes the updates. All activations are smooth here: where rounding
    switches a ReLU on, Adam turns the tiny gradient into a full step.
    """
    settings = replace(_remove_noise(settings), activation="elu", sharp_heads=False)
    spec = spec or _create_spec(settings)
    model = _build_perturbed_model(objective, settings, spec)
    initial_model, source = deepcopy(model), _FixedSource(_create_windows(spec, settings), torch.zeros(settings.batch))
    state, learner = LearnerState(model, objective, settings), Learner(spec, _CPU, accelerate=False)
    if settings.transfer_at:
        state.start_transfer()
    for seed in range(_UPDATE_COUNT):
        metrics = learner.update([state], [source], NoiseSource([seed], _CPU), [seed])
    values = {f"update/{name}": metric.item() for name, metric in metrics.items()}
    values["update/priorities"] = compute_norm([source.priorities])
    values["change/average"] = _compute_distance(state.average, initial_model)
    for name, network in model.named_children():
        values[f"change/{name}"] = _compute_distance(network, initial_model.get_submodule(name))
    return values


@torch.no_grad()
def probe_planner(settings: AgentSettings, spec: EnvSpec | None = None) -> dict[str, float]:
    """Return summaries of a warm-started plan's mean, its predicted return, and the action that one elite gives."""
    spec = spec or _create_spec(settings)
    model = _build_perturbed_model(Objective(COST), settings, spec).eval()
    z = model.encode(_create_windows(spec, settings).observations[0, :1].flatten(1, 2))
    horizon, min_std = get_schedule(settings, settings.floor_decisions // 2)
    mean = torch.zeros(horizon, 1, spec.action_size)
    for seed, elite_count in enumerate((settings.elites, settings.elites, 1)):
        last_mean, plan_settings = mean, replace(settings, elites=elite_count)
        result = plan(model, z, mean, torch.tensor(min_std), False, plan_settings, _create_noise(seed))
        mean = result.mean
    returns = predict_returns(model, z[None], last_mean[:, None], _remove_noise(settings), _create_noise(0))
    arrays = {"plan/mean": last_mean, "plan/return": returns, "plan/action": result.action}
    return {key: value for name, array in arrays.items() for key, value in _summarise(name, array.numpy()).items()}


def probe_task(task: Task, settings: AgentSettings) -> tuple[EnvSpec, dict[str, float]]:
    """Return the spec of the task under its modifiers, and summaries of a few decisions with fixed actions."""
    with closing(make_env(task, settings, training=False)) as env:
        spec, observations, rewards = get_env_spec(env), [env.reset(seed=0)[0]], []
        for action in np.random.default_rng(0).uniform(-1, 1, (_DECISION_COUNT, spec.action_size)).astype(np.float32):
            observation, reward, *_ = env.step(action)
            observations.append(observation)
            rewards.append(float(reward))
    return spec, _summarise("task/observations", observations) | _summarise("task/rewards", rewards)


def _remove_noise(settings: AgentSettings) -> AgentSettings:
    batch = min(settings.batch, _MAX_PIXEL_BATCH) if settings.obs == "pixels" else settings.batch
    return replace(settings, policy_noise=0.0, shift=0, batch=batch)


def _create_spec(settings: AgentSettings) -> EnvSpec:
    shape = (3, settings.image_size, settings.image_size) if settings.obs == "pixels" else (_STATE_SIZE,)
    return EnvSpec(shape, (-1.0,) * _ACTION_SIZE, (1.0,) * _ACTION_SIZE, (_ACTION_SIZE,), can_terminate=True)


def _build_model(objective: Objective, settings: AgentSettings, spec: EnvSpec) -> WorldModel:
    return build_model(spec, settings, objective, np.random.default_rng(0))


def _build_perturbed_model(objective: Objective, settings: AgentSettings, spec: EnvSpec) -> WorldModel:
    model = _build_model(objective, settings, spec)
    model.fit_units(_create_windows(spec, settings).observations[0, :, 0].numpy(), spec, settings)
    perturb_weights(model)
    return model


def _create_batch(model: WorldModel, spec: EnvSpec, settings: AgentSettings) -> Batch:
    return prepare_batch(_create_windows(spec, settings), model, spec, settings, _create_noise(0))


def _create_noise(seed: int) -> DrawNormal:
    generator = torch.Generator().manual_seed(seed)
    return lambda shape: torch.randn(shape, generator=generator)


def _create_windows(spec: EnvSpec, settings: AgentSettings) -> Windows:
    """The first window's episode ends after one step, and the window then repeats its last observation."""
    H, batch, rng = settings.unroll, settings.batch, np.random.default_rng(0)
    shape = (H + 1, batch, spec.frame_count, *spec.shape)
    observations = rng.integers(256, size=shape, dtype=np.uint8) if spec.is_pixels else rng.standard_normal(shape, "f")
    ends, mask = np.zeros((H, batch), np.float32), np.ones((H + 1, batch), bool)
    observations[2:, 0], ends[0, 0], mask[2:, 0] = observations[1, 0], spec.can_terminate, False
    arrays = {
        "rows": np.arange(batch),
        "observations": observations,
        "actions": rng.uniform(-1, 1, (H, batch, spec.action_size)).astype(np.float32),
        "rewards": rng.random((H, batch), np.float32),
        "ends": ends,
        "mask": mask,
        "weights": np.linspace(0.5, 1, batch, dtype=np.float32),
    }
    return Windows(**{name: torch.as_tensor(array) for name, array in arrays.items()})


def _compute_distance(first: torch.nn.Module, second: torch.nn.Module) -> float:
    return compute_norm(a - b for a, b in zip(first.parameters(), second.parameters(), strict=True))


def _summarise(name: str, array: ArrayLike) -> dict[str, float]:
    positive, negative = compute_signed_sums(np.ravel(array).astype(float))
    return {f"{name}/positive": positive, f"{name}/negative": negative}
