"""What the fingerprint of a user's own agent is made from: a short training, and the libraries that it imports."""

import ast
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

import numpy as np

from comparisons.challenges.environment import ActionError
from comparisons.execution.external_job import BudgetedEnv, PolicyError, evaluate_policy, train_policy
from comparisons.run_spec import ExternalAgent
from deep.envs import Task, make_env
from deep.settings import AgentSettings
from objectives.randomness import seeded_globals
from objectives.support.hashing import format_constants
from objectives.support.loading import list_user_modules

PROBE_STEP_COUNT = 128
"""Just past the end of an episode, and past the 100 steps after which Stable-Baselines3 begins its updates."""
_EVALUATION_STEP_COUNT = 10
_get_distributions = cache(packages_distributions)


def probe_training(
    agent: ExternalAgent, task: Task, settings: AgentSettings
) -> tuple[list[np.ndarray], dict[str, str]]:
    """Train briefly, and return the actions of training and of the policy, and the constants that the policy holds.

    A missing policy or a malformed action raises `InputError`. Any other error only ends the probe, since it may be
    due to the small budget. If it is not, the run reports it.
    """
    repeat, policy_actions, constants = settings.action_repeat, list[np.ndarray](), dict[str, str]()
    with (
        seeded_globals(np.random.default_rng(0)),
        closing(BudgetedEnv(task, settings, PROBE_STEP_COUNT * repeat, 0)) as training_env,
        closing(make_env(task, settings, training=False)) as env,
    ):
        try:
            policy = train_policy(agent, training_env, 0)
            constants = _collect_policy_constants(policy)
            policy_actions = list(evaluate_policy(policy, env, 0, _EVALUATION_STEP_COUNT * repeat).episode.actions)
        except (ActionError, PolicyError):
            raise
        except Exception:
            pass
    return [np.array(training_env.actions), np.array(policy_actions)], constants


def probe_common_task(agent: ExternalAgent) -> list[np.ndarray]:
    """Return the actions on one fixed task, by which a change also outdates the agent's runs on other challenges."""
    with suppress(ActionError, PolicyError):  # an agent may assume the sizes of its task
        return probe_training(agent, "gym:Pendulum-v1", AgentSettings(action_repeat=1))[0]
    return []


def list_imported_libraries() -> list[str]:
    """Return the installed distributions that the user's loaded modules import, also inside functions."""
    packages = set()
    for module in list_user_modules().values():
        with suppress(OSError, SyntaxError, ValueError):  # a namespace package or a compiled module has no source
            for node in ast.walk(ast.parse(Path(getattr(module, "__file__", None) or "").read_bytes())):
                if isinstance(node, ast.Import):
                    packages |= {alias.name for alias in node.names}
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    packages.add(str(node.module))
    return sorted({name for package in packages for name in _get_distributions().get(package.partition(".")[0], ())})


def _collect_policy_constants(policy: Any) -> dict[str, str]:
    """They reveal a hyperparameter that was read from a file, and that has no effect within the probe."""
    cells = getattr(policy, "__closure__", None) or ()
    owners = [policy, getattr(policy, "__self__", None), *(cell.cell_contents for cell in cells)]
    return {
        f"policy {i}.{key}": text for i, owner in enumerate(owners) for key, text in format_constants(owner).items()
    }
