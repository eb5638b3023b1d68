"""Plan the runs of the deep agent."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from comparisons.references.revisions import get_learner_revision, get_loss_revisions, get_profile_revision
from comparisons.run_spec import ObjectiveSpec, OfflineData, OnlineData, RunSpec
from comparisons.store.records import Configuration
from comparisons.tasks import EnvTask
from deep.settings import DISTRACTED_ONLY, PIXEL_ONLY, STATE_ONLY, AgentSettings, settings_for
from objectives.support.errors import InputError
from objectives.table import PRETRAINING, Objective

METHOD = "tdmpc"
MAX_STEPS = 10**8


def _select_used_settings(objective: Objective, settings: AgentSettings) -> dict[str, Any]:
    """Return the settings that can change what this objective learns."""
    unused = objective.unused_settings()
    if settings.pretrain_steps:
        unused &= PRETRAINING.unused_settings()
    unused |= STATE_ONLY if settings.obs == "pixels" else PIXEL_ONLY
    if not settings.background:
        unused |= {"background"}
    if not settings.distractors:
        unused |= DISTRACTED_ONLY
    return {name: value for name, value in asdict(settings).items() if name not in unused}


def plan_agent_run(
    task: EnvTask,
    objective: ObjectiveSpec,
    settings: AgentSettings,
    data: OnlineData | OfflineData,
    task_values: dict[str, Any],
    overrides: list[str],
    metadata: dict[str, Any],
) -> RunSpec:
    """`task_values` are the settings beyond the agent's, and `metadata` the task's fields of the `Configuration`."""
    if not 1 <= data.steps <= MAX_STEPS:
        raise InputError(f"`steps` must be from 1 to {MAX_STEPS:,}, not {data.steps:,}.")
    revisions = get_learner_revision(METHOD) | (get_learner_revision("pixels") if settings.obs == "pixels" else {})
    if "profile" in task_values:
        revisions |= get_profile_revision(task_values["profile"], settings.obs)
    configuration = Configuration(
        method=METHOD,
        revisions=revisions | get_loss_revisions(objective.resolved),
        **objective.build_metadata(_select_used_settings(objective.resolved, settings) | task_values, overrides),
        **metadata,
    )
    for name in ("encoder", "dynamics"):  # absolute, so that the agent loads from any directory
        file, _, function = getattr(settings, name).rpartition(":")
        if file.endswith(".py"):
            absolute: dict[str, Any] = {name: f"{Path(file).expanduser().absolute()}:{function}"}
            settings = replace(settings, **absolute)
    if settings.background:
        settings = replace(settings, background=str(Path(settings.background).expanduser().absolute()))
    return RunSpec(task=task, data=data, agent=settings, objective=objective, configuration=configuration)


def plan_env_run(
    task: EnvTask, objective: ObjectiveSpec, values: dict[str, Any], data: OnlineData | OfflineData
) -> RunSpec:
    """Return a run on DeepMind Control or Gymnasium. `values` are the settings that were set, with the profile."""
    overrides = {entry.name: values[entry.name] for entry in fields(AgentSettings) if entry.name in values}
    settings = settings_for(task.settings_key, values["profile"], **overrides)
    metadata = {"setting": task.setting, "task": task.name}
    return plan_agent_run(task, objective, settings, data, {"profile": values["profile"]}, list(values), metadata)
