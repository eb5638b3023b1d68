"""DeepMind Control and Gymnasium tasks, their modifiers, and pools of them. This package does not import torch."""

from deep.envs.control_suite import get_canonical_task
from deep.envs.factory import (
    Task,
    find_stacking_obstacle,
    get_env_spec,
    get_episode_steps,
    get_state_parts,
    get_step_limit,
    has_image_observations,
    make_env,
    render_frame,
)
from deep.envs.observations import convert_observation
from deep.envs.pool import EnvPool
from deep.envs.rollouts import Episode, Policy, Rollout, collect_rollout
from deep.envs.spec import EnvSpec, rescale_action

__all__ = [
    "EnvPool",
    "EnvSpec",
    "Episode",
    "Policy",
    "Rollout",
    "Task",
    "collect_rollout",
    "convert_observation",
    "find_stacking_obstacle",
    "get_canonical_task",
    "get_env_spec",
    "get_episode_steps",
    "get_state_parts",
    "get_step_limit",
    "has_image_observations",
    "make_env",
    "render_frame",
    "rescale_action",
]
