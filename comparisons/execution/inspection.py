"""What a worker finds out before any training: whether a run can work, its fingerprint, and what it needs."""

import warnings
from collections.abc import Hashable
from contextlib import closing
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from comparisons.execution.probes import add_fingerprints, load_user_code, needs_torch
from comparisons.run_spec import ExternalAgent, OfflineData, RunSpec, SimulatedData, load_objectives
from comparisons.tasks import EnvTask, PlantTask
from deep.settings import AgentSettings, check_planning_losses, check_run
from objectives.settings import LossSettings
from objectives.stack_key import get_stack_key
from objectives.support.hashing import hash_data
from objectives.table import Objective
from reports.data import PARAMETER_PREFIX, group_by

if TYPE_CHECKING:
    from objectives.trial import Finding

_LINEAR_DISK_BYTES = 1e5
_EXTERNAL_MEMORY_BYTES, _EXTERNAL_STEP_SECONDS = 3e8, 0.03
"""Guesses for a user's own agent: about those of SAC on one core."""


@dataclass(frozen=True)
class Requirements:
    """Of one run."""

    memory: float
    """Bytes, beyond an idle worker's."""
    disk: float
    seconds: float
    """A rough estimate, for balancing the workers and for the progress bar."""
    stack_group: int | None = None
    """Equal for the runs of one command that can share a stack; None if the run must be alone."""
    shared_memory: float = 0
    """Further bytes that all the runs of a stack share: those of a dataset."""


def try_objective(objective: Objective, deep: bool, settings: LossSettings, sizes: Any = None) -> "list[Finding]":
    """`sizes` are the task's `EnvSpec` or the plant's `Problem`."""
    from deep.probe import try_on_agent  # torch is slow to import
    from lqg.learners.probe import try_on_plant

    return try_on_agent(objective, settings, sizes) if deep else try_on_plant(objective, settings, sizes)


def check_objective(objective: Objective, deep: bool, settings: LossSettings, sizes: Any = None) -> None:
    """Refuse a broken loss, and warn of one that does not repeat. The tests cover the built-in ones."""
    if not objective.is_built_in:
        from objectives.trial import describe_nondeterminism

        for finding in try_objective(objective, deep, settings, sizes):
            if not finding.repeats:
                warnings.warn(describe_nondeterminism(finding), stacklevel=2)


def _inspect_linear(spec: RunSpec, objective: Any) -> tuple[float, float, float]:
    assert isinstance(spec.task, PlantTask) and isinstance(spec.data, SimulatedData)
    assert not isinstance(spec.agent, ExternalAgent)
    plant, data, method = spec.task.plant, spec.data, spec.configuration.method
    if method == "gradient":
        check_objective(objective, False, spec.agent, spec.task.problem)
    width, length = plant.inputs + plant.sensors + 1, 10 if data.steady else plant.horizon + 1
    samples = [size / length for size in data.sizes] if data.steps and not data.steady else data.sizes
    memory = 8 * samples[-1] * ((3 if "corel" in method else 1.5) * length * width + 12 * (width + plant.states))
    seconds = (sum(samples) / 2e4 + spec.configuration.settings.get("updates", 0) / 250 + 0.5) * length / 10
    return memory, _LINEAR_DISK_BYTES, seconds


def _inspect_deep(spec: RunSpec, objective: Objective) -> tuple[float, float, float]:
    from deep.costs import check_task, estimate_bytes  # torch is slow to import

    assert isinstance(spec.task, EnvTask) and isinstance(spec.agent, AgentSettings)
    settings, steps = spec.agent, spec.data.steps
    env_spec, episode_steps, observation_bytes = check_task(spec.task.load(), settings)
    check_run(objective, settings, steps, episode_steps)
    check_objective(objective, True, settings, env_spec)
    work = steps / settings.action_repeat * settings.batch * settings.width * (40 if settings.obs == "pixels" else 1)
    return *estimate_bytes(env_spec, observation_bytes, settings, steps), work / 5e5


