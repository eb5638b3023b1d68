"""`python -m comparisons.dmc`: the deep agent's return against environment steps, or against updates on a dataset."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from comparisons.cli.comparison import run_comparison_command
from comparisons.cli.flags import OptionalCount, Unset, override_flags
from comparisons.options import DEFAULT_OBJECTIVES, DeepOptions
from comparisons.planning.deep import plan_env_run
from comparisons.references.published import get_published_means, read_published_curves
from comparisons.run_spec import OnlineData, RunSpec, assign_labels, resolve_objectives
from comparisons.tasks import EnvTask
from deep.settings import DEFAULT_STEPS, PIXEL_PROFILES, PROFILES, TASK_MODIFIERS, AgentSettings
from objectives.support.errors import InputError, refuse_unused
from objectives.support.settings import Settings, setting

SRL_TASKS = {
    "state": ("finger-turn-hard", "cheetah-run", "acrobot-swingup"),
    "pixels": ("finger-turn-hard", "cheetah-run", "reacher-easy"),
}
_BY_TASK = {
    "action_repeat": "4; cartpole 8; finger, walker, humanoid and dog 2; gym 1; on a dataset, its own or 1",
    "recon_weight": "0.25; pixels 1000; paper, pixels 0.15; under paper, the SRL paper's for its tasks",
    "reward_scale": "1; gym 0",
    "eval_every": "5000; pixels 10000; paper 20000; on a dataset 1000, under paper 10000",
}


def _describe_default(name: str, value: Any) -> str:
    others = {
        "pixels": PIXEL_PROFILES["small"],
        "paper": PROFILES["paper"],
        "paper, pixels": PIXEL_PROFILES["paper"],
    }
    changed = [f"{label} {values[name]}" for label, values in others.items() if name in values]
    return _BY_TASK.get(name, "; ".join([str(value).lower(), *changed]))


@dataclass(frozen=True, kw_only=True)
class ProfileSettings(Settings):
    profile: Literal["small", "paper"] = setting("small", "The hyperparameters to start from.")


AgentFlags, ProfileFlags = override_flags(AgentSettings, _describe_default), override_flags(ProfileSettings)


@dataclass(frozen=True, kw_only=True)
class Options(DeepOptions):
    """Train TD-MPC + SRL with each objective, and compare the returns."""

    task: Unset[tuple[str, ...]] = ()
    """DeepMind Control tasks such as cheetah-run, or Gymnasium environments as gym:Pendulum-v1 or
    gym:my_module:MyEnv-v0. By default cartpole-swingup."""
    steps: OptionalCount = None
    """Environment steps per run, counted before action repeat; by default 30,000, or 500,000 under paper."""
    dataset: Unset[tuple[Path, ...]] = ()
    """Train offline on each of these: a Minari dataset, by its path or local id, or an NPZ file. The agent is evaluated
    in --task, or else in the dataset's environment. Without either, or with --task none, it is scored by its
    predictions on held-out data."""
    updates: OptionalCount = None
    """Updates per run on a dataset; by default 5,000, or 100,000 under paper."""
    protocol: Unset[Literal["srl"] | None] = None
    """The SRL paper's experiments: its tasks from states and pixels, the paper profile, consistency against
    recon, and 5 seeds. Other flags override any of that."""
    seeds: OptionalCount = None  # type: ignore[assignment]
    """Seeds per configuration; by default 3."""
    published: Unset[Path | None] = None
    """A directory of released TD-MPC or TD-MPC2 curves, one TASK.csv each, to draw beside ours."""
    target_return: Unset[float | None] = None
    """The return that plan efficiency counts up to; by default 80% of the best published one."""
    out: Path = Path("runs/dmc")
    """The output directory."""
    start: ProfileFlags = ProfileFlags()  # type: ignore[valid-type]
    agent: AgentFlags = AgentFlags()  # type: ignore[valid-type]

    @property
    def seed_count(self) -> int:
        if self.seeds is None:
            return 5 if self.protocol else 3
        return self.seeds


def _find_published(task: EnvTask, values: dict[str, Any], directory: Path | None, target: float | None) -> dict:
    """Return the `baselines` and `target` of a configuration. Published returns apply only to the unmodified task."""
    obs, baselines = values.get("obs", "state"), []
    means = get_published_means(str(task.source), obs) if task.setting == "dmc" else []
    if not any(values.get(name) for name in TASK_MODIFIERS):
        baselines = means + (read_published_curves(directory, task.name, obs) if directory else [])
    if target is None and means:
        target = 0.8 * max(value for baseline in means for *_, value in baseline.rows)
    return {"baselines": tuple(baselines), "target": target}


def plan_runs(options: Options, combinations: list[dict[str, Any]]) -> Iterator[RunSpec]:
    requested = options.objective or (("consistency", "recon") if options.protocol else DEFAULT_OBJECTIVES)
    combinations = [{"profile": "paper" if options.protocol else "small"} | values for values in combinations]
    if options.dataset:
        from comparisons.planning.offline import plan_offline_runs  # gymnasium is slow to import

        online_only = ("steps", "protocol", "published", "target_return")
        refuse_unused((name for name in online_only if getattr(options, name) is not None), (), "runs on a `dataset`")
        yield from plan_offline_runs(options.dataset, options.task, requested, combinations, options.updates)
        return
    if options.updates is not None:
        raise InputError("`updates` needs a `dataset`. Online runs make one update per decision: set `steps`.")
    if options.protocol and "obs" not in combinations[0]:
        combinations = [values | {"obs": obs} for obs in SRL_TASKS for values in combinations]
    default_steps = max(DEFAULT_STEPS[values["profile"]] for values in combinations)
    data = OnlineData(default_steps if options.steps is None else options.steps)
    observation_kinds = {values.get("obs", "state") for values in combinations}
    names = [source for _, source in assign_labels(options.task) if isinstance(source, str)]
    render = "pixels" in observation_kinds or any("escape" in name for name in names)
    tasks: dict[str, list[EnvTask]] = {}
    for values in combinations:
        objectives, obs = resolve_objectives(requested, values), values.get("obs", "state")
        sources = options.task or (SRL_TASKS[obs] if options.protocol else ("cartpole-swingup",))
        tasks[obs] = tasks.get(obs) or [EnvTask.resolve(*task, render) for task in assign_labels(sources)]
        # Curves do not say how their agent observed the task. Beside runs of both kinds, they count as from states.
        directory = options.published if len(observation_kinds) == 1 or obs == "state" else None
        for task in tasks[obs]:
            task_values = {"obs": "pixels"} | values if task.has_images else values
            published = _find_published(task, task_values, directory, options.target_return)
            for objective in objectives:
                yield plan_env_run(task, objective, task_values, data).update_configuration(**published)
    files = sorted({f"{task.name}.csv" for resolved in tasks.values() for task in resolved})
    if options.published and not any((options.published / file).is_file() for file in files):
        raise InputError(f"`published`: '{options.published}' has none of {', '.join(files)}.")


if __name__ == "__main__":
    sys.exit(run_comparison_command("dmc"))
