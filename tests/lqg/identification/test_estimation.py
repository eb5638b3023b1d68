from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from comparisons.cli.fit_summary import collect_fields
from lqg.evaluation import exact_cost, score
from lqg.files.plants import plant_from_entries
from lqg.identification.costs import Costs
from lqg.identification.design import Design, solve_lqg
from lqg.identification.estimation.em import fit_time_varying
from lqg.identification.export import make_plant_entries
from lqg.identification.fit import fit
from lqg.identification.model import IdentifiedModel
from lqg.identification.segments import count_scored_steps, make_batches
from lqg.identification.settings import FitSettings
from lqg.identification.state_space import StateSpace, run_filter, sum_losses
from lqg.identification.uncertainty.model_set import ModelSet, count_slow_modes
from lqg.identification.validation.performance import predict_performance
from lqg.learners.settings import LearnerSettings
from lqg.log import Log
from lqg.optimal import optimal_controller
from lqg.plant import make_plant
from lqg.simulation import simulate
from lqg.testbeds import built_in
from objectives.support.errors import InputError

pytestmark = pytest.mark.integration

ENTRIES = {"A": [[0.9, 0.3], [0, 0.8]], "B": [0.2, 1], "C": np.eye(2), "Q": 1, "R": 0.1, "W": 0.1, "V": 0.1, "S0": 1}
SMALL = make_plant(**ENTRIES, horizon=5)
TWO_STATES = FitSettings(learner=LearnerSettings(latent=2))


def simulate_log(plant, n, **options):
    return Log.of(simulate(plant, n, np.random.default_rng(1), **options))


def shorten_episodes(log):
    """Every third episode loses its last two steps."""
    lengths = log.lengths - 2 * (np.arange(len(log.lengths)) % 3 == 0)
    ends = np.repeat(lengths, log.lengths)
    is_kept, last = log.times < ends, (log.times == ends - 1) & (ends < log.lengths[0])
    return Log(
        log.y[is_kept],
        np.where(last[:, None], np.nan, log.u)[is_kept],
        np.where(last, np.nan, log.cost)[is_kept],
        lengths,
    )


def make_true_dynamics(plant):
    zero = np.zeros((1, plant.states, 1))
    return StateSpace(
        plant.A[:1], plant.B[:1], zero, plant.W[:1], plant.C[:1], plant.V[:1], zero, plant.S0[None], plant.S0[None]
    )


def make_true_model(plant, horizon):
    Q, R = plant.Q[:2], plant.R[:2]
    return IdentifiedModel(make_true_dynamics(plant), Costs(Q, 0 * Q[:, 0], R, 0 * R[:, 0], np.zeros(2)), horizon)


def test_the_likelihood_is_the_gaussian_density_and_survives_compression():
    plant = make_plant(**ENTRIES, horizon=1)
    log, (A, B) = simulate_log(plant, 50), (plant.A[0], plant.B[0])
    covariance = np.block([[np.eye(2), A.T], [A, A @ A.T + plant.W[0]]]) + 0.1 * np.eye(4)
    density = multivariate_normal(cov=covariance).logpdf(np.hstack([log.y[::2], log.y[1::2] - log.u[::2] @ B.T]))
    assert make_true_dynamics(plant).compute_losses(make_batches(log)) == pytest.approx(
        -density - 2 * np.log(2 * np.pi)
    )
    (data,) = make_batches(shorten_episodes(simulate_log(SMALL, 100)))
    assert len(data.compress()) < 40
    assert make_true_dynamics(SMALL).compute_losses([data.compress()]).sum() == pytest.approx(
        make_true_dynamics(SMALL).compute_losses([data]).sum()
    )


def test_em_raises_the_likelihood_past_that_of_the_truth():
    data, truth = make_batches(shorten_episodes(simulate_log(SMALL, 500))), make_true_dynamics(SMALL)
    start = replace(truth, A=truth.A / 2, W=3 * truth.W)
    result = [fit_time_varying(start, data[0], False, steps).compute_losses(data).sum() for steps in (0, 1, 5, 60)]
    assert result == sorted(result, reverse=True)
    assert result[-1] < truth.compute_losses(data).sum()


def test_every_step_of_a_long_episode_is_scored_once():
    log = simulate_log(built_in("steady", horizon=333), 2)
    assert count_scored_steps(make_batches(log)) == 668
    assert sum((batch.cost * batch.scored).sum() for batch in make_batches(log)) == pytest.approx(log.cost.sum())


@pytest.mark.parametrize("steady", [False, True])
def test_the_true_model_predicts_the_exact_cost_offsets_included(steady):
    model = make_true_model(SMALL, None if steady else 5)
    controller = replace(solve_lqg(model), y_offset=np.array([0.5, -1]), u_offset=np.array([0.3]))
    assert score(SMALL, solve_lqg(model)).excess == pytest.approx(0, abs=1e-9)
    assert model.predict_cost(controller) == pytest.approx(exact_cost(SMALL, controller, steady))


def test_a_loop_that_diverges_on_a_larger_model_has_no_prediction():
    model = make_true_model(SMALL, None)
    reversed_input = replace(model, dynamics=replace(model.dynamics, B=-model.dynamics.B))
    for larger, is_stable in ((model, True), (reversed_input, False)):
        models = ModelSet([], None, [], None, [model] * 5, [larger], 1)
        assert bool(predict_performance(model, models, Design(solve_lqg(model)), is_lqg=True)) == is_stable


def test_a_redundant_state_that_never_decays_counts_as_a_slow_mode():
    model, rng = make_true_model(SMALL, None), np.random.default_rng(0)
    larger = [replace(model, dynamics=model.dynamics.add_state(pole, rng)) for pole in (0.9, 1.0)]
    assert list(map(count_slow_modes, larger)) == [0, 1]


