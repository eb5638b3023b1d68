"""We replace or delete only what we wrote, and corruption is named and never read as data."""

import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
from toy_tasks import TINY

from comparisons import InputError, load, run
from deep.training import Trainer

FIT = {"method": "regression", "n": 200, "sizes": 2, "horizon": 3, "seeds": 2, "out": "out"}
FLAGS = ["lqg_rates", *(word for name, value in FIT.items() for word in (f"--{name}", value))]
WALK = TINY | {"task": "gym:toy_tasks:Walk-v0", "objective": "cost", "seeds": 1, "eval_every": 20, "out": "out"}


def drop_timings(study):
    return study.results.query("metric != 'seconds'").reset_index(drop=True)


@pytest.mark.parametrize("name", ["report.pdf", "results.csv", "training.csv", "settings.json"])
def test_a_users_file_of_one_of_our_names_is_refused_before_any_work(here, quick, name):
    here(f"out/{name}", "mine")
    status, _, errors = quick(*FLAGS)
    assert (status, name in errors) == (2, True)
    assert [(path.name, path.read_text()) for path in Path("out").iterdir()] == [(name, "mine")]


def test_a_users_files_survive_beside_ours_and_our_stale_figures_go(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    user_files = [
        Path("out", name) for name in ("figures/gap-2024.pdf", "diagnostics/myrun-seed1.npz", "jobs/notes.txt")
    ]
    for path in user_files:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    assert quick(*FLAGS)[0] == 0
    monkeypatch.setattr("reports.document.write_report", lambda data, directory: (directory / "report.pdf").touch())
    assert quick("report", "out")[0] == 0
    assert [path.read_text() for path in user_files] == ["mine"] * 3
    assert list(Path("out/figures").glob("*.pdf")) == user_files[:1]

    Path("out/report.pdf").write_text("annotated")
    assert quick("report", "out")[0] == 2
    assert Path("out/report.pdf").read_text() == "annotated"


def test_a_table_that_the_user_has_added_to_is_kept(here):
    run("lqg_rates", **FIT)
    pd.read_csv("out/results.csv", dtype=str).assign(note="mine").to_csv("out/results.csv", index=False)
    assert run("lqg_rates", **FIT | {"seeds": 3}).problems == []
    assert set(pd.read_csv("out/set-aside/1-results.csv").note) == {"mine"}


@pytest.mark.parametrize("deleted", ["jobs", "jobs/*", "jobs/*seed1"])
def test_rows_and_diagnostics_outlive_their_run_directories(here, quick, deleted):
    before = run("lqg_rates", **FIT).results
    for path in Path("out").glob(deleted):
        shutil.rmtree(path)
    assert quick("report", "out")[0] == 0
    after = run("lqg_rates", objective="recon-only", **FIT).results
    assert after.query("objective != 'recon-only'").reset_index(drop=True).equals(before)
    assert len(list(Path("out/diagnostics").iterdir())) == 4
    assert "Reusing 2 finished of 2" in quick(*FLAGS)[2]


def test_what_is_outdated_after_its_run_directory_was_deleted_can_come_back(here):
    plant = '{"A": 1, "B": 1, "C": 1, "R": 1, "W": 1, "V": 1, "S0": 1, "Q": %d}'
    here("p.json", plant % 1)
    before = run("lqg_rates", plant="p.json", **FIT).results
    shutil.rmtree("out/jobs")
    here("p.json", plant % 2)
    assert not set(run("lqg_rates", plant="p.json", **FIT).results.config) & set(before.config)
    here("p.json", plant % 1)
    assert run("lqg_rates", plant="p.json", **FIT).results.equals(before)  # with the same timings, so not run again


def truncate(path, how):
    data = path.read_bytes()
    ends = {
        "empty": 0,
        "inside a number": len(data) * 2 // 3,
        "at a line": data.rindex(b"\n", 0, len(data) * 2 // 3) + 1,
    }
    path.write_bytes(data[: ends[how]])


@pytest.mark.parametrize("how", ["empty", "inside a number", "at a line"])
@pytest.mark.parametrize("file", ["results.csv", "diagnostics.npz"])
def test_corruption_to_a_run_is_named_and_a_run_repairs_it(here, quick, file, how):
    before = run("lqg_rates", **FIT)
    (path,) = Path("out/jobs").glob(f"*seed1/{file}")
    truncate(path, how)
    status, printed, errors = quick("report", "out")
    assert (status, str(path) in errors, "cost by regression" in printed) == (1, True, True)
    assert load("out").results.equals(before.results)  # from the tables' copy
    assert [quick(*FLAGS)[0], quick(*FLAGS)[0]] == [1, 0]
    assert drop_timings(load("out")).equals(drop_timings(before))


@pytest.mark.parametrize("how", ["inside a number", "at a line"])
@pytest.mark.parametrize("file", ["results.csv", "diagnostics/*seed1.npz"])
def test_corruption_to_the_only_copy_costs_that_run_alone_and_a_backup_restores_it(here, quick, file, how):
    before = run("lqg_rates", **FIT).results
    shutil.rmtree("out/jobs")
    (path,) = Path("out").glob(file)
    backup = path.read_bytes()
    truncate(path, how)
    for _ in range(2):
        status, _, errors = quick("report", "out")
        assert (status, str(path) in errors) == (1, True)
    assert load("out").results.equals(before.query("seed != 1").reset_index(drop=True))
    path.write_bytes(backup)
    assert load("out").results.equals(before)


def test_a_changed_digit_is_corruption_too(here):
    run("lqg_rates", **FIT)
    shutil.rmtree("out/jobs")
    here("out/results.csv", Path("out/results.csv").read_text().replace(",gap,0.", ",gap,1.", 1))
    assert "results.csv" in load("out").problems[0]
    assert load("out").scores.seeds.item() == 1


def stop_after(monkeypatch, steps):
    """Press Ctrl-C once a run has taken `steps`. Returns a function that undoes this."""
    advance = Trainer.advance

    def interrupt_and_advance(trainer):
        events = advance(trainer)
        if trainer.counts.steps >= steps:
            signal.raise_signal(signal.SIGINT)
        return events

    monkeypatch.setattr(Trainer, "advance", interrupt_and_advance)
    return lambda: monkeypatch.setattr(Trainer, "advance", advance)


@pytest.mark.parametrize("drop_replay", [False, True])
def test_a_longer_run_that_is_stopped_leaves_the_finished_one_whole(here, monkeypatch, drop_replay):
    before = run("dmc", steps=60, drop_replay=drop_replay, **WALK)
    action, undo_stop = before.agent("cost").act([0.5]), stop_after(monkeypatch, 100)
    run("dmc", steps=2_400_000, **WALK)
    undo_stop()
    for study in (load("out"), run("dmc", steps=60, **WALK)):
        assert study.results.equals(before.results)
        assert study.agent("cost").act([0.5]) == action
    assert run("dmc", steps=80, **WALK).scores.samples.item() == 100  # where it stood, and not 2,400,000


def test_a_finished_run_drops_its_replay_when_asked_later(here):
    before = run("dmc", steps=60, **WALK)
    action = before.agent("cost").act([0.5])
    after = run("dmc", steps=60, drop_replay=True, **WALK)
    assert not list(Path("out").glob("jobs/*/replay"))
    assert after.results.equals(before.results)
    assert after.agent("cost").act([0.5]) == action


@pytest.mark.parametrize("comparison", ["lqg_rates", "dmc", "bridge", "noisy_tv"])
def test_a_sweep_past_the_limit_is_refused_before_it_is_planned(comparison, monkeypatch):
    monkeypatch.delattr(f"comparisons.{comparison}.plan_runs")
    with pytest.raises(InputError, match="past the limit of 10,000"):
        run(comparison, sweep={"batch": range(2, 202), "cost_weight": range(200)})


@pytest.mark.parametrize("command", [["-m", "comparisons.lqg_rates"], ["-m", "comparisons", "lqg_rates"]])
def test_the_working_directory_shadows_nothing(python, tmp_path, command):
    flags = [*FLAGS[1:], "--method", "gradient", "--updates", 2, "--objective", "cost", "bottleneck:mine"]
    flags += ["--workers", 1]
    (tmp_path / "bottleneck.py").write_text("from objectives.table import *\nmine = Objective((*COST, INVERSE))\n")
    clean = python(*command, *flags, "--dry-run", cwd=tmp_path)
    for name in ("reports", "deep", "lqg"):
        (tmp_path / name).mkdir()
    (tmp_path / "objectives.py").write_text("raise SystemExit('shadowed')")
    done = python(*command, *flags, *["--dry-run"] * (len(command) == 3), cwd=tmp_path)
    assert (clean.returncode, done.returncode) == (0, 0), done.stderr
    assert all(line.partition(":")[0] in done.stdout + done.stderr for line in clean.stdout.splitlines()[:6])
    assert (tmp_path / "out/report.pdf").exists() == (len(command) == 2)
