"""`python -m comparisons.noisy_tv`: what each objective keeps as distractors get louder, in three settings."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

from comparisons.cli.comparison import run_comparison_command
from comparisons.cli.flags import Count, OptionalCount, Unset, override_flags
from comparisons.options import DeepOptions
from comparisons.planning import bridge
from comparisons.planning.deep import plan_env_run
from comparisons.planning.linear import check_fit, plan_fit
from comparisons.references import predictions
from comparisons.run_spec import NO_OBJECTIVE, ObjectiveSpec, OnlineData, RunSpec, resolve_objectives
from comparisons.tasks import PLANT_MODIFIERS, EnvTask, PlantTask
from deep.settings import AgentSettings
from lqg.learners import methods
from lqg.learners.settings import LearnerSettings
from objectives.support.errors import InputError, TooLittleDataError, refuse_unused
from objectives.table import RECONSTRUCTION

OBJECTIVES = ("cost", "consistency", "recon", "recon-only")
METHODS = ("gradient", "regression", "random")
LATENTS = {"lqg": (4, 14), "bridge": (6, 16), "dmc": (8, 32)}
"""Small and large. The plant has 14 states, of which the task needs 4; cartpole has 5 numbers and 8 distractors."""
DISTRACTOR_STDS = {"lqg": (0.0, 1.0, 3.0), "bridge": (0.0, 3.0), "dmc": (0.0, 3.0)}
STEPS = {"bridge": 4000, "dmc": 30_000}
_SHORT_BRIDGE = {"floor_decisions": 1500, "last_floor": 0.2, "eval_every": 2000, "eval_episodes": 10}
DISTRACTORS, UPDATES = 8, 500
_SET_BY_THE_STUDY = {"latent", "standardise_targets", "distractor_loudness", "early_steps", "threshold", "align"}
_SET_BY_THE_STUDY |= {"goal", "transfer_at"}
_PLANT = "noisy-tv"


def _describe_default(name: str, value: Any) -> str:
    return str({"distractors": DISTRACTORS, "updates": UPDATES}.get(name, "each setting's own"))


LearnerFlags = override_flags(LearnerSettings, _describe_default, _SET_BY_THE_STUDY)
AgentFlags = override_flags(AgentSettings, _describe_default, _SET_BY_THE_STUDY | set(vars(LearnerSettings())))


@dataclass(frozen=True, kw_only=True)
class Options(DeepOptions):
    """Measure what each objective keeps, and what that costs, as a distractor gets louder.

    A learner's or the agent's flag applies in every setting that has it.
    """

    objective: Unset[tuple[str, ...]] = ()
    """Named objectives, or your own as my_module:my_objective. By default cost, consistency, recon and recon-only."""
    setting: tuple[Literal["lqg", "bridge", "dmc"], ...] = ("lqg",)
    """Linear learners on the plant noisy-tv, the deep agent on it, and the deep agent on --task."""
    method: Unset[tuple[Literal["gradient", "regression", "random"], ...]] = ()
    """The learners of lqg; by default all three. random is an untrained encoder."""
    latent: Unset[tuple[Count, ...]] = ()
    """Latent sizes, the same for every objective. By default 4 14 on lqg, 6 16 on bridge and 8 32 on dmc."""
    loudness: Unset[tuple[float, ...]] = ()
    """The distractor's deviations; 0 is the control. By default 0 1 3 on lqg, and 0 3 on bridge and dmc."""
    seeds: Count = 5
    """Seeds per configuration."""
    n: OptionalCount = None
    """Trajectories on lqg; by default 10,000."""
    steps: OptionalCount = None
    """Environment steps on bridge and dmc; by default 4,000 on bridge and 30,000 on dmc."""
    task: Unset[str | None] = None
    """The DeepMind Control task of dmc; by default cartpole-swingup."""
    skip_transfer: bool = False
    """Leave out lqg's experiment with a moved cost."""
    out: Path = Path("runs/noisy_tv")
    """The output directory."""
    learners: LearnerFlags = LearnerFlags()  # type: ignore[valid-type]
    agent: AgentFlags = AgentFlags()  # type: ignore[valid-type]


def _make_grid(options: Options, setting: str) -> Iterator[tuple[float, int]]:
    return product(options.loudness or DISTRACTOR_STDS[setting], options.latent or LATENTS[setting])


