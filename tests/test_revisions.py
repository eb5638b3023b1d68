"""Published results describe the current behaviour, or say that they do not."""

import json
import pkgutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from comparisons import InputError, load
from comparisons.references import checks, revisions, stored
from results import rebuild

ROOT = Path(__file__).parents[1]
RECORDED = checks.read_record()["checks"]
PUBLISHED = [*(path.parent for path in ROOT.glob("results/*/settings.json")), stored.DIRECTORY]


def test_the_recorded_revisions_are_current():
    current = {name: check.revisions for name, check in checks.list_checks().items()}
    recorded = {name: entry["revisions"] for name, entry in RECORDED.items()}
    assert recorded == current, "Run `make revisions` and `make reports`"


@pytest.mark.integration
def test_every_check_reproduces_its_recorded_values():
    assert checks.find_failures(RECORDED) == {}, "Behaviour has changed: raise a revision, then run `make revisions`"


@pytest.mark.integration
@pytest.mark.parametrize(
    ("target", "check_name"),
    [
        ("objectives.losses.cost", "lqg objective cost"),
        ("objectives.losses.reconstruction", "profile small from pixels"),
        ("deep.tdmpc.batches.compute_td_targets", "dmc objective cost"),
        ("deep.probe.predict_returns", "dmc challenge plain"),
        ("deep.envs.distractors.DistractorProcess.compute_reward", "dmc challenge transfer"),
    ],
)
def test_a_check_fails_when_a_function_returns_five_percent_more(monkeypatch, target, check_name):
    function = pkgutil.resolve_name(target)
    monkeypatch.setattr(target, lambda *arguments: 1.05 * function(*arguments))
    assert checks.find_failures([check_name])


@pytest.mark.parametrize(
    ("current", "is_different"),
    [
        ({"gap": 0.50001, "new metric": 1.0, "settings": {"batch": 8, "new setting": 1}}, False),
        ({"gap": 0.5, "settings": {}}, False),
        ({"gap": 0.505, "settings": {"batch": 8}}, True),
        ({"gap": float("nan"), "settings": {"batch": 8}}, True),
        ({"gap": 0.5, "settings": {"batch": 9}}, True),
        ({"settings": {"batch": 8}}, True),
    ],
)
def test_changed_and_missing_values_are_differences_and_rounding_is_not(current, is_different):
    assert bool(checks.find_differences({"gap": 0.5, "settings": {"batch": 8}}, current)) == is_different


def test_recording_keeps_the_first_value_and_refuses_a_change_without_a_new_revision(monkeypatch, tmp_path):
    monkeypatch.setattr(checks, "RECORD_PATH", tmp_path / "checks.json")
    checks.RECORD_PATH.write_text(json.dumps({"source_hash": "", "checks": {}}))

    def record_gap(gap, revision):
        check = checks.Check({"loss cost": revision}, lambda: {"gap": gap})
        monkeypatch.setattr(checks, "list_checks", lambda: {"example": check})
        checks.record_checks()
        return checks.read_record()["checks"]["example"]["values"]["gap"]

    assert not checks.is_source_recorded()
    assert (record_gap(0.5, 1), record_gap(0.5004, 1)) == (0.5, 0.5)
    assert checks.is_source_recorded()
    with pytest.raises(InputError, match=r"example: gap was 0\.5, and is 0\.5008"):
        record_gap(0.5008, 1)
    assert record_gap(0.6, 2) == 0.6


@pytest.mark.parametrize("directory", PUBLISHED, ids=lambda directory: directory.name)
def test_every_revision_behind_a_published_result_has_a_check(directory):
    checked = {part for entry in RECORDED.values() for part in entry["revisions"]}
    for configuration in load(directory).result_set.configurations.values():
        if not configuration.name.endswith("-stored"):  # the scorecard's references record their revisions separately
            assert set() < set(configuration.revisions) <= checked


def test_the_runs_that_ship_in_the_package_are_todays():
    assert not any(map(revisions.find_superseded_revisions, load(stored.DIRECTORY).result_set.configurations.values()))


@pytest.mark.parametrize(
    ("obs", "stored", "expected"),
    [
        ("state", {}, {"profile small from state": (1, 7)}),
        ("state", {"profile small from state": 6}, {"profile small from state": (6, 7)}),
        ("state", {"profile small from state": 7}, {}),
        ("pixels", {}, {}),
    ],
)
def test_a_profiles_revision_supersedes_only_its_own_earlier_runs(monkeypatch, obs, stored, expected):
    monkeypatch.setattr(revisions, "PROFILE_REVISIONS", {("small", "state"): 7})
    configuration = SimpleNamespace(revisions=stored, settings={"profile": "small", "obs": obs})
    assert revisions.find_superseded_revisions(configuration) == expected


def test_a_table_says_so_once_a_revision_behind_it_is_raised(monkeypatch):
    study = load(ROOT / "tests/fixtures/format-1/output")
    linear = {name: entry for name, entry in study.result_set.configurations.items() if entry.method == "regression"}
    study.result_set = replace(study.result_set, configurations=linear)
    monkeypatch.setattr(rebuild, "load_study", lambda name: study)
    assert rebuild.describe_outdated("old") == ""
    monkeypatch.setitem(revisions.LEARNERS, "regression", 2)
    assert "Out of date" in rebuild.describe_outdated("old")
