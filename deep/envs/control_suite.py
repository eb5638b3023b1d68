"""DeepMind Control tasks as Gymnasium environments, under the names that papers and dm_control use."""

import logging
import math
import os
import sys
import threading
from functools import cache
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from jaxtyping import Bool, Float

from deep.envs.opengl import prepare_opengl
from objectives.support.errors import InputError, unknown

_INSTALL_ADVICE = (
    "Rendering needs OpenGL. On Debian or Ubuntu run `apt-get install libegl1 libgl1-mesa-dri` (no GPU is "
    "needed), and leave MUJOCO_GL unset or set it to a renderer that works here."
)
_SKYBOX_ASSET = "./common/skybox.xml"
_MINIMAL_SKYBOX = b'<mujoco><asset><texture name="skybox" type="skybox" builtin="flat" width="1"/></asset></mujoco>'
_GROUND_TRANSPARENCY = 0.7
"""Some tasks show no sky, and in others only the ground's pattern shows the body's speed."""
TASKS_NEEDING_RENDERER = {"quadruped-escape"}  # it uploads its terrain to the renderer, even for states


def _normalise_name(name: str) -> str:
    return name.lower().replace("_", "-").replace("ball-in-cup", "cup").replace("point-mass", "pointmass")


@cache
def _import_suite(renderer: str) -> ModuleType:
    """dm_control reads MUJOCO_GL once, at import. The default is unset again, so child processes do not inherit it."""
    is_user_defined = "MUJOCO_GL" in os.environ
    os.environ.setdefault("MUJOCO_GL", renderer)
    try:
        if os.environ["MUJOCO_GL"] != "disable":
            prepare_opengl()
        from dm_control import suite
    finally:
        if not is_user_defined:
            del os.environ["MUJOCO_GL"]
    logging.getLogger("absl").setLevel(logging.ERROR)  # deprecations inside dm_control's own models
    return suite


