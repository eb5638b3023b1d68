"""The input of every report: plain data about runs, with no prose and no knowledge of how they are stored."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # planning and the workers import this module, and need no pandas
    import pandas as pd

SETTINGS = ("lqg", "bridge", "dmc")
"""From theory to deep control: a linear learner on a plant, the deep agent on it, and the agent on DMControl."""
HELD_OUT_SETTING, HELD_OUT_METRIC = "dataset", "reward_error"
"""The setting and the score of the deep agent on a dataset that has no environment."""
SCORE_METRICS = ("return", "gap", "excess", "cost", HELD_OUT_METRIC)
"""A run is scored by the first of these metrics that its configuration has."""
DEFAULT_BASELINE = "consistency"
EXTERNAL_METHOD = "external"
"""The method of a user's own agent, whose name is in the column `objective`."""
PARAMETER_PREFIX = "objective."
"""The prefix of a setting that is an objective's parameter."""
CONTROL = "plain"
"""The scorecard's challenge that stresses nothing."""
TUNED, UNTUNED, UNTUNABLE = "tuned", "not tuned", "nothing to tune"
TUNING_METRIC = "tuning_score"


def group_by[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Map each key to its items, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def format_settings(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={value}" for name, value in settings.items()]


@dataclass(frozen=True, kw_only=True)
class RunMetadata:
    """What the runs of one configuration share. Every name and description in a report is derived from it."""

    setting: str
    """`lqg`, `bridge`, `dmc`, `gym` or `HELD_OUT_SETTING`."""
    task: str
    """Unique to the plant or environment."""
    objective: str
    method: str
    settings: Mapping[str, Any]
    """The resolved settings in use, with `challenge` in a scorecard."""
    overrides: Sequence[str] = ()
    """The names of the settings that the user set."""
    comparison: str = ""
    """The command that made the runs. `noisy_tv` and `scorecard` have report templates of their own."""
    task_settings: Mapping[str, Any] = field(default_factory=dict)
    """The settings that change a plant. In a scorecard: the user's departures from the benchmark suite."""
    is_user_task: bool = False
    objective_description: str = ""
    """The description that a user's objective declares."""
    origin: str = ""
    """For reference results that ship with latentbench: their revision and commit. Empty for a study's own runs."""
    references: Mapping[str, Sequence[tuple[int, int, str, float]]] = field(default_factory=dict)
    """Optimal, zero-control or published scores by label, as (seed, samples, metric, value). Seed −1 is a mean."""
    predicted_probes: Mapping[str, float | None] = field(default_factory=dict)
    """The fraction of each part of the state that linear theory says the objective keeps; None if it allows any."""
    predicted_score: float | None = None
    """The score that linear theory computes for the objective in its challenge; None if it makes no prediction."""
    tuning: str = UNTUNED
    """In a scorecard: `TUNED` if tuning runs chose its `weight_factor`, or `UNTUNABLE` if it has none."""
    assumptions: Sequence[tuple[str, bool, str]] = ()
    """The assumptions of Tian et al. on the plant, as (name, holds, evidence). With them, a report fits rates."""
    early_steps: int = 0
    """The plant's controllability index, where `assumptions` are given."""
    plant_interface: Mapping[str, Any] = field(default_factory=dict)
    """For the deep agent on a plant: `shows_time`, `bounds`, `saturation`, `window_gap` and `window_excess`."""

    @property
    def is_deep(self) -> bool:
        return self.method == "tdmpc"

    @property
    def is_external(self) -> bool:
        return self.method == EXTERNAL_METHOD

    @property
    def is_offline(self) -> bool:
        """Whether the deep agent was trained on a fixed dataset."""
        return "dataset" in self.settings

    @property
    def on_plant(self) -> bool:
        return self.setting in ("lqg", "bridge")

    @property
    def is_steady_state(self) -> bool:
        return self.setting == "lqg" and bool(self.settings.get("steady_state"))

    @property
    def unit(self) -> str:
        """What `samples` counts."""
        if self.is_offline:
            return "updates"
        return "trajectories" if self.setting == "lqg" and not self.is_steady_state else "environment steps"

    @property
    def task_noun(self) -> str:
        return "plant" if self.on_plant else "dataset" if self.setting == HELD_OUT_SETTING else "task"

    @property
    def distractor_std(self) -> float:
        """In the noisy-TV study."""
        return float(self.settings["loudness" if self.on_plant else "distractor_loudness"])

    @property
    def weight_factor(self) -> float:
        return self.settings.get("weight_factor", 1.0)

    @property
    def is_tuning_run(self) -> bool:
        return "tuning_run" in self.settings

    @property
    def has_custom_task(self) -> bool:
        """In a scorecard: whether the user's task or plant replaces the challenge's."""
        return "custom_task" in self.settings

    @property
    def challenge_setting(self) -> str:
        """In a scorecard: which of `SETTINGS` posed the challenge."""
        return self.setting if self.on_plant else "dmc"

    @property
    def departures(self) -> list[str]:
        """In a scorecard: the user's own task, and the settings that depart from the benchmark suite."""
        return [*[self.task] * self.has_custom_task, *format_settings(self.task_settings)]

    @property
    def card(self) -> str:
        """In a scorecard: the setting with its departures."""
        return self.challenge_setting + (f" ({', '.join(self.departures)})" if self.departures else "")

    @cached_property
    def problem(self) -> str:
        """The name of the task with its settings. Scores are comparable within one problem."""
        if self.comparison == "scorecard":
            return ", ".join([self.settings["challenge"], self.setting, *self.departures])
        if self.comparison == "noisy_tv":
            if self.settings.get("transfer"):
                return f"{self.setting}, {self.task}, transfer"
            return f"{self.setting}, {self.task}, loudness {self.distractor_std:g}, {self.settings['latent']} latents"
        if self.is_offline:
            dataset = self.settings["dataset"]
            return dataset if self.setting == HELD_OUT_SETTING else f"{self.task} with the dataset {dataset}"
        if not self.on_plant:
            return f"{self.task} from pixels" if self.settings.get("obs") == "pixels" else self.task
        task = f"{self.task}, steady state" if self.is_steady_state else self.task
        name = ", ".join([task, *format_settings(self.task_settings)])
        return f"{name} (bridge)" if self.setting == "bridge" else name

    @cached_property
    def objective_label(self) -> str:
        """The objective with the parameters that the user set, as in `contrastive(temperature=0.5)`."""
        parameters = {
            name.removeprefix(PARAMETER_PREFIX): value
            for name, value in self.settings.items()
            if name.startswith(PARAMETER_PREFIX) and name in self.overrides
        }
        return f"{self.objective}({', '.join(format_settings(parameters))})" if parameters else self.objective

    @property
    def learner(self) -> str:
        """The objective and the method. The deep agent has only one method, which is omitted."""
        if self.method == "random":
            return "random encoder"
        return self.objective_label if self.is_deep or self.is_external else f"{self.objective_label} by {self.method}"


@dataclass(frozen=True, kw_only=True, eq=False)
class ReportData:
    """The runs of a study, with their measurements."""

    metadata: Mapping[str, RunMetadata]
    """By configuration name."""
    runs: "pd.DataFrame"
    """One row for each run, ordered by configuration and seed, with `RUN_COLUMNS`."""
    results: "pd.DataFrame"
    """With the columns config, seed, status, samples, metric and value. Other columns and configs are ignored."""
    training: "pd.DataFrame"
    """With the columns config, seed, update, metric and value."""
    baseline: str | None = None
    """The objective that the others are compared with; by default `DEFAULT_BASELINE`, or else the first."""
    challenges: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For a scorecard, in order: each challenge's `question`, `theory`, and environment under each of `SETTINGS`."""
    tuning_metadata: Mapping[str, RunMetadata] = field(default_factory=dict)
    """The configurations of a scorecard's tuning runs. They are in `results`, and in no other field."""
    outdated: Sequence[str] = ()
    """The configurations that are omitted because their code has changed."""
    corruption: Sequence[str] = ()
    """A message for each stored file that is corrupt, and whose runs are omitted."""
    reference_warning: str = ""
    """Why some of the reference results are omitted."""

    @property
    def baseline_name(self) -> str:
        return self.baseline or DEFAULT_BASELINE


RUN_COLUMNS = (
    "config",
    "seed",
    "status",  # finished, unfinished or failed
    "diverged",  # whether it failed numerically, which counts as the worst score; a crash is not scored
    "reason",
    "steps",  # the samples that it was to reach; 0 if unknown
    "commands",
    "versions",
    "hardware",
    "adopted_from",
    "findings",  # its diagnostics, or None
)


def find_varying_settings(configurations: Iterable[RunMetadata]) -> list[str]:
    """Return the settings that take more than one value among the configurations that have them."""
    values = defaultdict(set)
    for metadata in configurations:
        for name, value in metadata.settings.items():
            values[name].add(str(value))
    return [name for name, distinct in values.items() if len(distinct) > 1]


def find_varying_overrides(configurations: Sequence[RunMetadata]) -> list[str]:
    """Return the settings by which the user made these configurations differ, except objectives' parameters."""
    overrides = {name for metadata in configurations for name in metadata.overrides}
    varying = find_varying_settings(configurations)
    return [name for name in varying if name in overrides and not name.startswith(PARAMETER_PREFIX)]
