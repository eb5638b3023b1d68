"""Reports of arbitrary study designs: any mixture of tasks, methods, settings, lengths, seeds and failures."""

from contextlib import contextmanager
from unittest.mock import MagicMock

import numpy as np
import pytest

from reports.blocks import Table
from reports.document import format_summary, get_scores, write_report
from reports.figures.canvas import Canvas
from tests.reports.synthetic import CRASHED, DIVERGED, make_data, make_runs


def simulate_design(rng):
    configurations = {}
    for _ in range(rng.integers(1, 9)):
        task, method = rng.choice(
            [("a", "tdmpc"), ("b", "tdmpc"), ("p", "gradient"), ("q", "gradient"), ("p", "corel")]
        )
        finals = [
            rng.choice([rng.random(), DIVERGED, CRASHED], p=[0.8, 0.1, 0.1]) for _ in range(rng.choice([1, 3, 6]))
        ]
        finals = [str(final) if final in (DIVERGED, CRASHED) else float(final) for final in finals]
        options = {"length": int(rng.choice([100, 100, 200])), "first": rng.choice([None, 0.5])}
        options |= {"latent": int(rng.choice([2, 2, 4]))}
        runs = make_runs(
            str(rng.choice(["cost", "consistency"])), finals, task=str(task), method=str(method), **options
        )
        configurations[next(iter(runs[0]))] = runs
    return make_data(*configurations.values())


@pytest.mark.parametrize("seed", range(12))
def test_every_design_gives_rectangular_tables_and_a_row_for_each_scored_run(tmp_path, monkeypatch, seed):
    @contextmanager
    def open_panels(self, name, count, *args, **options):
        """Drawing takes most of a report's time, so the panels are mocks."""
        axes = MagicMock(dataLim=MagicMock(x1=100))
        axes.xaxis.get_data_interval.return_value = axes.yaxis.get_data_interval.return_value = (0, 0)
        yield [axes] * count

    monkeypatch.setattr(Canvas, "open_panels", open_panels)
    monkeypatch.setattr("reports.document.typeset", lambda _, sections, __: sections)
    data = simulate_design(np.random.default_rng(seed))
    blocks = [block for section in write_report(data, tmp_path).values() for block in section]
    assert all(len(row) == len(block.header) for block in blocks if isinstance(block, Table) for row in block.rows)
    scores = get_scores(data)
    assert scores.seeds.sum() == (data.runs.reason != CRASHED).sum()
    assert all(label in format_summary(data) for label in scores.label[:1])
