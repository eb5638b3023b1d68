"""The computed theory, against the optimum, against sampled data, and on plants whose answer is known."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lqg.evaluation import score
from lqg.learners.refit import refit
from lqg.learners.result import Encoder
from lqg.learners.settings import LearnerSettings
from lqg.optimal import kalman
from lqg.plant import make_plant
from lqg.simulation import simulate
from lqg.testbeds import built_in
from lqg.theory import compute_readouts, predict_controller
from objectives.objective import Kept


def make_decoupled_plant():
    """State 0 has the cost, 1 the largest variance, 2 the strongest input, and 3 the slowest pole."""
    return make_plant(
        A=np.diag([0.5, 0.5, 0.8, 0.99]),
        B=[[0.01], [0], [1], [0]],
        C=np.eye(4),
        Q=np.diag([1.0, 0, 0, 0]),
        R=1,
        W=np.diag([1, 100, 0.01, 0.01]),
        V=0.01,
        S0=1,
        horizon=8,
    )


@pytest.mark.parametrize(("state", "kept"), list(enumerate(get_args(Kept))))
def test_with_one_latent_each_objective_keeps_its_own_state(state, kept):
    readout = compute_readouts(make_decoupled_plant(), kept, LearnerSettings(latent=1))[0][4, 0]
    stds = np.array([1.15, 11.5, 1.6, 1.0])
    assert np.abs(readout * stds)[state] == pytest.approx(1, abs=0.05)


def test_cost_leaves_spare_latents_empty():
    E = compute_readouts(make_decoupled_plant(), "relevant", LearnerSettings(latent=3))[0]
    assert E[:, 0].any(1).all()
    assert not E[:, 1:].any()


@given(st.integers(0, 100), st.sampled_from(["relevant", "observable", "predictable"]))
def test_with_as_many_latents_as_states_the_controller_is_optimal(seed, kept):
    plant = built_in("random", horizon=6, plant_seed=seed)
    controller = predict_controller(plant, kept, LearnerSettings(latent=plant.states))
    assert score(plant, controller).gap == pytest.approx(0, abs=1e-6)


def test_the_exact_refit_is_the_limit_of_the_sampled_one():
    plant, settings = built_in("drift"), LearnerSettings(latent=1)
    encoder = Encoder(kalman(plant), compute_readouts(plant, "observable", settings, exploration=2)[0])
    sampled = refit(encoder, simulate(plant, 50_000, np.random.default_rng(0), 2.0)).controller
    expected = score(plant, predict_controller(plant, "observable", settings, exploration=2)).gap
    assert expected > 0.1
    assert score(plant, sampled).gap == pytest.approx(expected, abs=0.02)


def test_a_frozen_encoder_serves_a_moved_cost_only_if_it_kept_that_state():
    plant, settings = make_decoupled_plant(), LearnerSettings(latent=1)
    moved = replace(plant, Q=np.broadcast_to(np.diag([0.0, 0, 1, 0]), plant.Q.shape))
    gaps = [
        score(moved, predict_controller(plant, kept, settings, moved=moved)).gap
        for kept in ("relevant", "controllable")
    ]
    assert gaps == pytest.approx([1, 0], abs=0.02)
