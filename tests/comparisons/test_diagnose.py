"""`latentbench diagnose`: latent states from another program."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter

from comparisons import InputError
from comparisons.latent_file import read_latent_file
from objectives.trajectory_diagnostics import diagnose_trajectories

RNG = np.random.default_rng(0)
ACTIONS = RNG.normal(size=(10, 60, 3))
STATES = lfilter([0, 1], [1, -0.9], ACTIONS, axis=1)
LATENTS = STATES[..., :2] @ np.array([[1, 0, 1, 0], [0, 1, 0, -1]])
"""They hold the first two of three independent states, each with half of the variance."""
BATCHED = {"latents": LATENTS, "states": STATES, "actions": ACTIONS}
FLAT = {key: value.reshape(600, -1) for key, value in BATCHED.items()}
EPISODES = np.repeat(np.arange(10), 60)


@pytest.fixture
def read_arrays(tmp_path):
    def read_arrays(**arrays):
        np.savez(tmp_path / "latents.npz", **arrays)
        return read_latent_file(tmp_path / "latents.npz")

    return read_arrays


def test_the_command_reports_the_known_answers_in_json_and_a_pdf(cli, tmp_path, pdf_text):
    np.savez(tmp_path / "z.npz", **BATCHED, state_names=["kept", "kept", "$lost#"])
    status, printed, _ = cli("diagnose", tmp_path / "z.npz", "--out", tmp_path, "--json")
    expected = {"probe_r2/kept": 1, "probe_r2/$lost#": 0, "variance_share/kept": 1, "effective_rank": 2}
    expected |= {"action_r2": 2 / 3, "linear_prediction_error": 0, "step_ratio": 0.1**0.5}
    metrics = json.loads(printed)["metrics"]
    assert (status, {name: metrics[name] for name in expected}) == (0, pytest.approx(expected, abs=0.1))
    text = pdf_text(tmp_path / "report.pdf")
    assert all(words in text for words in ("600 steps in 10 episodes", "collapse pass", "$lost#"))


@pytest.mark.parametrize(
    ("latents", "failures"),
    [
        (STATES, []),
        (np.ones_like(STATES), ["collapse", "local isometry"]),
        (STATES[..., :1] * [1, 2, 3], ["collapse", "local isometry"]),
        (RNG.normal(size=STATES.shape), ["collapse", "local isometry", "smoothness"]),
    ],
)
def test_the_verdicts_tell_sound_latent_states_from_broken_ones(read_arrays, latents, failures):
    verdicts = diagnose_trajectories(read_arrays(**BATCHED | {"latents": latents})).verdicts
    assert [verdict.diagnostic for verdict in verdicts if verdict.verdict == "fail"] == failures


@pytest.mark.parametrize(
    "arrays",
    [
        BATCHED | {"actions": ACTIONS[:, :-1]},
        FLAT | {"episodes": 7 * EPISODES},
        FLAT | {"timeouts": np.arange(600) % 60 == 59, "actions": ACTIONS[:, :-1].reshape(590, 3)},
        {key: value.swapaxes(0, 1).reshape(600, -1) for key, value in BATCHED.items()}
        | {"episodes": np.arange(600) % 10},
    ],
)
def test_every_layout_gives_the_same_trajectories(read_arrays, arrays):
    trajectories = read_arrays(**arrays)
    assert np.array_equal(trajectories.latents, FLAT["latents"])
    assert np.array_equal(trajectories.episodes, EPISODES)
    assert np.array_equal(trajectories.actions, ACTIONS[:, :-1].reshape(590, 3))


def test_a_single_trajectory_without_actions_is_probed_on_held_out_segments(read_arrays):
    states = np.column_stack([FLAT["states"], np.full(600, 0.1)])
    findings = diagnose_trajectories(read_arrays(latents=FLAT["latents"], states=states))
    assert "probe_r2/state[3]" not in findings.metrics
    assert [findings.metrics[f"probe_r2/state[{i}]"] for i in range(3)] == pytest.approx([1, 1, 0], abs=0.15)
    assert findings.verdicts[-1].verdict == "not applicable"


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (FLAT | {"states": FLAT["states"][1:]}, "unequal lengths: 'states' has 599 rows, and 'latents' has 600"),
        (FLAT | {"actions": FLAT["actions"][2:]}, "'actions' needs 600 or 599"),
        (FLAT | {"latents": np.where(EPISODES[:, None] == 2, np.nan, FLAT["latents"])}, r"NaN.*\(120, 0\)"),
        (FLAT | {"states": np.ones(600)}, "constant"),
        (FLAT | {"state_names": ["one"]}, "must be 3 strings"),
        (FLAT | {"episodes": EPISODES > 4}, "must number"),
        ({key: value[:19] for key, value in FLAT.items()}, "need 20"),
        ({"z": FLAT["latents"]}, "no array 'latents'"),
        (FLAT | {"latents": np.array([[1], [1, 2]], object)}, "Cannot read"),
    ],
)
def test_a_bad_file_is_named(read_arrays, arrays, cause):
    with pytest.raises(InputError, match=cause):
        read_arrays(**arrays)
