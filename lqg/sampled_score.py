"""Score any agent on a `PlantEnv` from its episodes, and find what that environment's window costs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from lqg.controller import history_filter
from lqg.environment import PlantEnv
from lqg.evaluation import Score, score
from lqg.linear_algebra import least_squares
from lqg.optimal import kalman, optimal_controller, riccati
from lqg.simulation import simulate

_WINDOW_STEPS = 200_000


@dataclass(frozen=True)
class SampledExcess:
    """Two unbiased estimates of J − J* per episode."""

    by_action: Float[np.ndarray, "episode"]
    """Σ‖u_t − K*_t x̂_t‖² in the metric R_t + B_t'P_{t+1}B_t. It is never negative, and has the smaller noise."""
    by_cost: Float[np.ndarray, "episode"]
    """The agent's cost less that of the Kalman and Riccati controller on the same noise."""
    optimal_actions: Float[np.ndarray, "episode T u"]
    """What the optimal controller would have done after the agent's own history."""


def sampled_excess(env: PlantEnv, seeds: Sequence[int], actions: Float[np.ndarray, "episode T u"]) -> SampledExcess:
    """Play each episode again from its seed, once with the agent's actions and once with the optimal ones."""
    plant = env.plant
    best = riccati(plant.A, plant.B, plant.Q, plant.R)

    def episode(seed: int, act: Callable[[int, np.ndarray], np.ndarray]) -> tuple[float, list[np.ndarray]]:
        info, total, optimal = env.reset(seed=seed)[1], 0.0, []
        for t, K in enumerate(best.K):
            optimal.append(K @ np.concatenate(list(info["state_parts"].values())))
            info = env.step(act(t, optimal[-1]))[4]
            total += info["cost"]
        return total, optimal

    own = [episode(seed, lambda t, _, taken=taken: taken[t]) for seed, taken in zip(seeds, actions, strict=True)]  # type: ignore[misc]
    optimal_costs = [episode(seed, lambda _, optimal: optimal)[0] for seed in seeds]
    optimal_actions = np.array([optimal for _, optimal in own])
    deviation = actions - optimal_actions
    return SampledExcess(
        by_action=np.einsum("nti,tij,ntj->n", deviation, best.metric, deviation),
        by_cost=np.array([cost for cost, _ in own]) - optimal_costs,
        optimal_actions=optimal_actions,
    )


def window_score(env: PlantEnv) -> Score:
    """The exact score of a linear controller that sees only what the agent sees. The best such one is no worse.

    It is the regression of the optimal action on the window, on slightly disturbed optimal episodes.
    """
    plant, T, rng = env.plant, env.plant.horizon, np.random.default_rng(0)
    best, window = optimal_controller(plant), history_filter(env.window, plant.inputs, plant.sensors, T)
    episodes = max(_WINDOW_STEPS // T, 20 * window.F.shape[1] * env.timed, 1)
    data = simulate(plant, episodes, rng, 0.05 * float(env.action_space.high.min()), best)
    seen = list(window.run(data.y, data.u))
    optimal = [estimate @ K.T for K, estimate in zip(best.K, kalman(plant).run(data.y, data.u), strict=False)]
    if env.timed:
        gains = [least_squares(*pair) for pair in zip(seen, optimal, strict=True)]
    else:
        gains = [least_squares(np.vstack(seen), np.vstack(optimal))] * T
    return score(plant, window.with_gains(np.array(gains)))
