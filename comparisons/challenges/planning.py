"""Plan the runs of one challenge in one setting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from comparisons.challenges.custom_tasks import CustomEnv, CustomPlant
from comparisons.challenges.suite import CHALLENGES, SHARED, TUNING_FACTORS, TUNING_SEEDS, VERSION, Challenge, Values
from comparisons.planning import bridge, deep, linear
from comparisons.run_spec import ObjectiveSpec, OnlineData, RunSpec, resolve_objectives
from comparisons.tasks import PLANT_MODIFIERS, PLANT_SETTINGS, EnvTask, PlantTask
from deep.settings import AgentSettings, check_run, settings_for
from lqg.evaluation import Score, exact_cost
from lqg.learners.settings import LearnerSettings
from lqg.theory import predict_controller
from objectives.support.errors import InputError, TooLittleDataError
from objectives.table import Objective
from reports.data import UNTUNABLE, UNTUNED

METHODS = {"lqg": "gradient", "bridge": deep.METHOD, "dmc": deep.METHOD}
_DMC_STEPS = 1000
"""Of an episode in DeepMind Control."""
_AGENT_SETTINGS = {"steps", *(entry.name for entry in fields(AgentSettings))}
_OVERRIDABLE = {
    "lqg": {"n", "cost_noise", *PLANT_MODIFIERS, *PLANT_SETTINGS, *(entry.name for entry in fields(LearnerSettings))},
    "bridge": _AGENT_SETTINGS - bridge.NOT_FOR_PLANTS | PLANT_SETTINGS,
    "dmc": _AGENT_SETTINGS,
}


@dataclass(frozen=True)
class ChallengeSetup:
    """A challenge in one setting.

    Attributes:
        changes: The user's departures from the benchmark suite, in any setting.
        custom_task: The user's own plant or task, in the place of the challenge's.
    """

    setting: str
    name: str
    changes: Values
    custom_task: CustomPlant | CustomEnv | None = None

    @property
    def challenge(self) -> Challenge:
        return CHALLENGES[self.name]

    @property
    def task(self) -> str:
        """The challenge's own plant or task."""
        return self.challenge.get_task(self.setting)

    @property
    def departs_from_suite(self) -> bool:
        return bool(self.overrides or self.custom_task)

    @cached_property
    def overrides(self) -> Values:
        return {name: value for name, value in self.changes.items() if name in _OVERRIDABLE[self.setting]}

    @cached_property
    def values(self) -> Values:
        """An overridden `n` or `steps` is that of `plain`. The other challenges keep their proportion to it."""
        defaults, budget = self.challenge.get_values(self.setting), "n" if self.setting == "lqg" else "steps"
        if isinstance(self.custom_task, CustomPlant):
            defaults = self.custom_task.adapt_values(self.name, self.setting, self.overrides)
        elif self.custom_task:
            defaults = self.custom_task.adapt_values(self.name)
        factor = self.overrides.get(budget, SHARED[self.setting][budget]) / SHARED[self.setting][budget]
        scaled = {name: round(factor * defaults[name]) for name in (budget, "transfer_at") if name in defaults}
        values = defaults | scaled | {name: value for name, value in self.overrides.items() if name != budget}
        if self.setting == "lqg":
            return values | {"smallest": values["n"], "sizes": 1}
        return {"profile": "small", "eval_every": max(1, values["steps"])} | values

    @cached_property
    def plant(self) -> PlantTask:
        plant = self.custom_task if isinstance(self.custom_task, CustomPlant) else CustomPlant(self.task, self.task)
        if self.setting == "lqg":
            return PlantTask(plant.label, plant.source, False, self.values)
        return bridge.resolve_plant(plant.label, plant.source, self.values)

    @cached_property
    def env_task(self) -> EnvTask:
        render = self.values.get("obs") == "pixels"
        if isinstance(self.custom_task, CustomEnv):
            return replace(self.custom_task.task, render=render)
        return EnvTask.resolve(self.task, self.task, render)

    @property
    def agent_settings(self) -> AgentSettings:
        if self.setting == "bridge":
            return bridge.get_agent_settings(self.plant, self.values)
        task = self.custom_task.task.settings_key if isinstance(self.custom_task, CustomEnv) else self.task
        return settings_for(task, **{name: value for name, value in self.values.items() if name != "steps"})

    @cached_property
    def score_scale(self) -> tuple[str, float, float | None]:
        if self.setting != "dmc":
            return "transfer_gap" if self.values.get("transfer") else "gap", 1, 0
        worst, best = self.challenge.returns
        if not isinstance(self.custom_task, CustomEnv):
            return "return", worst, best
        measured = self.custom_task.measure_unskilled_return(self.agent_settings)
        # The moved reward is the distractors' alone, so it has the same proportions on every task.
        return "return", measured, measured * best / worst if self.values.get("transfer_at") else None

    def predict_score(self, objective: Objective) -> float | None:
        """Return the score on the challenge's plant with unlimited data, if the objective keeps one kind of state.

        The deep settings get the prediction for `lqg`, unless they depart from the benchmark suite.
        """
        if self.challenge.is_data_limited or len(objective.keeps or ()) != 1:
            return None
        if self.setting != "lqg":
            plant = self.custom_task if self.setting == "bridge" else None
            return None if self.overrides else ChallengeSetup("lqg", self.name, {}, plant).predict_score(objective)
        if (settings := linear.get_learner_settings(self.plant, self.values)).latent == "auto":
            return None
        (kept,) = objective.keeps or ()
        scored = self.plant.move_cost() if self.values.get("transfer") else self.plant
        cost = exact_cost(scored.plant, predict_controller(self.plant.plant, kept, settings, moved=scored.plant))
        return round(min(max(1 - Score(cost, *scored.costs).gap, 0.0), 1.0), 4)

    def build_metadata(self, objective: Objective) -> dict[str, Any]:
        """Return the fields of a `Configuration` that the scorecard sets."""
        return {
            "comparison": "scorecard",
            "task_settings": self.overrides,
            "predicted_score": self.predict_score(objective),
            "score_scale": self.score_scale,
            "tuning": UNTUNED if objective.tuned_losses else UNTUNABLE,
            "baselines": (),
            "predicted_probes": {},
            "target": None,
        }

    def plan_runs(self, objectives: Sequence[ObjectiveSpec]) -> Iterator[RunSpec]:
        for spec in self._plan_unscored_runs(objectives):
            # Otherwise a run that is longer would be reused, and compared with shorter ones.
            length = {"steps": spec.data.steps} if spec.data.steps else {}
            settings = {"challenge": self.name, "battery": VERSION, **spec.configuration.settings, **length}
            settings |= {"custom_task": True} if self.custom_task else {}
            metadata = spec.objective.build_metadata(settings, self.overrides)
            yield spec.update_configuration(**metadata, **self.build_metadata(spec.objective.resolved))

    def validate(self) -> None:
        """Raise `InputError` if the challenge cannot be posed with these settings on this task."""
        (spec,) = self.plan_runs(resolve_objectives(["cost"], {}))
        if isinstance(settings := spec.agent, AgentSettings) and spec.configuration.setting == "dmc":
            check_run(spec.objective.resolved, settings, spec.data.steps, min(settings.episode_limit, _DMC_STEPS))

    def plan_tuning_runs(self, objectives: Sequence[ObjectiveSpec]) -> Iterator[RunSpec]:
        """Yield a spec for each objective and each factor of the grid. One with nothing to tune gets one spec."""
        for spec in self.plan_runs(objectives):
            spec = spec.update_configuration(settings={**spec.configuration.settings, "tuning_run": True})
            spec = replace(spec, seeds=TUNING_SEEDS[self.setting])
            is_tunable = spec.objective.resolved.tuned_losses
            yield from map(spec.with_weight_factor, TUNING_FACTORS[self.setting]) if is_tunable else [spec]

    def _plan_unscored_runs(self, objectives: Sequence[ObjectiveSpec]) -> Iterator[RunSpec]:
        values = self.values
        if self.setting == "dmc":
            data = OnlineData(values["steps"], evaluate_from=1)
            yield from (deep.plan_env_run(self.env_task, objective, values, data) for objective in objectives)
        elif self.setting == "bridge":
            yield from bridge.plan_agent_runs(self.plant, objectives, values, values["steps"])
        else:
            for objective in objectives:
                try:
                    linear.check_fit(self.plant, "gradient", objective, values)
                except TooLittleDataError as error:
                    raise InputError(f"In the challenge {self.name}, {error} Raise `n`, or leave it out.") from None
                yield linear.plan_fit(self.plant, "gradient", objective, values, values.get("transfer", False))
