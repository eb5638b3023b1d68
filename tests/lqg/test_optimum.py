"""The optimum and the exact cost, against written-out values, python-control, simulation and a convex program."""

import csv
from dataclasses import replace

import control
import cvxpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lqg.controller import zero_controller
from lqg.evaluation import baseline_costs, exact_cost, extra_cost_by_step, score
from lqg.files.plants import read_plant
from lqg.linear_algebra import recurrence
from lqg.optimal import kalman, optimal_controller, riccati
from lqg.plant import make_plant
from lqg.simulation import simulate, simulate_steady
from lqg.testbeds import built_in
from objectives.support.errors import InputError


def plant_of(**entries):
    return make_plant(**{"A": 1, "B": 1, "C": 1, "Q": 1, "R": 1, "W": 1, "V": 1, "S0": 1, "horizon": 1} | entries)


def perturbed(controller, rng, size):
    return replace(
        controller, **{n: (M := getattr(controller, n)) + size * rng.standard_normal(M.shape) for n in "FGLK"}
    )


def test_built_in_plants_and_plant_files_have_the_expected_costs(outside_data):
    rows = list(csv.DictReader((outside_data / "plants/expected.csv").read_text().splitlines()))
    assert len(rows) >= 13
    for row in rows:
        expected = pytest.approx((float(row["optimal_cost"]), float(row["zero_control_cost"])), rel=1e-9)
        assert baseline_costs(read_plant(outside_data / "plants" / row["plant"])) == expected
        if row["plant"].startswith("testbeds/"):
            assert baseline_costs(built_in(row["plant"][9:-5])) == expected


def test_the_average_costs_of_steady():
    assert baseline_costs(built_in("steady"), steady=True) == pytest.approx((1.18458503631, 1.89651302412), rel=1e-10)


def test_a_covariance_may_vary_in_time_on_its_own():
    variances = kalman(plant_of(W=[[[1]], [[100]]], horizon=2)).covariances.ravel()
    assert variances == pytest.approx([0.5, 0.6, 0.99016], abs=1e-5)


def test_the_steady_gain_is_the_filters_and_not_the_predictors():
    assert kalman(plant_of(A=0), steady=True).L.item() == pytest.approx(0.5)
    B = np.array([[-0.3832], [0.5919], [0.5191]])
    plant = plant_of(A=[[1.1269, -0.494, 0.1129], [1, 0, 0], [0, 1, 0]], B=B, C=[1, 0, 0], W=2.3 * B @ B.T)
    assert kalman(plant, steady=True).L.ravel() == pytest.approx([0.5345, 0.0101, -0.4776], abs=1e-4)


def test_the_algebraic_riccati_solution_is_the_stabilising_one():
    plant = plant_of(A=2, Q=0)
    found = riccati(plant.A, plant.B, plant.Q, plant.R, steady=True)
    assert (found.P[0].item(), found.K.item()) == pytest.approx((3, -1.5))
    plant = plant_of(A=[[0, 1], [0, 0]], B=[0, 1], C=[1, 0], Q=[[1, 2], [2, 4]])
    assert riccati(plant.A, plant.B, plant.Q, plant.R, True).P[0] == pytest.approx(np.array([[1, 2], [2, 2 + 5**0.5]]))


def test_covariance_tolerances_are_relative():
    plant = {"A": np.eye(2), "B": [0, 1], "C": [1, 0]}
    assert plant_of(**plant, W=[[1e8, 3e7 + 1e-7], [3e7, 1e8]]).W[0, 0, 1] == pytest.approx(3e7)
    with pytest.raises(InputError, match="W must be symmetric"):
        plant_of(**plant, W=[[1e-8, 3e-9], [2e-9, 1e-8]])
    with pytest.raises(InputError, match="S0 must be positive semidefinite"):
        plant_of(**plant, S0=[[1e-8, 2e-8], [2e-8, 1e-8]])


def test_singular_matrices_and_a_horizon_of_ten_thousand():
    singular = {"W": [[0, 0], [0, 1]], "S0": [[1, 1], [1, 1]], "R": np.diag([0, 1])}
    plant = plant_of(A=[[0.9, 1], [0, 0.9]], B=[[0, 0], [1, 1]], C=[1, 0], horizon=10_000, **singular)
    covariances, controller = kalman(plant).covariances, optimal_controller(plant)
    assert (covariances == covariances.mT).all()
    assert np.linalg.eigvalsh(covariances).min() > -1e-12
    simulated = simulate(plant, 10, np.random.default_rng(0), 0, controller).cost.sum(1).mean()
    assert simulated == pytest.approx(exact_cost(plant, controller), rel=0.03)


