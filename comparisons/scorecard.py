"""`python -m comparisons.scorecard`: where an objective fails, and whether linear theory predicted that."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from comparisons.challenges.cards import Card
from comparisons.challenges.custom_tasks import CustomEnv, CustomPlant
from comparisons.challenges.external import plan_external_runs
from comparisons.challenges.suite import SEED_COUNTS, TUNING_SEEDS, get_canonical_challenge
from comparisons.cli.comparison import run_comparison_command
from comparisons.cli.flags import OptionalCount, Unset, override_flags
from comparisons.cli.plant_flags import PlantEntries, PlantFlags
from comparisons.options import DeepOptions
from comparisons.planning.linear import DataSettings
from comparisons.run_spec import RunSpec, assign_labels, resolve_objectives
from comparisons.tasks import EnvTask
from deep.settings import AgentSettings
from lqg.learners.settings import LearnerSettings
from objectives.support.errors import InputError, refuse_unused
from reports.data import DEFAULT_BASELINE, SETTINGS

_NOT_BY_GRADIENT = {"lookahead", "early_steps", "threshold", "align"}


def _describe_default(name: str, value: Any) -> str:
    return "tuned" if name == "weight_factor" else "the challenge's"


DataFlags = override_flags(DataSettings, _describe_default, {"smallest", "sizes", "exploration"})
LearnerFlags = override_flags(LearnerSettings, _describe_default, _NOT_BY_GRADIENT)
AgentFlags = override_flags(AgentSettings, _describe_default, set(vars(LearnerSettings())))


@dataclass(frozen=True, kw_only=True)
class Options(DeepOptions):
    """Tune an objective's weight, and score it on ten challenges, beside the reference results of the built-in ones.

    A learner's or the agent's flag departs from the suite. The baseline is then trained too, in the same way.
    """

    objective: Unset[tuple[str, ...]] = ()
    """Your own as my_file.py:thing or my_module:thing, or built-in ones. Without any, nothing is trained, and the
    report is that of the reference results."""
    agent: Unset[tuple[str, ...]] = ()
    """An agent of your own, as my_file.py:train_agent. train_agent(env, step_count, seed) returns a policy: a function
    from an observation to an action."""
    setting: Unset[tuple[Literal["lqg", "bridge", "dmc"], ...]] = ()
    """Where to train: a linear learner on a plant, the deep agent on it, and the agent on DeepMind Control. By
    default lqg, or dmc with --agent or --task."""
    task: Unset[tuple[str, ...]] = ()
    """Pose the challenges of dmc on these instead: DeepMind Control tasks, or gym:ID."""
    plant: Unset[tuple[str, ...]] = ()
    """Pose those of lqg and bridge on these instead: built-in plants, or .json, .npz or .mat files."""
    no_tune: bool = False
    """Score the objective with its weights as they are."""
    challenge: Unset[tuple[str, ...]] = ()
    """plain, scarce, noisy-cost, tv, static, frozen, toy, goal, hidden or transfer. By default all. Tuning
    always uses all."""
    seeds: OptionalCount = None  # type: ignore[assignment]
    """Scored seeds per configuration. By default 10 on lqg, and otherwise 5."""
    steps: OptionalCount = None
    """Environment steps of plain on bridge and dmc. The other challenges keep their proportion, as they do for --n."""
    out: Path = Path("runs/scorecard")
    """The output directory."""
    data: DataFlags = DataFlags()  # type: ignore[valid-type]
    built_in_plant: PlantFlags = PlantFlags()
    plant_file: PlantEntries = PlantEntries()
    learners: LearnerFlags = LearnerFlags()  # type: ignore[valid-type]
    deep_agent: AgentFlags = AgentFlags()  # type: ignore[valid-type]

    @property
    def seed_count(self) -> int:
        return min(SEED_COUNTS.values()) if self.seeds is None else self.seeds

    @property
    def with_references(self) -> bool:
        return True


def _select_settings(options: Options) -> list[str]:
    is_deep = bool(options.agent or options.task)
    defaults = ["bridge" if options.agent else "lqg"] * bool(options.plant or not is_deep)
    defaults += ["dmc"] * bool(options.task or (is_deep and not options.plant))
    settings: list[str] = [setting for setting in SETTINGS if setting in options.setting] or defaults
    used = {"plant": set(settings) - {"dmc"}, "task": "dmc" in settings, "steps": set(settings) - {"lqg"}}
    given = [name for name in used if getattr(options, name) not in ((), None)]
    refuse_unused(given, [name for name in used if used[name]], f"`setting` {' '.join(settings)}")
    return settings


def _list_custom_tasks(options: Options, setting: str) -> Sequence[CustomPlant | CustomEnv | None]:
    """None stands for the challenges' own."""
    if setting == "dmc":
        render = options.deep_agent.obs == "pixels"  # type: ignore[attr-defined]
        return [CustomEnv(EnvTask.resolve(*pair, render)) for pair in assign_labels(options.task)] or [None]
    return [CustomPlant(*pair) for pair in assign_labels(options.plant)] or [None]


def _is_tuning(options: Options, values: dict[str, Any]) -> bool:
    """A user who sets the factor, or sweeps a weight, wants to see those weights."""
    swept_names = [sweep.partition("=")[0].strip() for sweep in options.sweep]
    return not (options.no_tune or "weight_factor" in values or any(name.endswith("weight") for name in swept_names))


def _get_seeds(options: Options, setting: str) -> range:
    seeds = range(options.first_seed, options.first_seed + (options.seeds or SEED_COUNTS[setting]))
    if not options.no_tune and any(seed in seeds for seed in TUNING_SEEDS[setting]):
        raise InputError(f"The seeds from {TUNING_SEEDS[setting][0]:,} are for tuning. Change `first_seed`.")
    return seeds


def plan_runs(options: Options, combinations: list[dict[str, Any]]) -> Iterator[RunSpec]:
    challenges = list(map(get_canonical_challenge, options.challenge))
    if not (options.objective or options.agent):
        given = [*combinations[0], *(name for name in ("steps", "task", "plant", "no_tune") if getattr(options, name))]
        refuse_unused(given, (), "the reference results, since no `objective` is named")
        return
    tasks = [(setting, task) for setting in _select_settings(options) for task in _list_custom_tasks(options, setting)]
    for values in combinations:
        objectives = resolve_objectives(options.objective, values)
        cards = [
            Card(
                setting=setting,
                custom_task=custom_task,
                values=values | ({} if options.steps is None else {"steps": options.steps}),
                challenges=challenges,
                objectives=objectives,
                baseline=options.baseline or DEFAULT_BASELINE,
                is_tuning=bool(objectives) and _is_tuning(options, values),
            )
            for setting, custom_task in tasks
        ]
        setups = [setup for card in cards for setup in card.scored_setups]
        for spec in chain(
            plan_external_runs(options.agent, setups) if options.agent else (), *map(Card.plan_runs, cards)
        ):
            yield replace(spec, seeds=spec.seeds or _get_seeds(options, spec.configuration.challenge_setting))


if __name__ == "__main__":
    sys.exit(run_comparison_command("scorecard"))
