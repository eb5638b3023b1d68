"""Published curves, as their authors released them and as people save them again."""

import pandas as pd
import pytest

from comparisons import dmc
from comparisons.options import parse_keywords
from comparisons.references.published import get_published_means, read_published_curves
from objectives.support.errors import InputError


def rows_of(text, directory):
    (directory / "task.csv").write_text(text, encoding="utf-8")
    return read_published_curves(directory, "task", "state")[0].rows


@pytest.mark.parametrize(
    "text",
    [
        "seed,step,return\n1,0,5.5\n1,1000,700\n",
        "step,reward,seed\n0,5.5,1\n1000,700,1\n",
        "Our runs\n\nSeed;Step;Return\n1;0;5,5\n;;\n1;1000;700\n",
        "seed\tstep\treturn\tnote\n1\t0\t5.5\tx\n1\t1e3\t700\n1\t1000\t700\n",
    ],
)
def test_curves_read_the_same_however_they_were_saved(text, tmp_path):
    assert rows_of(text, tmp_path) == ((1, 0, "return", 5.5), (1, 1000, "return", 700))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed,step,return\n1,0,5\n1,0,6\n", "Line 3 .* gives seed 1 a second return at step 0"),
        ("seed,step,return\n1,0,5\n1,10,\n", "Line 3 .* needs a seed and a step"),
        ("seed,step,return\n-1,0,5\n", "Line 2 .* whole and from 0"),
        ("seed,step,return,reward\n1,0,5,6\n", "either return"),
        ("seed,step,return\n\n", "no rows"),
    ],
)
def test_curves_that_cannot_be_read_one_way_are_refused_by_line(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        rows_of(text, tmp_path)


def test_the_published_means_are_those_of_the_released_curves(outside_data):
    for path in [*outside_data.glob("published/tdmpc/*.csv"), *outside_data.glob("published/tdmpc-more/*.csv")]:
        curves = pd.DataFrame(read_published_curves(path.parent, path.stem, "state")[0].rows).groupby(1)[3].mean()
        for _, steps, _, mean in get_published_means(path.stem, "state")[0].rows:
            assert curves[steps] == pytest.approx(mean, abs=0.51)
    assert read_published_curves(outside_data / "published/tdmpc2", "cheetah-run", "state")[0].rows[0] == (
        2,
        0,
        "return",
        11.6,
    )


def test_curves_from_states_are_no_baseline_for_pixels(tmp_path):
    (tmp_path / "cheetah-run.csv").write_text("seed,step,return\n1,100000,603\n2,100000,603\n")
    options = parse_keywords(dmc.Options, {"protocol": "srl", "task": "cheetah-run", "published": tmp_path})
    returns = {
        spec.configuration.settings["obs"]: {
            row[-1] for baseline in spec.configuration.baselines for row in baseline.rows
        }
        for spec in dmc.plan_runs(options, options.list_combinations())
    }
    assert (603 in returns["state"], 603 in returns["pixels"], 246 in returns["pixels"]) == (True, False, True)
