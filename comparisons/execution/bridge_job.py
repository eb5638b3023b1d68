"""The deep agent on an LQG plant: scored against the optimum, instead of by its return."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from comparisons.store.run_directory import RunDirectory
from deep.envs import EnvSpec, Rollout, Task, rescale_action
from lqg.environment import PlantEnv
from lqg.evaluation import Score, baseline_costs
from lqg.named_plants import load_plant
from lqg.plant import Plant
from lqg.sampled_score import SampledExcess, sampled_excess
from objectives.support.errors import InputError
from objectives.support.files import replacing

_MAX_SAMPLED_ACTIONS = 400


class PlantScorer:
    def __init__(self, env: PlantEnv, spec: EnvSpec) -> None:
        self._env, self._spec, self._first_plant = env, spec, env.plant
        env.reset(options={"reward_moved": True})  # every evaluation is under the last cost
        self._costs = baseline_costs(env.plant)

    def save_plant(self, directory: Path) -> None:
        moved: dict[str, Any] = {} if self._env.plant is self._first_plant else {"moved_Q": self._env.plant.Q}
        with replacing(directory / "plant.npz") as temporary:
            np.savez_compressed(temporary, **vars(self._first_plant), **moved)

    def score(self, rollouts: list[Rollout]) -> dict[str, float]:
        excess, optimal_cost = self._compare(rollouts)[1], self._costs[0]
        by_action = Score(optimal_cost + excess.by_action.mean(), *self._costs)
        by_cost = Score(optimal_cost + excess.by_cost.mean(), *self._costs)
        metrics = {"cost": by_action.cost, "gap": by_action.gap, "excess": by_action.excess}
        metrics |= {"gap/same_noise": by_cost.gap, "excess/same_noise": by_cost.excess}
        return {name: float(value) for name, value in metrics.items() if not math.isnan(value)}

    def sample_actions(self, rollouts: list[Rollout]) -> np.ndarray:
        """Return optimal actions and the agent's, with the shape (2, samples, inputs)."""
        actions, excess = self._compare(rollouts)
        pairs = np.stack([excess.optimal_actions, actions]).reshape(2, -1, self._env.plant.inputs)
        return pairs[:, :: math.ceil(pairs.shape[1] / _MAX_SAMPLED_ACTIONS)].astype(np.float32)

    def _compare(self, rollouts: list[Rollout]) -> tuple[np.ndarray, SampledExcess]:
        actions = np.array([[rescale_action(a, self._spec) for a in rollout.episode.actions] for rollout in rollouts])
        return actions, sampled_excess(self._env, [rollout.seed for rollout in rollouts], actions)


def load_stored_task(directory: Path) -> Task:
    """Return the environment that a stored run was trained in."""
    configuration, moved = RunDirectory(directory).read().configuration, None
    if (directory / "plant.npz").exists():
        with np.load(directory / "plant.npz", allow_pickle=False) as stored:
            plant = Plant(**{name: matrix for name, matrix in stored.items() if name != "moved_Q"})
            moved = replace(plant, Q=stored["moved_Q"]) if "moved_Q" in stored else None
    else:  # format 1 stored the plant's name or path, and not the plant
        source = next((key.removeprefix("file:") for key in configuration.task_fingerprint), configuration.task)
        plant = load_plant(source, False, dict(configuration.task_settings))
    if plant.digest() != configuration.settings["plant"]:
        raise InputError(f"The plant of '{directory}' has changed since it was trained.")
    return partial(PlantEnv, plant, configuration.settings["window"], moved=moved)
