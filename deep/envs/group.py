"""The environments of some runs within one process: the whole of an in-process pool, or one worker's share."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from deep.envs.factory import Task, make_env
from deep.envs.normalisation import get_statistics, set_statistics
from deep.envs.rollouts import Rollout, RolloutRecorder
from deep.settings import AgentSettings


class EnvGroup:
    """Steps the episodes of several runs in lockstep. An exception ends only the run that raised it.

    Environments are created on first use, and no run ever gets another run's.
    """

    def __init__(self, task: Task, settings: AgentSettings, step_limit: int, shape: tuple[int, ...]) -> None:
        self._task, self._settings, self._step_limit, self._shape = task, settings, step_limit, shape
        self._envs: dict[tuple[int, bool, int], gymnasium.Env] = {}
        self._rows: dict[int, int] = {}
        self._recorders: dict[int, list[RolloutRecorder]] = {}
        self._errors: dict[int, Exception] = {}
        self._observations = np.empty(0)

    def reset(
        self, seeds: Mapping[int, Sequence[int]], training: bool, max_steps: float, options: dict | None
    ) -> tuple[np.ndarray, bool]:
        """Start one episode for each seed. Returns the batch of observations, and whether any episode is running."""
        self._rows, self._recorders, self._errors = {run: row for row, run in enumerate(seeds)}, {}, {}
        batch_shape = (len(seeds), max(map(len, seeds.values())), *self._shape)
        self._observations = np.zeros(batch_shape, np.uint8 if len(self._shape) == 3 else np.float32)
        for run, run_seeds in seeds.items():
            try:
                self._recorders[run] = [
                    RolloutRecorder(self._prepare_env(run, training, index), seed, max_steps, options)
                    for index, seed in enumerate(run_seeds)
                ]
                self._observations[self._rows[run]] = [recorder.observation for recorder in self._recorders[run]]
            except Exception as error:
                self._fail_run(run, error)
        return self._observations, bool(self._recorders)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, bool]:
        """Step the running episodes, and return as `reset` does. The others keep their last observation."""
        for run, recorders in list(self._recorders.items()):
            row = self._rows[run]
            try:
                for index, recorder in enumerate(recorders):
                    if not recorder.is_done:
                        recorder.step(actions[row, index])
                        self._observations[row, index] = recorder.observation
            except Exception as error:
                self._fail_run(run, error)
        is_running = any(not recorder.is_done for recorders in self._recorders.values() for recorder in recorders)
        return self._observations, is_running

    def take_results(self) -> dict[int, list[Rollout] | Exception]:
        """Return each run's rollouts or exception, and release the recorded steps."""
        results: dict[int, list[Rollout] | Exception] = dict(self._errors)
        while self._recorders:
            run, recorders = self._recorders.popitem()
            try:
                results[run] = [recorder.build_rollout() for recorder in recorders]
            except Exception as error:
                results[run] = error
        return results

    def get_state(self, run: int) -> dict[str, Any]:
        return get_statistics(self._get_env(run, True, 0))

    def set_state(self, run: int, state: dict[str, Any]) -> None:
        set_statistics(self._get_env(run, True, 0), state)

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()

    def _get_env(self, run: int, training: bool, index: int) -> gymnasium.Env:
        if (key := (run, training, index)) not in self._envs:
            self._envs[key] = make_env(self._task, self._settings, training=training, step_limit=self._step_limit)
        return self._envs[key]

    def _prepare_env(self, run: int, training: bool, index: int) -> gymnasium.Env:
        env = self._get_env(run, training, index)
        if not training and get_statistics(env):
            set_statistics(env, self.get_state(run))
        return env

    def _fail_run(self, run: int, error: Exception) -> None:
        self._errors[run] = error
        self._recorders.pop(run, None)
