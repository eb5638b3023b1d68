"""Which files we wrote. Only those are ever replaced or deleted.

A hidden file in each directory lists them with their kind and hash. A file that was edited since is the user's.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from objectives.support.errors import InputError
from objectives.support.files import replacing
from objectives.support.hashing import hash_file

LEDGER = ".latentbench"


def _read_ledger(directory: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads((directory / LEDGER).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def is_ours(path: Path, kind: str) -> bool:
    entry = _read_ledger(path.parent).get(path.name)
    return entry is not None and path.is_file() and entry == [kind, hash_file(path)]


def mark_ours(directory: Path, names: Iterable[str], kind: str) -> None:
    ledger = {name: entry for name, entry in _read_ledger(directory).items() if (directory / name).exists()}
    ledger |= {name: [kind, hash_file(directory / name)] for name in names}
    with replacing(directory / LEDGER) as temporary:
        temporary.write_text(json.dumps(ledger), encoding="utf-8")


def refuse_foreign(paths: Iterable[Path], kind: str) -> None:
    if foreign := [f"'{path}'" for path in paths if path.exists() and not is_ours(path, kind)]:
        raise InputError(
            f"That would replace {', '.join(foreign)}, which latentbench did not write, or which has changed since. "
            "Move it away, or choose another `out`."
        )


def publish(source: Path, out: Path, kind: str) -> None:
    """Move the files under `source` to the same paths under `out`, and delete our earlier ones of that kind."""
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    refuse_foreign((out / file for file in files), kind)
    for directory in {Path(), *(file.parent for file in files), Path("figures"), Path("tables")}:
        names = [file.name for file in files if file.parent == directory]
        for name in _read_ledger(out / directory):
            if is_ours(out / directory / name, kind):
                (out / directory / name).unlink()
        for name in names:
            (out / directory).mkdir(exist_ok=True)
            (source / directory / name).replace(out / directory / name)
        if names:
            mark_ours(out / directory, names, kind)
