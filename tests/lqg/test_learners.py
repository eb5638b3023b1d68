from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lqg import structure
from lqg.evaluation import baseline_costs, exact_cost, score
from lqg.learners import methods
from lqg.learners.corel import fit_semidefinite_form
from lqg.learners.latent_size import choose_latent_size
from lqg.learners.quadratic import fit_form
from lqg.learners.result import Encoder
from lqg.learners.settings import LearnerSettings
from lqg.learners.steady_state import estimate_markov_parameters, realise
from lqg.learners.windows import WindowSource
from lqg.optimal import kalman
from lqg.plant import make_plant
from lqg.representation import HeldOut
from lqg.simulation import simulate, simulate_steady
from lqg.testbeds import built_in, state_parts
from objectives.diagnostics import compute_unroll_error
from objectives.support.errors import InputError, TooLittleDataError
from objectives.verdicts import run_diagnostics

pytestmark = pytest.mark.integration


def fitted(plant, method, objective="cost", n=10_000, seed=7, **changes):
    chosen, rng = LearnerSettings(**{"latent": plant.states} | changes), np.random.default_rng(seed)
    if method in methods.STEADY_METHODS:
        data = simulate_steady(plant, n, rng)
    else:
        data = simulate(plant, n, rng, overrun=methods.overrun(method, objective, chosen))
    return methods.learn(method, objective, [data], chosen, rng)[0]


def gap(name, *arguments, seeds=3, **changes):
    plant = built_in(name)
    return np.median(
        [score(plant, fitted(plant, *arguments, seed=7 + i, **changes).controller).gap for i in range(seeds)]
    )


@pytest.mark.parametrize(
    ("plant", "method", "objective", "most"),
    [
        ("drift", "regression", "cost", 0.0015),
        ("random", "regression", "cost", 0.002),
        ("hidden-cost", "regression", "cost", 0.015),
        ("drift", "regression", "recon-only", 0.005),
        ("drift", "corel", "cost", 0.25),
        ("drift", "corel-whitened", "cost", 0.02),
        ("steady", "ho-kalman", "recon-only", 0.004),
    ],
)
def test_the_gap_at_ten_thousand_samples(plant, method, objective, most):
    assert 0 < gap(plant, method, objective, seeds=5) <= most


def test_single_costs_are_not_enough_on_hidden_cost():
    assert gap("hidden-cost", "regression", seeds=1, cost_window=1, history=0) > 0.1


def test_corel_in_steady_state_improves_with_data():
    for method in ("corel-e", "corel-i"):
        assert gap("steady", method, n=200_000, seeds=1) < min(0.06, gap("steady", method, n=3000))


@pytest.mark.parametrize(("name", "method"), [("drift", "corel-whitened"), ("steady", "corel-i-whitened")])
def test_whitened_corel_does_not_depend_on_the_sensors_units(name, method):
    plant, units = built_in(name, horizon=4), np.diag([100, 0.1])
    plants = (plant, replace(plant, C=units @ plant.C, V=units @ plant.V @ units))
    data = (simulate_steady if name == "steady" else simulate)(plant, 3000, np.random.default_rng(0))
    datasets, settings = (data, replace(data, y=data.y @ units)), LearnerSettings(latent=3, history=2)
    learned = methods.learn(method, "cost", datasets, settings, np.random.default_rng(0))
    original, rescaled = (score(x, result.controller).gap for x, result in zip(plants, learned, strict=True))
    assert rescaled == pytest.approx(original, rel=1e-4)


def test_corel_i_predicts_its_own_next_state_only_with_its_alignment():
    held_out = HeldOut(built_in("steady"), True, 1.0, np.random.default_rng(0))

    def worst_error(align):
        models = (fitted(held_out.plant, "corel-i", n=100_000, seed=seed, history=3, align=align) for seed in range(3))
        return max(
            compute_unroll_error(*held_out.collect_diagnostic_inputs(learned, {}).unrolls[0]) for learned in models
        )

    assert worst_error(True) < 0.5 < 1 < worst_error(False)


