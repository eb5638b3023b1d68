"""Named arrays from NPZ, MAT and JSON files."""

import json
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from objectives.support.errors import InputError, unknown

MAX_FILE_BYTES = 2 * 2**30
MAX_JSON_BYTES = 256 * 2**20
_CONTAINER_ADVICE = (
    "Save each matrix as a variable of its own: [A, B, C, D] = ssdata(sys) for a model, y = data.OutputData and "
    "u = data.InputData for iddata, or save(file, '-struct', 's') for a struct."
)


def check_file(path: Path, kind: str, suffixes: tuple[str, ...]) -> str:
    """The file's lower-case suffix, once the file is known to exist and to be within the limits."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"There is no {kind} file '{path}'.")
    if suffix not in suffixes:
        raise InputError(f"A {kind} file must end in {', '.join(suffixes)}; '{path.name}' does not.")
    _check_bytes(path, path.stat().st_size, MAX_JSON_BYTES if suffix == ".json" else MAX_FILE_BYTES)
    return suffix


def read_variables(path: Path) -> Iterable[tuple[str, Any]]:
    """All that the file holds, under its own names."""
    try:
        return _READERS[path.suffix.lower()](path)
    except InputError:
        raise
    except (ValueError, TypeError, IndexError, OSError, EOFError, RecursionError, *_DAMAGED) as error:
        raise InputError(f"Cannot read '{path}' as {path.suffix[1:].upper()}: {error}") from error


def read_entries(path: Path, names: Iterable[str], advice: str = "") -> dict[str, Any]:
    """The file's entries under their proper names, whatever their letter case. Any other key is refused."""
    proper, entries = {name.lower(): name for name in names}, {}
    for key, value in read_variables(path):
        if is_container(value):
            raise InputError(f"'{key}' in '{path.name}' is a MATLAB struct, cell array or object. {_CONTAINER_ADVICE}")
        if (name := proper.get(key.strip().lower())) is None:
            raise unknown(f"key in '{path.name}':", key, proper.values(), advice)
        if name in entries:
            raise InputError(f"'{path.name}' gives {name} twice.")
        entries[name] = value
    return entries


def is_container(value: Any) -> bool:
    """Whether `value` is a MATLAB struct, cell array or object."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "OV"


def read_columns(path: Path) -> dict[str, np.ndarray]:
    """The file's longest numeric matrices as columns, with time along their longer axis. Other variables are ignored.

    The fields of a struct or an `iddata` object count as variables. The experiments of the latter become episodes.
    """
    variables, matrices = dict(read_variables(path)), {}
    for value in list(variables.values()):
        if is_container(value) and value.size == 1 and not isinstance(value, scipy.io.matlab.MatlabOpaque):
            variables |= {field: value[field].item() for field in value.dtype.names or ()}
    for name in ("OutputData", "InputData"):
        if is_container(variables.get(name)):
            experiments = list(variables[name].ravel())
            variables[name] = np.vstack(experiments)
            variables["episode"] = np.repeat(np.arange(len(experiments)), list(map(len, experiments)))
    for name, value in variables.items():
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiub" and value.ndim in (1, 2) and value.size > 1:
            matrix = np.atleast_2d(value).astype(float)
            matrices[name] = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    if not matrices:
        raise InputError(f"'{path.name}' holds no matrix with a row for each step. {_CONTAINER_ADVICE}")
    row_count = max(map(len, matrices.values()))
    return {
        name if M.shape[1] == 1 else f"{name}{i + 1}": column
        for name, M in matrices.items()
        for i, column in enumerate(M.T if len(M) == row_count else [])
    }


def _check_bytes(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"'{path.name}' holds {size / 2**20:,.0f} MB, past the limit of {limit / 2**20:,.0f} MB.")


def _read_json(path: Path) -> Iterable[tuple[str, Any]]:
    pairs = json.loads(path.read_bytes(), object_pairs_hook=tuple)  # as pairs, so that a repeated key shows
    if not isinstance(pairs, tuple):
        raise InputError(f"'{path.name}' must hold one JSON object, with a key for each matrix.")
    return pairs


def _read_npz(path: Path) -> Iterable[tuple[str, Any]]:
    with zipfile.ZipFile(path) as archive:
        _check_bytes(path, sum(member.file_size for member in archive.infolist()), 2 * MAX_FILE_BYTES)
    with np.load(path, allow_pickle=False) as arrays:
        return list(arrays.items())


def _read_mat(path: Path) -> Iterable[tuple[str, Any]]:
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        raise InputError(f"'{path.name}' is a v7.3 MAT file. In MATLAB, save it again with save(file, '-v7').")
    with suppress(TypeError):  # `whosmat` fails on a file that holds an object of a MATLAB class
        sizes = (8 * int(np.prod(shape, dtype=float)) for _, shape, _ in scipy.io.whosmat(path))
        _check_bytes(path, sum(sizes), 2 * MAX_FILE_BYTES)
    variables = ((name, value) for name, value in scipy.io.loadmat(path).items() if not name.startswith("__"))
    return [(name, value.toarray() if scipy.sparse.issparse(value) else value) for name, value in variables]


_DAMAGED = (zipfile.BadZipFile, zlib.error, scipy.io.matlab.MatReadError)
_READERS = {".json": _read_json, ".npz": _read_npz, ".mat": _read_mat}
