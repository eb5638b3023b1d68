"""Train a user's own agent within its budget of steps, and evaluate its policy on the built-in agent's episodes."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NoReturn

import numpy as np

from comparisons.challenges.environment import ChallengeEnv, validate_action
from comparisons.execution.active_run import ActiveRun, WorkerSettings
from comparisons.execution.bridge_job import PlantScorer
from comparisons.run_spec import ExternalAgent
from comparisons.store.records import FINISHED, Status
from comparisons.tasks import EnvTask
from deep.envs import Rollout, Task, collect_rollout, get_env_spec, make_env
from deep.envs.adapters import Step
from deep.run_state import draw_evaluation_seeds
from deep.settings import AgentSettings
from objectives.randomness import seeded_globals
from objectives.support.errors import InputError

Policy = Callable[[np.ndarray], Any]
"""Maps one observation to one action. It may have a method `reset()`, which is called before each episode."""
_PROGRESS_INTERVAL = 100


class BudgetError(InputError):
    """An agent called `step` more often than `step_count` allows, or tried to copy its environment."""


class PolicyError(InputError):
    """An agent returned something other than a policy."""


class BudgetedEnv(ChallengeEnv):
    """A training environment that refuses any step past `step_budget`. It is seeded, in case the agent does not.

    Attributes:
        actions: Every action so far.
        on_progress: Called at intervals with the fraction of the budget that is spent.
    """

    def __init__(self, task: Task, settings: AgentSettings, env_steps: int, seed: int) -> None:
        super().__init__(task, settings, True, env_steps)
        self.actions: list[np.ndarray] = []
        self.on_progress: Callable[[float], None] | None = None
        self.np_random = np.random.default_rng(seed)
        self.action_space.seed(seed)

    def __getstate__(self) -> NoReturn:
        raise BudgetError("The agent copied or pickled env, and a copy's steps would not count. Use env itself.")

    def step(self, action: Any) -> Step:
        if len(self.actions) >= self.step_budget:
            raise BudgetError(
                f"The agent exceeded its budget: it called `env.step` more than step_count = {self.step_budget:,} "
                "times. If it collects batches of steps, round step_count down to a multiple of the batch."
            )
        result = super().step(action)
        self.actions.append(np.array(action, np.float32).ravel())
        if self.on_progress and len(self.actions) % _PROGRESS_INTERVAL == 0:
            self.on_progress(len(self.actions) / self.step_budget)
        return result


def train_policy(agent: ExternalAgent, env: BudgetedEnv, seed: int) -> Policy:
    policy = agent.load()(env, env.step_budget, seed)
    if not callable(policy):
        raise PolicyError(
            f"The agent {agent.label} returned {'None' if policy is None else f'a {type(policy).__name__}'}, which is "
            "no policy. Return a function from an observation to an action."
        )
    return policy


def evaluate_policy(policy: Policy, env: Any, seed: int, max_steps: float = np.inf) -> Rollout:
    """Return one episode of `policy` in an environment from `deep.envs.make_env`."""
    if hasattr(policy, "reset"):
        policy.reset()
    return collect_rollout(
        env, lambda batch: validate_action(policy(batch[0, 0]), env.action_space)[None, None], seed, max_steps
    )


def group_resumable(runs: list[ActiveRun]) -> list[list[ActiveRun]]:
    """An external agent has no checkpoint, and trains alone."""
    return [[run] for run in runs]


def train(runs: list[ActiveRun], worker: WorkerSettings) -> Iterator[tuple[ActiveRun, Status | Exception]]:
    """Yield the one run when it has finished. Its failure is raised."""
    (run,) = runs
    spec, steps = run.spec, run.spec.data.steps
    assert isinstance(spec.task, EnvTask) and isinstance(spec.agent, ExternalAgent)
    task, settings, start_time = spec.task.load(), spec.agent.env_settings, time.process_time()
    run.directory.results.rewrite([])
    run.directory.training.rewrite([])
    with (
        seeded_globals(np.random.default_rng(spec.seed)),
        closing(BudgetedEnv(task, settings, steps, spec.seed)) as training_env,
        closing(make_env(task, settings, training=False)) as env,
    ):
        training_env.on_progress = run.report_progress
        policy = train_policy(spec.agent, training_env, spec.seed)
        metrics = {"decisions": len(training_env.actions), "seconds": time.process_time() - start_time}
        episode_seeds = draw_evaluation_seeds(spec.seed, steps, settings.eval_episodes)[1]
        rollouts = [evaluate_policy(policy, env, seed) for seed in episode_seeds]
    if spec.task.setting == "bridge":
        metrics |= PlantScorer(task(), get_env_spec(env)).score(rollouts)
    else:
        metrics["return"] = float(np.mean([rollout.total_reward for rollout in rollouts]))
    run.directory.results.rewrite((FINISHED, steps, name, value) for name, value in metrics.items())
    yield run, FINISHED