def test_the_constrained_regression_is_semidefinite_and_equals_the_free_one_inside_the_cone():
    rng = np.random.default_rng(0)
    X, N = rng.standard_normal((500, 3)) * [1, 10, 0.1], np.array([[2, 0.05, 1], [0.05, 0.03, 0], [1, 0, 90]])
    target = np.einsum("ni,ij,nj->n", X, N, X) + 4
    assert fit_form(X, target) == pytest.approx(N, abs=1e-6)
    assert fit_semidefinite_form(X, target) == pytest.approx(N, rel=1e-3, abs=1e-3)
    assert np.linalg.eigvalsh(fit_semidefinite_form(X, target - 5 * X[:, 0] ** 2)).min() > -1e-5
    assert gap("slow-start", "corel-psd", seeds=1) < 0.3


def test_gradient_and_regression_find_the_same_subspace_for_cost():
    plant = built_in("four-blocks", horizon=5)
    held_out = HeldOut(plant, False, 1.0, np.random.default_rng(0))
    first, second = (held_out.latents(fitted(plant, m, n=50_000, latent=4))[3] for m in ("gradient", "regression"))
    cosines = np.linalg.svdvals(np.linalg.qr(first).Q.T @ np.linalg.qr(second).Q)
    assert cosines.min() > 0.9


def test_gradient_learns_drift_and_records_its_losses():
    plant = built_in("drift")
    learned = fitted(plant, "gradient", "consistency")
    assert score(plant, learned.controller).gap < 0.008
    assert score(plant, learned.before_refit).gap < 0.05
    assert learned.losses["cost"][-50:].mean() < learned.losses["cost"][:5].mean() / 2
    findings = run_diagnostics(
        HeldOut(plant, False, 1.0, np.random.default_rng(0)).collect_diagnostic_inputs(learned, state_parts("drift"))
    )
    assert [verdict.verdict for verdict in findings.verdicts] == ["pass"] * 5


def test_windows_start_at_every_step_and_hide_the_actions_to_be_inferred():
    data = simulate(built_in("drift", horizon=4), 1, np.random.default_rng(0))
    source = WindowSource([data], LearnerSettings(latent=3, history=2, batch=2))
    batch = source.draw_batch(np.random.default_rng(0))
    y, u = data.y[0], data.u[0, :, 0]
    assert batch.mask[:, 0, :, 0].sum(0).tolist() == [4, 4, 3, 2, 1]
    assert batch.inputs[1, 0, 0, 0].tolist() == pytest.approx([0, 0, 0, 0, *y[0], u[0], *y[1]])
    assert batch.inverse_inputs[1, 0, 1, 0].tolist() == pytest.approx([u[0], *y[1], 0, *y[2], 0, *y[3]])
    assert batch.observations[2, 0, 1, 0].tolist() == pytest.approx(y[3])


@pytest.mark.parametrize(
    ("objective", "latent", "kept"),
    [("recon-only", 8, [1, 1, 1, 1]), ("cost", 4, [1, 0, 1, 0]), ("inverse-only", 4, [1, 1, 0, 0])],
)
def test_each_objective_keeps_the_blocks_that_theory_predicts(objective, latent, kept):
    plant, parts = built_in("four-blocks"), state_parts("four-blocks")
    assert [structure.predicted_share(plant, objective, part) for part in parts.values()] == pytest.approx(kept)
    learned = fitted(plant, "regression", objective, n=100_000, latent=latent)
    probes = HeldOut(plant, False, 1.0, np.random.default_rng(0)).collect_diagnostic_inputs(learned, parts).probes
    assert list(probes.values()) == pytest.approx(kept, abs=0.05)


@pytest.mark.parametrize(("plant", "objective", "size"), [("drift", "cost", 3), ("four-blocks", "inverse-only", 4)])
def test_the_latent_size_is_found_on_held_out_data(plant, objective, size):
    data = simulate(built_in(plant), 10_000, np.random.default_rng(0), overrun=3)
    assert choose_latent_size(data, objective, LearnerSettings()) == size


def test_the_latent_size_for_cost_is_judged_on_the_last_steps_too():
    data = simulate(built_in("slow-start", horizon=3), 3000, np.random.default_rng(0))
    assert choose_latent_size(data, "cost", LearnerSettings()) >= 2  # x_0 alone has rank 1


