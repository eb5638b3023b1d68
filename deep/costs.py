"""What a run will cost in memory, disk and time, found before it starts."""

import math
import time
import zipfile
import zlib
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from deep.data.dataset import Dataset
from deep.data.replay import get_row_bytes
from deep.envs import EnvPool, EnvSpec, Task, collect_rollout
from deep.noise import NoiseSource, create_random_policy
from deep.settings import AgentSettings
from deep.training import Trainer
from objectives.support.errors import InputError
from objectives.support.graph_capture import MAX_CPU_TRACE_BYTES
from objectives.table import Objective

_FIXED_SECONDS = 3
"""About what a run takes to set up, to capture its graphs, and to diagnose its latent state at the end."""
_WARM_UP_CALLS = 3


def check_task(task: Task, settings: AgentSettings) -> tuple[EnvSpec, int | None, int]:
    """Make the environment and reset it, rendering if it must, so that what cannot work is refused now.

    Returns its spec, the steps of every episode if that number is fixed, and the bytes of one observation on disk.
    """
    with closing(EnvPool(task, settings, run_count=1)) as envs, closing(envs.make_evaluation_env(0)) as env:
        observation, spec = env.reset(seed=0)[0], envs.spec
    if (row_count := math.ceil(envs.step_limit / settings.action_repeat) + 1) > settings.replay_capacity:
        raise InputError(f"One episode of this task needs `replay_capacity` {row_count} or more.")
    stored_bytes = len(zlib.compress(observation.tobytes())) if spec.is_pixels else observation.nbytes
    return spec, envs.episode_steps, stored_bytes


def estimate_bytes(spec: EnvSpec, stored_bytes: int, settings: AgentSettings, steps: int) -> tuple[float, float]:
    """Return one run's memory and disk."""
    row_count = 1.25 * steps / settings.action_repeat
    weights = 4 * (12 * settings.width**2 + 3 * settings.encoder_width * spec.shape[0])
    per_sample = 15 * math.prod(spec.shape) if spec.is_pixels else 30 * settings.width
    activations = 4 * (settings.unroll + 1) * settings.batch * per_sample
    planning = 16 * settings.eval_episodes * settings.plan_samples * settings.plan_horizon * settings.width
    evaluation_rows = 3 * (settings.eval_episodes + 3) * settings.episode_limit / settings.action_repeat
    trace = min(MAX_CPU_TRACE_BYTES, 2 * settings.iterations * planning)
    replay = (min(row_count, settings.replay_capacity) + evaluation_rows) * get_row_bytes(spec)
    memory = replay + 6 * weights + activations + planning + trace
    return memory, row_count * (stored_bytes + 4 * spec.action_size + 400) + 6 * weights


def estimate_dataset_bytes(dataset: Dataset, spec: EnvSpec) -> tuple[float, float]:
    """Return the memory of one run's priorities, with a checkpoint's copies of them, and that which a stack shares."""
    loading_bytes = 0
    if dataset.path.is_file():  # an NPZ file is read whole, and a Minari dataset by episode
        with zipfile.ZipFile(dataset.path) as archive:
            loading_bytes = sum(member.file_size for member in archive.infolist())
    return 32 * dataset.row_count, dataset.row_count * get_row_bytes(spec) + loading_bytes


class Decision:
    """A stack's plan and update as training makes them, on a short random episode, for timing. Close it after use."""

    def __init__(
        self,
        task: Task,
        objective: Objective,
        settings: AgentSettings,
        run_count: int = 1,
        device: str = "cpu",
        accelerate: bool = True,
        episode_decisions: int = 50,
    ) -> None:
        settings = replace(settings, eval_episodes=1, random_decisions=1, pretrain_steps=0, transfer_at=0)
        steps, self._seeds = episode_decisions * settings.action_repeat, range(run_count)
        self.trainer = trainer = Trainer(task, objective, settings, steps, self._seeds, device, accelerate)
        policy = create_random_policy(trainer.spec.action_size, [np.random.default_rng(0)])
        with closing(trainer.envs.make_evaluation_env(0)) as env:
            env.reset(seed=0)
            started = time.perf_counter()
            episode = collect_rollout(env, policy, 0, steps).episode
        self.env_seconds = (time.perf_counter() - started) / len(episode.actions)
        for run in trainer.runs:
            run.replay.add(episode)
        self._observations = np.stack([episode.observations[:1]] * run_count)
        self._noise = NoiseSource(self._seeds, trainer.device)
        trainer.planner.reset(self._seeds)

    def plan(self) -> None:
        trainer = self.trainer
        models = [run.agent.model.eval() if run.agent.model.training else run.agent.model for run in trainer.runs]
        trainer.planner.choose_actions(models, trainer.settings, self._observations, 10**9, explore=True)

    def update(self) -> None:
        runs = self.trainer.runs
        self.trainer.learner.update(
            [run.learner for run in runs], [run.replay for run in runs], self._noise, self._seeds
        )

    def measure_seconds(self, action: Callable[[], object], budget_seconds: float = 0.3) -> float:
        """Return the mean time of `action` for each run."""
        return measure_seconds(action, budget_seconds, self.trainer.device) / len(self._seeds)

    def close(self) -> None:
        self.trainer.close()


def measure_seconds(
    action: Callable[[], object], budget_seconds: float = 0.3, device: torch.device | None = None
) -> float:
    """Return the mean time of `action`, repeated for about `budget_seconds` after the calls that capture its graph.

    On a CPU that is processor time, which other programs inflate less.
    """

    def read_clock() -> float:
        if device is None or device.type == "cpu":
            return time.process_time()
        torch.cuda.synchronize(device)
        return time.perf_counter()

    for _ in range(_WARM_UP_CALLS):
        action()
    times: list[float] = []
    while sum(times) < budget_seconds:
        started = read_clock()
        action()
        times.append(read_clock() - started)
    return float(np.mean(times))


def estimate_seconds(
    task: Task,
    objective: Objective,
    settings: AgentSettings,
    steps: int,
    device: str,
    run_count: int = 1,
    offline: bool = False,
) -> float:
    """Return the time of each run in a stack of `run_count` on one thread, from a few real steps, plans and updates.

    With `offline`, `steps` counts updates on a dataset.
    """
    batch = min(settings.batch, 32) if settings.obs == "pixels" else settings.batch  # its time is in proportion
    timed_settings = replace(settings, batch=batch, target_every=10**9, average_rate=1.0)
    with (
        threadpool_limits(1),
        closing(Decision(task, objective, timed_settings, run_count, device, True, 10)) as decision,
    ):
        plan_seconds, update_seconds = map(decision.measure_seconds, (decision.plan, decision.update))
    update_count = steps if offline else steps / settings.action_repeat
    episode_count = (math.ceil(steps / settings.eval_every) + 1) * settings.eval_episodes
    evaluated_count = episode_count * decision.trainer.envs.step_limit / settings.action_repeat
    decision_count = 0 if offline else update_count
    random_count = settings.random_decisions + settings.pretrain_steps / settings.action_repeat
    planned_count = max(0, decision_count - random_count)
    return (
        _FIXED_SECONDS
        + update_count * update_seconds * settings.batch / batch
        + (planned_count + evaluated_count) * plan_seconds
        + (decision_count + evaluated_count) * decision.env_seconds
    )
