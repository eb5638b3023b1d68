"""From sections of blocks to a PDF, by the one template, and to a file for each table."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

from objectives.support.files import replacing
from reports import exports
from reports.blocks import Block, Page, Table

QUESTION = "What should a latent state predict?"


def typeset(subtitle: str, sections: Mapping[str, Sequence[Block]], directory: Path, title: str = QUESTION) -> Path:
    """Write `report.pdf`, with images from `figures/`, and each of its tables in `tables/`.

    Users' text reaches typst as data, never as markup.
    """
    import typst  # scores and summaries work without it

    content = [{"title": name, "blocks": list(map(asdict, blocks))} for name, blocks in sections.items()]
    inputs = {"report": json.dumps({"title": title, "subtitle": subtitle, "sections": content})}
    pdf = typst.Compiler(
        files("reports").joinpath("report.typ").read_bytes(), root=directory, sys_inputs=inputs
    ).compile()
    assert isinstance(pdf, bytes)
    with replacing(directory / "report.pdf") as temporary:
        temporary.write_bytes(pdf)
    _write_tables(_find_tables(block for blocks in sections.values() for block in blocks), directory / "tables")
    return directory / "report.pdf"


def _find_tables(blocks: Iterable[Block]) -> Iterator[Table]:
    for block in blocks:
        if isinstance(block, Page):
            yield from _find_tables(block.blocks)
        elif isinstance(block, Table):
            yield block


def _write_tables(tables: Iterable[Table], directory: Path) -> None:
    used_names: set[str] = set()
    for table in tables:
        name = stem = "-".join(re.findall(r"[a-z0-9]+", table.name.lower()))[:80] or "table"
        copy_count = 1
        while name in used_names:
            copy_count += 1
            name = f"{stem}-{copy_count}"
        used_names.add(name)
        texts = {
            "csv": exports.to_csv(table.header, table.rows),
            "md": table.to_markdown(),
            "tex": exports.to_latex(table.header, table.rows, table.caption, name, table.best_cells),
        }
        for suffix, text in texts.items():
            with replacing(directory / f"{name}.{suffix}") as temporary:
                temporary.write_text(text, encoding="utf-8")
