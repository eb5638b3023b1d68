"""Axes, labels and styles."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from objectives.table import NAMED
from reports.contrasts import get_complete_variants
from reports.figures.canvas import Canvas, set_log_scale, wrap_label
from reports.figures.curves import draw_task_averages
from reports.figures.overview import draw_overview, draw_profile
from reports.figures.palette import DIVERGED_MARKER, get_colour
from tests.reports.synthetic import NOISE, make_contrasts, make_runs, make_scores

USER_OBJECTIVES = ["mine.py:first", "mine.py:second", "other:loss", "a:b"]


def get_line_styles(directory, *runs):
    members = list(make_scores(*runs).itertuples())
    return list(map(Canvas(directory, members).get_line_style, members))


def test_a_logarithmic_axis_has_at_least_two_labels_whatever_it_spans():
    axes = Figure().subplots()
    axes.plot([1, 2])
    for low in np.geomspace(0.1, 1, 7):
        for span in np.geomspace(1.1, 1e4, 30):
            axes.set_ylim(low, low * span)
            set_log_scale(axes, "y")
            assert sum(low <= tick <= low * span for tick in axes.get_yticks()) >= 2, (low, span)


@given(st.lists(st.text("ab-_/:.=", min_size=1, max_size=48), min_size=1, max_size=4), st.integers(5, 60))
def test_a_label_never_breaks_inside_a_word(words, width):
    assert wrap_label(" ".join(words), width).split() == words


@pytest.mark.integration
@pytest.mark.parametrize("tasks", ["a", "ab"])
def test_axes_run_left_to_right_where_lower_is_better(tmp_path, monkeypatch, tasks):
    figures, gaps = [], {"cost": 0.01, "recon": 0.1}
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *args, **options: figures.append(args[0]) or save(*args, **options))
    runs = [make_runs(name, gaps[name] * NOISE, task=task, method="gradient") for name in gaps for task in tasks]
    variants, contrasts = make_contrasts(*runs)
    canvas = Canvas(tmp_path, list(variants.itertuples()))
    draw_overview(canvas, variants, contrasts, "overview")
    draw_profile(canvas, get_complete_variants(variants), "profile")
    assert [axes.xaxis_inverted() for figure in figures for axes in figure.axes] == [False] * 3


@pytest.mark.integration
@pytest.mark.parametrize(("lengths", "figure_count"), [({"x": 100, "y": 100}, 1), ({"x": 100, "y": 300}, 0)])
def test_curves_are_averaged_over_tasks_only_at_steps_that_they_share(tmp_path, lengths, figure_count):
    scores = make_scores(*(make_runs("recon", [1, 2], task=task, length=lengths[task], first=0) for task in lengths))
    assert len(draw_task_averages(Canvas(tmp_path, list(scores.itertuples())), scores)) == figure_count


def test_each_objective_has_its_own_colour_and_marker(tmp_path):
    styles = get_line_styles(tmp_path, *(make_runs(name, [1]) for name in [*NAMED, *USER_OBJECTIVES]))
    markers = {(style["marker"], style.get("markerfacecolor")) for style in styles}
    assert len(markers) == len(styles)
    assert DIVERGED_MARKER not in {marker for marker, _ in markers}
    colours = np.array([to_rgb(style["color"]) for style in styles])
    assert min(np.linalg.norm(first - second) for first, second in combinations(colours, 2)) > 0.2


def test_a_colour_is_the_same_in_every_report_and_under_every_method(tmp_path):
    learners = [(USER_OBJECTIVES[1], "gradient"), (USER_OBJECTIVES[1], "corel"), ("cost", "corel")]
    first, second, cost = get_line_styles(tmp_path, *(make_runs(name, [1], method=method) for name, method in learners))
    other_report = get_line_styles(tmp_path, *(make_runs(name, [1]) for name in USER_OBJECTIVES))
    assert first["color"] == second["color"] == other_report[1]["color"]
    assert first["marker"] == second["marker"]
    assert first["linestyle"] != second["linestyle"] == cost["linestyle"]
    assert cost["color"] == get_colour("cost")
