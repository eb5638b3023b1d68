"""Build the environment for a task and the agent's settings, by composing the adapters and the task modifiers."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from deep.envs import adapters, images, modifiers, normalisation
from deep.envs.control_suite import ControlSuiteEnv
from deep.envs.distractors import DistractorProcess
from deep.envs.footage import load_clips
from deep.envs.observations import FlattenState, PixelObservation
from deep.envs.opengl import prepare_opengl
from deep.envs.probes import MAX_PROBE_STEPS, depends_on_history, find_shared_state, never_ends
from deep.envs.spec import EnvSpec, assign_indices, contains_image, infer_env_spec, iterate_layers
from deep.settings import AgentSettings
from objectives.support.errors import InputError

Task = str | Callable[[], gymnasium.Env]
"""A DeepMind Control name, `gym:` and a Gymnasium id, or a function that returns a new environment."""


def is_control_suite_task(task: Task) -> bool:
    return isinstance(task, str) and not task.startswith("gym:")


def make_base_env(task: Task, render: bool = False, effects: bool = True) -> gymnasium.Env:
    """Return the environment as its author wrote it.

    Args:
        render: Whether `render` will be called. An environment that observes images is never asked to render.
        effects: Whether DeepMind Control renders shadows and reflections.
    """
    if render:
        prepare_opengl()
    if isinstance(task, str) and is_control_suite_task(task):
        return ControlSuiteEnv(task, render, effects)
    # A constructor that draws from a global generator must give every instance the same task.
    with adapters.GlobalGenerators(0).activate():
        env = task() if callable(task) else _make_registered_env(task, render)
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"A task's function must return a gymnasium.Env, not a {type(env).__name__}.")
    return env


def has_image_observations(task: Task) -> bool:
    """Return whether the task's observation contains an image, in which case the agent needs the pixel settings."""
    if is_control_suite_task(task):
        return False
    with closing(make_base_env(task)) as env:
        return contains_image(env.observation_space)


def make_env(
    task: Task, settings: AgentSettings, *, training: bool, render: bool = False, step_limit: int | None = None
) -> gymnasium.Env:
    """Return the task with the modifiers in `settings`, flat actions in [-1, 1] and single-array observations.

    One step is one decision. Its info has `step_count` (the episode's environment steps), `true_reward`, and `state`
    (the vector that probes regress on).

    Args:
        training: If False, the reward is the true one, a transferred reward applies from the start, the
            environment's running statistics are frozen, and a background has its held-out clips.
        render: Whether `render_frame` will be called.
        step_limit: The result of `get_step_limit` for another instance, which saves determining it again.
    """
    is_rendered = settings.obs == "pixels"
    base = make_base_env(task, render or is_rendered, effects=settings.shadows or not is_rendered)
    with ExitStack() as cleanup:
        cleanup.callback(base.close)
        spec = infer_env_spec(base, settings)
        step_limit = step_limit or _find_step_limit(task, base, settings.episode_limit)
        env = _add_adapters(base, spec, settings, training, step_limit)
        env = _add_modifiers(env, spec, settings, training)
        cleanup.pop_all()
    is_fixed = "episode_steps" in base.metadata or not (spec.can_terminate or _is_cap(step_limit, base, settings))
    return adapters.RecordState(env, spec, step_limit if is_fixed else None)


def get_env_spec(env: gymnasium.Env) -> EnvSpec:
    return env.get_wrapper_attr("env_spec")


def get_step_limit(env: gymnasium.Env) -> int:
    """Return the number of environment steps after which an episode is truncated at the latest."""
    return env.get_wrapper_attr("step_limit")


def get_episode_steps(env: gymnasium.Env) -> int | None:
    """Return the environment steps of every episode, or None unless that number is known to be fixed."""
    return env.get_wrapper_attr("episode_steps")


def get_state_parts(env: gymnasium.Env) -> dict[str, np.ndarray]:
    """Map the name of each probed quantity to its indices in `info["state"]` and `Rollout.states`."""
    if not env.get_wrapper_attr("state_parts"):
        env.reset(seed=0)
    return assign_indices({name: np.size(part) for name, part in env.get_wrapper_attr("state_parts").items()})


def render_frame(env: gymnasium.Env, side: int) -> np.ndarray:
    """Return the current RGB frame, with a pixel agent's distractors. `side` applies to DeepMind Control only."""
    base = env.unwrapped
    if not isinstance(base, ControlSuiteEnv):
        return images.render_rgb(env)
    previous_side, base.frame_side = base.frame_side, side
    try:
        return images.render_rgb(env)
    finally:
        base.frame_side = previous_side


def describe_shared_state(task: Task, env: gymnasium.Env) -> str | None:
    """Return a sentence that reports state shared between instances of the task, or None. `env` is one of them."""
    if env.metadata.get("self_contained"):
        return None
    changed = find_shared_state(partial(_make_unmodified_env, task, get_step_limit(env)))
    return changed and (
        "Instances of this environment share state, such as a global variable, a class attribute or one simulator: "
        f"stepping a second instance changed the {changed} of the first one's episode."
    )


def warn_if_history_dependent(task: Task, env: gymnasium.Env) -> None:
    """Warn if instances of the task keep state between episodes that cannot be transferred. `env` is one of them."""
    if not env.metadata.get("self_contained") and depends_on_history(
        partial(_make_unmodified_env, task, get_step_limit(env))
    ):
        warnings.warn(
            "An episode of this environment depends on earlier episodes, and not only on the seed given to `reset`. "
            "Evaluation uses separate instances, which lack that state, and checkpoints do not store it. Seed all "
            "randomness in `reset`, and normalise with Gymnasium's NormalizeObservation and NormalizeReward.",
            stacklevel=1,
        )


