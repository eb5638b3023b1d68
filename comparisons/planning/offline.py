"""Plan the deep agent's runs on fixed datasets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from comparisons.planning.deep import MAX_STEPS, plan_env_run
from comparisons.run_spec import OfflineData, RunSpec, assign_labels, resolve_objectives
from comparisons.tasks import EnvTask
from deep.data.dataset import Dataset, scan_dataset
from deep.data.dataset_task import PlaceholderEnv
from deep.data.minari_files import recover_task
from deep.settings import FRAME_STACK, ONLINE_ONLY, TASK_SETTINGS
from objectives.support.errors import InputError
from objectives.support.loading import serialise_object
from reports.data import HELD_OUT_SETTING

NO_TASK = "none"
_DEFAULT_UPDATES = {"small": 5000, "paper": 100_000}
_DEFAULT_EVAL_EVERY = {"small": 1000, "paper": 10_000}
_ENVIRONMENT_ONLY = {*TASK_SETTINGS, "eval_episodes"} - {"obs", "action_repeat", "image_size", "hide"}


def plan_offline_runs(
    sources: Sequence[Path], tasks: Any, objectives: Any, combinations: list[dict[str, Any]], updates: int | None
) -> Iterator[RunSpec]:
    """`tasks` and `objectives` are as the user gave them. Each of `combinations` has a profile."""
    if len(tasks) > 1:
        raise InputError("With `dataset`, `task` names the one task that the data is from.")
    if updates is None:
        updates = max(_DEFAULT_UPDATES[values["profile"]] for values in combinations)
    if not 1 <= updates <= MAX_STEPS:
        raise InputError(f"`updates` must be from 1 to {MAX_STEPS:,}, not {updates:,}.")
    datasets = list(map(scan_dataset, sources))
    render = any(dataset.has_images or "escape" in f"{dataset.header.task} {tasks}" for dataset in datasets)
    for dataset in datasets:
        task = _resolve_task(dataset, tasks, render)
        recorded = _get_recorded_settings(dataset, is_own_env=not tasks)
        unused = ONLINE_ONLY | ({"reward_noise"} - recorded.keys())
        defaults = recorded
        if task.setting == HELD_OUT_SETTING:  # the observations already contain the modifiers' effects
            unused |= _ENVIRONMENT_ONLY
            defaults = {name: value for name, value in recorded.items() if name not in {*unused, "hide"}}
            defaults |= {"stack": FRAME_STACK} if recorded.get("hide") else {}
        for values in combinations:
            _refuse_conflicts(dataset, recorded, values)
            resolved = {"action_repeat": 1, "eval_every": _DEFAULT_EVAL_EVERY[values["profile"]]} | defaults | values
            action_repeat = (recorded | values).get("action_repeat", 0)
            data = OfflineData(replace(dataset, action_repeat=action_repeat), updates)
            for objective in resolve_objectives(objectives, values):
                spec = plan_env_run(task, objective, resolved, data)
                settings = {name: value for name, value in spec.configuration.settings.items() if name not in unused}
                overrides = [name for name in spec.configuration.overrides if name in values or name not in resolved]
                yield spec.update_configuration(settings=settings | {"dataset": dataset.label}, overrides=overrides)


def _resolve_task(dataset: Dataset, tasks: Any, render: bool) -> EnvTask:
    header = dataset.header
    label, value = assign_labels(tasks)[0] if tasks else (header.task or NO_TASK,) * 2
    if isinstance(value, str) and value == NO_TASK:
        source = serialise_object(partial(PlaceholderEnv, dataset))
        return EnvTask(header.name, HELD_OUT_SETTING, source, has_images=dataset.has_images)
    if not tasks:
        value = recover_task(header)
        return EnvTask.resolve(label if isinstance(value, str) else f"{label} of {header.name}", value, render)
    task = EnvTask.resolve(label, value, render)
    if header.task and isinstance(value, str):
        name, declared = (
            text.rpartition(":")[2] for text in (str(task.source) if task.setting == "dmc" else value, header.task)
        )
        # Gymnasium's ids for DeepMind Control read dm_control/cartpole-swingup-v0.
        if declared != name and declared.replace("_", "-") != f"dm-control/{name}-v0":
            raise InputError(
                f"The dataset '{header.name}' is of another task: {header.task}, not {value}. Leave out `task`."
            )
    return task


def _get_recorded_settings(dataset: Dataset, is_own_env: bool) -> dict[str, Any]:
    """Return the settings that the dataset has fixed."""
    settings = {"obs": "pixels" if dataset.has_images else "state"} | dict(dataset.header.settings)
    if unknown := settings.keys() - {*TASK_SETTINGS}:
        raise InputError(f"The dataset '{dataset.header.name}' has the unknown settings {sorted(unknown)}. Upgrade.")
    return settings | ({"action_repeat": 1} if dataset.header.env_spec and is_own_env else {})


def _refuse_conflicts(dataset: Dataset, recorded: dict[str, Any], values: dict[str, Any]) -> None:
    """Entries can still be hidden in a dataset that shows all of them, and a background affects only evaluation."""
    for name, value in recorded.items():
        if values.get(name, value) != value and (name, value) != ("hide", "") and name != "background":
            raise InputError(
                f"The dataset '{dataset.header.name}' was recorded with `{name}` {value!r}, not {values[name]!r}. "
                "Leave it out, or collect another dataset."
            )
