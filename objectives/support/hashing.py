"""Short hashes of data, of source files, and of a user's objects in memory."""

import ast
import dis
import hashlib
import io
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from numbers import Real
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from objectives.support.loading import list_user_modules

_HASH_LENGTH = 16
_IGNORED_ATTRIBUTES = {"__doc__", "__module__", "__dict__", "__weakref__", "__firstlineno__", "_abc_impl"}
_IGNORED_ATTRIBUTES |= {"__slotnames__", "__annotate_func__", "__annotations_cache__"}
_MAX_DEPTH, _MAX_ENTRIES = 5, 10_000


def hash_data(value: Any) -> str:
    """Return the hash of bytes, or of anything that JSON can represent."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:_HASH_LENGTH]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_HASH_LENGTH]


class _DocstringRemover(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node


def hash_source(path: Path) -> str:
    """Return the hash of a file. In Python source, comments, docstrings and formatting do not count."""
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):
            return hash_data(ast.unparse(_DocstringRemover().visit(ast.parse(path.read_bytes()))))
    return hash_file(path)


def _format_constant(value: Any, depth: int = 0) -> str:
    if isinstance(value, Real):
        return f"{value:.5g}" if isinstance(value, float) else repr(value)  # processors differ in the last digits
    if isinstance(value, str):
        return "" if os.sep in value else value  # a path changes when a project is moved
    if isinstance(value, type | ModuleType) or depth > _MAX_DEPTH:
        return ""
    if is_dataclass(value) or isinstance(value, SimpleNamespace):
        value = getattr(value, "__dict__", {})
    elif hasattr(value, "tolist") and hasattr(value, "flatten"):
        value = value.flatten()[:_MAX_ENTRIES].tolist()
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return ",".join(_format_constant(entry, depth + 1) for entry in value[:_MAX_ENTRIES])
    return ""


def format_constants(owner: object) -> dict[str, str]:
    """Map each attribute of a module or an instance to the numbers and strings that it holds, as text."""
    attributes = getattr(owner, "__dict__", {})
    texts = {name: _format_constant(value) for name, value in attributes.items() if not name.startswith("__")}
    return {name: text for name, text in texts.items() if text}


def _collect_global_names(code: CodeType) -> set[str]:
    nested = (_collect_global_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*nested)


class _CanonicalPickler(cloudpickle.Pickler):
    """Pickles an object without what differs between two sessions: line numbers, addresses and the order of sets."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._user_modules, self._indices = {"__main__", *list_user_modules()}, dict[int, int]()

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            instructions = [(instruction.opname, instruction.argval) for instruction in dis.get_instructions(value)]
            return instructions, value.co_varnames, value.co_argcount, value.co_exceptiontable
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            return str(value.dtype), value.requires_grad, value.tolist()
        if not isinstance(value, FunctionType | type | ModuleType):
            return None
        module = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
        name = getattr(value, "__qualname__", "*")
        if module in sys.modules and module not in self._user_modules and "<" not in name:
            return f"{module} {name}"
        if id(value) in self._indices:
            return self._indices[id(value)]
        self._indices[id(value)] = len(self._indices)
        if isinstance(value, FunctionType):
            names = sorted(_collect_global_names(value.__code__) & set(value.__globals__))
            referenced = {key: value.__globals__[key] for key in names}
            return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, vars(value), referenced
        if isinstance(value, ModuleType):
            return {key: entry for key, entry in vars(value).items() if not key.startswith("__")}
        attributes = {key: entry for key, entry in vars(value).items() if key not in _IGNORED_ATTRIBUTES}
        return name, value.__bases__, attributes


def hash_object(value: object) -> str:
    """Return the hash of an object's bytecode and of every value that it refers to. It must be serialisable."""
    _CanonicalPickler(buffer := io.BytesIO()).dump(value)
    return hash_data(buffer.getvalue())
