"""The scorecard's challenges. Importing this package registers each with Gymnasium, as `latentbench/tv-v2`."""

from typing import Any

import gymnasium

from comparisons.challenges.suite import CHALLENGES, VERSION, get_canonical_challenge


def _get_env_id(challenge: str) -> str:
    return f"latentbench/{challenge}-v{VERSION}"


def make_env(challenge: str, setting: str = "dmc", task: Any = None, training: bool = True) -> gymnasium.Env:
    """Return a challenge as a Gymnasium environment, with flat observations and actions in [-1, 1].

    Its `step_budget` is the number of `step` calls that the scorecard allows for training. Here it is not enforced.

    Args:
        challenge: Its name, such as "tv".
        setting: "dmc" for DeepMind Control, or "bridge" for a linear plant.
        task: Replaces the challenge's own task. On "dmc" it is a task's name, `gym:` and an id, an environment or a
            function that returns one. On "bridge" it is a built-in plant's name, a plant file or a `Plant`.
        training: If False, the reward is the true one, and `info["state"]` has the quantities that probes regress on.
    """
    return gymnasium.make(
        _get_env_id(get_canonical_challenge(challenge)), setting=setting, task=task, training=training
    )


for _challenge in CHALLENGES:
    gymnasium.register(
        _get_env_id(_challenge),
        "comparisons.challenges.environment:create_challenge_env",
        order_enforce=False,  # `ChallengeEnv` does it
        disable_env_checker=True,
        kwargs={"challenge": _challenge},
    )
