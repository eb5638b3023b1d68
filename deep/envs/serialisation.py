"""Convert a user's environment into a task that another process can instantiate, and record how it behaves."""

from contextlib import closing, suppress
from copy import deepcopy
from functools import partial
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec as Registration

from deep.envs.factory import Task, make_base_env
from objectives.support.errors import InputError

_RECORDED_STEP_COUNT = 100
_COPY_HOOKS = ("__getstate__", "__reduce__", "__reduce_ex__", "__deepcopy__")


def convert_to_task(value: Any, render: bool) -> Task:
    """Return a picklable task for a name, a function that returns an environment, or an environment to be copied.

    The task carries the Gymnasium registrations of this process that it needs, which another process would lack.
    """
    registrations = [spec for spec in gymnasium.registry.values() if not str(spec.entry_point).startswith("gymnasium.")]
    if isinstance(value, str):
        needed = [spec for spec in registrations if value == f"gym:{spec.id}"]
        return partial(_register_and_make, needed, value, render) if needed else value
    if isinstance(value, gymnasium.Env):
        return _convert_instance(value)
    if not callable(value):
        raise InputError(f"A task is a name, an environment or a function that makes one, not {value!r}.")
    if getattr(value, "func", None) in (_register_and_make, _copy_env):
        return value
    constants = repr([getattr(value, "args", ()), getattr(getattr(value, "__code__", None), "co_consts", ())])
    return partial(_register_and_make, [spec for spec in registrations if spec.id in constants], value, False)


def record_behaviour(task: Task) -> str:
    """Return the start of one seeded episode as text, or "" if that episode is not reproducible.

    It reveals changes that no trace of Python does, such as to a model file that MuJoCo reads.
    """

    def record_new_instance() -> str:
        with closing(make_base_env(task)) as env:
            return _record_episode(env)

    first = record_new_instance()
    return first if first == record_new_instance() else ""


def _register_and_make(registrations: list[Registration], task: Task, render: bool) -> gymnasium.Env:
    gymnasium.registry.update({spec.id: spec for spec in registrations})
    return make_base_env(task, render)


def _convert_instance(env: gymnasium.Env) -> Task:
    """A class with copy hooks, such as `EzPickle`, may rebuild itself from its constructor's arguments and lose edits.

    Its attributes are then copied explicitly. If they cannot be, the copy must reproduce the instance's behaviour.
    """
    base = env.unwrapped
    if all(getattr(type(base), hook, None) is getattr(object, hook, None) for hook in _COPY_HOOKS):
        return partial(_copy_env, env, {})
    with suppress(Exception):
        cloudpickle.dumps(deepcopy(vars(base)))
        return partial(_copy_env, env, dict(vars(base)))
    task = partial(_copy_env, env, {})
    if not (behaviour := record_behaviour(task)) or behaviour != _record_episode(env):
        raise InputError(
            f"This {type(base).__name__} cannot be copied exactly: a copy does not reproduce its episodes, so changes "
            "made after its construction would be lost. Pass a function that creates and edits the environment."
        )
    return task


def _copy_env(env: gymnasium.Env, base_attributes: dict[str, Any]) -> gymnasium.Env:
    env, base_attributes = deepcopy((env, base_attributes))
    vars(env.unwrapped).update(base_attributes)
    return env


def _record_episode(env: gymnasium.Env) -> str:
    with suppress(Exception):  # training reports the error with its context
        env.action_space.seed(0)
        steps: list[tuple] = [deepcopy(env.reset(seed=0)[:1])]
        while len(steps) <= _RECORDED_STEP_COUNT and not any(steps[-1][2:]):
            steps.append(deepcopy(env.step(env.action_space.sample())[:4]))
        with np.printoptions(threshold=1000, precision=6):
            return repr(steps)
    return ""
