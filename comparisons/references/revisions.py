"""Published and reference results go by revision: they stay valid through any change that preserves behaviour.

When behaviour changes, raise the number of the learner, profile or challenge here, or of the loss in its own entry.
The checks in `checks.py` fail until then.
"""

from comparisons.store.records import Configuration
from objectives.table import NAMED, Objective

LEARNERS = {
    "tdmpc": 4,
    "pixels": 2,  # what the agent has only from pixels, so that a change there leaves results from states valid
    "gradient": 1,
    "regression": 1,
    "corel": 1,
    "corel-psd": 1,
    "corel-whitened": 1,
    "corel-e": 1,
    "corel-i": 1,
    "corel-i-whitened": 1,
    "ho-kalman": 1,
    "random": 1,
}
PROFILE_REVISIONS = {("small", "state"): 2}
"""Of the agent's default settings, by profile and `obs`. Any other is at revision 1."""
CHALLENGE_REVISIONS: dict[tuple[str, str], int] = {}
"""By setting and challenge, such as ("dmc", "tv"). Any other is at revision 1."""


def get_learner_revision(method: str) -> dict[str, int]:
    return {f"learner {method}": LEARNERS[method]}


def get_profile_revision(profile: str, obs: str) -> dict[str, int]:
    return {f"profile {profile} from {obs}": PROFILE_REVISIONS.get((profile, obs), 1)}


def get_challenge_revision(setting: str, challenge: str) -> dict[str, int]:
    return {f"challenge {challenge}": CHALLENGE_REVISIONS.get((setting, challenge), 1)}


def get_loss_revisions(objective: Objective) -> dict[str, int]:
    return {f"loss {loss.name}": loss.revision for loss in objective.losses if loss.is_built_in}


def find_superseded_revisions(configuration: Configuration) -> dict[str, tuple[int, int]]:
    """Return the stored and the current revision of each learner, profile and loss for which the two differ."""
    stored, settings, current = dict(configuration.revisions), configuration.settings, dict[str, int]()
    if "profile" in settings:
        current = get_profile_revision(settings["profile"], settings["obs"])
        stored = dict.fromkeys(current, 1) | stored
    for objective in NAMED.values():
        current |= get_loss_revisions(objective)
    for method in LEARNERS:
        current |= get_learner_revision(method)
    return {name: (number, current.get(name, 0)) for name, number in stored.items() if current.get(name) != number}
