"""`fit` on long logs as they are measured: narrow inputs, dead time, a direct term, a bias, and a setpoint."""

from dataclasses import replace

import control
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.signal import freqz, lfilter
from synthetic_logs import ROW_COUNT, WHITE, fit_steady, make_log, make_multisine, simulate_first_order

from comparisons.cli import fit_report
from comparisons.cli.fit_summary import collect_fields
from lqg.evaluation import score
from lqg.files.logs import read_log
from lqg.files.plants import plant_from_entries, read_plant
from lqg.frequency import response, stability_margin
from lqg.identification.arx import LagRegression
from lqg.identification.fit import fit
from lqg.identification.preprocessing.scaling import find_scaling
from lqg.identification.preprocessing.timing import find_direct_term, find_timing
from lqg.identification.settings import FitSettings
from lqg.learners.settings import LearnerSettings
from lqg.optimal import optimal_controller
from lqg.plant import make_plant
from lqg.testbeds import rot
from objectives.support.errors import InputError
from results import fit_real_logs, fit_study, random_plants

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("R", [1, 1e-3])
def test_a_mode_that_the_input_never_reached_is_not_driven_unstable(R):
    A, B, C = block_diag(rot(0.98, 0.3), rot(0.97, 2.2)), np.array([0.1, 0, 1, 0]), np.array([0, 1, 0, 1])
    plant = make_plant(A=A, B=B, C=C, Q=np.outer(C, C), R=R, W=np.diag([1e-2, 1e-2, 0, 0]), V=1e-3, S0=0, horizon=1)
    rng, u, x, y = np.random.default_rng(2), make_multisine(0.7), np.zeros(4), []
    for t in range(-ROW_COUNT, ROW_COUNT):
        y.append(C @ x + 1e-3**0.5 * rng.standard_normal())
        x = A @ x + B * u[t] + np.sqrt(np.diag(plant.W[0])) * rng.standard_normal(4)
    result = fit_steady(make_log(np.array(y[ROW_COUNT:]), u), R, setpoint=0)
    assert "almost no power in the band above 0.7" in result.notes[0]
    assert score(plant, result.controller).gap < 1
    if R < 1:
        assert "gains are lower" in result.notes[-1]


def test_dead_time_is_found_and_feedback_is_compared_with_holding_the_setpoint():
    result = fit_steady(simulate_first_order(WHITE, delay=25), 0.01, setpoint=1)
    assert result.estimator.dataset.timing.delays == (25,)
    assert collect_fields(result)["u_offset"][0] == pytest.approx(1, abs=0.1)
    assert 0.99 < result.expectation.ratio.value <= 1
    assert result.expectation.zero_control_cost.value == pytest.approx(0.03**2 * (1 + 1 / 0.19), rel=0.25)
    assert "gains little or nothing" in result.refusal


def test_each_input_has_its_own_dead_time():
    other = np.random.default_rng(3).standard_normal(ROW_COUNT)
    y = simulate_first_order(WHITE, delay=7).y[:, 0] + lfilter([0, 0, 0, 0.1], [1, -0.9], other)
    assert find_timing(make_log(y, np.column_stack([WHITE, other]))).delays == (7, 2)


@pytest.fixture(scope="module")
def direct_term_fit():
    return fit_steady(simulate_first_order(WHITE, direct=0.5), 0.01, setpoint=1)


def test_a_direct_term_is_modelled(direct_term_fit):
    assert collect_fields(direct_term_fit)["D"][0][0] == pytest.approx(0.5, abs=0.01)
    assert direct_term_fit.controller.u_offset.item() == pytest.approx(2 / 3, abs=0.04)
    assert direct_term_fit.expectation.zero_control_cost.value == pytest.approx(0.03**2 * (1 + 1 / 0.19), rel=0.25)
    true = plant_from_entries({"A": 0.9, "B": 0.1, "C": 1, "D": 0.5, "Q": 1, "R": 1, "W": 1, "V": 1}, steady=True)
    assert np.isfinite(score(true, direct_term_fit.controller).cost)


def test_the_figures_show_the_plants_own_responses(direct_term_fit):
    open_loop, closed = fit_report.compute_step_responses(direct_term_fit)
    assert open_loop.model[1:, 0, 0] == pytest.approx(1.5 - 0.9 ** np.arange(1, len(closed)), abs=0.06)
    assert (open_loop.low[5] < 1.5 - 0.9**5 < open_loop.high[5]).all()
    assert abs(closed[-1]) < open_loop.model[-1] / 2
    angles, gains = fit_report.compute_gains(direct_term_fit)
    assert gains.model[:, 0, 0] == pytest.approx(abs(freqz([0, 0.6, -0.45], [1, -0.9], angles)[1]), rel=0.05)
    measured, simulated, _ = fit_report.simulate_held_out(direct_term_fit)
    assert measured.ravel()[-50:] == pytest.approx(simulate_first_order(WHITE, direct=0.5).y[-51:-1, 0])
    relative_error = np.linalg.norm(simulated - measured) / np.linalg.norm(measured - measured.mean())
    assert collect_fields(direct_term_fit)["simulation_fit"]["y1"] == pytest.approx(100 * (1 - relative_error))


