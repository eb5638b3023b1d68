"""A plant as an environment: Gymnasium's checker, and simulation against the exact formulas."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from lqg.environment import PlantEnv, action_bounds
from lqg.evaluation import exact_cost, score
from lqg.learners.methods import learn
from lqg.learners.refit import refit
from lqg.learners.settings import LearnerSettings
from lqg.optimal import optimal_controller
from lqg.plant import make_plant
from lqg.sampled_score import sampled_excess, window_score
from lqg.simulation import simulate
from lqg.testbeds import TESTBEDS, built_in, state_parts
from lqg.twists import with_moved_cost
from objectives.support.errors import InputError

SCALAR = {"A": 1, "B": 1, "C": 1, "Q": 1, "R": 1, "W": 0, "V": 0, "S0": 1}


def run(env, controller, seed):
    """The four lines that run a controller, on what the agent sees."""
    seen, z, actions, total = env.reset(seed=seed)[0], np.zeros(controller.F.shape[1]), [], 0
    for F, G, L, K in zip(controller.F, controller.G, controller.L, controller.K, strict=True):
        z = F @ z + G @ seen["actions"][-1] + L @ seen["observations"][-1]
        actions.append(np.clip(K @ z, env.action_space.low, env.action_space.high))
        seen, reward, *_ = env.step(actions[-1])
        total -= reward
    return np.array(actions), total


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized", "error")
@pytest.mark.parametrize("name", TESTBEDS)
def test_every_built_in_plant_passes_gymnasiums_checker(name):
    with pytest.warns(UserWarning, match="symmetric and normalized"):
        check_env(PlantEnv(built_in(name), parts=state_parts(name)), skip_render_check=True)


def test_a_noiseless_episode_written_out():
    env = PlantEnv(make_plant(**SCALAR, QT=3, horizon=2), window=2)
    x = env.reset(seed=0)[0]["observations"][-1, 0]
    seen, reward, terminated, _, info = env.step(np.array([0.5]))
    assert seen["observations"].ravel() == pytest.approx([x, x + 0.5])
    assert (seen["actions"].ravel().tolist(), seen["time"].item(), terminated) == ([0, 0.5], 0.5, False)
    assert (reward, info["state_parts"]["state"].item()) == pytest.approx((-(x**2) - 0.25, x + 0.5))
    _, reward, terminated, truncated, _ = env.step(np.array([-1.0]))
    assert (reward, terminated, truncated) == (pytest.approx(-((x + 0.5) ** 2) - 1 - 3 * (x - 0.5) ** 2), True, False)


def test_a_plant_that_never_changes_shows_no_time_and_ends_by_its_time_limit():
    env = PlantEnv(make_plant(**SCALAR, horizon=1))
    x = env.reset(seed=0)[0]["observations"][-1, 0]
    seen, reward, terminated, truncated, info = env.step(np.zeros(1))
    assert (set(seen), terminated, truncated) == ({"observations", "actions"}, False, True)
    assert (reward, info["cost"]) == pytest.approx((-(x**2), 2 * x**2))


def test_both_sampled_estimates_agree_with_the_exact_cost_of_a_poor_controller():
    plant = built_in("drift")
    env, best, seeds = PlantEnv(plant), optimal_controller(plant), range(2000)
    timid = best.with_gains(0.4 * best.K)
    actions, costs = map(np.array, zip(*(run(env, timid, seed) for seed in seeds), strict=True))
    found, exact = sampled_excess(env, seeds, actions), exact_cost(plant, timid)
    excess = exact - exact_cost(plant, best)
    for sample, mean in ((costs, exact), (found.by_action, excess), (found.by_cost, excess)):
        assert abs(sample.mean() - mean) < 3.5 * sample.std() / len(seeds) ** 0.5 < 0.25 * mean
    assert sampled_excess(env, [0], run(env, best, 0)[0][None]).by_cost == pytest.approx(0, abs=1e-4)


def test_the_optimal_controller_meets_the_bounds_at_one_step_in_10000():
    plant = built_in("steady", horizon=100)
    u = simulate(plant, 20_000, np.random.default_rng(0), 0, optimal_controller(plant)).u
    assert (np.abs(u) > action_bounds(plant)).mean() == pytest.approx(1e-4, rel=0.25)


def test_the_bounds_follow_units_and_do_not_tell_which_input_is_useless():
    assert np.ptp(action_bounds(built_in("noisy-tv"))) == 0
    in_other_units = make_plant(**SCALAR | {"B": [[1, 0.01]], "R": np.diag([1, 1e-4])}, horizon=3)
    assert np.divide(*action_bounds(in_other_units)) == pytest.approx(0.01)
    with pytest.raises(InputError, match="nothing for an agent to learn"):
        PlantEnv(make_plant(**SCALAR | {"Q": 0}, horizon=3))


def test_a_window_of_the_whole_history_costs_nothing_and_a_single_step_much():
    assert window_score(PlantEnv(built_in("drift"), window=10)).gap == pytest.approx(0, abs=1e-6)
    assert window_score(PlantEnv(built_in("drift"), window=1)).gap > 0.1


def fitted(method, objective, plant, latent, overrun=0, **settings):
    data = simulate(plant, 10_000, np.random.default_rng(0), overrun=overrun)
    return learn(method, objective, [data], LearnerSettings(latent=latent, **settings), np.random.default_rng(1))[0]


@pytest.mark.parametrize(
    ("method", "objective", "latent", "low", "high"),
    [
        ("regression", "cost", 4, 0, 0.05),
        ("regression", "recon-only", 4, 0.9, np.inf),
        ("regression", "recon-only", 14, 0, 0.05),
        ("gradient", "cost", 4, 0, 0.15),
        ("random", "none", 4, 0.9, np.inf),
    ],
)
def test_a_loud_tv_crowds_out_reconstruction_and_not_cost(method, objective, latent, low, high):
    learned = fitted(method, objective, plant := built_in("noisy-tv"), latent, overrun=3, updates=500)
    assert low <= score(plant, learned.controller).gap <= high


def test_only_the_encoder_that_reconstructs_serves_a_moved_cost():
    plant = built_in("four-blocks")
    moved = with_moved_cost(plant, slice(2, 4))
    data = simulate(moved, 10_000, np.random.default_rng(0))
    gaps = [
        score(moved, refit(fitted("regression", objective, plant, latent, overrun=3).encoder, data).controller).gap
        for objective, latent in (("cost", 4), ("recon-only", 8))
    ]
    assert gaps[0] > 0.9
    assert gaps[1] < 0.05
