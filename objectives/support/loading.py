"""Load a user's code, by name or from a serialised object, without letting their files shadow any library."""

import hashlib
import os
import pickle
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from objectives.support.errors import InputError

PACKAGES = ("objectives", "lqg", "deep", "reports", "comparisons")
ROOT = Path(__file__).absolute().parents[2]
"""The directory that holds those packages."""
_PACKAGE_PREFIXES = {f"{ROOT / package}{os.sep}": package for package in PACKAGES}
_INSTALLED_PATH = re.compile(r".*(?:site|dist)-packages[/\\]([^./\\]+)")
_DEPENDENCIES = {"torch", "numpy", "scipy", "pandas", "sklearn", "matplotlib", "PIL", "jaxtyping", "cloudpickle"}
_DEPENDENCIES |= {"gymnasium", "mujoco", "dm_control", "dm_env", "control"}
"""These never count as the user's code, even in an editable install."""
_STDLIB_PREFIXES = tuple(f"{Path(path)}{os.sep}" for path in (sysconfig.get_path("stdlib"), Path(os.__file__).parent))


@cache
def package_of(file: str) -> str | None:
    """Return the package that `file` belongs to: "" for the standard library, and None for a user's file."""
    if file.startswith("<"):
        return ""
    path = os.path.abspath(file)  # noqa: PTH100 (called for thousands of modules, where pathlib is too slow)
    for prefix, package in _PACKAGE_PREFIXES.items():
        if path.startswith(prefix):
            return package
    if installed := _INSTALLED_PATH.match(path):
        return installed[1]
    return "" if path.startswith(_STDLIB_PREFIXES) else None


def list_user_modules() -> dict[str, ModuleType]:
    """Return the loaded modules and namespace packages that are neither installed nor latentbench's, by name."""
    modules = {}
    for name, module in list(sys.modules.items()):
        attributes = vars(module) if type(module) is ModuleType and module is not sys.modules["__main__"] else {}
        location = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), "<")
        if name.partition(".")[0] not in _DEPENDENCIES and package_of(location) is None:
            modules[name] = module
    return modules


class _UserModuleFinder:
    """Finds modules in the user's directories after every other finder has failed.

    On `sys.path`, they would also satisfy a library's optional import, such as pandas' of `bottleneck`.
    """

    def __init__(self) -> None:
        self.directories: list[str] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        frame = sys._getframe().f_back
        while frame and (package := package_of(frame.f_code.co_filename)) not in (None, *PACKAGES):
            if package and frame.f_code.co_name == "<module>":
                return None
            frame = frame.f_back
        return None if path else PathFinder.find_spec(name, [*self.directories, str(Path.cwd())])


_FINDER = _UserModuleFinder()


def add_import_directories(*directories: Path) -> None:
    """Make modules importable from `directories`, the latest first, and from the working directory."""
    _FINDER.directories = list(dict.fromkeys([*map(str, directories), *_FINDER.directories]))
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)


def _get_cacheable_stats(loader: SourceFileLoader, path: str) -> dict[str, float]:
    """A user's module is always compiled, since cached bytecode hides an edit of equal size within one second."""
    if package_of(path) is None:
        raise OSError("The loader then neither reads nor writes bytecode.")
    return {"mtime": (stats := Path(path).stat()).st_mtime, "size": stats.st_size}


@contextmanager
def isolate_user_imports() -> Iterator[None]:
    """Import the user's modules anew inside the block, and then restore the earlier modules and `os.environ`."""
    add_import_directories()
    directories, _FINDER.directories = _FINDER.directories, []
    earlier_modules, variables = {name: sys.modules.pop(name) for name in list_user_modules()}, dict(os.environ)
    path_stats, SourceFileLoader.path_stats = SourceFileLoader.path_stats, _get_cacheable_stats  # type: ignore
    warnings.filterwarnings("ignore", ".*Overriding environment")  # Gymnasium's, at a second import
    invalidate_caches()
    try:
        yield
    finally:
        for name in list_user_modules():
            del sys.modules[name]
        sys.modules.update(earlier_modules)
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        _FINDER.directories, SourceFileLoader.path_stats = directories, path_stats  # type: ignore[method-assign]


def _import_file(path: Path) -> ModuleType:
    """Import it into a synthetic package for its directory, so that absolute and relative imports both work."""
    add_import_directories(path.parent)
    package = ModuleSpec("directory_" + hashlib.sha256(bytes(path.parent)).hexdigest()[:8], None, is_package=True)
    package.submodule_search_locations = [str(path.parent)]
    sys.modules.setdefault(package.name, module_from_spec(package))
    name = f"{package.name}.{path.stem.replace('.', '_')}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_named(name: str) -> Any:
    """Return the object named `module:thing` or `path/file.py:thing`. Any failure raises `InputError`."""
    location, _, attribute = name.rpartition(":")
    if not (location and attribute):
        raise InputError(f"'{name}' must read my_module:thing or path/file.py:thing.")
    is_file = location.endswith(".py")
    if is_file and not Path(location).expanduser().is_file():
        raise InputError(f"Cannot load '{name}': there is no file '{location}'.")
    add_import_directories()
    try:
        module = _import_file(Path(location).expanduser().resolve()) if is_file else import_module(location)
    except Exception as error:
        remedy = "" if is_file else " Its module must import from the working directory or PYTHONPATH."
        raise InputError(f"Cannot load '{name}' ({type(error).__name__}: {error}).{remedy}") from error
    if hasattr(module, attribute):
        return getattr(module, attribute)
    is_installed = package_of(getattr(module, "__file__", None) or "<") is not None
    if not is_file and is_installed and Path(f"{location}.py").exists():
        raise InputError(
            f"Cannot load '{name}': '{location}' is also an installed module. Write {location}.py:{attribute}."
        )
    raise InputError(f"Cannot load '{name}': '{location}' defines no '{attribute}'.")


def serialise_object(value: object) -> bytes:
    """Pickle `value` for a worker process, with the user's functions and classes as they are in memory."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for name, module in list_user_modules().items() if name not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(
            f"An objective or environment cannot be copied to a worker process ({type(error).__name__}: {error}). "
            "Keep open files and connections out of it, or name it as my_module:thing."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def deserialise_object(source: str | bytes) -> Any:
    """Return the object that `serialise_object` pickled during this command. A name is returned unchanged."""
    return pickle.loads(source) if isinstance(source, bytes) else source
