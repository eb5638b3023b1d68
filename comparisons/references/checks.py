"""Short checks that tie each revision number to a behaviour, on any processor.

`python -m comparisons.references.checks` records their values in `checks.json`. It refuses where a value has
changed although no revision of its check has.
"""

import hashlib
import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from comparisons.challenges.planning import METHODS, ChallengeSetup
from comparisons.challenges.suite import CHALLENGES
from comparisons.planning import bridge
from comparisons.planning.linear import DataSettings, get_learner_settings
from comparisons.references.revisions import (
    get_challenge_revision,
    get_learner_revision,
    get_loss_revisions,
    get_profile_revision,
)
from deep.settings import PROFILES, settings_for
from lqg.evaluation import score
from lqg.learners import methods
from lqg.learners.settings import LearnerSettings
from lqg.simulation import simulate, simulate_steady
from lqg.testbeds import built_in
from objectives.support.errors import InputError
from objectives.support.files import replacing
from objectives.support.loading import ROOT
from objectives.table import NAMED

RECORD_PATH = Path(__file__).with_suffix(".json")
RELATIVE_TOLERANCE = 1e-3
_BATCH_SIZE = 8
_CHECKED_PACKAGES = ("objectives", "lqg", "deep", "comparisons")
Values = dict[str, Any]
"""Measured numbers by name, and under "settings" the settings that a short computation may never reach."""


@dataclass(frozen=True)
class Check:
    revisions: dict[str, int]
    """One of them must be raised when the values change."""
    compute_values: Callable[[], Values]


def list_checks() -> dict[str, Check]:
    """Return every check by name."""
    checks = {}
    for setting, method in METHODS.items():
        for name, objective in NAMED.items():
            revisions = get_learner_revision(method) | get_loss_revisions(objective)
            checks[f"{setting} objective {name}"] = Check(revisions, partial(_check_objective, setting, name))
        for name in CHALLENGES:
            revisions = checks[f"{setting} objective cost"].revisions | get_challenge_revision(setting, name)
            checks[f"{setting} challenge {name}"] = Check(revisions, partial(_check_challenge, setting, name))
    for profile in PROFILES:
        for obs, learner in (("state", "tdmpc"), ("pixels", "pixels")):
            revisions = checks["dmc objective recon"].revisions | get_learner_revision(learner)
            revisions |= get_profile_revision(profile, obs)
            checks[f"profile {profile} from {obs}"] = Check(revisions, partial(_check_profile, profile, obs))
    for method in (*methods.CLOSED_FORMS, "random"):
        for name in methods.own_objectives(method):
            checks[f"{method} for {name}"] = Check(
                get_learner_revision(method), partial(_check_closed_form, method, name)
            )
    linear_defaults = asdict(LearnerSettings()) | asdict(DataSettings())
    bridge_defaults = bridge.AGENT_DEFAULTS | asdict(bridge.BridgeSettings())
    checks["lqg defaults"] = Check(get_learner_revision("gradient"), lambda: {"settings": linear_defaults})
    checks["bridge defaults"] = Check(get_learner_revision("tdmpc"), lambda: {"settings": bridge_defaults})
    return checks


def read_record() -> dict[str, Any]:
    """Return the "source_hash" at the last recording, and the "checks" with their "revisions" and "values"."""
    return json.loads(RECORD_PATH.read_bytes())


