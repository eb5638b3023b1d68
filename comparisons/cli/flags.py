"""From dataclasses to command lines, and from a user's mistake to one message and exit status 2."""

import io
import logging
import re
import shlex
import sys
from collections.abc import Callable, Container, Sequence
from dataclasses import field, fields, make_dataclass
from decimal import Decimal, InvalidOperation
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import tyro

from comparisons.execution.machine import reduce_garbage_collection
from objectives.support.errors import InputError
from objectives.support.loading import add_import_directories


def format_flag(name: str) -> str:
    """Return a setting's name as it is typed on the command line."""
    return "--" + name.replace("_", "-")


def with_flags(message: str) -> str:
    """A library's message for the command line: `learning_rate` becomes --learning-rate, `obs=pixels` --obs pixels."""
    return re.sub(
        r"`(\w+)(?:=([\w.-]+))?`", lambda named: " ".join(filter(None, [format_flag(named[1]), named[2]])), message
    )


def parse_count(text: str) -> int:
    """A whole number typed as 10000, 1e4 or 10_000."""
    try:
        number = Decimal(text)
        if abs(number) < 10**18 and number == number.to_integral_value():
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError(f"'{text}' is not a whole number such as 10000, 1e4 or 10_000")


def _parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"'{text}' is not a number such as 0.5 or 1e-3") from None


def _parse_bool(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(f"'{text}' is neither true nor false")
    return text.lower() == "true"


def make_parser(kind: Any) -> tuple[Callable[[str], Any], str]:
    """Return the function that parses a setting of this type, and its metavar for the help."""
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    words = [word for option in options if get_origin(option) is Literal for word in get_args(option)]
    parsers: dict[type, tuple[Callable[[str], Any], str]] = {
        int: (parse_count, "N"),
        float: (_parse_float, "X"),
        bool: (_parse_bool, "true|false"),
        str: (str, "TEXT"),
    }
    read, metavar = next((parsers[option] for option in options if option in parsers), (None, ""))

    def read_text(text: str) -> Any:
        if text.lower() in words:
            return text.lower()
        if read is None:
            raise ValueError(f"'{text}' is not one of {', '.join(words)}")
        return read(text)

    return read_text, "|".join(filter(None, [metavar, *words]))


def typed(read: Callable[[str], Any], metavar: str) -> Any:
    """The annotation that makes tyro read a flag with `read`."""
    return tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar=metavar,
        instance_from_str=lambda words: read(words[0]),
        is_instance=lambda _: True,
        str_from_instance=lambda value: [str(value)],
    )


Count = Annotated[int, typed(parse_count, "N")]
_Value = TypeVar("_Value")
_NO_HINT = tyro.conf.arg(help_behavior_hint="")
Unset = Annotated[_Value, _NO_HINT]
"""A flag without a value of its own, whose help says in words what happens by default."""
OptionalCount = Annotated[int | None, typed(parse_count, "N"), _NO_HINT]


def override_flags(
    settings: type,
    default: Callable[[str, Any], str] = lambda _, value: str(value).lower(),
    without: Container[str] = (),
) -> Any:
    """A dataclass with a flag for each field of `settings`. One that is not given stays None."""
    types, entries = get_type_hints(settings), []
    for entry in (entry for entry in fields(settings) if entry.name not in without):
        hint = f"(default: {default(entry.name, entry.default)})"
        argument = tyro.conf.arg(help=with_flags(entry.metadata["meaning"]), help_behavior_hint=hint)
        entries.append(
            (entry.name, Annotated[Any, typed(*make_parser(types[entry.name])), argument], field(default=None))
        )
    return make_dataclass(f"{settings.__name__}Flags", entries, namespace={"__doc__": "", "TYPES": types}, frozen=True)


def given(flags: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(flags).items() if value is not None}


def _merge_repeated_flags(arguments: Sequence[str], lists: set[str]) -> list[str]:
    """tyro keeps only the last of a repeated flag; here lists add up and anything else is refused."""
    groups: dict[str, list[str]] = {"": []}
    current = groups[""]
    for argument in arguments:
        if not argument.startswith("--"):
            current.append(argument)
            continue
        name, equals, value = argument.partition("=")
        name = name.replace("_", "-")
        if name in groups and name not in lists:
            raise InputError(f"{name} is given twice. Keep one.")
        current = groups.setdefault(name, [])
        current.extend([value] if equals else [])
    return [word for name, values in groups.items() for word in ([name, *values] if name else values)]


def run_command[Options](
    options: type[Options],
    action: Callable[[Options, str], int],
    program: str,
    arguments: Sequence[str] | None,
) -> int:
    """Parse, act and return the exit status. `action` also gets the command line, for the record."""
    arguments = sys.argv[1:] if arguments is None else arguments
    reduce_garbage_collection()
    add_import_directories()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a terminal in cp1252 has no Greek letters
    lists = {format_flag(name) for name, kind in get_type_hints(options).items() if get_origin(kind) is tuple}
    handler, logger = logging.StreamHandler(sys.stderr), logging.getLogger("comparisons")
    handler.format = lambda record: with_flags(record.getMessage())  # type: ignore[method-assign]
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # dm_control gives the root logger a handler, which would print each message again
    try:
        markers = (
            tyro.conf.OmitArgPrefixes,
            tyro.conf.FlagCreatePairsOff,
            tyro.conf.HelptextFromCommentsOff,
            tyro.conf.DisallowNone,
        )
        parsed = tyro.cli(options, prog=program, args=_merge_repeated_flags(arguments, lists), config=markers)
        return action(parsed, f"{program} {shlex.join(arguments)}".strip())
    except InputError as error:
        print(f"error: {with_flags(str(error))}", file=sys.stderr)
        return 2
    except OSError as error:
        print(
            f"error: {error.strerror or error}" + (f": '{error.filename}'" if error.filename else ""),
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to continue.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True
