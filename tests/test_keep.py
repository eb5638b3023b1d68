"""Keeping a study, tried on the five runs that ship in the package."""

from pathlib import Path

import pandas as pd
import pytest

from comparisons import load
from objectives.support.errors import InputError
from reports.layouts.latent_state import describe_missing_diagnostics
from reports.scores import build_score_table
from results import keep

FIVE_SEEDS = Path(__file__).parents[1] / "comparisons/references/runs"


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setattr(keep, "RESULTS", tmp_path)
    keep.keep("study", [FIVE_SEEDS])
    return tmp_path / "study"


def test_every_measurement_stays_and_the_details_of_three_seeds(kept):
    whole, slim = load(FIVE_SEEDS), load(kept)
    assert slim.problems == []
    pd.testing.assert_frame_equal(slim.results, whole.results)
    pd.testing.assert_frame_equal(slim.training, whole.training.query("seed < 3"))
    assert sorted(path.stem[-1] for path in kept.glob("diagnostics/*")) == ["0", "1", "2"]


def test_a_report_says_how_many_runs_its_details_come_from(kept):
    assert describe_missing_diagnostics(build_score_table(load(FIVE_SEEDS).reported), "Maps") == []
    (note,) = describe_missing_diagnostics(build_score_table(load(kept).reported), "Maps")
    assert note.text.startswith("Maps come from 3 of 5 runs.")


def test_a_corrupt_study_is_not_written_over_without_its_lost_runs(kept):
    next(kept.glob("diagnostics/*")).unlink()
    before = (kept / "results.csv").read_bytes()
    with pytest.raises(InputError, match="missing"):
        keep.keep("study", [kept])
    assert (kept / "results.csv").read_bytes() == before