def find_differences(recorded: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Describe each recorded value that has changed or is missing. A new value or a deleted setting is no change."""
    differences = []
    for key, expected in recorded.items():
        actual = current.get(key)
        if key == "settings":
            differences += find_differences(expected, expected | (actual or {}))
        elif isinstance(expected, float) and isinstance(actual, float):
            if not math.isclose(expected, actual, rel_tol=RELATIVE_TOLERANCE, abs_tol=1e-6):
                differences.append(f"{key} was {expected:.6g}, and is {actual:.6g}")
        elif expected != actual:
            differences.append(f"{key} was {expected}, and is {actual}")
    return differences


def find_failures(names: Iterable[str]) -> dict[str, list[str]]:
    """Run the named checks, and return the differences of those that do not reproduce their recorded values."""
    checks, recorded = list_checks(), read_record()["checks"]
    failures = {}
    for name in names:
        if name not in recorded:
            failures[name] = ["no values are recorded"]
        elif differences := find_differences(recorded[name]["values"], checks[name].compute_values()):
            failures[name] = differences
    return failures


def is_source_recorded() -> bool:
    """Return whether the source is byte for byte that of the last recording, so that the checks need not run."""
    return read_record()["source_hash"] == _hash_source()


def record_checks() -> None:
    """Rewrite `RECORD_PATH`. Unchanged values keep their first recording, so that small changes cannot accumulate."""
    recorded, entries, failures = read_record()["checks"], {}, []
    for name, check in list_checks().items():
        values = check.compute_values()
        if (entry := recorded.get(name)) and entry["revisions"] == check.revisions:
            failures += [f"{name}: {difference}" for difference in find_differences(entry["values"], values)]
            values |= {key: value for key, value in entry["values"].items() if key != "settings"}
        rounded = {key: float(f"{value:.7g}") if isinstance(value, float) else value for key, value in values.items()}
        entries[name] = {"revisions": check.revisions, "values": rounded}
    if failures:
        raise InputError(
            "\n".join(["Raise the revision of the learner, profile, loss or challenge that changed:", *failures])
        )
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    with replacing(RECORD_PATH) as temporary_path:
        temporary_path.write_text(f'{{"source_hash": "{_hash_source()}",\n\n"checks": {{\n{lines}\n}}}}\n', "utf-8")


def _hash_source() -> str:
    paths = (path for package in _CHECKED_PACKAGES for path in (ROOT / package).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]


def _check_objective(setting: str, name: str) -> Values:
    from deep import probe  # torch takes seconds to import
    from lqg.learners.probe import probe_learner

    setup, objective = ChallengeSetup(setting, "plain", {}), NAMED[name]
    if setting == "lqg":
        values = probe_learner(objective, get_learner_settings(setup.plant, setup.values)) | _train_on_plant(
            setup, name
        )
    else:
        settings = replace(setup.agent_settings, batch=_BATCH_SIZE)
        # A plant's observation shows past actions, and the synthetic task's episodes can terminate.
        spec = probe.probe_task(_get_task(setup), settings)[0] if setting == "bridge" else None
        values = probe.probe_agent(objective, settings, spec) | probe.probe_updates(objective, settings, spec)
    return values | {"settings": dict(objective.parameters)}


def _check_challenge(setting: str, name: str) -> Values:
    from deep import probe  # torch takes seconds to import

    setup = ChallengeSetup(setting, name, {})
    if setting == "lqg":
        return _train_on_plant(setup, "cost") | {
            "settings": setup.values | asdict(get_learner_settings(setup.plant, setup.values))
        }
    settings = replace(setup.agent_settings, batch=_BATCH_SIZE)
    spec, values = probe.probe_task(_get_task(setup), settings)
    values |= probe.probe_updates(NAMED["cost"], settings, spec) | probe.probe_planner(settings, spec)
    return values | {"settings": setup.values | asdict(setup.agent_settings)}


def _check_profile(profile: str, obs: str) -> Values:
    from deep import probe  # torch takes seconds to import

    defaults = settings_for("cheetah-run", profile, obs=obs)
    settings = replace(defaults, batch=2 if obs == "pixels" else _BATCH_SIZE)
    values = probe.probe_agent(NAMED["recon"], settings) | probe.probe_planner(settings)
    return values | {"settings": asdict(defaults)}


def _get_task(setup: ChallengeSetup) -> Any:
    return setup.task if setup.setting == "dmc" else bridge.make_env_factory(setup.plant, setup.values)


def _train_on_plant(setup: ChallengeSetup, objective_name: str) -> Values:
    """Return the mean losses of five updates, and the exact cost of the resulting controller."""
    plant, rng = setup.plant.plant, np.random.default_rng(0)
    settings = replace(get_learner_settings(setup.plant, setup.values), updates=5)
    data = simulate(plant, 200, rng).with_noisy_costs(setup.values.get("cost_noise", 0.0), rng)
    (learned,) = methods.learn("gradient", NAMED[objective_name], [data], settings, rng, accelerate=False)
    scored_plant = setup.plant.move_cost().plant if setup.values.get("transfer") else plant
    losses = {f"update/loss/{name}": float(curve.mean()) for name, curve in learned.losses.items()}
    return losses | {"cost": float(score(scored_plant, learned.controller).cost)}


def _check_closed_form(method: str, objective_name: str) -> Values:
    """Return the gap with the plant's own latent size. For regression, also with the size that it chooses."""
    is_steady, values = method in methods.STEADY_METHODS, {}
    plant = built_in("steady") if is_steady else built_in("drift", horizon=4)
    for latent in (plant.states, "auto") if method == "regression" else (plant.states,):
        settings, rng = LearnerSettings.among({"latent": latent}), np.random.default_rng(0)
        overrun = methods.overrun(method, objective_name, settings)
        data = simulate_steady(plant, 3000, rng) if is_steady else simulate(plant, 400, rng, 1.0, None, overrun)
        (learned,) = methods.learn(method, objective_name, [data], settings, rng)
        values[f"gap/latent={latent}"] = float(score(plant, learned.controller, is_steady).gap)
    return values


if __name__ == "__main__":
    try:
        record_checks()
    except InputError as error:
        sys.exit(f"error: {error}")
