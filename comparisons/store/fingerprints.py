"""Fingerprints: what a run's results depend on beyond its settings, and when two of them agree.

A fingerprint maps `KIND:NAME` to a hash, or to the numbers of a probe. `execution.probes` takes it.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from objectives.support.errors import InputError
from objectives.support.hashing import hash_data, hash_source
from objectives.support.loading import ROOT

Fingerprint = dict[str, str | list[float]]
_PROBE_TOLERANCES = {"probe": 1e-4, "frames": 2e-2}
"""Relative. They allow for the rounding of another processor, and for the pixels of another renderer."""
_DEEP_SOURCES = ("objectives/**/*.py", "deep/**/*.py", "comparisons/execution/deep_job.py")
_LEARNER_SOURCES = {
    "linear": ("objectives/**/*.py", "lqg/*.py", "lqg/learners/*.py", "comparisons/execution/linear_job.py"),
    "deep": _DEEP_SOURCES,
    "bridge": (*_DEEP_SOURCES, "lqg/*.py", "comparisons/execution/bridge_job.py"),
    "external": (
        *("deep/envs/*.py", "deep/run_state.py", "objectives/distractors.py", "lqg/*.py"),
        *("comparisons/challenges/environment.py", "comparisons/execution/bridge_job.py"),
        "comparisons/execution/external_job.py",
    ),
}
_PROBED_SOURCES = {ROOT / "objectives" / name for name in ("table.py", "terms.py", "losses.py")}
"""The probe covers the built-in losses, so that adding or editing one outdates no other objective's runs."""


@cache
def _hash_learner(learner: str) -> str:
    paths = {path for pattern in _LEARNER_SOURCES[learner] for path in ROOT.glob(pattern)} - _PROBED_SOURCES
    return hash_data(sorted(map(hash_source, paths)))


def _hash_background(location: str) -> str:
    from deep.envs.footage import hash_footage  # gymnasium is slow to import

    return hash_footage(location)


_HASH_FUNCTIONS: dict[str, Callable[[str], str]] = {
    "learner": _hash_learner,
    "library": version,
    "background": _hash_background,
    "file": lambda name: hash_source(Path(name)),
}


def hash_sources(keys: Iterable[str]) -> Fingerprint:
    """Return the current hash of each learner, library, file and background among `keys`. Missing ones are omitted."""
    fingerprint: Fingerprint = {}
    for key in keys:
        kind, _, name = key.partition(":")
        with suppress(KeyError, OSError, ImportError, InputError):
            fingerprint[key] = _HASH_FUNCTIONS[kind](name)
    return fingerprint


def get_file_key(path: str | Path) -> str:
    """Relative inside the working directory, so that a copied project is checked against its own files."""
    path = Path(path).resolve()
    return f"file:{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}"


def get_library_versions(fingerprint: Fingerprint) -> dict[str, str]:
    return {key.partition(":")[2]: str(value) for key, value in fingerprint.items() if key.startswith("library:")}


def list_hashes(fingerprint: Fingerprint) -> list[str]:
    return sorted(value for value in fingerprint.values() if isinstance(value, str))


def _are_equal(key: str, first: str | list[float], second: str | list[float]) -> bool:
    if isinstance(first, str) or isinstance(second, str) or len(first) != len(second):
        return first == second
    tolerance = _PROBE_TOLERANCES[key.partition(":")[0]]
    return all(math.isclose(*pair, rel_tol=tolerance, abs_tol=1e-7) for pair in zip(first, second, strict=True))


def find_conflicts(first: Fingerprint, second: Fingerprint) -> list[str]:
    """Return the keys that both fingerprints have, with different values."""
    return [key for key, value in first.items() if key in second and not _are_equal(key, value, second[key])]


def are_equivalent(first: Fingerprint, second: Fingerprint) -> bool:
    """Whether the same sources, wherever their files are, gave the same probes."""
    probes = [{key: value for key, value in entries.items() if isinstance(value, list)} for entries in (first, second)]
    same_probes = probes[0].keys() == probes[1].keys() and not find_conflicts(*probes)  # type: ignore[arg-type]
    return same_probes and list_hashes(first) == list_hashes(second)


def describe_key(key: str) -> str:
    kind, _, name = key.partition(":")
    if kind == "learner":
        return "latentbench's code"
    if kind in (*_PROBE_TOLERANCES, "constants", "nonce"):
        return f"the behaviour of {'the objective or agent' if name.startswith('run ') else 'the ' + name}"
    return f"the {kind} {name}"
