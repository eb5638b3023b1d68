"""The application. `run` runs a comparison, and `load` opens its results; the commands are layers over them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

_PUBLIC = {"run": "comparisons.api", "load": "comparisons.study", "InputError": "objectives.support.errors"}


def _list_paths_outside_cwd() -> list[str]:
    return [entry for entry in sys.path if Path(entry).resolve() != Path.cwd()]


@contextmanager
def _hide_working_directory() -> Iterator[None]:
    paths, sys.path[:] = list(sys.path), _list_paths_outside_cwd()
    try:
        yield
    finally:
        sys.path[:] = paths


def _import_our_packages() -> None:
    """From beside this one, since a user's own objectives.py or reports/ would otherwise come first."""
    for name in ("objectives", "lqg", "deep", "reports"):
        if name not in sys.modules and (spec := PathFinder.find_spec(name, [str(Path(__file__).parents[1])])):
            sys.modules[name] = module_from_spec(spec)


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that --help stays quick."""
    if name not in _PUBLIC:
        raise AttributeError(f"module 'comparisons' has no attribute '{name}'")
    with _hide_working_directory():  # pandas takes a user's bottleneck.py for the library of that name
        import_module("pandas")
    return getattr(import_module(_PUBLIC[name]), name)


_import_our_packages()
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].partition(".")[0] == __name__:
    sys.path[:] = _list_paths_outside_cwd()  # the user's own modules are still found there, but shadow nothing