def load_suite(render: bool = False) -> ModuleType:
    """Return `dm_control.suite`. The first call in a process decides whether that process can render."""
    try:
        return _import_suite(("egl" if sys.platform == "linux" else "glfw") if render else "disable")
    except (ImportError, AttributeError, OSError, RuntimeError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "dm_control":
            raise InputError("dm_control is not installed. Run `pip install --no-deps dm_control==1.0.54`.") from error
        raise InputError(f"dm_control could not load its renderer ({error}). {_INSTALL_ADVICE}") from error


def _list_tasks(render: bool = False) -> dict[str, tuple[str, str]]:
    """Map each canonical name, such as `cup-catch`, to dm_control's domain and task."""
    tasks = load_suite(render).ALL_TASKS
    return {_normalise_name(f"{domain}-{task}"): (domain, task) for domain, task in tasks if domain != "lqr"}


def get_canonical_task(name: str, render: bool = False) -> str:
    """Return `cup-catch` for `ball_in_cup-catch` and its other spellings. A `gym:` name is returned unchanged."""
    if name.startswith("gym:"):
        return name
    canonical_name = _normalise_name(name)
    tasks = _list_tasks(render or canonical_name in TASKS_NEEDING_RENDERER)
    if canonical_name.startswith("lqr"):
        raise InputError("dm_control's lqr tasks have unbounded actions, which the planner cannot sample.")
    if canonical_name not in tasks:
        raise unknown("task", name, tasks, "a Gymnasium environment as gym:Pendulum-v1")
    return canonical_name


def _load_task(domain: str, task: str, full_skybox: bool) -> Any:
    """Return dm_control's environment. The full skybox texture takes most of a model's memory and loading time."""
    suite = load_suite()
    assets = suite.common.ASSETS
    skybox = assets[_SKYBOX_ASSET]
    if not full_skybox:
        assets[_SKYBOX_ASSET] = _MINIMAL_SKYBOX
    try:
        # Some domains draw their model at random when loaded; a fixed seed gives every instance the same one.
        return suite.load(domain, task, task_kwargs={"random": 0})
    finally:
        assets[_SKYBOX_ASSET] = skybox


@cache
def _load_context_owner(domain: str, task: str, thread_id: int) -> Any:
    """Return the physics whose OpenGL context, with its textures and meshes, all instances of a task render with.

    A context takes about 70 MB, and belongs to the thread that first uses it.
    """
    return _load_task(domain, task, full_skybox=True).physics


class ControlSuiteEnv(gymnasium.Env):
    """One task, with its observation dictionary flattened in dm_control's order.

    Args:
        name: The task, in any spelling that `get_canonical_task` accepts.
        render: Whether `render` will be called.
        effects: Whether frames have shadows and reflections, which take nine tenths of the time without a GPU.
    """

    def __init__(self, name: str, render: bool = False, effects: bool = True) -> None:
        canonical_name = get_canonical_task(name, render)
        domain, task = _list_tasks()[canonical_name]
        self._shares_context, self._name = canonical_name not in TASKS_NEEDING_RENDERER, (domain, task)
        self._env = _load_task(domain, task, full_skybox=render and not self._shares_context)
        self.render_mode = "rgb_array" if render else None
        self.frame_side = 240
        """The height and width of the frames that `render` returns."""
        self._render_flags = {} if effects else {"shadow": False, "reflection": False}
        self._camera_id = 2 if domain == "quadruped" else 0
        self._cameras_by_side: dict[int, Any] = {}  # creating one takes nearly as long as rendering a small frame
        self._substep_count = round(self._env.control_timestep() / self._env.physics.timestep())
        self._episode_steps, self._step_count = math.ceil(self._env._step_limit), 0
        sizes = {name: math.prod(spec.shape) for name, spec in self._env.observation_spec().items()}
        self.metadata = {
            "render_modes": ["rgb_array"],
            "render_fps": round(1 / self._env.control_timestep()),
            "terminates": False,
            "episode_steps": self._episode_steps,
            "self_contained": True,
            "entries": sizes,
        }
        bounds = self._env.action_spec()
        low, high = (np.broadcast_to(x, bounds.shape).astype(np.float32) for x in (bounds.minimum, bounds.maximum))
        self.action_space = gymnasium.spaces.Box(low, high)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (sum(sizes.values()),))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._env.task.random.seed(seed)
        self._step_count = 0
        return _flatten_entries(self._env.reset().observation)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.repeat_step(action, 1)[:5]

    def repeat_step(self, action: np.ndarray, count: int) -> tuple[np.ndarray, float, bool, bool, dict, int]:
        """Take up to `count` steps, and compute only the last observation.

        Returns the five values of `step`, with the rewards summed, and the number of steps taken. No task of the
        suite terminates, so only the time limit can reduce that number.
        """
        physics, task, total_reward = self._env.physics, self._env.task, 0.0
        count = min(count, self._episode_steps - self._step_count)
        if count < 1:
            raise gymnasium.error.ResetNeeded("The episode has ended. Call `reset` before `step`.")
        task.before_step(action, physics)
        for _ in range(count):
            physics.step(self._substep_count)
            total_reward += float(task.get_reward(physics))
        self._step_count += count
        observation, info = _flatten_entries(task.get_observation(physics))
        return observation, total_reward, False, self._step_count == self._episode_steps, info, count

    def render(self) -> Any:
        from dm_control.mujoco import Camera  # only after `load_suite` has selected the renderer

        side = self.frame_side
        try:
            if side not in self._cameras_by_side:
                if self._shares_context:
                    self._env.physics._contexts = _load_context_owner(*self._name, threading.get_ident()).contexts
                self._cameras_by_side[side] = Camera(self._env.physics, side, side, self._camera_id)
            return self._cameras_by_side[side].render(render_flag_overrides=self._render_flags).copy()
        except (ImportError, OSError, RuntimeError, TypeError) as error:
            raise InputError(f"Could not render ({error}). {_INSTALL_ADVICE}") from error

    def find_background(self, frame: np.ndarray) -> Bool[np.ndarray, "side side"]:
        """Return the mask of the pixels of the current frame that show the sky or the ground."""
        return self.find_transparency(frame) > 0

    def find_transparency(self, frame: np.ndarray) -> Float[np.ndarray, "side side"]:
        """Return how much of a backdrop shows at each pixel: all in the sky, some in the ground, and none elsewhere."""
        from mujoco import mjtGeom, mjtObj

        physics = self._env.physics
        segmentation = physics.render(*frame.shape[:2], self._camera_id, segmentation=True)
        object_ids, object_types = segmentation[..., 0], segmentation[..., 1]  # ids are unique only within a type
        ground_types = [int(mjtGeom.mjGEOM_PLANE), int(mjtGeom.mjGEOM_HFIELD)]
        ground_ids = np.flatnonzero(np.isin(physics.model.geom_type, ground_types))
        is_ground = (object_types == int(mjtObj.mjOBJ_GEOM)) & np.isin(object_ids, ground_ids)
        return (object_ids == -1) + _GROUND_TRANSPARENCY * is_ground

    def close(self) -> None:
        self._cameras_by_side.clear()
        if self._shares_context:
            self._env.physics._contexts = None  # other instances still use it
        self._env.physics.free()


def _flatten_entries(entries: dict[str, np.ndarray]) -> tuple[np.ndarray, dict]:
    """Return the observation and the info dictionary for dm_control's observation `entries`."""
    return np.concatenate(list(entries.values()), axis=None, dtype=np.float32), {"state_parts": entries}
