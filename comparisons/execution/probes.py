"""Take a run's fingerprint in a worker: hash its sources, and probe what its objective and environment compute.

A probe notices a change however the value arrived: from a module, a data file, a variable or a compiled library.
"""

import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from comparisons.run_spec import ExternalAgent, RunSpec, load_objectives
from comparisons.store.fingerprints import Fingerprint, find_conflicts, get_file_key, hash_sources
from comparisons.tasks import EnvTask, PlantTask
from deep.settings import AgentSettings
from lqg.learners.settings import LearnerSettings
from objectives.support.hashing import format_constants, hash_data
from objectives.support.loading import PACKAGES, isolate_user_imports, list_user_modules
from objectives.support.signed_sums import compute_signed_sums
from objectives.table import PRETRAINING

_BATCH_SIZE = 4
_ROLLOUT_SEEDS = (7919, 104729)
_ROLLOUT_STEPS = {"dmc": 25, "gym": 250}
"""Few enough that chaotic dynamics do not amplify the rounding of another processor."""
_LIBRARIES = {"dmc": ("library:dm_control", "library:mujoco"), "gym": ("library:gymnasium",)}
Constants = dict[str, str]


def needs_torch(spec: RunSpec) -> bool:
    """The closed forms do not. They run no user code either, so they are not probed."""
    return spec.configuration.method in ("gradient", "tdmpc") or spec.configuration.is_external


@contextmanager
def _seed_generators() -> Iterator[None]:
    from objectives.randomness import seeded_globals  # torch is slow to import

    with seeded_globals(np.random.default_rng(0)):
        yield


@contextmanager
def load_user_code(spec: RunSpec) -> Iterator[None]:
    """Inside, the user's modules are imported anew, and what they draw at import is the same every time."""
    with ExitStack() as contexts:
        if needs_torch(spec):
            contexts.enter_context(_seed_generators())
            contexts.enter_context(isolate_user_imports())
        yield


@lru_cache(maxsize=256)
def _get_env_spec(task: EnvTask, settings: AgentSettings) -> Any:
    from deep import envs  # gymnasium is slow to import

    with isolate_user_imports(), closing(envs.make_env(task.load(), settings, training=False)) as env:
        return envs.get_env_spec(env)


def hash_user_modules(*owners: Any) -> Fingerprint:
    """Hash the user's loaded modules, and the modules that define `owners`, which may be installed."""
    names = (str(getattr(getattr(owner, "func", owner), "__module__", "")) for owner in owners)
    defining = [sys.modules.get(name) for name in names if name.partition(".")[0] not in (*PACKAGES, "__main__")]
    files = (getattr(module, "__file__", None) for module in (*list_user_modules().values(), *defining))
    return hash_sources(sorted({get_file_key(file) for file in files if file}))


def _collect_constants(instance: Any = None) -> Constants:
    """They reveal a value that was loaded but that the probe never reached, such as a bonus for a distant goal."""
    owners: dict[str, Any] = {name.rpartition(".")[2]: module for name, module in list_user_modules().items()}
    owners |= {"instance": instance, "class": type(instance)} if instance else {}
    return {f"{name}.{key}": text for name, owner in owners.items() for key, text in format_constants(owner).items()}


def _summarise(values: list[Any]) -> list[float]:
    flat = np.arcsinh(np.nan_to_num(np.concatenate([np.zeros(1), *map(np.ravel, values)], dtype=float)))
    return [float(f"{total:.7g}") for total in compute_signed_sums(flat)]


def _flatten_observation(observation: Any) -> list[np.ndarray]:
    if isinstance(observation, dict | tuple):
        entries = observation.values() if isinstance(observation, dict) else observation
        return [array for entry in entries for array in _flatten_observation(entry)]
    return [np.array(observation)]


def _probe_task(task: EnvTask) -> tuple[Fingerprint, Constants]:
    from deep.envs.factory import make_base_env

    probe, frames = list[float](), list[float]()
    with _seed_generators(), closing(make_base_env(task.load())) as env:
        constants = _collect_constants(env.unwrapped)
        for seed in _ROLLOUT_SEEDS:
            arrays, rewards = list[np.ndarray](), list[Any]()
            with suppress(Exception):  # training reports the error with its context
                env.action_space.seed(seed)
                arrays, ends = _flatten_observation(env.reset(seed=seed)[0]), [False]
                while len(rewards) < _ROLLOUT_STEPS[task.setting] and not any(ends):
                    observation, reward, *ends, _ = env.step(env.action_space.sample())
                    arrays += _flatten_observation(observation)
                    rewards.append(reward)
                probe += _summarise([array for array in arrays if array.dtype != np.uint8]) + _summarise(rewards)
                frames += _summarise([array.mean() for array in arrays if array.dtype == np.uint8])[:1]
            probe.append(float(len(rewards)))
        sources = hash_sources(_LIBRARIES[task.setting]) | hash_user_modules(type(env.unwrapped))
    fingerprint = task.fingerprint | sources | {f"probe:task {task.name}": probe}
    return fingerprint | ({f"frames:task {task.name}": frames} if any(frames) else {}), constants


def _probe_external_agent(spec: RunSpec, agent: ExternalAgent) -> tuple[Fingerprint, Constants]:
    from comparisons.execution import external_probe  # torch is slow to import

    assert isinstance(spec.task, EnvTask)
    train_agent = agent.load()
    module_constants = _collect_constants()
    actions, policy_constants = external_probe.probe_training(agent, spec.task.load(), agent.env_settings)
    probes = {
        f"run {spec.configuration.identity}": actions,
        f"agent {agent.label}": external_probe.probe_common_task(agent),
    }
    fingerprint = hash_user_modules(train_agent)
    fingerprint |= hash_sources(f"library:{name}" for name in external_probe.list_imported_libraries())
    fingerprint |= {
        f"probe:{name}": [x for array in arrays for x in _summarise([array])] for name, arrays in probes.items()
    }
    return fingerprint, module_constants | policy_constants


