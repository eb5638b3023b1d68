"""Plan the runs of the deep agent on a plant, and of the linear learners that stand beside it."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from comparisons.planning.deep import plan_agent_run
from comparisons.planning.linear import plan_linear_run
from comparisons.run_spec import ObjectiveSpec, OnlineData, RunSpec, SimulatedData, resolve_objectives
from comparisons.tasks import PLANT_MODIFIERS, EnvTask, PlantTask
from deep.settings import PIXEL_ONLY, WITHOUT_ADDITIONS, AgentSettings, check_run
from lqg.learners import methods
from lqg.learners.settings import LearnerSettings
from lqg.linear_algebra import spectral_radius
from lqg.testbeds import TESTBEDS, built_in
from objectives.support.errors import InputError
from objectives.support.loading import serialise_object
from objectives.support.settings import Settings, setting

CONTINUING_HORIZON = 100
TARGET_GAP = 0.2
MAX_WINDOW_ENTRIES = 1e7
AGENT_DEFAULTS: dict[str, Any] = {
    **WITHOUT_ADDITIONS,
    "latent": 24,
    "width": 64,
    "encoder_width": 64,
    "rho": 0.8,
    "consistency_weight": 0.5,
    "learning_rate": 1e-3,
    "decay_updates": 5000,
    "discount": 0.8,
    "replay_alpha": 0.0,
    "plan_samples": 32,
    "elites": 4,
    "temperature": 20.0,
    "first_floor": 0.6,
    "last_floor": 0.1,
    "floor_decisions": 10_000,
    "eval_every": 2500,
    "eval_episodes": 20,
}
"""Where the agent's numbers differ from `small`'s. A plant is smaller, smoother and noisier than a robot."""
NOT_FOR_PLANTS = {"obs", "action_repeat", "episode_limit", "goal", "stack", *PIXEL_ONLY}


@dataclass(frozen=True, kw_only=True)
class BridgeSettings(Settings):
    window: int = setting(4, "Newest observations, and as many actions, that the agent sees.", 1, 200)


def resolve_plant(label: str, source: Any, values: dict[str, Any]) -> PlantTask:
    from lqg.environment import shows_time  # gymnasium is slow to import

    if label in TESTBEDS and isinstance(source, str) and not shows_time(built_in(label)):
        values = {"horizon": CONTINUING_HORIZON} | values
    return PlantTask(label, source, False, values)


def get_agent_settings(task: PlantTask, values: dict[str, Any]) -> AgentSettings:
    plant, (optimal_cost, zero_control_cost) = task.plant, task.costs
    # An unstable plant's cost without control says nothing of the costs that an agent will meet.
    reward_scale = plant.horizon / (min(zero_control_cost, 10 * optimal_cost) or zero_control_cost)
    fixed = {"action_repeat": 1, "episode_limit": plant.horizon, "reward_scale": reward_scale}
    overrides = {name: value for name, value in values.items() if name not in PLANT_MODIFIERS}
    return AgentSettings.among(AGENT_DEFAULTS | fixed | overrides)


def make_env_factory(task: PlantTask, values: dict[str, Any]) -> Callable[[], Any]:
    from lqg.environment import PlantEnv

    moved = task.move_cost().plant if values.get("transfer_at") else None
    return partial(PlantEnv, task.plant, BridgeSettings.among(values).window, task.parts, moved)


def plan_agent_runs(
    task: PlantTask, objectives: Sequence[ObjectiveSpec], values: dict[str, Any], steps: int
) -> Iterator[RunSpec]:
    from lqg.environment import SATURATION
    from lqg.sampled_score import window_score

    plant, window = task.plant, BridgeSettings.among(values).window
    if plant.horizon * (entry_count := window * (plant.sensors + plant.inputs)) ** 2 > MAX_WINDOW_ENTRIES:
        raise InputError(
            f"The bridge is limited to horizon × (numbers in the window)² ≤ {MAX_WINDOW_ENTRIES:.0e}, and here that "
            f"is {plant.horizon:,} × {entry_count:,}². Lower `horizon` or `window`."
        )
    make_env, settings = make_env_factory(task, values), get_agent_settings(task, values)
    scored_task = task.move_cost() if settings.transfer_at else task
    check_run(objectives[0].resolved, settings, steps, plant.horizon)  # even a terminal episode is that long
    env = make_env()
    env.reset(options={"reward_moved": True})
    windowed = window_score(env)
    interface = {
        "shows_time": bool(env.timed),
        "bounds": env.action_space.high.tolist(),
        "saturation": SATURATION,
        "window_gap": float(windowed.gap),
        "window_excess": float(windowed.excess),
    }
    env_task = EnvTask(task.name, "bridge", serialise_object(make_env))
    data, task_values = OnlineData(steps, evaluate_from=1), task.identity | {"window": window}  # a log axis has no 0
    for objective in objectives:
        metadata = scored_task.build_metadata(objective.built_in_name, "bridge")
        metadata |= {"plant_interface": interface, "target": TARGET_GAP}
        yield plan_agent_run(env_task, objective, settings, data, task_values, list(values), metadata)


def plan_linear_runs(
    task: PlantTask, objectives: Sequence[ObjectiveSpec], steps: int, cost_noise: float
) -> Iterator[RunSpec]:
    """Yield steady-state learners if the plant has a steady state, and otherwise those for a finite horizon."""
    from lqg.environment import action_bounds, shows_time

    plant, (recon_only, cost) = task.plant, resolve_objectives(["recon-only", "cost"], {})
    steady = bool(not shows_time(plant) and spectral_radius(plant.A[0]) < 1)
    pairs = [("ho-kalman", recon_only), ("corel-e", cost)]
    if not steady:
        pairs = [("regression", recon_only), ("regression", cost), *(("gradient", entry) for entry in objectives)]
    learner = LearnerSettings(latent=min(plant.states, 200))
    data = SimulatedData(
        sizes=tuple(sorted({math.ceil(steps / divisor) for divisor in (8, 4, 2, 1)})),
        steady=steady,
        exploration=float(action_bounds(plant).mean() / 3**0.5),  # that of the agent's random phase
        cost_noise=cost_noise,
        steps=steps,
    )
    sample_count = steps // (1 if steady else plant.horizon)
    for method, objective in pairs:
        try:
            methods.check_work(method, objective.resolved, task.problem, learner, sample_count)
        except InputError as error:
            logging.getLogger(__name__).info(f"Skipping {objective.label} by {method}. {error}")
            continue
        yield plan_linear_run(task, method, objective, learner, data)