def _inspect_offline(spec: RunSpec, objective: Objective) -> Requirements:
    from deep import envs  # these are slow to import
    from deep.costs import estimate_bytes, estimate_dataset_bytes
    from deep.data.dataset_task import check_dataset

    assert isinstance(spec.task, EnvTask) and isinstance(spec.agent, AgentSettings)
    assert isinstance(spec.data, OfflineData)
    settings, dataset = spec.agent, spec.data.dataset
    with closing(envs.make_env(spec.task.load(), settings, training=False)) as env:
        check_dataset(dataset, env, settings)
        env.reset(seed=0)  # a renderer that cannot work is refused now
        env_spec = envs.get_env_spec(env)
    check_planning_losses(objective)
    check_objective(objective, True, settings, env_spec)
    memory, disk = estimate_bytes(env_spec, 0, settings, steps=0)
    priority_bytes, shared_bytes = estimate_dataset_bytes(dataset, env_spec)
    work = spec.data.steps * settings.batch * settings.width * (40 if settings.obs == "pixels" else 1)
    return Requirements(memory + priority_bytes, disk + priority_bytes, work / 5e5, shared_memory=shared_bytes)


def _inspect_run(spec: RunSpec, objective: Any) -> Requirements:
    """An external agent is checked by its probe."""
    if isinstance(spec.agent, ExternalAgent):
        seconds = _EXTERNAL_STEP_SECONDS * spec.data.steps / spec.agent.env_settings.action_repeat
        return Requirements(_EXTERNAL_MEMORY_BYTES, _LINEAR_DISK_BYTES, seconds)
    if spec.configuration.is_offline:
        return _inspect_offline(spec, objective)
    return Requirements(*(_inspect_deep if spec.configuration.is_deep else _inspect_linear)(spec, objective))


def _get_stack_key(spec: RunSpec, objective: Any) -> Hashable:
    """Runs share a stack if they agree in everything but their seeds and loss weights."""
    if not needs_torch(spec) or isinstance(spec.agent, ExternalAgent):
        return None
    # On a dataset, only evaluations have episodes, and those may differ in length.
    if isinstance(spec.task, EnvTask) and not spec.configuration.is_offline:
        from deep.envs import find_stacking_obstacle

        assert isinstance(spec.agent, AgentSettings)
        if find_stacking_obstacle(spec.task.load(), spec.agent):
            return None
    configuration, agent_names = spec.configuration, {entry.name for entry in fields(spec.agent)}
    settings = {k: v for k, v in configuration.settings.items() if k not in agent_names and PARAMETER_PREFIX not in k}
    task = hash_data([configuration.setting, configuration.task, configuration.method, settings])
    return task, spec.data, spec.objective.source, get_stack_key(objective, spec.agent)


def inspect_runs(specs: list[RunSpec]) -> list[tuple[RunSpec, Requirements]]:
    """Return each spec with its fingerprints and its requirements. What cannot work raises `InputError`."""
    requirements, groups = dict[int, Requirements](), dict[Hashable, int]()
    for indices in group_by(range(len(specs)), lambda i: (specs[i].objective.source, needs_torch(specs[i]))).values():
        with load_user_code(specs[indices[0]]):
            for index, objective in zip(indices, load_objectives([specs[i].objective for i in indices]), strict=True):
                spec = specs[index]
                needs = _inspect_run(spec, objective)
                key = _get_stack_key(spec, objective)
                requirements[index] = replace(needs, stack_group=groups.setdefault(key, len(groups)) if key else None)
    return [(spec, requirements[index]) for index, spec in enumerate(add_fingerprints(specs))]


def measure_seconds(spec: RunSpec, device: str, stack_size: int) -> float:
    """Return the time of one run of the deep agent or of `gradient` in a stack of `stack_size`, from a few updates."""
    from comparisons.execution.linear_job import estimate_gradient_seconds
    from deep.costs import estimate_seconds

    with load_user_code(spec):
        (objective,) = load_objectives([spec.objective])
        if isinstance(spec.task, PlantTask):
            return estimate_gradient_seconds(spec, objective, stack_size)
        assert isinstance(spec.agent, AgentSettings)
        return estimate_seconds(
            spec.task.load(), objective, spec.agent, spec.data.steps, device, stack_size, spec.configuration.is_offline
        )


def list_gpus(device: str) -> dict[str, float]:
    """Map each GPU that `device` stands for to its free bytes. On a CPU the result is empty."""
    import torch

    from deep.agent import find_device

    if (resolved := find_device(device)).type != "cuda":
        return {}
    indices = range(torch.cuda.device_count()) if device in ("auto", "cuda") else [resolved.index]
    return {f"cuda:{index}": torch.cuda.mem_get_info(index)[0] for index in indices}
