"""The JSON files of format 1 as those of format 2."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from deep.settings import FORMAT_1_SETTINGS, settings_for
from objectives.support.hashing import hash_file
from objectives.table import NAMED


def upgrade(old: dict[str, Any]) -> dict[str, Any]:
    if "configuration" in old:
        configuration = _upgrade_configuration(old["configuration"])
        commands = old["configuration"]["command"].splitlines()
        return {"configuration": configuration, "record": old | {"config": configuration["name"], "commands": commands}}
    configurations = old["configurations"]
    return {
        "configurations": {name: _upgrade_configuration(entry) for name, entry in configurations.items()},
        "outdated": old["outdated"],
        "jobs": [job | {"commands": configurations[job["config"]]["command"].splitlines()} for job in old["jobs"]],
    }


def _make_name(old: dict[str, Any]) -> str:
    def hash_json(value: Any) -> str:
        return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]

    identity = hash_json([old[key] for key in ("setting", "task", "objective", "method", "settings")])
    words = (re.sub(r"[^A-Za-z0-9]+", "-", old[key]).strip("-")[:40] for key in ("task", "objective", "method"))
    return "-".join([*filter(None, words), hash_json([identity, old["code"]])])


def _upgrade_configuration(old: dict[str, Any]) -> dict[str, Any]:
    facts, deep = old["facts"], old["method"] == "tdmpc"
    trains_losses = (deep or old["method"] == "gradient") and old["objective"] in NAMED
    losses = [loss.name for loss in NAMED[old["objective"]].losses] if trains_losses else []
    if old["objective"] not in NAMED and "noisy_tv" in facts:  # theory says nothing of a user's objective
        facts = facts | {"noisy_tv": facts["noisy_tv"] | {"theory": {}}, "predicted_probes": {}}
    return old | {
        "name": _make_name(old),
        "comparison": "noisy_tv" if "noisy_tv" in facts else "",
        "settings": (FORMAT_1_SETTINGS if deep else {"cost_noise": 0.0}) | old["settings"],
        "code": {f"learner:comparisons.learners.{'deep' if deep else 'linear'}_job:run": "format 1"},
        "task_sources": {
            source: _upgrade_plant_hash(source, stored_hash) for source, stored_hash in old["files"].items()
        },
        "revisions": dict.fromkeys([f"learner {old['method']}", *(f"loss {name}" for name in losses)], 1),
        "facts": {
            "problem": facts["problem"],
            "family": facts["family"],
            "description": "A plant of your own." * bool(old["files"]),
            "references": [_upgrade_reference(entry, old["task"]) for entry in facts["baselines"]],
            "predicted_probes": facts.get("predicted_probes", {}),
            "target": facts.get("target_gap", facts.get("target_return")),
            "bounds": facts if "exponents" in facts else None,
            "plant_view": facts.get("environment"),
            "placing": facts.get("noisy_tv"),
        },
    }


def _upgrade_reference(old: dict[str, Any], task: str) -> dict[str, Any]:
    label = old.get("label", old["method"])
    is_tdmpc = old["method"] == "published" and "tdmpc2" not in label
    paper = settings_for(task, "paper")  # released TD-MPC makes its first update after this random phase
    return old | {"label": label, "comparable_from": paper.random_decisions * paper.action_repeat * is_tdmpc}


def _upgrade_plant_hash(source: str, stored_hash: str) -> str:
    """Return the current kind of hash, if the file is still what format 1 hashed in its own way."""
    if not (path := Path(source.removeprefix("file:"))).is_file():
        return stored_hash
    old_hash = hashlib.sha256(hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest()).hexdigest()[:16]
    return hash_file(path) if old_hash == stored_hash else stored_hash
