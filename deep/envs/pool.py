"""`EnvPool`: the environments of a stack of runs, stepped in lockstep in this process or in worker processes."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from deep.envs.adapters import EnvError
from deep.envs.factory import (
    Task,
    describe_shared_state,
    get_env_spec,
    get_episode_steps,
    get_step_limit,
    make_env,
    warn_if_history_dependent,
)
from deep.envs.group import EnvGroup
from deep.envs.normalisation import get_statistics, set_statistics
from deep.envs.rollouts import Policy, Rollout
from deep.envs.serialisation import convert_to_task
from deep.envs.worker import WorkerProcess
from deep.settings import AgentSettings
from objectives.support.errors import InputError
from objectives.support.loading import serialise_object


class _LocalGroup:
    """An `EnvGroup` in this process, behind the interface of `WorkerProcess`."""

    def __init__(self, group: EnvGroup) -> None:
        self._group = group
        self._result: Any = None

    def send(self, method: str, *arguments: Any) -> None:
        self._result = getattr(self._group, method)(*arguments)

    def receive(self) -> Any:
        result, self._result = self._result, None
        return result

    def request_exit(self) -> None:
        self._group.close()

    def wait_for_exit(self) -> None:
        """There is no process to wait for."""


class EnvPool:
    """For each of `run_count` runs, one training environment and `settings.eval_episodes` evaluation environments.

    A run's rollouts depend only on its seeds and actions: not on the other runs, and not on `worker_count`.

    Args:
        worker_count: The number of processes that hold the environments, at most one for each run. With 0 they
            are in this process.
        device: On `cuda` or `cuda:N`, workers render on that GPU.

    Attributes:
        spec: The `EnvSpec` of every environment.
        episode_steps: The environment steps of every episode, or None unless that number is known to be fixed.
        step_limit: The environment steps after which an episode is truncated at the latest.
    """

    def __init__(
        self, task: Task, settings: AgentSettings, run_count: int, *, worker_count: int = 0, device: str = "cpu"
    ) -> None:
        self._task, self._settings, self._run_count = task, settings, run_count
        with closing(make_env(task, settings, training=False)) as env:
            self.spec, self.episode_steps = get_env_spec(env), get_episode_steps(env)
            self.step_limit, self._has_state = get_step_limit(env), bool(get_statistics(env))
            if max(run_count, settings.eval_episodes) > 1 and (shared := describe_shared_state(task, env)):
                raise InputError(f"{shared} Give each instance its own state, or set `eval_episodes=1`.")
            warn_if_history_dependent(task, env)
        self._has_workers = worker_count > 0
        self._groups: list[_LocalGroup | WorkerProcess]
        if not self._has_workers:
            self._groups = [_LocalGroup(EnvGroup(task, settings, self.step_limit, self.spec.shape))]
            return
        portable_task = convert_to_task(task, settings.obs == "pixels")
        group_arguments = serialise_object((portable_task, settings, self.step_limit, self.spec.shape))
        renders_on_gpu = self.spec.is_pixels and str(device).startswith("cuda")
        cuda_index = int(str(device).partition(":")[2] or 0) if renders_on_gpu else None
        self._groups = [WorkerProcess(cuda_index) for _ in range(min(worker_count, run_count))]
        for group in self._groups:
            group.send("__init__", group_arguments)

    def collect(
        self,
        policy: Policy,
        seeds: Mapping[int, Sequence[int]],
        *,
        training: bool,
        max_steps: float = math.inf,
        reward_moved: bool | None = None,
        while_waiting: Callable[[], None] | None = None,
    ) -> dict[int, list[Rollout] | Exception]:
        """Play one episode for each seed, and return each run's rollouts, or the exception that ended the run.

        Args:
            policy: Gets the runs in the order of `seeds`. The batch keeps its shape to the end: an episode that has
                ended or failed repeats its last observation, and its actions are ignored.
            seeds: Maps each active run to its reset seeds: one in training, equally many for each run in evaluation.
            training: Selects the training environments, whose rewards are noisy, or the evaluation environments.
            max_steps: Truncates the episodes at the first decision that reaches this many environment steps.
            reward_moved: With `transfer_at`, whether the episodes have the second reward. None means True.
            while_waiting: Called once in each step, while the workers step. Without workers it is never called.
        """
        if not seeds:
            return {}
        (episode_count,) = set(map(len, seeds.values()))
        runs = list(seeds)
        rows_by_group: dict[_LocalGroup | WorkerProcess, list[int]] = {}
        for row, run in enumerate(runs):
            rows_by_group.setdefault(self._get_group(run), []).append(row)
        dtype = np.uint8 if self.spec.is_pixels else np.float32
        observations = np.zeros((len(runs), episode_count, *self.spec.shape), dtype)

        def receive_observations(groups: list[_LocalGroup | WorkerProcess]) -> list[_LocalGroup | WorkerProcess]:
            """Read one reply from each group, and return the groups that have a running episode."""
            running_groups = []
            for group in groups:
                if isinstance(reply := group.receive(), Exception):
                    group_errors[group] = reply
                else:
                    observations[rows_by_group[group]], is_running = reply
                    running_groups += [group] if is_running else []
            return running_groups

        group_errors: dict[_LocalGroup | WorkerProcess, Exception] = {}
        options = {"reward_moved": reward_moved is None or reward_moved} if self._settings.transfer_at else None
        for group, rows in rows_by_group.items():
            group.send("reset", {runs[row]: list(seeds[runs[row]]) for row in rows}, training, max_steps, options)
        running = receive_observations(list(rows_by_group))
        while running:
            actions = np.asarray(policy(observations.copy()), np.float32)  # the policy may keep its argument
            for group in running:
                group.send("step", actions[rows_by_group[group]])
            try:
                if while_waiting and self._has_workers:
                    while_waiting()
            finally:  # an unread reply would be taken for the answer to the next request
                running = receive_observations(running)

        results: dict[int, list[Rollout] | Exception] = {}
        for group in rows_by_group.keys() - group_errors.keys():
            group.send("take_results")
        for group, rows in rows_by_group.items():
            reply = group_errors.get(group) or group.receive()
            results |= {runs[row]: reply for row in rows} if isinstance(reply, Exception) else reply
        return {run: self._check_length(results[run], max_steps) for run in runs}

    def get_state(self, run: int) -> dict[str, Any]:
        """Return the running statistics of the run's training environment, as built-in types. Most tasks have none."""
        return self._call_group(run, "get_state", run) if self._has_state else {}

    def set_state(self, run: int, state: dict[str, Any]) -> None:
        """Restore the result of `get_state`."""
        if state:
            self._call_group(run, "set_state", run, state)

    def make_evaluation_env(self, run: int) -> gymnasium.Env:
        """Return a new evaluation environment in this process, with the run's statistics. The caller closes it."""
        env = make_env(self._task, self._settings, training=False, step_limit=self.step_limit)
        set_statistics(env, self.get_state(run))
        return env

    def close(self) -> None:
        for group in self._groups:
            group.request_exit()
        for group in self._groups:
            group.wait_for_exit()

    def _get_group(self, run: int) -> _LocalGroup | WorkerProcess:
        if not 0 <= run < self._run_count:
            raise IndexError(f"run={run} is outside a pool with run_count={self._run_count}.")
        return self._groups[run % len(self._groups)]

    def _call_group(self, run: int, method: str, *arguments: Any) -> Any:
        group = self._get_group(run)
        group.send(method, *arguments)
        if isinstance(result := group.receive(), Exception):
            raise result
        return result

    def _check_length(self, result: list[Rollout] | Exception, max_steps: float) -> list[Rollout] | Exception:
        """Runs share a stack on the promise of equal episodes, so a shorter episode fails its run."""
        if isinstance(result, Exception) or self._run_count == 1 or self.episode_steps is None:
            return result
        shortest = min(rollout.episode.steps for rollout in result)
        if shortest >= min(self.episode_steps, max_steps):
            return result
        return EnvError(
            f"An episode ended after {shortest:,} steps, but the environment's metadata implies that every episode "
            f"has {self.episode_steps:,}. Remove `terminates` and `episode_steps` from its metadata."
        )
