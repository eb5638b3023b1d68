"""Plan the runs of a linear learner on a plant."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from comparisons.references.revisions import get_learner_revision, get_loss_revisions
from comparisons.run_spec import ObjectiveSpec, RunSpec, SimulatedData
from comparisons.store.records import Configuration
from comparisons.tasks import PlantTask
from lqg.learners import methods
from lqg.learners.settings import LearnerSettings
from lqg.simulation import check_simulation
from objectives.support.errors import InputError
from objectives.support.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    n: int = setting(10_000, "Trajectories at the largest size; with `steady_state`, steps.", 1)
    smallest: int = setting(1, "The smallest size.", 1)
    sizes: int = setting(5, "How many sizes, evenly spaced in log n.", 1, 100)
    exploration: float = setting(1.0, "Deviation of the random input in the data.", 0, 1e6, strict=True)
    cost_noise: float = setting(0.0, "Deviation of the noise on each logged cost.", 0, 1e12)


def get_data_settings(values: dict[str, Any]) -> DataSettings:
    n = DataSettings.among(values).n
    data = DataSettings.among({"smallest": max(1, n // 100, min(50, n // 4))} | values)
    if data.smallest > n:
        raise InputError(f"`smallest` ({data.smallest:,}) cannot exceed `n` ({n:,}).")
    return data


def get_learner_settings(task: PlantTask, values: dict[str, Any]) -> LearnerSettings:
    return LearnerSettings.among({"latent": task.plant.states, "early_steps": task.early_steps} | values)


def check_fit(task: PlantTask, method: str, objective: ObjectiveSpec, values: dict[str, Any]) -> None:
    """Refuse a fit that is too large, or that has too little data."""
    n, learner = get_data_settings(values).n, get_learner_settings(task, values)
    methods.check_work(method, objective.resolved, task.problem, learner, n)
    methods.check_samples(method, objective.resolved, task.problem, learner, n)


def plan_linear_run(
    task: PlantTask, method: str, objective: ObjectiveSpec, learner: LearnerSettings, data: SimulatedData
) -> RunSpec:
    used = methods.used_settings(method, objective.resolved)
    learner_values = {name: value for name, value in asdict(learner).items() if name in used}
    data_values = {"steady_state": data.steady, "exploration": data.exploration, "cost_noise": data.cost_noise}
    configuration = Configuration(
        method=method,
        revisions=get_learner_revision(method)
        | (get_loss_revisions(objective.resolved) if method == "gradient" else {}),
        **task.build_metadata(objective.built_in_name, "bridge" if data.steps else "lqg"),
        **objective.build_metadata(task.identity | data_values | learner_values, task.settings),
    )
    agent = LearnerSettings(**learner_values)
    return RunSpec(task=task, data=data, agent=agent, objective=objective, configuration=configuration)


def plan_fit(
    task: PlantTask, method: str, objective: ObjectiveSpec, values: dict[str, Any], transfer: bool = False
) -> RunSpec:
    """Return a fit at sizes evenly spaced in log n. `values` are the settings that the user set."""
    settings = get_data_settings(values)
    check_simulation(task.plant, settings.n, task.steady)
    if transfer:
        task.move_cost()  # raises if there is nowhere to move it
    sizes = {round(size) for size in np.geomspace(settings.n, settings.smallest, settings.sizes).tolist()}
    data = SimulatedData(
        sizes=tuple(sorted(sizes)),
        steady=task.steady,
        exploration=settings.exploration,
        cost_noise=settings.cost_noise,
        transfer=transfer,
    )
    spec = plan_linear_run(task, method, objective, get_learner_settings(task, values), data)
    stored = task.identity | {"steady_state": task.steady} | asdict(settings) | ({"transfer": True} if transfer else {})
    return spec.update_configuration(**objective.build_metadata(stored | dict(spec.configuration.settings), values))