def _probe_objective(spec: RunSpec, objective: Any) -> tuple[Fingerprint, Constants]:
    if isinstance(spec.agent, ExternalAgent):
        return _probe_external_agent(spec, spec.agent)

    from deep.probe import probe_agent
    from lqg.learners.probe import probe_learner

    if isinstance(spec.task, PlantTask):
        assert isinstance(spec.agent, LearnerSettings)
        probes = [probe_learner(objective, spec.agent, spec.task.problem)]
    else:
        assert isinstance(spec.agent, AgentSettings)
        trained = [objective, *[PRETRAINING] * bool(spec.agent.pretrain_steps)]
        # A user's loss may assume the batch size, and a built-in one does not.
        settings = replace(spec.agent, batch=_BATCH_SIZE) if objective.is_built_in else spec.agent
        probes = [probe_agent(entry, settings, _get_env_spec(spec.task, spec.agent)) for entry in trained]
    probes_by_key = {f"probe:run {spec.configuration.identity}": probes}
    if not objective.is_built_in:
        with suppress(Exception):  # a loss may assume the sizes of its task
            # At default settings, so that it also outdates this objective's runs on other tasks.
            is_deep, key = spec.configuration.is_deep, f"probe:objective {spec.objective.label} {objective.parameters}"
            probe = probe_agent(objective, AgentSettings()) if is_deep else probe_learner(objective, LearnerSettings())
            probes_by_key[f"{key} by {spec.configuration.method}"] = [probe]
    fingerprint = hash_user_modules(*(loss.error for loss in objective.losses))
    for key, entries in probes_by_key.items():
        fingerprint[key] = [float(f"{value:.7g}") for entry in entries for value in entry.values()]
    return fingerprint, _collect_constants()


def _hash_inputs(spec: RunSpec) -> Fingerprint:
    """Hash the learner's source, and the files of a background."""
    learner = {"bridge": "bridge"}.get(spec.configuration.setting, "deep") if spec.configuration.is_deep else "linear"
    keys = [f"learner:{'external' if spec.configuration.is_external else learner}"]
    if background := spec.configuration.settings.get("background"):
        keys.append(f"background:{background}")
    return hash_sources(keys)


def _get_probed_task(spec: RunSpec) -> EnvTask | None:
    """A plant is not probed, since its matrices are among the settings."""
    return spec.task if isinstance(spec.task, EnvTask) and spec.task.setting in _ROLLOUT_STEPS else None


def take_fingerprint(spec: RunSpec, objective: Any) -> Fingerprint:
    """Return the fingerprint of the code that is loaded now. `objective` is the loaded `spec.objective`."""
    fingerprint = _hash_inputs(spec)
    if task := _get_probed_task(spec):
        fingerprint |= _probe_task(task)[0]
    return fingerprint | (_probe_objective(spec, objective)[0] if needs_torch(spec) else {})


def _repeat_probe(spec: RunSpec, task: EnvTask | None) -> tuple[Fingerprint, bool]:
    """Probe `task`, or else the objective, twice in each of two imports. Return what repeats, and whether all does."""
    results = []
    for _ in range(2):
        with load_user_code(spec):
            objective = None if task else load_objectives([spec.objective])[0]
            results += [_probe_task(task) if task else _probe_objective(spec, objective) for _ in range(2)]
            owner = task or (spec.agent if isinstance(spec.agent, ExternalAgent) else spec.objective)
            if not (list_user_modules() or isinstance(owner.source, bytes)):
                break  # without code of the user's, a second import would be the same
    (fingerprint, constants), repeated_constants = results[0], results[-2][1]
    unstable = {key for other, _ in results[1:] for key in find_conflicts(fingerprint, other)}
    stable_constants = sorted(pair for pair in constants.items() if repeated_constants.get(pair[0]) == pair[1])
    fingerprint = {key: value for key, value in fingerprint.items() if key not in unstable}
    name = f"task {task.name}" if task else f"run {spec.configuration.identity}"
    return fingerprint | {f"constants:{name}": hash_data(stable_constants)}, not unstable


def add_fingerprints(specs: list[RunSpec]) -> Iterator[RunSpec]:
    """Yield each spec with its configuration's fingerprints. If a probe does not repeat, a nonce replaces it."""
    task_probes: dict[EnvTask | None, tuple[Fingerprint, bool]] = {None: ({}, True)}
    for spec in specs:
        configuration, task = spec.configuration, _get_probed_task(spec)
        if task not in task_probes:
            task_probes[task] = _repeat_probe(spec, task)
        task_fingerprint, task_repeats = task_probes[task]
        fingerprint, objective_repeats = _repeat_probe(spec, None) if needs_torch(spec) else ({}, True)
        fingerprint = _hash_inputs(spec) | configuration.fingerprint | task_fingerprint | fingerprint
        if not (task_repeats and objective_repeats):
            fingerprint[f"nonce:run {configuration.identity}"] = uuid.uuid4().hex
        if configuration.setting != "gym":
            task_fingerprint = configuration.task_fingerprint
        yield spec.update_configuration(fingerprint=fingerprint, task_fingerprint=task_fingerprint)
