"""The offline training loop of a stack of runs: updates on one fixed dataset, with no exploration."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from deep.data.dataset import Dataset
from deep.data.dataset_task import PlaceholderEnv, check_dataset, convert_episodes
from deep.data.offline_replay import HeldOutSplit, OfflineReplay, load_columns
from deep.envs import EnvPool, Episode, Task, get_env_spec, make_env
from deep.evaluation import Evaluator
from deep.events import Evaluation, Event, Failure
from deep.held_out import convert_to_rollout, measure_prediction_errors
from deep.run_state import RunState
from deep.settings import AgentSettings, check_planning_losses
from deep.stack_trainer import UPDATE_BLOCK_SIZE, StackTrainer
from objectives.table import RECONSTRUCTION, Objective

_MAX_STANDARDISATION_ROWS = 20_000


class OfflineTrainer(StackTrainer[OfflineReplay]):
    """Trains a stack of runs for `updates` updates each. Wherever online training counts steps, this counts updates.

    Args:
        dataset: From `scan_dataset`. The runs share one copy of it.
        task: Where the agent is evaluated by planning. With None, or a function that makes a `PlaceholderEnv`, part
            of the dataset is held out, and the agent is evaluated by its predictions there.

    The other arguments are those of `deep.training.Trainer`.
    """

    def __init__(
        self,
        dataset: Dataset,
        task: Task | None,
        objective: Objective | Sequence[Objective],
        settings: AgentSettings | Sequence[AgentSettings],
        updates: int,
        seed: int | Sequence[int],
        device: str = "cpu",
        accelerate: bool = True,
        env_worker_count: int = 0,
    ) -> None:
        super().__init__(objective, settings, updates, seed, device, evaluate_from=0)
        check_planning_losses(self.objective)
        task, row_count, split = task or partial(PlaceholderEnv, dataset), dataset.row_count, None
        with closing(make_env(task, self.settings, training=False)) as env:
            check_dataset(dataset, env, self.settings)
            self.spec, episodes = get_env_spec(env), convert_episodes(dataset, env, self.settings)
            if isinstance(env.unwrapped, PlaceholderEnv):
                split = HeldOutSplit(dataset.transition_count)
                episodes, row_count = split.filter_episodes(episodes), row_count + split.max_added_rows
            columns = load_columns(episodes, self.spec, row_count, self.device)
        self._create_runs(partial(OfflineReplay, self.spec, self.settings, columns), accelerate)
        self._fit_units()
        self.envs = None
        self._evaluator: Evaluator | None = None
        if split:
            self._held_out = [convert_to_rollout(episode, self.spec) for episode in split.episodes]
            self._evaluate_from = 1  # errors are plotted against the logarithm of the updates
        else:
            self.envs = EnvPool(
                task, self.settings, len(self.runs), worker_count=env_worker_count, device=str(self.device)
            )
            self._evaluator = Evaluator(self.runs, self.envs, self.device, accelerate)

    @property
    def progress(self) -> float:
        return self.update_count / self.steps

    def _fit_units(self) -> None:
        observations = self.runs[0].replay.observations
        if len(observations) > _MAX_STANDARDISATION_ROWS:
            rows = np.random.default_rng(0).choice(len(observations), _MAX_STANDARDISATION_ROWS, replace=False)
            observations = observations[rows.tolist()]
        for run in self.runs:
            run.fit_units(observations)
            if not self.settings.reward_scale:
                run.fit_reward_scale()

    def _restore_data(self, run: RunState[OfflineReplay], episodes: Iterable[Episode]) -> None:
        """The dataset is already loaded, and never changes."""

    def _make_next_step(self) -> Sequence[Event]:
        counts, interval = self.counts, self.settings.eval_every
        if due := self._list_evaluation_steps(before=counts.steps + 1):
            counts.evaluated = due[0]
            return self._evaluate_now(due[0])
        if counts.steps >= self.steps:
            self.is_finished = True
            return []
        # Blocks start at multiples of their size, so neither evaluations nor the run's length change what is learned.
        offset = counts.steps % UPDATE_BLOCK_SIZE
        remaining = (UPDATE_BLOCK_SIZE - offset, interval - counts.steps % interval, self.steps - counts.steps)
        counts.pending_update_count = min(remaining)
        counts.steps += counts.pending_update_count
        for run in self._active:
            run.agent.decision_count = counts.steps  # the planner's schedules follow the updates, as they do online
        return [event for events in self._update_block(first_offset=offset) for event in events]

    def _evaluate_now(self, steps: int) -> Sequence[Event]:
        if self._evaluator:
            self._evaluator.take_snapshot(self._active, self.learner)
            return self._evaluator.evaluate(steps)
        return [self._evaluate_predictions(run, steps) for run in self._active]

    def _evaluate_predictions(self, run: RunState[OfflineReplay], steps: int) -> Evaluation | Failure:
        episodes = [rollout.episode for rollout in self._held_out]
        errors = measure_prediction_errors(run.agent, episodes, self.objective.has(RECONSTRUCTION))
        if not all(map(math.isfinite, errors.values())):
            return Failure(run.index, FloatingPointError(f"The held-out errors at update {steps} are {errors}."))
        return Evaluation(run.index, steps, self.update_count, run.seconds, self._held_out, errors)