def test_the_numpy_filter_and_the_torch_filter_agree():
    (batch,), matrices = make_batches(simulate_log(SMALL, 20)), vars(make_true_dynamics(SMALL))
    losses = [
        np.asarray(
            sum_losses(*run_filter({name: convert(M[:, None]) for name, M in matrices.items()}, batch)[:2], batch)
        )
        for convert in (np.array, torch.tensor)
    ]
    assert losses[0] == pytest.approx(losses[1])


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    """The bootstrap takes most of a fit's time. `small_fit` is set up earlier, and has the full number."""
    monkeypatch.setattr("lqg.identification.uncertainty.model_set._BOOTSTRAP_COUNT", 4)


@pytest.fixture(scope="module")
def small_fit():
    return fit(shorten_episodes(simulate_log(SMALL, 600)))


def test_fit_needs_nothing_but_episodes_of_any_lengths(small_fit):
    result, expected = score(SMALL, small_fit.controller), small_fit.expectation
    fields = collect_fields(small_fit)
    assert result.excess < 0.01
    assert (fields["latent_size"], fields["varies_in_time"]) == (2, False)
    assert np.squeeze(fields["R"]) == pytest.approx(0.1, abs=0.04)
    assert expected.cost.low < result.cost < expected.cost.high < 1.5 * expected.cost.low
    assert expected.zero_control_cost.low < result.zero_control_cost < expected.zero_control_cost.high


def test_other_units_and_constant_or_copied_sensors_give_the_same_cost(small_fit):
    log, sensors = shorten_episodes(simulate_log(SMALL, 600)), np.array([[1000, 0], [0, 0], [0, 1], [0, 1]])
    result = fit(replace(log, y=log.y @ sensors.T + [0, 7, 0, 0]), TWO_STATES)
    assert "y2, y4" in result.notes[0]
    assert result.controller.y_offset.tolist() == [0, 7, 0, 0]
    same_sensors = replace(result.controller, L=result.controller.L @ sensors, y_offset=np.zeros(2))
    assert exact_cost(SMALL, same_sensors) == pytest.approx(exact_cost(SMALL, small_fit.controller), rel=1e-2)


def test_a_plant_that_varies_in_time_is_recognised():
    plant = make_plant(**ENTRIES | {"B": np.array([1, -1, 1, 0.3])[:, None, None] * [[0.2], [1]]}, horizon=4)
    result = fit(simulate_log(plant, 2000), TWO_STATES)
    assert result.estimator.model.dynamics.is_time_varying
    assert score(plant, result.controller).gap < 0.02


def test_a_last_input_that_the_cost_sees_and_the_sensors_do_not_is_allowed_for():
    B = np.array([[0.2, 1], [1, -0.5], [0.1, 1]])[:, :, None]
    plant = make_plant(**ENTRIES | {"B": B, "C": [1, 0], "QT": np.diag([1, 5])}, horizon=3)
    result = fit(simulate_log(plant, 3000), TWO_STATES)
    assert score(plant, result.controller).gap < 0.1  # 1.3 on a model of the outputs alone
    assert score(plant_from_entries(make_plant_entries(result.estimator)), result.controller).gap < 0.02


def test_one_long_log_under_feedback_with_offsets_on_every_channel():
    plant, y_offset, u_offset = built_in("steady"), np.array([100, -40]), np.array([25])
    feedback = optimal_controller(plant, steady=True)
    log = simulate_log(
        built_in("steady", horizon=10_000), 1, exploration=0.7, controller=replace(feedback, K=feedback.K / 2)
    )
    settings = FitSettings(steady=True, learner=LearnerSettings(latent=3))
    result = fit(replace(log, y=log.y + y_offset, u=log.u + u_offset), settings)
    expected, result = result.expectation, result.controller
    centred = replace(result, y_offset=result.y_offset - y_offset, u_offset=result.u_offset - u_offset)
    assert score(plant, centred).excess < 0.02
    assert expected.cost.low < score(plant, centred).cost < expected.cost.high < 1.5 * expected.cost.low
    assert expected.zero_control_cost.low < 1.89651302412 < expected.zero_control_cost.high


def test_another_method_is_validated_on_the_same_model():
    result = fit(simulate_log(SMALL, 600), replace(TWO_STATES, method="regression", R=0.1))
    assert result.expectation.cost.low < exact_cost(SMALL, result.controller) < result.expectation.cost.high


def test_no_controller_is_accepted_where_inputs_have_no_effect():
    result = fit(simulate_log(make_plant(**ENTRIES | {"B": [0, 0]}, horizon=5), 60), TWO_STATES)
    assert result.controller is None
    assert "do not show that control helps" in result.refusal


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (simulate_log(SMALL, 50, exploration=0), "u1 is constant"),
        (simulate_log(SMALL, 200, exploration=0, controller=optimal_controller(SMALL)), "function of the observations"),
        (
            simulate_log(
                built_in("steady", horizon=30),
                9,
                exploration=0,
                controller=optimal_controller(built_in("steady"), True),
            ),
            "function of",
        ),
        (simulate_log(make_plant(**ENTRIES, horizon=1), 8), "too few for the model's unknowns"),
        (simulate_log(SMALL, 1), "`steady_state`"),
        (replace(simulate_log(SMALL, 50), cost=None), "`Qy`"),
    ],
)
def test_a_log_that_cannot_give_a_controller_names_the_cause(log, message):
    with pytest.raises(InputError, match=message):
        fit(log)
