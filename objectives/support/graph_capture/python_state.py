"""Everything in Python that decides what a piece of code does, so that a change of it can be noticed.

A replay skips Python. That is right only if the code would have done the same again: if it reads no clock, file or
generator of another library, and all the values that it can reach are as they were when it was traced.
"""

import builtins
import dis
import os
import sys
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, lru_cache, partial
from itertools import chain
from numbers import Number
from operator import attrgetter, is_
from types import (
    CellType,
    CodeType,
    FunctionType,
    GenericAlias,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
    UnionType,
)
from typing import Any

import torch
from torch import Tensor

from objectives.support.graph_capture.tracing import CaptureError

_LIBRARIES = {
    *("torch", "math", "functools", "itertools", "operator", "_operator", "collections", "contextlib"),
    *("abc", "dataclasses", "enum", "types", "typing", "jaxtyping"),
}
"""Their functions do the same whenever they are given the same, apart from those in `_UNTRACEABLE`."""
_OWN_PACKAGES = {"objectives", "deep", "lqg"}
"""Their classes are taken on trust too. Their functions, which include the losses, are searched like a user's."""
_BUILTINS = {
    *("abs", "all", "any", "callable", "divmod", "hasattr", "isinstance", "issubclass", "iter", "len", "max", "min"),
    *("next", "pow", "round", "sorted", "sum"),
}
_UNTRACEABLE = {
    **dict.fromkeys(("numpy", "tolist", "data_ptr", "untyped_storage", "__array__"), "reads a tensor into Python"),
    **dict.fromkeys(("seed", "manual_seed", "initial_seed", "fork_rng"), "handles a generator's state"),
    **dict.fromkeys(("get_state", "set_state", "get_rng_state", "set_rng_state"), "handles a generator's state"),
    **dict.fromkeys(("load", "save", "from_file"), "may use a file"),
}
"""Attributes of torch's whose work no trace would show."""
_CONSTANTS = (
    *(NoneType, Number, str, bytes, range, slice, type(...), GenericAlias, UnionType),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.Generator),
)
_ANNOTATION_FUNCTIONS = {"__annotate__", "__annotate_func__"}
"""Python 3.14 compiles annotations into these functions. Calling the annotated code does not run them."""
_MAX_VALUE_COUNT = 100_000


class _Plain:
    """An instance that is larger than one of these holds something outside its `__dict__`."""


def _is_plain(cls: type) -> bool:
    return cls.__basicsize__ <= _Plain.__basicsize__


