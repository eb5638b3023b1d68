"""Plan a *card*: the challenges in one setting and on one task, for the user's objectives and the baseline."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from comparisons.challenges.custom_tasks import CustomEnv, CustomPlant
from comparisons.challenges.external import find_exclusion
from comparisons.challenges.planning import ChallengeSetup
from comparisons.challenges.suite import CHALLENGES
from comparisons.run_spec import ObjectiveSpec, RunSpec, resolve_objectives
from objectives.parameters import split_name
from objectives.support.errors import InputError
from objectives.table import NAMED
from reports.data import CONTROL, TUNED, UNTUNABLE


@dataclass(frozen=True, kw_only=True)
class Card:
    """The runs of one card.

    Attributes:
        values: The settings that the user set. All but `weight_factor` depart from the benchmark suite.
        challenges: Those that the user named. Without any, all are scored.
        is_tuning: Whether objectives are tuned. That takes every challenge that can be posed, scored or not.
    """

    setting: str
    custom_task: CustomPlant | CustomEnv | None
    values: dict[str, Any]
    challenges: Collection[str]
    objectives: Sequence[ObjectiveSpec]
    baseline: str
    is_tuning: bool

    @cached_property
    def scored_setups(self) -> list[ChallengeSetup]:
        return [setup for setup in self._setups if self._is_scored(setup.name)]

    def plan_runs(self) -> Iterator[RunSpec]:
        """Yield the scored runs and the tuning runs. A scored run that awaits the latter is `TUNED`."""
        name = split_name(self.baseline)[0]
        named = [
            spec for spec in self.objectives if spec.label == name and not (self.baseline in NAMED and spec.overrides)
        ]
        added = resolve_objectives([self.baseline] * (name in NAMED and not named), {})
        tuned: dict[str, ObjectiveSpec] = {}
        for setup in (setup for setup in self.scored_setups if self.objectives or not find_exclusion(setup)):
            for spec in setup.plan_runs([*self.objectives, *([] if self._has_stored_baseline(setup) else added)]):
                is_tunable = spec.configuration.tuning != UNTUNABLE
                if is_tunable and self.is_tuning:
                    tuned[spec.configuration.objective_label] = spec.objective
                    yield spec.update_configuration(tuning=TUNED)
                elif is_tunable and "weight_factor" in self.values and spec.objective in self.objectives:
                    yield spec.with_weight_factor(self.values["weight_factor"])
                else:
                    yield spec
        for setup in self._setups if tuned else ():
            yield from setup.plan_tuning_runs([*tuned.values(), *[*named, *added] * self._gives_scale(setup.name)])

    def _gives_scale(self, challenge: str) -> bool:
        """On a user's own task, the baseline's return in the control challenge scores 1."""
        return challenge == CONTROL and isinstance(self.custom_task, CustomEnv)

    def _is_scored(self, challenge: str) -> bool:
        return challenge in (self.challenges or CHALLENGES) or self._gives_scale(challenge)

    def _has_stored_baseline(self, setup: ChallengeSetup) -> bool:
        """An objective that is tuned is never compared with a baseline that was not."""
        from comparisons.references.scorecard import has_reference  # pandas is slow to import

        needs_tuning = self.is_tuning and any(spec.resolved.tuned_losses for spec in self.objectives)
        return not setup.departs_from_suite and has_reference((self.setting, setup.name, self.baseline), needs_tuning)

    @cached_property
    def _setups(self) -> list[ChallengeSetup]:
        """A challenge that cannot be posed on the user's task or settings is left out, unless it was asked for."""
        required = self.challenges or ([CONTROL] if self.custom_task else CHALLENGES)
        changes, setups = {name: value for name, value in self.values.items() if name != "weight_factor"}, []
        for name in (name for name in CHALLENGES if self.is_tuning or self._is_scored(name)):
            setup = ChallengeSetup(self.setting, name, changes, self.custom_task)
            try:
                if setup.departs_from_suite:
                    setup.validate()
                setups.append(setup)
            except InputError as error:
                if name in required or self._gives_scale(name):
                    raise
                logging.getLogger(__name__).info(f"Skipping the challenge {name} on {self.setting}. {error}")
        return setups
