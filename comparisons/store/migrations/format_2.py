"""Format 2 as format 3, which stores no report text, has probes in its fingerprints, and flags a divergence."""

import re
from typing import Any

from deep.settings import WITHOUT_ADDITIONS
from objectives.support.hashing import hash_data

IMPLIED_SETTINGS = WITHOUT_ADDITIONS | {"reward_noise": 0.0, "hide": "", "stack": 0, "goal": 0.0, "transfer_at": 0}
IMPLIED_SETTINGS |= {"dynamics": "", "weight_factor": 1.0}
"""The agent's settings that were added during format 2 or later, with their values for a run that lacks them."""
_DIVERGENCE = re.compile(r"^FloatingPointError|PhysicsError|Physics state is invalid")


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    if "configuration" in old:
        return {"configuration": _upgrade_configuration(old["configuration"]), "record": _upgrade_record(old["record"])}
    configurations = {name: _upgrade_configuration(entry) for name, entry in old["configurations"].items()}
    return old | {"configurations": configurations, "jobs": list(map(_upgrade_record, old["jobs"]))}


def _upgrade_record(old: dict[str, Any]) -> dict[str, Any]:
    return old | {
        "diverged": old["status"] == "failed" and bool(_DIVERGENCE.search(old.get("reason", ""))),
        "fingerprint": {source: digest for source, digest in old.get("reads", {}).items() if source != "place:"},
    }


def _upgrade_configuration(old: dict[str, Any]) -> dict[str, Any]:
    facts, settings = old["facts"], old["settings"]
    bounds, placing, posing, view = (facts.get(key) or {} for key in ("bounds", "placing", "posing", "plant_view"))
    learner = "linear" if old["method"] != "tdmpc" else "bridge" if old["setting"] == "bridge" else "deep"
    # The settings that change a plant, or that depart from the scorecard, were stored only in the problem's name.
    pairs = re.findall(
        r", (\w+)=(.*?)(?=, \w+=|$)", facts["problem"].removeprefix(old["task"]).removesuffix(" (bridge)")
    )
    return {key: old[key] for key in ("setting", "task", "objective", "method", "settings", "name")} | {
        "overrides": old.get("given", ()),
        "comparison": old.get("comparison", ""),
        "revisions": old.get("revisions", {}),
        # It differs from the hash of any current code, so these runs are reused only with `adopt`.
        "fingerprint": {f"learner:{learner}": hash_data([sorted(old["code"].values()), old["name"]])},
        "task_fingerprint": old.get("task_sources", {}),
        "is_user_task": bool(facts.get("description")),
        "task_settings": {name: text if posing else settings.get(name, text) for name, text in pairs},
        "objective_description": facts.get("objective_description", ""),
        "baselines": facts.get("references", ()),
        "target": facts.get("target"),
        "predicted_probes": placing.get("theory") or facts.get("predicted_probes", {}),
        "score_scale": (posing["metric"], *posing["scale"]) if posing else None,
        "assumptions": [(row["name"], row["holds"], row["evidence"]) for row in bounds.get("assumptions", ())],
        "early_steps": bounds.get("early_steps", 0),
        "plant_interface": {name: value for name, value in view.items() if name != "window"},
    }