def test_a_direct_term_is_named_where_it_is_not_modelled():
    log = simulate_first_order(WHITE, direct=0.5)
    u = np.where(np.arange(ROW_COUNT)[:, None] % 10 == 9, np.nan, log.u)
    with pytest.raises(InputError, match="direct term"):
        fit(replace(log, u=u, lengths=np.full(ROW_COUNT // 10, 10)), FitSettings(Qy=1, R=1))


@pytest.mark.parametrize("u", [make_multisine(0.4), np.repeat(WHITE[:30], 50)], ids=["multisine", "steps"])
def test_an_open_loop_input_that_follows_from_its_past_is_not_taken_for_feedback(u):
    result = fit_steady(simulate_first_order(u, pole=0.95), 0.1)
    assert collect_fields(result)["poles"][0] == pytest.approx([0.95, 0], abs=0.015)
    assert result.controller


@pytest.mark.parametrize("bias", [0, 0.03])
def test_a_bias_that_the_means_hide_counts_on_a_plant_that_integrates(bias):
    u = np.repeat(WHITE[:150] - WHITE[:150].mean(), 10)
    y = lfilter([0, 0.1], [1, -1], u + bias)
    y += 1e-3 * WHITE[::-1] - y.mean()
    assert find_scaling(make_log(y, u)).affine == bool(bias)


@pytest.mark.parametrize("seed", [9, 20])
def test_the_studys_plants_get_a_controller_that_helps(seed):
    trial = fit_study.run_trial(seed)
    assert trial["accepted"]
    assert trial["ratio"] < 0.6


@pytest.mark.parametrize("seed", [1000, 1002])
def test_the_published_study_is_what_fit_gives_today(seed):
    published = pd.read_csv(fit_study.RESULTS_PATH, index_col="seed").loc[seed]
    expected = pytest.approx(published.ratio, rel=0.03)
    assert fit_study.run_trial(seed)["ratio"] == expected, "Run `python -m results.fit_study` again"


def test_the_studys_table_counts_faults_among_the_controllers_that_were_accepted():
    accepted = {"inputs": "white", "accepted": True, "seconds": 1, "cost_covered": True, "ratio_covered": False}
    trials = [
        accepted | {"best_ratio": 0.5, "unstable": False, "worse": False, "excess": 0.1},
        accepted | {"best_ratio": 0.9, "unstable": False, "worse": True, "excess": 0.3},
        {"inputs": "steps", "accepted": False, "seconds": 1, "best_ratio": 0.5},
    ]
    table = fit_study.make_table(pd.DataFrame(trials))
    assert table.rows[-1] == ["all", "2 of 3", "1 of 2", "0", "1", "0.2"]
    assert "cost in 2 of 2 cases, and the true ratio in 0 of 2" in table.caption


def test_feedback_is_not_taken_for_a_direct_term():
    logs = (random_plants.make_experiment(seed).simulate_log() for seed in range(3, 100, 8))
    assert all(find_direct_term(find_scaling(log).standardize_log(log)) is None for log in logs)


@given(st.integers(0, 10**6), st.integers(1, 3))
def test_arx_is_least_squares(seed, order):
    y, u = np.random.default_rng(seed).standard_normal((2, 60))
    regression, lags = LagRegression(make_log(y, u), order), range(1, order + 1)
    arx = regression.fit_model(regression.index_past(order, order))
    past = np.column_stack([*(x[order - lag : 59 - lag] for lag in lags for x in (y, u)), np.ones(59 - order)])
    assert arx.coefficients[0, 2:] == pytest.approx(np.linalg.lstsq(past, y[order:59])[0])


@given(st.integers(0, 10**6))
def test_the_frequency_response_and_the_margin_are_python_controls(seed):
    rng = np.random.default_rng(seed)
    A, B, C = 0.8 * np.linalg.qr(rng.standard_normal((3, 3)))[0], rng.standard_normal((3, 1)), rng.random((1, 3))
    G, angles = control.ss(A, B, C, 0, 1), np.linspace(1e-4, np.pi, 2000)
    assert response(A, B, C, angles)[:, 0, 0] == pytest.approx(G(np.exp(1j * angles)))
    best = optimal_controller(make_plant(A=A, B=B, C=C, Q=1, R=1, W=1, V=1, S0=1, horizon=1), steady=True)
    F, K, L = best.F[0] + best.G[0] @ best.K[0], best.K[0], best.L[0]
    loop = (G * control.ss(F, L, K @ F, K @ L, 1))(np.exp(1j * angles))
    assert stability_margin(A, B, C, best) == pytest.approx(abs(1 - loop).min(), rel=1e-2)


@pytest.mark.parametrize(
    ("name", "min_fit"), [("cascaded-tanks.csv", 65), ("robot-arm.dat", 89), ("ball-beam.mat", 75), ("tclab.txt", 70)]
)
def test_measured_logs_are_simulated_about_as_well_as_by_arx(outside_data, name, min_fit):
    trial = pd.DataFrame(fit_real_logs.run_trial(outside_data / "logs/real" / name, repeat=100))
    assert trial.fit.mean() >= max(min_fit, trial.arx.mean() - 5)
    if name == "tclab.txt":
        assert trial.accepted.all()
        assert 0.45 < trial.ratio[0] < 0.75


def test_the_band_limited_log_gives_a_controller_that_helps_its_plant(outside_data):
    log = read_log(outside_data / "logs/made/bandlimited.csv", steady=True)
    result = fit_steady(log, 1, learner=LearnerSettings(latent=4))  # too few states for its third mode
    plant = read_plant(outside_data / "logs/made/bandlimited.json", steady=True)
    assert "band above 1.3" in result.notes[0]
    assert result.controller, result.refusal
    assert score(plant, result.controller).gap < 1
