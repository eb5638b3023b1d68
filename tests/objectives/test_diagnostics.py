from dataclasses import replace

import numpy as np
import pytest

from lqg.learners.methods import learn
from lqg.learners.settings import LearnerSettings
from lqg.representation import HeldOut
from lqg.simulation import simulate
from lqg.testbeds import built_in, state_parts
from objectives import diagnostics, verdicts

rng = np.random.default_rng(0)
STATES, NOISE = rng.standard_normal((2, 300, 3))
EPISODES = np.arange(300) // 10
UPDATES = np.arange(200)
FALLING = np.exp(-UPDATES / 100 + 0.05 * rng.standard_normal(200))
HEALTHY = verdicts.DiagnosticInputs(
    latents=STATES,
    states=STATES,
    probes={"state": 0.99},
    colour=STATES[:, 0],
    colour_name="x",
    initial_variance=1.0,
    action_changes=(NOISE, 2 * NOISE),
    steps=(STATES, STATES + 0.1 * NOISE),
    unrolls=[(STATES + 0.1 * NOISE, STATES)],
    consistency=(FALLING, 0.05 * FALLING),
)


def get_failures(inputs):
    return {
        result.diagnostic: result.advice
        for result in verdicts.run_diagnostics(inputs).verdicts
        if result.verdict != "pass"
    }


def test_a_healthy_model_passes_everything():
    assert get_failures(HEALTHY) == {}
    assert get_failures(replace(HEALTHY, initial_variance=1e4)) == {}  # large observations, shrunk to a usual size


@pytest.mark.parametrize(
    ("overrides", "diagnostic", "advice"),
    [
        ({"latents": 1e-3 * STATES}, "collapse", "variance has vanished"),
        ({"latents": STATES[:, :1] + 1e-3 * STATES}, "collapse", "rank is near 1"),
        ({"probes": {"state": 0.06}}, "collapse", "every probe is near 0"),
        ({"consistency": (FALLING * (1.2 + np.sin(UPDATES / 2)), 0.05 * FALLING)}, "oscillation", "`learning_rate`"),
        ({"latents": NOISE}, "local isometry", "`latent`"),
        ({"action_changes": (NOISE, STATES)}, "action predictability", "`consistency_weight`"),
        ({"steps": (STATES, NOISE)}, "smoothness", "`consistency_weight`"),
        ({"unrolls": [(NOISE, STATES)]}, "smoothness", "`consistency_weight`"),
    ],
)
def test_a_broken_model_fails_with_advice(overrides, diagnostic, advice):
    assert advice in get_failures(replace(HEALTHY, **overrides))[diagnostic]


def test_minibatch_noise_is_not_an_oscillation():
    noisy = FALLING * np.exp(0.5 * np.random.default_rng(1).standard_normal(200))
    assert verdicts.check_oscillation((noisy, 0.5 * noisy)).verdict == "pass"
    assert verdicts.check_oscillation((noisy, 0.01 * noisy)).verdict == "fail"
    assert verdicts.check_oscillation(None).verdict == "not applicable"


def test_plan_efficiency_counts_decisions_and_not_reached_is_a_value():
    decisions, returns = np.array([0, 100, 200, 300]), np.array([1.0, 50, 90, 70])
    assert verdicts.check_plan_efficiency(decisions, returns, 80).value == 200
    missed = verdicts.check_plan_efficiency(decisions, returns, 95)
    assert (missed.verdict, missed.value) == ("fail", np.inf)
    assert "`elites`" in missed.advice
    assert verdicts.check_plan_efficiency(decisions, returns, None).verdict == "not applicable"


@pytest.mark.parametrize(("spectrum", "rank"), [([2, 2, 2], 3), ([5, 0], 1), ([0, 0], 0), ([2, 1, 1], 2**1.5)])
def test_effective_rank(spectrum, rank):
    assert diagnostics.compute_effective_rank(np.array(spectrum, float)) == pytest.approx(rank)


def test_a_probe_is_the_fraction_of_variance_that_a_linear_map_explains():
    assert diagnostics.compute_probe_r2(1e-6 * STATES @ NOISE[:3] + 5, STATES, EPISODES) == pytest.approx(1, abs=1e-3)
    assert diagnostics.compute_probe_r2(STATES + NOISE, STATES, EPISODES) == pytest.approx(0.5, abs=0.07)


