"""Every command and Python example in the docs' code blocks, at small size."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from toy_tasks import TINY

import comparisons

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
AGENT = "--width 8 --batch 4 --plan-samples 8 --elites 2 --iterations 1 --random-decisions 4 --eval-episodes 1"
SMALL = {
    "lqg_rates": "--n 600 --sizes 1 --updates 3 --seeds 1",
    "dmc": f"{AGENT} --steps 40 --episode-limit 40 --seeds 1",
    "bridge": f"{AGENT} --steps 100 --horizon 10 --seeds 1",
    "noisy_tv": "--n 600 --updates 3 --latent 4 --loudness 3 --objective cost --seeds 1",
    "scorecard": "--challenge plain --seeds 1 --no-tune",
    "speed": "--profile small --part deep --obs state --objective consistency --seeds 1",
    "simulate": "--n 200",
    "collect": "--steps 40 --episode-limit 40",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def is_setup(line):
    return "make " in line or "pip install" in line


def commands(page):
    """Each as the arguments of `latentbench`. Those of make and pip are CI's own steps."""
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    ours = (re.sub(r"^(latentbench |python -m comparisons\.)", "", line) for line in lines if not is_setup(line))
    return [shlex.split(line, comments=True) for line in ours]


def shrunk(arguments):
    """The flags as typed, except for sizes. Nothing goes to a cluster, and nothing needs OpenGL."""
    small = SMALL.get(arguments[0], "") + " --obs state" * ("--protocol" in arguments or "pixels" in arguments)
    if arguments[0] == "lqg_rates" and {"regression", "corel", "corel-whitened", "--steady-state"} & set(arguments):
        small = "--n 3000 --sizes 1 --seeds 1"  # a closed form makes no updates
    if "--dataset" in arguments:
        small = AGENT.replace("--random-decisions 4", "--updates 2 --seeds 1 --objective cost")
    small += " --steps 80 --transfer-at 40" * ("--transfer-at" in arguments)
    small += " --dry-run --executor local" * ("--slurm" in arguments)
    if arguments[0] == "noisy_tv" and {"bridge", "dmc"} & set(arguments):
        small = f"{AGENT} --steps 1000 --latent 4 --loudness 3 --objective cost --seeds 1 --dry-run"
    if arguments == ["scorecard"]:
        small = ""
    small += " --dry-run" * (arguments[0] == "scorecard" and bool({"dmc", "--task"} & set(arguments)))
    small += " --no-accelerator" * ("--seeds 1" in small and arguments[0] != "speed")  # runs too short to gain from it
    flags, current = {"": []}, ""
    for word in [*arguments, *small.split()]:
        current = word if word.startswith("--") else current
        flags[current] = [word] if word == current else [*flags[current], word]
    return [word for words in flags.values() for word in words]


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    shutil.copytree(DOCS / "examples", tmp_path / "docs/examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reports.document.write_report", lambda *_: None)
    monkeypatch.setattr("comparisons.execution.external_probe.PROBE_STEP_COUNT", 4)
    monkeypatch.setattr("comparisons.benchmark.timings._THROUGHPUT_SECONDS", 0.1)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, quick, elsewhere):
    for arguments in commands(page):
        status, printed, errors = quick(*shrunk(arguments))
        assert (status, bool(printed)) == (0, True), (arguments, errors)


def test_the_four_lines_hold_the_tank_where_the_fit_was_told_to(cli, elsewhere):
    page = DOCS / "fit.md"
    assert cli(*commands(page)[0])[0] == 0
    controller, applied = np.load("controller.npz"), []
    levels = controller["y_offset"]
    exec(blocks(page, "python")[0], {"measurements": lambda: [levels, levels - 1], "apply": applied.append})
    assert levels[1] == pytest.approx(56, abs=0.1)
    assert applied[0] == pytest.approx(controller["u_offset"])
    assert applied[1] > applied[0]


@pytest.mark.parametrize(("page", "file"), [("objectives", "distil"), ("tutorial", "slow"), ("../README", "slow")])
def test_the_objective_that_is_shown_is_the_one_that_the_tests_run(page, file):
    assert blocks(DOCS / f"{page}.md", "python") == [(DOCS / f"examples/{file}.py").read_text(encoding="utf-8")]


def test_the_tutorial_ends_with_the_tables_that_it_names(quick, tmp_path, monkeypatch):
    shutil.copytree(DOCS / "examples", tmp_path / "docs/examples")
    monkeypatch.chdir(tmp_path)
    page = DOCS / "tutorial.md"
    assert quick(*shrunk(commands(page)[1]))[0] == 0
    names = re.findall(r"`([\w-]+\.tex)`", page.read_text(encoding="utf-8"))
    tables = [Path("runs/slow/tables", name).read_text("utf-8") for name in names]
    assert ["slow.py" in table for table in tables] == [True, True, False, True]  # here it is not tuned
    assert Path("runs/slow/figures/scorecard-1.pdf").exists()


def test_the_agent_example_acts_within_the_environments_bounds():
    exec(blocks(DOCS / "deep.md", "python")[0], names := {})
    assert names["action"].shape == (1,)
    assert abs(names["action"]) <= 2
    assert names["event"].steps == 40


def test_the_scorecard_examples_run_and_show_the_agent_that_the_tests_train(capsys):
    theory, environments, agent = blocks(DOCS / "scorecard.md", "python")
    exec(theory, {})
    assert 0 <= float(capsys.readouterr().out) <= 1
    exec(environments, names := {})
    assert (names["env"].step_budget, names["plants"].action_space.shape) == (2500, (4, 3))
    assert agent == (DOCS / "examples/sac.py").read_text(encoding="utf-8")


def test_the_plant_example_learns_a_controller_near_the_optimum():
    exec(blocks(DOCS / "fit.md", "python")[1], names := {})
    assert names["score"](names["plant"], names["result"].controller).excess == pytest.approx(0, abs=0.02)


def test_the_python_examples_give_tables_and_what_was_learned(quick, elsewhere, monkeypatch):
    real = comparisons.run
    smaller = {"lqg_rates": {"updates": 3}, "dmc": TINY | {"steps": 200}}
    monkeypatch.setattr(comparisons, "run", lambda name, **keywords: real(name, **keywords | smaller[name]))
    for block in blocks(DOCS / "python.md", "python"):
        exec(block, names := {})
        assert names["study"].scores.estimate.notna().all()
    assert abs(names["action"]) <= 2


def test_no_python_example_is_left_out_above():
    counts = {page.name: len(blocks(page, "python")) for page in PAGES if blocks(page, "python")}
    assert counts == {
        "README.md": 1,
        "deep.md": 1,
        "objectives.md": 1,
        "fit.md": 2,
        "python.md": 2,
        "scorecard.md": 3,
        "tutorial.md": 1,
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], anchor
