"""The online training loop of a stack of runs, as small steps that a caller can store, stop after, and resume from."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from deep.data.replay import ReplayBuffer
from deep.envs import EnvPool, Episode, Policy, Rollout, Task, find_stacking_obstacle
from deep.evaluation import Evaluator
from deep.events import Evaluation, Event, Failure, Metrics
from deep.noise import create_random_policy
from deep.run_state import RunState, draw_seed
from deep.settings import AgentSettings, check_run
from deep.stack_trainer import StackTrainer, get_resume_key
from deep.tdmpc.planner import Planner
from objectives.support.errors import StackingError
from objectives.table import Objective

__all__ = ["Evaluation", "Failure", "Metrics", "Trainer", "get_resume_key"]

_ROWS_PER_DECISION = 1.25
"""For the first allocation of replay: each episode takes a further row, for its last observation."""
_REFIT_GROWTH = 1.01
"""A refit reads all of replay. With one whenever the steps grow by this factor, their total time is linear."""


class Trainer(StackTrainer[ReplayBuffer]):
    """Trains a stack of runs in step, for `steps` environment steps each, pre-training included.

    `objective`, `settings` and `seed` are each one value for all runs, or a sequence with a value for each. Runs may
    differ in their seeds and in the weights of their losses. On a CPU, a run's numbers do not depend on its stack.

    Args:
        task: A DMControl name, `gym:` and a Gymnasium id, or a function that makes a fresh environment.
        objective: What the latent state is trained to predict.
        settings: From `settings_for`.
        steps: Environment steps, counted before action repeat.
        seed: Decides everything that is random.
        device: cpu, cuda, cuda:N or auto.
        accelerate: Whether plans and updates are replayed from captured graphs. Several runs need that.
        evaluate_from: Scheduled evaluations before this many steps are left out.
        env_worker_count: Processes that step the environments. With any, updates overlap with evaluations.
    """

    envs: EnvPool

    def __init__(
        self,
        task: Task,
        objective: Objective | Sequence[Objective],
        settings: AgentSettings | Sequence[AgentSettings],
        steps: int,
        seed: int | Sequence[int],
        device: str = "cpu",
        accelerate: bool = True,
        evaluate_from: int = 0,
        env_worker_count: int = 0,
    ) -> None:
        super().__init__(objective, settings, steps, seed, device, evaluate_from)
        check_run(self.objective, self.settings, steps)
        run_count, self._has_workers = len(self._definitions), env_worker_count > 0
        if run_count > 1 and (obstacle := find_stacking_obstacle(task, self.settings)):
            raise StackingError(obstacle)
        self.envs = EnvPool(task, self.settings, run_count, worker_count=env_worker_count, device=str(self.device))
        self.spec, row_count = self.envs.spec, math.ceil(_ROWS_PER_DECISION * steps / self.settings.action_repeat)
        self._create_runs(partial(ReplayBuffer, self.spec, self.settings, row_count, self.device), accelerate)
        for run in self.runs:
            run.agent.env_state = self.envs.get_state(run.index)
        self.planner = Planner(self.spec, self.device, accelerate)
        self.evaluator = Evaluator(self.runs, self.envs, self.device, accelerate)

    @property
    def progress(self) -> float:
        return min(1.0, self.update_count * self.settings.action_repeat / self.steps)

    @property
    def _is_pretraining(self) -> bool:
        return self.counts.steps < self.settings.pretrain_steps

    @property
    def _decision_count(self) -> int:
        return self._active[0].agent.decision_count

    def _restore_data(self, run: RunState[ReplayBuffer], episodes: Iterable[Episode]) -> None:
        self.envs.set_state(run.index, run.agent.env_state)
        for index, episode in enumerate(episodes):
            if index == self.counts.pretraining_episodes:
                run.replay.clear()
            if index >= self.counts.episodes_before_transfer:
                run.replay.add(episode)
        if self.counts.episodes_before_transfer:
            run.learner.model.freeze_encoder()

    def _make_next_step(self) -> Sequence[Event]:
        counts = self.counts
        if counts.pending_update_count:
            return [event for events in self._update_block(pretraining=not self._decision_count) for event in events]
        due = self._list_evaluation_steps(before=counts.steps + 1)
        if due and (counts.steps >= self.steps or not self._has_workers):
            counts.evaluated = due[0]
            return self._evaluate_now(due[0])
        if counts.steps >= self.steps:
            self.is_finished = True
            return []
        # Weights change only between episodes, so an evaluation that falls inside this one sees the agent before it.
        self.evaluator.take_snapshot(self._active, self.learner)
        results = self._explore()
        rollouts = {index: result[0] for index, result in results.items() if not isinstance(result, Exception)}
        failures = [Failure(index, result) for index, result in results.items() if isinstance(result, Exception)]
        if not rollouts:
            return failures
        self._active = [run for run in self._active if run.index in rollouts]
        end = counts.steps + next(iter(rollouts.values())).episode.steps
        due, self.is_finished = self._list_evaluation_steps(before=end), end > self.steps
        stored = [] if self.is_finished else self._store_episodes(rollouts)
        evaluations, updates = self._evaluate_during_updates(due)
        return [*evaluations, *stored, *updates, *failures]

    def _evaluate_now(self, steps: int) -> Sequence[Event]:
        self.evaluator.take_snapshot(self._active, self.learner)
        return self.evaluator.evaluate(steps)

    def _evaluate_during_updates(self, due: range) -> tuple[list[Event], list[Event]]:
        """Evaluate the snapshot. While worker processes step, the device makes pending updates."""
        evaluations: list[Event] = []
        updates: list[Event] = []
        block: Iterator[list[Event]] = iter(())

        def make_update() -> None:
            nonlocal block
            if (events := next(block, None)) is None and self.counts.pending_update_count:
                events = next(block := self._update_block(pretraining=not self._decision_count))
            updates.extend(events or [])

        for steps in due:
            evaluations += self.evaluator.evaluate(steps, make_update)
            self.counts.evaluated = steps
        return evaluations, updates + [event for events in block for event in events]

    def _explore(self) -> dict[int, list[Rollout] | Exception]:
        counts, settings = self.counts, self.settings
        reward_moved = 0 < settings.transfer_at <= counts.steps
        if reward_moved and not counts.episodes_before_transfer:
            self._start_transfer()
        rngs = [run.create_rng("episode", counts.episodes) for run in self._active]
        seeds = {run.index: [int(rng.integers(2**32))] for run, rng in zip(self._active, rngs, strict=True)}
        policy: Policy
        if self._decision_count < settings.random_decisions:
            policy = create_random_policy(self.spec.action_size, rngs)
        else:
            models = [run.learner.model.eval() for run in self._active]
            self.planner.reset([draw_seed(rng) for rng in rngs])
            policy = partial(
                self.planner.choose_actions, models, settings, decision_count=self._decision_count, explore=True
            )
        end = settings.pretrain_steps if self._is_pretraining else self.steps + 1
        with self._measure_time():
            return self.envs.collect(
                policy, seeds, training=True, max_steps=end - counts.steps, reward_moved=reward_moved
            )

    def _start_transfer(self) -> None:
        """The new task starts as the first did, with a random phase, but with the encoder and the dynamics learned."""
        self.counts.episodes_before_transfer = self.counts.episodes
        for run in self._active:
            run.agent.decision_count = 0
            run.replay.clear()
            run.learner.start_transfer()

    def _is_refit_due(self, episode_steps: int) -> bool:
        """Return whether the input statistics are refitted after an episode of `episode_steps`.

        Those of pre-training stay until replay is as large again as it was then.
        """
        settings, steps = self.settings, self.counts.steps
        if not (steps and settings.standardise_inputs and settings.running_statistics):
            return False
        before, after = (int(math.log(count, _REFIT_GROWTH)) for count in (steps, steps + episode_steps))
        return after > before and (self._is_pretraining or steps >= 2 * settings.pretrain_steps)

    def _store_episodes(self, rollouts: dict[int, Rollout]) -> list[Metrics]:
        counts, settings, is_pretraining = self.counts, self.settings, self._is_pretraining
        first_episode = next(iter(rollouts.values())).episode
        added_count = len(first_episode.actions)
        decision_count = self._decision_count + (0 if is_pretraining else added_count)
        if is_pretraining or self._decision_count >= settings.random_decisions:
            counts.pending_update_count = added_count
        elif decision_count >= settings.random_decisions:
            counts.pending_update_count = decision_count
        events = []
        for run in self._active:
            episode = rollouts[run.index].episode
            values = {} if is_pretraining else {"episode_return": (rollouts[run.index].total_reward, 0.0)}
            if is_pretraining:
                episode = replace(episode, rewards=np.zeros_like(episode.rewards))
            elif counts.episodes == counts.pretraining_episodes:
                run.replay.clear()  # reward-free episodes would teach a reward of zero
            run.replay.add(episode)
            run.agent.decision_count, run.agent.env_state = decision_count, self.envs.get_state(run.index)
            is_refit_due = self._is_refit_due(first_episode.steps) and run.learner.model.is_encoder_trainable
            if counts.pending_update_count and (not self.update_count or is_refit_due):
                run.fit_units(run.replay.observations)
            if counts.pending_update_count == decision_count > 0 and not settings.reward_scale:
                run.fit_reward_scale()
            events.append(Metrics(run.index, counts.steps + episode.steps, self.update_count, values, episode))
        counts.steps += first_episode.steps
        counts.episodes += 1
        counts.pretraining_episodes += is_pretraining
        return events