def test_slow_signals_do_not_fit_each_other_by_chance():
    latents, targets = np.repeat(NOISE.reshape(10, -1)[:, :9], 30, axis=0), np.repeat(STATES[:10], 30, axis=0)
    assert diagnostics.compute_probe_r2(latents, targets, np.arange(300) // 30) < 0
    assert diagnostics.compute_probe_r2(latents, targets, np.arange(300)) > 0.99


def get_verdict(diagnostic, **changes):
    actual = verdicts.run_diagnostics(replace(HEALTHY, **changes)).verdicts
    return next((result.verdict, result.measure, result.value) for result in actual if result.diagnostic == diagnostic)


def test_a_state_with_nearly_all_its_variance_on_one_axis_has_collapsed():
    latents = np.random.default_rng(2).standard_normal((300, 32)) * np.sqrt([0.999] + [0.001 / 31] * 31)
    expected = ("fail", "effective rank of the covariance", pytest.approx(1.01, abs=0.005))
    assert get_verdict("collapse", latents=latents) == expected
    assert get_verdict("collapse", latents=latents, states=STATES[:, :1] * [1, 2, 3])[0] == "pass"


def test_keeping_one_coordinate_of_four_is_continuous_but_not_trustworthy():
    states = np.random.default_rng(3).standard_normal((400, 4))
    metrics = verdicts.run_diagnostics(
        replace(HEALTHY, states=states, latents=states[:, :1], colour=states[:, 0])
    ).metrics
    assert (metrics["trustworthiness"], metrics["continuity"]) == pytest.approx((0.64, 0.82), abs=0.02)
    actual = verdicts.check_local_isometry(metrics["trustworthiness"], metrics["continuity"])
    assert (actual.verdict, actual.measure, actual.value) == ("fail", "trustworthiness", metrics["trustworthiness"])


@pytest.mark.parametrize(
    ("overrides", "diagnostic", "measure", "value"),
    [
        ({"latents": 1e-2 * STATES}, "collapse", "latent variance over the untrained encoder's", 3e-4),
        ({"probes": {"a": 0.06, "b": 0.01}}, "collapse", "best probe R²", 0.06),
        ({"unrolls": [(NOISE, STATES)]}, "smoothness", "relative error of a one-step prediction", 2**0.5),
        ({"steps": (STATES, NOISE)}, "smoothness", "latent step over the distance of random pairs", 1),
    ],
)
def test_a_failed_verdict_holds_the_number_that_failed(overrides, diagnostic, measure, value):
    assert get_verdict(diagnostic, **overrides) == ("fail", measure, pytest.approx(value, rel=0.1))
    assert measure in verdicts.FAILURE_FORMATS


def test_verdicts_of_format_1_are_judged_again_from_what_they_stored():
    stored = [
        verdicts.Verdict("collapse", "pass", 2.5, "effective rank"),
        verdicts.Verdict("local isometry", "pass", 0.82, "trustworthiness"),
        verdicts.Verdict("smoothness", "fail", 0.2, "latent step over the distance of random pairs", "advice"),
        verdicts.Verdict("plan efficiency", "pass", 100, "decisions to a return of 5"),
    ]
    arrays = {"spectrum": np.array([0.999] + [0.001 / 31] * 31), "unroll_error": np.array([0.95])}
    actual = verdicts.upgrade_verdicts(verdicts.Findings({}, stored, arrays, ""), {"latent_variance_ratio": 2})
    assert [(result.verdict, result.measure, round(result.value, 2)) for result in actual] == [
        ("fail", "effective rank of the covariance", 1.01),
        ("pass", "continuity", 0.82),
        ("fail", "relative error of a one-step prediction", 0.95),
        ("pass", "decisions to a return of 5", 100),
    ]
    today = verdicts.run_diagnostics(HEALTHY)
    assert verdicts.upgrade_verdicts(today, {}) == today.verdicts


def test_variance_shares_tell_apart_what_saturated_probes_do_not():
    latents = STATES * [3, 1, 0.01]
    assert [diagnostics.compute_probe_r2(latents, STATES[:, [i]], EPISODES) for i in range(3)] == pytest.approx(
        [1] * 3, abs=1e-3
    )
    shares = [diagnostics.compute_variance_share(latents, STATES[:, [i]], EPISODES) for i in range(3)]
    assert shares == pytest.approx([0.9, 0.1, 0], abs=0.03)


def test_the_untrained_encoder_keeps_the_loud_tv_that_cost_drops():
    plant, rng = built_in("noisy-tv"), np.random.default_rng(0)
    (learned,) = learn("regression", "cost", [simulate(plant, 3000, rng)], LearnerSettings(latent=4), rng)
    actual = verdicts.run_diagnostics(
        HeldOut(plant, False, 1.0, rng).collect_diagnostic_inputs(learned, state_parts("noisy-tv"))
    ).metrics
    assert actual["variance_share/tv"] < 0.1 < 0.4 < actual["untrained_variance_share/tv"]
    assert actual["untrained_probe_r2/both"] < 0.3 < 0.6 < actual["probe_r2/both"]
