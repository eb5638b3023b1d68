"""Plan the runs of a user's own agent, which meets a challenge only through its Gymnasium environment."""

import inspect
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from comparisons.challenges.planning import ChallengeSetup
from comparisons.run_spec import NO_OBJECTIVE, ExternalAgent, RunSpec, assign_labels, resolve_objectives
from deep.settings import DISTRACTED_ONLY, TASK_MODIFIERS, AgentSettings
from objectives.support.errors import InputError
from objectives.support.hashing import hash_object
from objectives.support.loading import isolate_user_imports, serialise_object
from objectives.table import NAMED
from reports.data import EXTERNAL_METHOD

_ENV_SETTINGS = {*TASK_MODIFIERS, *DISTRACTED_ONLY, "challenge", "battery", "custom_task", "steps", "obs"}
_ENV_SETTINGS |= {
    "image_size",
    "shadows",
    "action_repeat",
    "episode_limit",
    "eval_episodes",
    "plant",
    "horizon",
    "window",
}
"""The settings that reach an external agent. The others are the built-in agent's hyperparameters."""


def _resolve_agents(requested: Sequence[Any] | dict[str, Any]) -> list[ExternalAgent]:
    """Return each requested agent: a name such as `file.py:train_agent`, or a function."""
    agents = []
    for label, value in assign_labels(requested):
        if label in NAMED:
            raise InputError(f"'{label}' is a built-in objective. Pass it as `objective`, or rename your `agent`.")
        if isinstance(value, str):
            agents.append(ExternalAgent(label, value))
        else:
            agents.append(ExternalAgent(label, serialise_object(value), {f"object:{label}": hash_object(value)}))
        with isolate_user_imports():
            try:
                inspect.signature(agents[-1].load()).bind("env", "step_count", "seed")
            except TypeError as error:
                raise InputError(
                    f"The `agent` {label} must be a function train_agent(env, step_count, seed) ({error})."
                ) from None
    return agents


def find_exclusion(setup: ChallengeSetup) -> str | None:
    """Return the reason why an external agent gets no score in this challenge, or None if it gets one."""
    if setup.setting == "lqg":
        return "the setting lqg has no environment to act in, and bridge has the same plants"
    if setup.values.get("transfer_at"):
        return f"the challenge {setup.name} freezes the encoder, which an environment cannot enforce"
    return None


def _plan_run(setup: ChallengeSetup, agent: ExternalAgent) -> RunSpec:
    """Return the built-in agent's run with `agent` substituted, so that task, budget and scale are the same."""
    (template,) = setup.plan_runs(resolve_objectives(["cost"], {}))
    assert isinstance(template.agent, AgentSettings)
    names = _ENV_SETTINGS | setup.overrides.keys()
    return replace(
        template, agent=replace(agent, env_settings=template.agent), objective=NO_OBJECTIVE
    ).update_configuration(
        objective=agent.label,
        objective_description="A user's own agent",
        method=EXTERNAL_METHOD,
        settings={name: value for name, value in template.configuration.settings.items() if name in names},
        fingerprint=agent.fingerprint,
        revisions={},
        predicted_score=None,
    )


def plan_external_runs(requested: Sequence[Any] | dict[str, Any], setups: Sequence[ChallengeSetup]) -> list[RunSpec]:
    """Return a run for each requested agent in each challenge that can score it."""
    agents, included = _resolve_agents(requested), [setup for setup in setups if not find_exclusion(setup)]
    for reason in dict.fromkeys(filter(None, map(find_exclusion, setups))):
        if not included:
            raise InputError(f"`agent` cannot be scored: {reason}. Choose another `setting` or `challenge`.")
        logging.getLogger(__name__).info(f"Skipped for `agent`: {reason}.")
    return [_plan_run(setup, agent) for setup in included for agent in agents]
