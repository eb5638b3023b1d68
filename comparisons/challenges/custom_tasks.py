"""A user's own task or plant in the place of the suite's: its challenges' strengths, and the returns that score 0."""

from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from comparisons.challenges.suite import CHALLENGES, Challenge, Values
from comparisons.store.records import to_json_values
from comparisons.tasks import PLANT_SETTINGS, EnvTask, PlantTask
from deep.settings import AgentSettings, settings_for
from lqg.learners.methods import samples_needed
from lqg.learners.settings import LearnerSettings
from lqg.plant import Plant
from lqg.simulation import simulate
from lqg.testbeds import built_in
from objectives.support.errors import InputError
from objectives.support.hashing import hash_data
from objectives.support.loading import isolate_user_imports

_TRAJECTORY_COUNT, _EPISODE_COUNT = 1000, 10
_SUITE_OBSERVATION_SIZE = 5


def _multiply_values(values: Values, factors: dict[str, float]) -> Values:
    """Two digits keep a measured factor's rounding out of a configuration's identity."""
    return values | {name: float(f"{values[name] * factors[name]:.2g}") for name in factors if name in values}


def _measure_plant(plant: Plant) -> np.ndarray:
    """Return the standard deviations of the sensors and of the costs under random input."""
    data = simulate(plant, _TRAJECTORY_COUNT, np.random.default_rng(0))
    return np.sqrt([data.y.var(0).mean(), data.cost.var(0).mean()])


@dataclass(frozen=True)
class CustomPlant:
    """`source` is a built-in plant's name, a plant file or a `Plant`."""

    label: str
    source: Any
    _measured: dict[str, tuple[PlantTask, np.ndarray]] = field(default_factory=dict, compare=False)

    def adapt_values(self, name: str, setting: str, overrides: Values) -> Values:
        """Return the challenge's settings, with its sizes and strengths in proportion to this plant.

        Of `overrides`, those apply that complete or change the plant's matrices.
        """
        if (challenge := CHALLENGES[name]).plant != Challenge.plant:
            raise InputError(f"On a plant, the challenge {name} is the plant {challenge.plant} itself.")
        task, ratios = self._measure({key: value for key, value in overrides.items() if key in PLANT_SETTINGS})
        sensor_factor, cost_factor = ratios.tolist()
        factors = {"distractor_loudness": sensor_factor, "cost_noise": cost_factor, "reward_noise": cost_factor}
        values = _multiply_values(challenge.get_values(setting), factors)
        values["latent"] += task.plant.states - built_in(challenge.plant).states
        if setting == "lqg":
            minimum = samples_needed("gradient", "cost", task.problem, LearnerSettings.among(values))
            values["n"] = max(values["n"], 2 * minimum)
        return values

    def _measure(self, settings: Values) -> tuple[PlantTask, np.ndarray]:
        """Return the plant under `settings`, and the ratios of its `_measure_plant` to the suite's plant's."""
        if (key := hash_data(to_json_values(settings))) not in self._measured:
            task = PlantTask(self.label, self.source, False, settings)
            self._measured[key] = task, _measure_plant(task.plant) / _measure_plant(built_in(Challenge.plant))
        return self._measured[key]


@dataclass(frozen=True)
class CustomEnv:
    task: EnvTask
    _unskilled_returns: dict[tuple, float] = field(default_factory=dict, compare=False)

    def adapt_values(self, name: str) -> Values:
        """Return the challenge's settings, with its latent size and reward noise in proportion to this task."""
        from deep.envs import make_env  # gymnasium is slow to import

        challenge = CHALLENGES[name]
        values = challenge.get_values("dmc") | self._observation_values
        plain_settings, settings = self._get_settings(self._observation_values), self._get_settings(values)
        with isolate_user_imports():
            make_env(self.task.load(), settings, training=True).close()  # refuses a modifier that this task cannot have
        extra_size = max(0, self._observation_size - _SUITE_OBSERVATION_SIZE)
        values["latent"] = min(values["latent"] + extra_size, plain_settings.latent)
        if "reward_noise" in values:
            max_reward = float(settings.action_repeat)
            if self.task.setting != "dmc":
                max_reward = max(abs(rewards).max() for rewards in self._collect_rewards(plain_settings, 1)) or 1
            values = _multiply_values(values, {"reward_noise": max_reward / settings_for(challenge.task).action_repeat})
        return values

    def measure_unskilled_return(self, settings: AgentSettings) -> float:
        """Return the better mean return of no action and of random actions."""
        key = (settings.goal, bool(settings.transfer_at), settings.action_repeat, settings.episode_limit)
        if key not in self._unskilled_returns:
            by_policy = ([rewards.sum() for rewards in self._collect_rewards(settings, bound)] for bound in (0, 1))
            self._unskilled_returns[key] = float(f"{max(map(np.mean, by_policy)):.4g}")
        return self._unskilled_returns[key]

    @property
    def _observation_values(self) -> Values:
        return {"obs": "pixels"} if self.task.has_images else {}

    @cached_property
    def _observation_size(self) -> int:
        from deep.envs import get_env_spec, make_env

        settings = self._get_settings(self._observation_values)
        with isolate_user_imports(), closing(make_env(self.task.load(), settings, training=False)) as env:
            return get_env_spec(env).target_size

    def _get_settings(self, values: Values) -> AgentSettings:
        return settings_for(self.task.settings_key, **{name: values[name] for name in values.keys() - {"steps"}})

    def _collect_rewards(self, settings: AgentSettings, action_bound: float) -> list[np.ndarray]:
        """Return the true rewards of each of some episodes, under uniform actions up to `action_bound`."""
        from deep.envs import collect_rollout, get_env_spec, make_env

        rng = np.random.default_rng(0)
        with isolate_user_imports(), closing(make_env(self.task.load(), settings, training=False)) as env:
            shape = (1, 1, get_env_spec(env).action_size)
            rollouts = [
                collect_rollout(env, lambda _: rng.uniform(-action_bound, action_bound, shape), seed)
                for seed in range(_EPISODE_COUNT)
            ]
        return [rollout.episode.rewards.astype(float) for rollout in rollouts]