def test_what_cannot_be_stabilised_says_so_and_an_unstable_loop_costs_infinity():
    with pytest.raises(InputError, match="No controller can stabilise"):
        optimal_controller(plant_of(A=np.diag([2, 0.5]), B=[0, 1], C=[1, 1]), steady=True)
    with pytest.raises(InputError, match="seen by no sensor"):
        optimal_controller(plant_of(A=np.diag([2, 0.5]), B=[1, 1], C=[0, 1]), steady=True)
    found = score(plant_of(A=1.01), zero_controller(1, 1, 1, steady=True))
    assert (found.cost, found.excess) == (np.inf, np.inf)
    assert np.isnan(found.gap)


def test_the_steady_optimum_agrees_with_python_control():
    plant = built_in("four-blocks")
    A, B, C, Q, R, W, V = (getattr(plant, name)[0] for name in "ABCQRWV")
    (gain, P, _), (predictor_gain, prior, _) = control.dlqr(A, B, Q, R), control.dlqe(A, np.eye(8), C, W, V)
    ours = optimal_controller(plant, steady=True)
    assert ours.K[0] == pytest.approx(-gain, abs=1e-9)
    assert A @ ours.L[0] == pytest.approx(predictor_gain, abs=1e-9)
    posterior = prior - prior @ C.T @ np.linalg.solve(C @ prior @ C.T + V, C @ prior)
    assert exact_cost(plant, ours, True) == pytest.approx(np.trace(Q @ posterior + P @ (prior - posterior)))


def test_the_optimum_agrees_with_the_covariance_semidefinite_program():
    plant, dx = built_in("drift", horizon=5), 3
    errors = kalman(plant).covariances
    joint = [cvxpy.Variable((4, 4), PSD=True) for _ in range(6)]  # second moments of (x, u)
    constraints, cost = [joint[0][:dx, :dx] == plant.S0], cvxpy.trace(plant.Q[5] @ joint[5][:dx, :dx])
    for t in range(5):
        AB = np.hstack([plant.A[t], plant.B[t]])
        constraints += [joint[t + 1][:dx, :dx] == AB @ joint[t] @ AB.T + plant.W[t]]
        constraints += [joint[t] >> np.pad(errors[t], (0, 1))]  # u cannot depend on the filter's error
        cost += cvxpy.trace(plant.Q[t] @ joint[t][:dx, :dx]) + plant.R[t].item() * joint[t][dx, dx]
    assert cvxpy.Problem(cvxpy.Minimize(cost), constraints).solve() == pytest.approx(baseline_costs(plant)[0], rel=1e-4)


@pytest.mark.parametrize(("name", "size"), [("drift", 0), ("random", 0), ("drift", 0.1), ("slow-start", 0.1)])
def test_the_exact_cost_agrees_with_simulation(name, size):
    plant, rng = built_in(name), np.random.default_rng(0)
    controller = perturbed(optimal_controller(plant), rng, size)
    controller = replace(controller, y_offset=controller.y_offset + 3 * size, u_offset=controller.u_offset - 5 * size)
    totals = simulate(plant, 100_000, rng, 0, controller).cost.sum(1)
    assert abs(totals.mean() - exact_cost(plant, controller)) < 4 * totals.std() / 100_000**0.5


def test_the_average_cost_is_the_limit_of_long_horizons_and_of_simulation():
    plant = built_in("steady")
    controller = replace(optimal_controller(plant, steady=True), y_offset=np.array([0.3, -0.2]), u_offset=np.ones(1))
    short, long = (exact_cost(built_in("steady", horizon=T), controller) for T in (200, 300))
    assert exact_cost(plant, controller, steady=True) == pytest.approx((long - short) / 100)
    simulated = simulate_steady(plant, 300_000, np.random.default_rng(0), exploration=0).cost.mean()
    assert simulated == pytest.approx(1.89651302412, rel=0.03)


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 3), st.floats(0, 0.5))
def test_no_controller_beats_the_optimum_and_the_excess_splits_over_time(seed, states, channels, size):
    plant = built_in("random", plant_seed=seed, states=states, sensors=channels, inputs=4 - channels, horizon=5)
    controller = perturbed(optimal_controller(plant), np.random.default_rng(seed), size)
    found = score(plant, controller)
    assert found.cost >= found.optimal_cost * (1 - 1e-12)
    assert extra_cost_by_step(plant, controller).sum() == pytest.approx(found.cost - found.optimal_cost, abs=1e-8)


@given(st.integers(1, 50))
def test_the_recurrence_in_stretches_equals_the_plain_loop(steps):
    A, drive, x = np.array([[0.9, 0.4], [-0.3, 0.7]]), np.random.default_rng(steps).random((steps, 2)), np.zeros(2)
    assert recurrence(A, drive) == pytest.approx(np.array([x := A @ x + one for one in drive]))
