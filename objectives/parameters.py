"""An objective's parameters: reading them from its name, and calling its function with them."""

import ast
import inspect
import re
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

from objectives.objective import Objective
from objectives.support.errors import InputError, unknown

LONGEST_NAME = 4096
# A path may hold brackets of its own, so those of the parameters must follow a whole name.
_NOT_A_PATH = r"(?! *\([^()=]*\).*:)"
_WITH_BRACKETS = re.compile(rf"([\w-]+{_NOT_A_PATH}|.*?:[\w.]+) *(\([^/\\]*|\(.*\))", re.DOTALL)


def split_name(text: str) -> tuple[str, dict[str, Any]]:
    """`mine(weight=0.3)` as its name and its values. Nothing is evaluated."""
    if len(text) > LONGEST_NAME:
        raise InputError(f"An objective's name is limited to {LONGEST_NAME:,} characters, not {len(text):,}.")
    match = _WITH_BRACKETS.fullmatch(text.strip())
    if match is None:
        return text.strip(), {}
    name, brackets = match.groups()
    mistake = InputError(
        f"Cannot read the parameters of '{text}'. Give each once, by name and as a literal value, "
        f"as in {name}(weight=0.3, kind='text', centred=True)."
    )
    try:
        call = ast.parse(f"f{brackets}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
            raise mistake
        values = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords if keyword.arg}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise mistake from None
    if len(values) < len(call.keywords):
        raise mistake
    return name, values


def from_function(function: Callable[..., Objective], name: str, /, **given: Any) -> Objective:
    """The objective that `function` returns, with its name and the value of every parameter.

    A default that is no plain value, such as a class of layer, counts as code and is not listed.
    """
    try:
        arguments = inspect.signature(function).parameters.values()
    except ValueError:
        raise InputError(f"'{name}' must be an Objective, or a Python function that returns one.") from None
    defaults = {one.name: one.default for one in arguments if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}
    takes_any = any(one.kind is one.VAR_KEYWORD for one in arguments)
    for key in given:
        if key not in defaults and not takes_any:
            raise no_such_parameter(name, key, defaults)
    for key, default in defaults.items():
        if default is inspect.Parameter.empty and key not in given:
            raise InputError(
                f"The parameter '{key}' of '{name}' has no default. An objective is a function with keyword defaults "
                "that returns an Objective; a loss goes inside one, as in Objective((*COST, Loss('mine', error)))."
            )
    given = {key: _like(defaults.get(key), value, f"The parameter '{key}' of '{name}'") for key, value in given.items()}
    try:
        made = function(**given)
    except InputError as error:
        raise InputError(f"In the objective '{name}': {error}") from error
    except Exception as error:
        raise InputError(f"The objective '{name}' failed with {type(error).__name__}: {error}") from error
    if not isinstance(made, Objective):
        raise InputError(f"'{name}' returned a {type(made).__name__}; it must return an objectives.table.Objective.")
    values = {key: value for key, value in (defaults | given).items() if _is_plain(value)}
    return made.found_as(name, function, values)


def no_such_parameter(name: str, key: str, known: Mapping[str, Any]) -> InputError:
    if not known:
        return InputError(f"The objective '{name}' has no parameters, so '{key}' cannot be set.")
    return InputError(f"In the objective '{name}': {unknown('parameter', key, known)}")


def _is_plain(value: Any) -> bool:
    """Whether JSON can hold it."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(entry) for key, entry in value.items())
    return value is None or isinstance(value, bool | int | float | str)


def _like(default: Any, value: Any, subject: str) -> Any:
    """`value` in the type of its default, so that 1 and 1.0, or a list and a tuple, are one configuration."""
    if isinstance(value, Real) and not isinstance(value, bool):
        value = int(value) if isinstance(value, Integral) else float(value)
    if not _is_plain(value) or value != value:
        raise InputError(f"{subject} must be a number, text, True, False, None or a list of them, not {value!r}.")
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise InputError(f"{subject} must be True or False, not {value!r}.")
    elif isinstance(default, int | float) and value is not None:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise InputError(f"{subject} must be a number, not {value!r}.")
        if isinstance(default, float):
            return float(value)
        if isinstance(value, float) and value.is_integer():
            return int(value)
    elif isinstance(default, tuple) and isinstance(value, list):
        return tuple(value)
    return value