def find_stacking_obstacle(task: Task, settings: AgentSettings) -> str | None:
    """Return the reason why runs on this task cannot share a stack, or None if they can."""
    if is_control_suite_task(task):
        return None
    with closing(make_env(task, settings, training=False)) as env:
        if get_episode_steps(env) is None:
            return "The episodes of this environment may differ in length."
        return describe_shared_state(task, env)


def _make_unmodified_env(task: Task, step_limit: int) -> gymnasium.Env:
    settings = AgentSettings(action_repeat=1, episode_limit=step_limit)
    return make_env(task, settings, training=False, step_limit=step_limit)


def _make_registered_env(task: str, render: bool) -> gymnasium.Env:
    render_mode = {"render_mode": "rgb_array"} if render and not has_image_observations(task) else {}
    try:
        return gymnasium.make(task.removeprefix("gym:"), None, disable_env_checker=True, **render_mode)
    except Exception as error:
        raise InputError(
            f"Cannot make '{task}' ({type(error).__name__}: {error}). Name a registered environment as "
            "gym:Pendulum-v1, or one that your module registers as gym:my_module:MyEnv-v0."
        ) from error


def _get_declared_limit(base: gymnasium.Env) -> int | None:
    limits = [layer._max_episode_steps for layer in iterate_layers(base) if isinstance(layer, TimeLimit)]
    return min(filter(None, [*limits, base.metadata.get("episode_steps")]), default=None)


def _find_step_limit(task: Task, base: gymnasium.Env, episode_limit: int) -> int:
    """A registered limit takes precedence. The default `episode_limit` cuts only an environment that never ends."""
    declared_limit = _get_declared_limit(base)
    if base.spec and base.spec.max_episode_steps:
        return min(base.spec.max_episode_steps, declared_limit or base.spec.max_episode_steps)
    if episode_limit != AgentSettings.episode_limit:
        return min(episode_limit, declared_limit or episode_limit)
    if declared_limit:
        return declared_limit
    with closing(adapters.CheckApi(make_base_env(task))) as env, adapters.GlobalGenerators(0).activate():
        if not never_ends(env):
            return MAX_PROBE_STEPS
    warnings.warn(
        f"The environment has no time limit, and did not end within {MAX_PROBE_STEPS:,} steps. Its episodes are cut "
        f"at {episode_limit:,} steps; set `episode_limit` for another length.",
        stacklevel=1,
    )
    return episode_limit


def _is_cap(step_limit: int, base: gymnasium.Env, settings: AgentSettings) -> bool:
    """Return whether `step_limit` is only the upper bound for an environment that ends its episodes itself."""
    return step_limit != settings.episode_limit and not _get_declared_limit(base)


def _add_adapters(
    base: gymnasium.Env, spec: EnvSpec, settings: AgentSettings, training: bool, step_limit: int
) -> gymnasium.Env:
    env = base
    if isinstance(base, ControlSuiteEnv):
        base.frame_side = settings.image_size if spec.is_pixels else base.frame_side
    else:
        env = adapters.CheckApi(env)
    if not training:
        normalisation.freeze_statistics(env)
    if normalisation.has_normalised_rewards(env):
        env = normalisation.ReportUnnormalisedReward(env, replace_reward=not training)
    cut_warning = f"An episode did not end within {step_limit:,} steps, and was cut. Set `episode_limit`."
    cut_warning = cut_warning if _is_cap(step_limit, base, settings) else ""
    env = adapters.ActionRepeat(env, settings.action_repeat, step_limit, cut_warning)
    if not base.metadata.get("self_contained"):
        env = adapters.IsolateGlobalGenerators(env)
    return FlattenState(adapters.NormaliseAction(env, spec), spec.newest)


def _add_modifiers(env: gymnasium.Env, spec: EnvSpec, settings: AgentSettings, training: bool) -> gymnasium.Env:
    base = env.unwrapped
    process = DistractorProcess(settings.distractors, settings.distractor_loudness, settings.distractor_kind)
    if settings.goal:
        env = modifiers.DriftingGoal(env, settings.goal, spec.newest[0] if spec.newest else 0)
    if settings.distractors:
        find_background = base.find_background if isinstance(base, ControlSuiteEnv) else images.find_modal_colour
        env = modifiers.Distractors(env, process, find_background if spec.is_pixels else None)
    if settings.background:
        if settings.distractors or not spec.is_pixels:
            raise InputError("`background` needs `obs=pixels`, and no `distractors`, which use the same pixels.")
        find_transparency = base.find_transparency if isinstance(base, ControlSuiteEnv) else images.find_modal_colour
        clips = load_clips(settings.background, settings.image_size, training)
        env = modifiers.Background(env, clips, find_transparency)
    if settings.transfer_at:
        moves_own_reward = env.metadata.get("moves_reward")
        if not (moves_own_reward or process.action_count):
            raise InputError("`transfer_at` moves the reward to `distractors`, of `distractor_kind=controlled`.")
        compute_reward = None if moves_own_reward else process.compute_reward
        env = modifiers.RewardTransfer(env, settings.transfer_at if training else 0, compute_reward)
    if spec.hidden:
        env = modifiers.HideEntries(env, spec.hidden)
    if training and settings.reward_noise:
        env = modifiers.RewardNoise(env, settings.reward_noise)
    return PixelObservation(env, spec.shape) if spec.is_pixels else env