def _plan_lqg(options: Options, objectives: Sequence[ObjectiveSpec], values: dict[str, Any]) -> Iterator[RunSpec]:
    requested, n = options.method or METHODS, 10_000 if options.n is None else options.n
    learners = [(method, spec) for method in requested for spec in objectives if methods.exists(method, spec.resolved)]
    if "random" in requested:
        learners.append(("random", NO_OBJECTIVE))
    if not learners:
        raise methods.no_such_pair(requested, [spec.label for spec in objectives])
    values = {"updates": UPDATES} | values | {"n": n, "smallest": n, "sizes": 1}

    def plan_checked(task: PlantTask, method: str, objective: ObjectiveSpec, transfer: bool, **more: Any) -> RunSpec:
        try:
            check_fit(task, method, objective, values | more)
        except TooLittleDataError as error:
            raise InputError(f"{error} Raise `n`, or lower `latent`.") from None
        return plan_fit(task, method, objective, values | more, transfer)

    smallest_latent = min(options.latent or LATENTS["lqg"])
    for std, latent in _make_grid(options, "lqg"):
        task = PlantTask(_PLANT, _PLANT, False, {"loudness": std})
        for method, objective in learners:
            predicted = predictions.predict_on_plant(objective.resolved, task.plant, task.parts)
            reconstructs = objective is not NO_OBJECTIVE and objective.resolved.has(RECONSTRUCTION)
            for standardise in (False, True) if reconstructs and latent == smallest_latent else (False,):
                spec = plan_checked(task, method, objective, False, latent=latent, standardise_targets=standardise)
                yield spec.update_configuration(predicted_probes=predicted)
    task = PlantTask("four-blocks", "four-blocks", False, {})
    for method, objective in learners:
        if objective.built_in_name in ("cost", "recon-only") and not options.skip_transfer:
            yield plan_checked(task, method, objective, True, latent="auto")


def _plan_bridge(options: Options, objectives: Sequence[ObjectiveSpec], values: dict[str, Any]) -> Iterator[RunSpec]:
    steps = STEPS["bridge"] if options.steps is None else options.steps
    excluded = {*bridge.NOT_FOR_PLANTS, *PLANT_MODIFIERS}
    values = _SHORT_BRIDGE | {name: value for name, value in values.items() if name not in excluded}
    for std, latent in _make_grid(options, "bridge"):
        task = bridge.resolve_plant(_PLANT, _PLANT, {"loudness": std})
        for spec in bridge.plan_agent_runs(task, objectives, values | {"latent": latent}, steps):
            predicted = predictions.predict_on_plant(spec.objective.resolved, task.plant, task.parts)
            yield spec.update_configuration(predicted_probes=predicted)


def _plan_dmc(options: Options, objectives: Sequence[ObjectiveSpec], values: dict[str, Any]) -> Iterator[RunSpec]:
    data = OnlineData(STEPS["dmc"] if options.steps is None else options.steps)
    if (name := options.task or "cartpole-swingup").startswith("gym:"):
        raise InputError("`setting` dmc needs returns from 0 to 1,000. For a gym: task, run dmc with `distractors=8`.")
    if values.get("distractors") == 0:
        raise InputError("`distractors` must be at least 1 here; `loudness=0` is the control.")
    task = EnvTask.resolve(name, name, values.get("obs") == "pixels")
    values = {"profile": "small", "distractors": DISTRACTORS, "eval_every": 10_000} | values
    for (std, latent), objective in product(_make_grid(options, "dmc"), objectives):
        spec = plan_env_run(task, objective, values | {"latent": latent, "distractor_loudness": std}, data)
        predicted = predictions.predict_on_task(objective.resolved, spec.configuration.settings["distractor_kind"])
        yield spec.update_configuration(predicted_probes=predicted)


_PLANNERS = {"lqg": _plan_lqg, "bridge": _plan_bridge, "dmc": _plan_dmc}
_USED_IN = {"method": {"lqg"}, "n": {"lqg"}, "skip_transfer": {"lqg"}, "steps": set(STEPS), "task": {"dmc"}}


def plan_runs(options: Options, combinations: list[dict[str, Any]]) -> Iterator[RunSpec]:
    if not (settings := [setting for setting in _PLANNERS if setting in options.setting]):
        raise InputError("`setting` needs at least one of lqg, bridge and dmc.")
    if not all(0 <= std <= 1e6 for std in options.loudness):
        raise InputError("`loudness` must be from 0 to 1,000,000.")
    used = {name for name, users in _USED_IN.items() if users & set(settings)}
    refuse_unused([name for name in _USED_IN if getattr(options, name)], used, f"`setting` {' '.join(settings)}")
    if _SET_BY_THE_STUDY & set(combinations[0]):
        raise InputError("This study varies the latent size, loudness and targets itself: use `latent` and `loudness`.")
    for values in combinations:
        objectives = resolve_objectives(options.objective or OBJECTIVES, values)
        for setting in settings:
            yield from _PLANNERS[setting](options, objectives, values)


if __name__ == "__main__":
    sys.exit(run_comparison_command("noisy_tv"))
