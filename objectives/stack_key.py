"""Which objectives can share a stack: those that differ only in the weights of their losses."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from objectives.objective import Objective
from objectives.settings import LossSettings

_MAX_DEPTH = 12


def get_stack_key(objective: Objective, settings: LossSettings) -> Hashable:
    """Return a key that is equal for runs whose objectives and settings differ at most in loss weights.

    An objective's function makes new closures in each call, so they are compared by their code and their values.
    Keys are comparable within one process.
    """
    groups = [[replace(loss, weight=1.0) for loss in group] for group in (objective.encoder, objective.detached)]
    other_settings = {name: value for name, value in vars(settings).items() if "weight" not in name.split("_")}
    return _freeze_value([groups, other_settings], _MAX_DEPTH)


def _freeze_value(value: Any, depth: int) -> Hashable:
    if value is None or isinstance(value, int | float | str | bytes | ModuleType):
        return type(value).__name__, value
    if isinstance(value, type):
        return value.__module__, value.__qualname__
    parts = _list_parts(value) if depth else None
    if parts is None:
        return id(value)
    code = value.__code__ if isinstance(value, FunctionType) else None
    return type(value).__qualname__, code, tuple(_freeze_value(part, depth - 1) for part in parts)


def _list_parts(value: Any) -> list[Any] | None:
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        return [value.__module__, value.__defaults__, value.__kwdefaults__, *cells]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if isinstance(value, list | tuple):
        return list(value)
    if hasattr(value, "tolist"):  # an array or a tensor
        return [repr(value.tolist())]
    return [vars(value)] if getattr(value, "__dict__", None) else None
