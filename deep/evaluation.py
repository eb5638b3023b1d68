"""Evaluate a stack's agents as they were at one moment, while their training goes on."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial

import torch

from deep.envs import EnvPool
from deep.events import Evaluation, Failure
from deep.run_state import RunState, draw_evaluation_seeds
from deep.tdmpc.learner import Learner
from deep.tdmpc.planner import Planner


class Evaluator:
    """Call `take_snapshot`, and then `evaluate` as often as needed."""

    def __init__(self, runs: Sequence[RunState], envs: EnvPool, device: torch.device, accelerate: bool) -> None:
        self._envs = envs
        self._models = {run.index: deepcopy(run.agent.model).eval() for run in runs}
        self.planner = Planner(envs.spec, device, accelerate)

    def take_snapshot(self, runs: Sequence[RunState], learner: Learner) -> None:
        self._runs, self._update_count = list(runs), learner.update_count
        self._decision_count = runs[0].agent.decision_count
        self._seconds = {run.index: run.seconds for run in runs}
        self._env_states = {run.index: run.agent.env_state for run in runs}
        learner.move_averages([self._models[run.index] for run in runs], [run.agent.model for run in runs], rate=1)

    def evaluate(self, steps: int, while_waiting: Callable[[], None] | None = None) -> list[Evaluation | Failure]:
        """Play each run's episodes as one batch. `while_waiting` is called while worker processes step."""
        runs, settings = self._runs, self._runs[0].agent.settings
        draws = {run.index: draw_evaluation_seeds(run.seed, steps, settings.eval_episodes) for run in runs}
        self.planner.reset([planner_seed for planner_seed, _ in draws.values()])
        seeds = {index: episode_seeds for index, (_, episode_seeds) in draws.items()}
        models = [self._models[run.index] for run in runs]
        policy = partial(self.planner.choose_actions, models, settings, decision_count=self._decision_count)
        for run in runs:
            self._envs.set_state(run.index, self._env_states[run.index])
        results = self._envs.collect(policy, seeds, training=False, while_waiting=while_waiting)
        for run in runs:
            self._envs.set_state(run.index, run.agent.env_state)
        return [
            Failure(index, result)
            if isinstance(result, Exception)
            else Evaluation(index, steps, self._update_count, self._seconds[index], result)
            for index, result in results.items()
        ]
