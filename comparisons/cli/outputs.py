"""The single files that tools write."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from comparisons.store.ownership import is_ours, mark_ours
from objectives.support.errors import InputError


def _is_our_controller(path: Path) -> bool:
    """A controller says so itself, wherever it has been moved."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return {"format_version.npy", "K.npy", "outputs.npy"} <= set(archive.namelist())


@contextmanager
def writing(
    path: Path | None, kind: str, suffixes: tuple[str, ...], overwrite: bool, *inputs: str | Path
) -> Iterator[None]:
    """Around the work that makes `path`: refuse first what it may not replace, and note afterwards that it is ours."""
    if path is None:
        yield
        return
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"The {kind} must go to a file that ends in {' or '.join(suffixes)}, not '{path}'.")
    if path.exists():
        if any(Path(source).exists() and path.samefile(source) for source in inputs):
            raise InputError(f"The {kind} would replace the input '{path}'. Choose another name.")
        if not (overwrite or is_ours(path, kind) or (kind == "controller" and _is_our_controller(path))):
            raise InputError(
                f"'{path}' exists, and is no {kind} that latentbench wrote. Choose another name, or give --overwrite."
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    yield
    if kind != "controller":
        mark_ours(path.parent, [path.name], kind)
