import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deep.envs.distractors import DistractorProcess
from lqg.environment import PlantEnv
from lqg.evaluation import baseline_costs
from lqg.simulation import simulate
from lqg.testbeds import built_in
from lqg.twists import with_distractors, with_moved_cost, without_sensors
from objectives.distractors import POLES
from objectives.support.errors import InputError


@given(st.sampled_from(["drift", "oscillator"]), st.integers(1, 5), st.floats(0, 30), st.sampled_from(list(POLES)))
def test_distractors_change_neither_the_optimum_nor_the_cost_without_control(name, count, loudness, kind):
    plant = built_in(name)
    assert baseline_costs(with_distractors(plant, count, loudness, kind)) == pytest.approx(baseline_costs(plant))


@pytest.mark.parametrize("kind", POLES)
def test_a_plants_distractors_move_as_the_agents_do(kind):
    data = simulate(with_distractors(built_in("oscillator"), 4, 10.0, kind), 4000, np.random.default_rng(0))
    own, agents = np.hstack([data.y[:, 0, 1:], data.y[:, 1, 1:]]), []
    for seed, pushes in enumerate(data.u[:, 0, 1:]):
        (signals := DistractorProcess(4, 10.0, kind)).reset(np.random.default_rng([seed, 1]))
        first = signals.values
        signals.step(pushes)
        agents.append([*first, *signals.values])
    assert np.cov(own.T) == pytest.approx(np.cov(np.transpose(agents)), abs=12)


def test_noise_on_the_costs_has_its_deviation_and_leaves_the_rest():
    data = simulate(built_in("drift"), 1000, rng := np.random.default_rng(0))
    noisy = data.with_noisy_costs(7, rng)
    assert (noisy.cost - data.cost).std() == pytest.approx(7, rel=0.03)
    assert noisy.y is data.y


def test_a_hidden_sensor_is_gone():
    assert without_sensors(built_in("drift"), ["0"]).C[0].tolist() == [[0, 0, 1]]
    for hidden in (["0", "1"], ["2"], ["velocities"]):
        with pytest.raises(InputError, match="from 0 to 1"):
            without_sensors(built_in("drift"), hidden)


def test_an_environment_changes_its_cost_when_told():
    plant = with_distractors(built_in("oscillator"), 1, 100.0, "frozen")
    env, rewards = PlantEnv(plant, moved=with_moved_cost(plant, slice(2, 3))), []
    for moved in (False, True, False):
        toy = env.reset(seed=0, options={"reward_moved": moved})[0]["observations"][-1, -1]
        rewards.append(env.step(np.zeros(1))[1])
    assert rewards[0] == rewards[2] != rewards[1] == pytest.approx(-((toy / 100) ** 2), rel=0.02)