class PythonState:
    """The values that these objects and their code can reach. Raises `CaptureError` for what it cannot watch."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._visited: dict[int, Any] = {}
        self._collections: dict[int, tuple[str, Collection]] = {}
        self._variables: list[tuple[Mapping[str, Any], str]] = []
        self._cells: list[tuple[str, CellType]] = []
        self._tensors: list[Tensor] = []
        self._modules: list[ModuleType] = []
        self._attributes: set[str] = set()
        self._locations: dict[str, str] = {}
        """For each global name, a line that uses it."""
        self._pending = deque((type(root).__name__, root) for root in roots)
        self._search()
        self._empty = [values for _, values in self._collections.values() if not values]
        self._filled = [values for _, values in self._collections.values() if values]
        self._values, self._addresses = self._read_values()
        self._named = self._read_named_values()

    def has_changed(self) -> bool:
        values, addresses = self._read_values()
        same_values = len(values) == len(self._values) and all(map(is_, values, self._values))
        return not same_values or addresses != self._addresses or any(self._empty)

    def describe_change(self) -> str:
        for (name, before), (_, now) in zip(self._named, self._read_named_values(), strict=True):
            if len(before) != len(now) or not all(map(is_, before, now)):
                return f"'{name}'"
        return "of a tensor"

    def _read_values(self) -> tuple[list[Any], list[int]]:
        values = list(chain.from_iterable(self._filled))
        values += [namespace.get(name) for namespace, name in self._variables]
        values += [cell.cell_contents for _, cell in self._cells]
        return values, [*map(Tensor.data_ptr, self._tensors), *map(attrgetter("requires_grad"), self._tensors)]

    def _read_named_values(self) -> list[tuple[str, list[Any]]]:
        return [
            *((name, list(values)) for name, values in self._collections.values()),
            *((name, [namespace.get(name)]) for namespace, name in self._variables),
            *((name, [cell.cell_contents]) for name, cell in self._cells),
        ]

    def _search(self) -> None:
        """A module that is handed around counts by the attributes that any of the code names, so it comes last."""
        followed: set[tuple[str, str]] = set()
        while self._pending:
            while self._pending:
                name, value = self._pending.popleft()
                if not isinstance(value, _CONSTANTS) and id(value) not in self._visited:
                    self._visited[id(value)] = value
                    self._visit(name, value)
                if len(self._visited) + len(self._pending) > _MAX_VALUE_COUNT:
                    raise CaptureError(f"the code can reach too many Python values to watch, such as '{name}'")
            for module in self._modules:
                for attribute in sorted(self._attributes):
                    if (module.__name__, attribute) not in followed and hasattr(module, attribute):
                        followed.add((module.__name__, attribute))
                        self._variables.append((vars(module), attribute))
                        self._pending.append((f"{module.__name__}.{attribute}", getattr(module, attribute)))

    def _visit(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self._tensors.append(value)
            self._watch(name, vars(value))
        elif isinstance(value, ModuleType):
            if _get_package(value.__name__) not in _LIBRARIES:
                self._modules.append(value)
        elif isinstance(value, type):
            self._visit_class(name, value)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif parts := _unwrap_callable(value):
            self._pending.extend((name, part) for part in parts)
        elif isinstance(value, dict | list | tuple | set | frozenset | deque):
            self._watch(name, value)
            self._watch(name, getattr(value, "__dict__", ()))
            self._pending.append((name, type(value)))
        elif type(value) is SimpleNamespace or (hasattr(value, "__dict__") and _is_plain(type(value))):
            self._watch(name, vars(value))
            self._pending.append((name, type(value)))
        elif not _is_pure_builtin(value):
            raise self._create_nondeterminism_error(name)

    def _create_nondeterminism_error(self, name: str) -> CaptureError:
        return CaptureError(f"{self._locations.get(name, 'the code')} uses '{name}', which may not be deterministic")

    def _watch(self, name: str, collection: Any) -> None:
        if isinstance(collection, Mapping):
            self._collections[id(collection)] = name, collection.values()
            self._pending.extend((f"{name}.{key}", value) for key, value in collection.items())
            self._pending.extend((name, key) for key in collection)
        else:
            self._collections[id(collection)] = name, collection
            self._pending.extend((name, value) for value in collection)

    def _visit_class(self, name: str, cls: Any) -> None:
        for base in cls.__mro__:
            if base.__module__ == "builtins" or _get_package(base.__module__) in _LIBRARIES | _OWN_PACKAGES:
                continue
            if "__module__" not in vars(base) or any(map(_is_compiled_method, vars(base).values())):
                raise self._create_nondeterminism_error(name)
            self._collections[id(base)] = base.__name__, vars(base).values()
            for key, member in vars(base).items():
                # A layer is made before it is traced, and often sizes itself with NumPy.
                is_construction = key == "__init__" and issubclass(base, torch.nn.Module)
                is_bookkeeping = key == "_abc_impl" or (key.startswith("__") and not isinstance(member, FunctionType))
                if not (is_construction or is_bookkeeping or key in _ANNOTATION_FUNCTIONS or _is_generated(member)):
                    self._pending.append((f"{base.__name__}.{key}", member))

    def _visit_function(self, function: FunctionType) -> None:
        name = function.__qualname__
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if cell != CellType():  # which is empty
                self._cells.append((variable, cell))
                self._pending.append((variable, cell.cell_contents))
        for collection in (vars(function), function.__defaults__ or (), function.__kwdefaults__ or ()):
            self._watch(name, collection)
        if _get_package(function.__globals__.get("__name__")) in _LIBRARIES:
            return
        instructions = _list_instructions(function.__code__)
        for index, instruction in enumerate(instructions):
            identifier = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME"):
                used_name = self._visit_global(function.__globals__, identifier, instructions[index + 1 :])
                self._locations[used_name] = _locate_instruction(function, instruction)
            elif instruction.opname == "IMPORT_NAME" and _get_package(identifier) not in _LIBRARIES:
                if identifier not in sys.modules:
                    raise CaptureError(f"'{name}' imports '{identifier}' as it runs")
                self._pending.extend((identifier, sys.modules[key]) for key in (identifier, _get_package(identifier)))
            elif instruction.opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR", "STORE_ATTR", "IMPORT_FROM"):
                if identifier in _UNTRACEABLE:
                    location = _locate_instruction(function, instruction)
                    raise CaptureError(f"{location} {_UNTRACEABLE[identifier]} (.{identifier})")
                self._attributes.add(identifier)

    def _visit_global(self, namespace: dict[str, Any], name: str, following: list[dis.Instruction]) -> str:
        """Of `np.random.normal`, visit that function and no other part of NumPy, and return its name."""
        self._variables.append((namespace, name))
        value = namespace.get(name, vars(builtins).get(name))
        for instruction in following:
            is_attribute = instruction.opname == "LOAD_ATTR"
            if not (is_attribute and isinstance(value, ModuleType)) or _get_package(value.__name__) in _LIBRARIES:
                break
            self._variables.append((vars(value), instruction.argval))
            name, value = f"{value.__name__}.{instruction.argval}", getattr(value, instruction.argval, None)
        self._pending.append((name, value))
        return name


def _locate_instruction(function: FunctionType, instruction: dis.Instruction) -> str:
    line_number = instruction.positions and instruction.positions.lineno
    return f"line {line_number} of {os.path.basename(function.__code__.co_filename)}"  # noqa: PTH119 (pathlib is slow)


def _get_package(module: str | None) -> str:
    return (module or "").partition(".")[0]


@lru_cache(maxsize=1024)
def _list_instructions(code: CodeType) -> list[dis.Instruction]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    called = [inner for inner in nested if inner.co_name not in _ANNOTATION_FUNCTIONS]
    return [*dis.get_instructions(code), *chain.from_iterable(map(_list_instructions, called))]


def _unwrap_callable(value: Any) -> tuple:
    """What a wrapper around a function holds. Empty for anything else."""
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, cached_property):
        return (value.func,)
    return ()


def _is_pure_builtin(value: Any) -> bool:
    name = getattr(value, "__name__", "")
    if name in _BUILTINS and value is vars(builtins)[name]:
        return True
    if type(value).__module__ != "builtins" or name in _UNTRACEABLE:
        return False
    owner = getattr(value, "__objclass__", value)  # the class of a method such as Tensor.square
    return _get_package(getattr(owner, "__module__", None)) in _LIBRARIES


def _is_compiled_method(member: Any) -> bool:
    return callable(member) and hasattr(member, "__objclass__")


def _is_generated(member: Any) -> bool:
    """Whether `dataclass` wrote this method."""
    code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
    return code is not None and code.co_filename == "<string>" and "__create_fn__" in code.co_qualname