def test_the_representation_error_forgives_a_rotation_and_nothing_else():
    plant = built_in("drift")
    held_out, learned = HeldOut(plant, False, 1.0, np.random.default_rng(0)), fitted(plant, "regression", n=200)

    def error(readout):
        encoder = Encoder(kalman(plant), np.array([readout] * 11))
        return held_out.representation_errors(replace(learned, encoder=encoder, cost_windows=(1,) * 11))

    assert error(np.eye(3)[[2, 0, 1]]) == pytest.approx(0, abs=1e-6)
    assert error(1.25 * np.eye(3)) == pytest.approx(0.25)


def test_the_assumptions_of_the_theorem_are_computed():
    def met(name):
        return [assumption.holds for assumption in structure.assumptions(built_in(name))]

    assert (met("drift"), met("hidden-cost"), met("four-blocks")) == ([1, 1, 1, 1], [1, 1, 1, 0], [1, 0, 0, 0])
    assert structure.controllability_index(built_in("drift")) == 3
    assert structure.cost_observability_window(built_in("hidden-cost")) == 3


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from([1e-4, 1e3]))
def test_a_change_of_basis_or_of_sensor_units_changes_no_cost(seed, factor):
    plant = built_in("random", plant_seed=seed, horizon=4)
    S, D = np.eye(4) + 0.4 * np.random.default_rng(seed).random((4, 4)), np.diag([factor, 1, 1])
    inverse = np.linalg.inv(S)
    changed = replace(plant, A=S @ plant.A @ inverse, B=S @ plant.B, C=D @ plant.C @ inverse, V=D @ plant.V @ D)
    changed = replace(changed, Q=inverse.T @ plant.Q @ inverse, W=S @ plant.W @ S.T, S0=S @ plant.S0 @ S.T)
    assert baseline_costs(changed) == pytest.approx(baseline_costs(plant), rel=1e-8)
    data, rng = simulate(plant, 2000, np.random.default_rng(seed)), np.random.default_rng(0)
    first, second = methods.learn(
        "regression", "cost", [data, replace(data, y=data.y @ D)], LearnerSettings(latent=4), rng
    )
    assert exact_cost(changed, second.controller) == pytest.approx(exact_cost(plant, first.controller), rel=1e-6)


def test_markov_parameters_keep_their_lags_and_axes():
    def estimated(**matrices):
        plant = make_plant(Q=1, R=1, W=0, V=1e-6, S0=0, horizon=1, **matrices)
        return estimate_markov_parameters(simulate_steady(plant, 2000, np.random.default_rng(0)), 6, 7)

    assert estimated(A=0.5, B=1, C=1)[:4, 0, 0] == pytest.approx([0, 1, 0.5, 0.25], abs=1e-3)
    A, B, C = np.diag([0.5, -0.2]), np.array([[1, 2, 0], [0, 1, 3]]), np.array([[1, 1], [0, 2]])
    markov = estimated(A=A, B=B, C=C)[..., :3]
    assert markov[1:3] == pytest.approx(np.array([C @ B, C @ A @ B]), abs=1e-3)
    found_A, found_B, found_C = realise(markov, 2)
    assert found_C @ found_A @ found_B == pytest.approx(C @ A @ B, abs=1e-3)


def test_too_little_data_and_too_much_work_are_refused_before_any_fit():
    with pytest.raises(TooLittleDataError, match="at least 530 trajectories"):
        fitted(built_in("drift"), "corel", n=529)
    with pytest.raises(InputError, match="Use `method=regression`"):
        methods.check_work("corel", "cost", methods.Problem(100, 1, 2), LearnerSettings(latent=3), 10**4)


@pytest.mark.parametrize("plant", ["steady", "slow-start"])
@pytest.mark.parametrize(("method", "objective"), [(m, o) for m, own in methods.CLOSED_FORMS.items() for o in own])
def test_every_closed_form_runs_on_the_least_data_that_it_asks_for(plant, method, objective):
    plant = built_in("steady" if method in methods.STEADY_METHODS else plant, horizon=2)
    n = methods.samples_needed(method, objective, methods.Problem(2, 1, plant.sensors), LearnerSettings(latent=3))
    assert score(plant, fitted(plant, method, objective, n=n).controller).gap > 0
