"""`fit` on logs with the faults that real ones have: cases 79 to 85 and 89, each on several plants."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from synthetic_logs import (
    ROW_COUNT,
    STEPS,
    WHITE,
    fit_steady,
    make_log,
    make_multisine,
    make_settings,
    simulate_first_order,
)

from comparisons.cli.fit_summary import collect_fields
from lqg.evaluation import exact_cost, is_stable
from lqg.files.logs import read_log
from lqg.files.plants import read_operating_point, read_plant
from lqg.identification.design import solve_lqg
from lqg.identification.preprocessing.dataset import preprocess_log
from lqg.identification.preprocessing.excitation import describe_saturation
from lqg.identification.preprocessing.outliers import check_wrapped_angles, exclude_outliers
from lqg.learners.settings import LearnerSettings
from lqg.log import Log
from lqg.plant import make_plant
from lqg.simulation import simulate
from lqg.testbeds import built_in
from objectives.support.errors import InputError
from results import fit_faults
from results.fit_study import compute_true_costs, fit_experiment
from results.random_plants import make_experiment

pytestmark = pytest.mark.integration

INPUTS = {"white": WHITE, "steps": STEPS, "multisine": make_multisine(0.6)}
ONE_STATE = LearnerSettings(latent=1)


def list_excluded_rows(log, steady=True):
    numbered = replace(log, line_numbers=np.arange(len(log.y)))
    return sorted(set(range(len(log.y))) - set(exclude_outliers(numbered, steady).line_numbers.tolist()))


def make_faulty_log(add_fault, seed):
    table, experiments = add_fault(make_experiment(seed), np.random.default_rng([seed, 1]))
    return make_log(table.filter(regex="^y").to_numpy(), table.filter(regex="^u").to_numpy()), experiments


@pytest.mark.parametrize("input_kind", INPUTS)
@pytest.mark.parametrize("channel", ["y", "u"])
@pytest.mark.parametrize(("offset", "value"), [(50, 0), (0, -127), (0, None)])
def test_the_rows_with_outliers_are_excluded_and_at_most_the_neighbours_of_a_run(input_kind, channel, offset, value):
    log, rows = simulate_first_order(INPUTS[input_kind], delay=3), [200, 701, 702, 1200]
    signal = getattr(log, channel) + offset
    signal[rows] = signal[rows] + 5 if value is None else value
    assert set(rows) <= set(list_excluded_rows(replace(log, **{channel: signal}))) <= {*rows, 700, 703}


@pytest.mark.parametrize("channel", ["y", "u"])
def test_a_long_dropout_is_excluded_whole(channel):
    log = simulate_first_order(STEPS)
    signal = getattr(log, channel) + 50
    signal[600:640] = 0
    assert set(range(600, 640)) <= set(list_excluded_rows(replace(log, **{channel: signal}))) <= set(range(599, 641))


@pytest.mark.parametrize(
    "u",
    [*INPUTS.values(), 10.0 * (np.arange(ROW_COUNT) % 150 == 70), 5.0 * (np.arange(ROW_COUNT) > 1400)],
    ids=[*INPUTS, "impulses", "one late step"],
)
def test_inputs_that_the_outputs_respond_to_are_no_outliers(u):
    assert list_excluded_rows(simulate_first_order(u)) == []


def test_over_a_finite_horizon_the_episode_of_an_outlier_is_excluded():
    log = Log.of(simulate(built_in("steady", horizon=5), 200, np.random.default_rng(0)))
    log.y[6 * 7 + 2, 1] = -127
    assert list_excluded_rows(log, steady=False) == list(range(42, 48))
    assert "y2 = -127 at episode 8, step 2" in exclude_outliers(log, steady=False).notes[0]


@pytest.mark.parametrize(("input_kind", "delay"), [("white", 12), ("steps", 0)])
def test_a_log_that_runs_backwards_without_a_clock_is_refused(input_kind, delay):
    log = simulate_first_order(INPUTS[input_kind], delay=delay)
    result = fit_steady(make_log(log.y[-2::-1], log.u[-2::-1]), learner=ONE_STATE)
    assert (result.controller, result.expectation) == (None, None)
    assert result.refusal.startswith("Causality test")


@pytest.mark.parametrize(("gain", "rows"), [(4, slice(1350, None)), (0.2, slice(500)), (-1, slice(700, 1000))])
def test_a_gain_change_is_named_and_no_accepted_loop_is_unstable_on_either_side(gain, rows):
    gains = np.ones(ROW_COUNT)
    gains[rows] = gain
    result = fit_steady(simulate_first_order(WHITE, gain=gains), 1e-4, learner=ONE_STATE)
    assert (result.model_set.changed_rows == (gains != 1)).mean() > 0.93
    assert "The plant changed" in " ".join([result.refusal, *result.notes])
    plants = [make_plant(A=0.9, B=0.1 * factor, C=1, Q=1, R=1, W=1, V=1, S0=1, horizon=1) for factor in (1, gain)]
    optimum = result.estimator.dataset.scaling.restore_controller(solve_lqg(result.estimator.model))
    if gain == 0.2:
        assert all(is_stable(plant, result.controller) for plant in plants)
    else:
        assert not is_stable(plants[1], optimum)
        assert result.controller is None


def test_the_response_to_a_single_step_under_another_gain_is_no_outlier():
    u = np.repeat(WHITE[:15], 100) + 3 * (np.arange(ROW_COUNT) >= 1400)
    gain = np.where(np.arange(ROW_COUNT) == 1400, 4, 1)  # as a fast plant's residuals show it: at the step alone
    assert list_excluded_rows(simulate_first_order(u, gain=gain)) == []


@pytest.mark.parametrize("seed", [44, 45])
def test_a_slow_unstable_mode_that_pi_feedback_hid_stays_stable(seed):
    log, (experiment,) = make_faulty_log(fit_faults.hide_unstable_mode, seed)
    assert np.isfinite(compute_true_costs(experiment, fit_experiment(experiment, log))[0])


def test_a_mode_that_positive_feedback_hid_is_refused():
    experiment = make_experiment(11)
    result = fit_experiment(experiment, experiment.simulate_log())
    optimum = result.estimator.dataset.scaling.restore_controller(solve_lqg(result.estimator.model))
    assert not is_stable(experiment.plant, optimum)
    assert "slow unstable mode" in result.refusal


@pytest.mark.parametrize("seed", range(48, 56, 2))
def test_rounded_feedback_without_dither_asks_for_dither(seed):
    with pytest.raises(InputError, match="random dither"):
        preprocess_log(make_faulty_log(fit_faults.remove_dither, seed)[0], make_settings())


def test_an_input_that_drifts_is_refused_unless_it_is_declared_independent():
    drift = lfilter([0.2], [1, -0.98], WHITE)
    follows_disturbance = simulate_first_order(-0.8 * drift, gain=-0.25)  # the plant gets 1 − 0.8 of the disturbance
    assert fit_steady(follows_disturbance, learner=ONE_STATE).refusal.startswith("Exogeneity test: u1")
    assert fit_steady(simulate_first_order(drift), learner=ONE_STATE, independent_inputs=True).controller


@pytest.mark.parametrize(("test", "lag"), [("Whiteness", 50), ("Independence", 60)])
def test_residuals_that_depend_on_the_distant_past_are_refused(test, lag):
    log, noise = simulate_first_order(WHITE), np.random.default_rng(2).standard_normal(ROW_COUNT)
    echo = lfilter([0.1], [1, *[0] * (lag - 1), -0.9], noise) if test == "Whiteness" else 0.05 * np.roll(WHITE, lag)
    result = fit_steady(replace(log, y=log.y + echo[:, None]), R=100, learner=ONE_STATE)
    assert result.refusal.startswith(f"{test} test")
    assert "hold the input" not in result.refusal


@pytest.mark.parametrize(("period", "start", "scale"), [(360, 0, 30), (360, -180, 30), (2 * np.pi, -np.pi, 1)])
def test_a_wrapped_angle_is_named(period, start, scale):
    log = simulate_first_order(STEPS)
    with pytest.raises(InputError, match=f"y1 is a wrapped angle: .* jumps of {period:.4g}"):
        check_wrapped_angles(replace(log, y=(scale * log.y) % period + start))


def test_a_dropout_or_a_binary_input_is_no_wrapped_angle():
    log = simulate_first_order(STEPS)
    y = 5.5 + 0.2 * log.y
    y[700] = 0
    assert check_wrapped_angles(replace(log, y=y, u=360.0 * (log.u > 0))) is None


def test_a_step_of_more_than_pi_is_no_wrapped_angle():
    assert check_wrapped_angles(make_log(WHITE, np.repeat([0, 2, -2, -1, 0.5], 300))) is None


def test_saturation_is_named_but_held_levels_are_not():
    assert describe_saturation(make_log(WHITE, WHITE.clip(max=1))) == [
        "The input u1 saturates at 1, in 16% of the rows."
    ]
    assert not [note for u in (WHITE, STEPS, np.sign(STEPS)) for note in describe_saturation(make_log(WHITE, u))]


def test_a_setpoint_far_outside_the_log_is_refused_unless_it_has_no_weight():
    log = make_log(30 + np.column_stack([WHITE, WHITE[::-1]]), STEPS)
    with pytest.raises(InputError, match="`setpoint` of y1 is 56, far outside its logged range"):
        preprocess_log(log, make_settings(setpoint=[56, 5]))
    settings = replace(make_settings(setpoint=[0, 34]), Qy=np.diag([0, 1]))
    assert preprocess_log(log, settings).stated_cost.setpoint.tolist() == [0, 34]


def test_the_expected_input_range_is_that_of_a_simulation():
    result = fit_steady(simulate_first_order(WHITE + 5), learner=ONE_STATE)
    controller, rng, x, inputs = result.controller, np.random.default_rng(0), 5.0, []
    z, u = 0.0, controller.u_offset.item()
    F, G, L, K = (M.item() for M in (controller.F, controller.G, controller.L, controller.K))
    for w, v in 0.03 * rng.standard_normal((20_000, 2)):
        z = F * z + G * (u - controller.u_offset.item()) + L * (x + v - controller.y_offset.item())
        inputs.append(u := controller.u_offset.item() + K * z)
        x = 0.9 * x + 0.1 * u + w
    fields = collect_fields(result)
    assert fields["expected_input_range"]["u1"] == pytest.approx(
        np.mean(inputs) + 3 * np.std(inputs) * np.array([-1, 1]), abs=0.1
    )
    assert fields["logged_input_range"]["u1"] == pytest.approx([WHITE.min() + 5, WHITE.max() + 5])


def test_the_fault_table_counts_recovery_among_the_plants_whose_clean_log_is_accepted():
    accepted = {"fault": "input outliers", "accepted": True, "unstable": False, "worse": False}
    trials = [
        accepted | {"cost": 1.05, "clean_cost": 1},
        accepted | {"cost": 1.2, "clean_cost": 1, "worse": True},
        {"fault": "input outliers", "accepted": False, "clean_cost": 1},
        {"fault": "input outliers", "accepted": False},
    ]
    assert fit_faults.make_table(pd.DataFrame(trials)).rows[-1] == ["all", "2 of 4", "0", "1", "1 of 3"]


def fit_case(directory, name, R=0.001, outputs=(), inputs=(), **overrides):
    return fit_steady(read_log(directory / "logs/faults" / name, outputs, inputs, steady=True), R, **overrides)


@pytest.mark.parametrize("name", ["newest-first", "date-and-time", "sentinel-85", "sentinel-minus-127"])
def test_the_faulty_heater_logs_give_the_clean_result(outside_data, name):
    result = fit_case(outside_data, f"heater-{name}.csv", outputs=["temperature"], inputs=["heater"], setpoint=40)
    plant = read_plant(path := outside_data / "logs/faults/heater.json", steady=True)
    y_offset, u_offset = read_operating_point(path, plant)
    assert collect_fields(result)["poles"] == [pytest.approx([0.95, 0], abs=0.002)]
    cost = exact_cost(plant, result.controller.moved(-y_offset, -u_offset), steady=True) + plant.V[0].item()
    assert cost == pytest.approx(0.0087, rel=0.05)


@pytest.mark.parametrize("name", ["input-dropout.csv", "output-dropout.csv"])
def test_a_single_dropout_is_named_and_the_loop_is_stable(outside_data, name):
    result = fit_case(outside_data, name)
    assert "= 0 at line 702" in result.notes[0]
    assert is_stable(read_plant(outside_data / "logs/faults/three-state.json", steady=True), result.controller)


def test_the_gain_change_log_names_the_change(outside_data):
    result = fit_case(outside_data, "gain-change.csv", learner=LearnerSettings(latent=3))
    assert "from about line 1,353 to line 1,501" in " ".join([result.refusal, *result.notes])


def test_the_hidden_unstable_log_is_refused(outside_data):
    assert "slow unstable mode" in fit_case(outside_data, "hidden-unstable.csv", R=0.3).refusal


@pytest.mark.parametrize(
    ("name", "outputs", "inputs", "message"),
    [
        ("rounded-feedback.csv", [], [], "random dither"),
        ("heater-dropped-rows.csv", ["temperature"], ["heater"], "361 are gaps"),
        ("heading-wrapped.csv", ["heading"], ["rudder"], "4 jumps of 360"),
    ],
)
def test_logs_that_cannot_support_a_model_name_the_cause(outside_data, name, outputs, inputs, message):
    with pytest.raises(InputError, match=message):
        fit_case(outside_data, name, outputs=outputs, inputs=inputs)


def test_the_advice_to_unwrap_gives_the_plants_pole(outside_data):
    table = pd.read_csv(outside_data / "logs/faults/heading-wrapped.csv")
    result = fit_steady(make_log(np.unwrap(table.heading, period=360), table.rudder))
    assert collect_fields(result)["poles"][0] == pytest.approx([0.98, 0], abs=0.003)
