"""A study's report, summary and scores, in the template of the comparison that made its runs."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from reports.blocks import Block, Table, Text, format_list
from reports.data import ReportData
from reports.figures.canvas import Canvas
from reports.layouts import standard
from reports.layouts.noisy_tv import sections as noisy_tv
from reports.layouts.provenance import SETTING_NAMES
from reports.layouts.rates import describe_missing_sizes
from reports.layouts.scorecard import sections as scorecard
from reports.scores import build_score_table
from reports.typesetting import typeset


class ReportTemplate(NamedTuple):
    """Each function takes a study's data and its score table."""

    build_sections: Callable[[ReportData, pd.DataFrame, Canvas], dict[str, list[Block]]]
    build_summary: Callable[[ReportData, pd.DataFrame], list[Table]]
    export_scores: Callable[[ReportData, pd.DataFrame], pd.DataFrame]
    subtitle: str = ""
    """By default, the settings and tasks."""


_STANDARD = ReportTemplate(standard.build_sections, standard.build_summary, standard.export_scores)
_TEMPLATES = {
    "noisy_tv": ReportTemplate(noisy_tv.build_sections, noisy_tv.build_summary, standard.export_scores),
    "scorecard": ReportTemplate(
        scorecard.build_sections, scorecard.build_summary, scorecard.export_scores, "the scorecard"
    ),
}


def _get_template(data: ReportData) -> ReportTemplate:
    comparison, *others = {metadata.comparison for metadata in (data.metadata or data.tuning_metadata).values()}
    return _STANDARD if others else _TEMPLATES.get(comparison, _STANDARD)


def get_scores(data: ReportData) -> pd.DataFrame:
    """Return a row for each configuration: its final score across seeds, with its 95% interval."""
    return _get_template(data).export_scores(data, build_score_table(data))


def build_summary(data: ReportData) -> list[Table]:
    """Return the main tables of the report."""
    return _get_template(data).build_summary(data, build_score_table(data))


def format_summary(data: ReportData) -> str:
    """Return the text that a command prints when it ends."""
    return "\n\n".join(
        [*map(Table.to_text, build_summary(data)), *(note.text for note in describe_missing_sizes(data))]
    )


def write_report(data: ReportData, directory: Path) -> Path:
    """Write `report.pdf`, `figures/` and `tables/` in `directory`, and return the PDF's path. Nothing is deleted."""
    template, scores = _get_template(data), build_score_table(data)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        sections = template.build_sections(data, scores, Canvas(directory, list(scores.itertuples())))
    settings = format_list(SETTING_NAMES[metadata.setting] for metadata in data.metadata.values())
    tasks = format_list((metadata.task for metadata in data.metadata.values()), 3)
    sections = {title: blocks or [Text("There is nothing to show here.")] for title, blocks in sections.items()}
    return typeset(template.subtitle or f"{settings}: {tasks}", sections, directory)
