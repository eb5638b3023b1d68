"""Reuse, failures and kills, with real worker processes."""

import json
import shlex
import signal
import time

import pandas as pd
import psutil
import pytest
from toy_tasks import TINY, TINY_FLAGS

from comparisons import load
from comparisons.checkpoint import load_agent, save_checkpoint
from comparisons.store.run_directory import RunDirectory, remove_partial_writes
from deep.settings import settings_for
from deep.training import Trainer
from objectives.support.errors import InputError
from objectives.table import NAMED

pytestmark = pytest.mark.integration
REGRESSION = ["lqg_rates", "--method", "regression", "--n", 200, "--sizes", 2, "--horizon", 3]
WALK = ["dmc", "--task", "gym:toy_tasks:Walk-v0", "--objective", "consistency", *TINY_FLAGS]


@pytest.fixture
def run(cli, no_pdf):
    return cli


def read_table(out, name="results.csv"):
    return pd.read_csv(out / name).query("metric != 'seconds'").reset_index(drop=True)


def test_the_numbers_do_not_depend_on_the_workers_or_on_what_else_runs(run, tmp_path):
    flags = ["lqg_rates", "--n", 200, "--sizes", 2, "--horizon", 3, "--updates", 10, "--objective", "cost"]
    assert run(*flags, "--seeds", 2, "--workers", 1, "--out", tmp_path / "one")[0] == 0
    assert run(*flags, "--seeds", 1, "--first-seed", 1, "--workers", 2, "--out", tmp_path / "two")[0] == 0
    assert read_table(tmp_path / "one").query("seed != 0").reset_index(drop=True).equals(read_table(tmp_path / "two"))


def test_finished_runs_are_reused_and_later_commands_add_to_the_directory(quick, run, tmp_path):
    run(*REGRESSION, "--seeds", 1, "--out", tmp_path)
    (first,) = tmp_path.glob("jobs/*/results.csv")
    written = first.stat().st_mtime_ns
    assert "Reusing 1 finished of 2 runs" in run(*REGRESSION, "--seeds", 2, "--out", tmp_path)[2]
    out = run(*REGRESSION, "--objective", "recon-only", "--seeds", 1, "--out", tmp_path)[1]
    assert all(label in out for label in ("cost by regression", "recon-only by regression"))
    assert first.stat().st_mtime_ns == written


def test_the_records_hold_every_command_that_made_their_runs_and_no_other(quick, run, tmp_path):
    def run_walk(*flags, out="a"):
        arguments = list(map(str, [*WALK, "--seeds", 1, *flags, "--out", tmp_path / out]))
        assert run(*arguments)[0] == 0
        return f"python -m comparisons.{shlex.join(arguments)}"

    def list_commands(out):
        return [command for commands in load(tmp_path / out).reported.runs.commands for command in commands]

    expected = [run_walk("--steps", 60), run_walk("--steps", 90), run_walk("--steps", 90, "--first-seed", 1)]
    run_walk("--steps", 70)  # finds its job done, and would not make it again
    assert list_commands("a") == expected
    expected.append(run_walk("--steps", 90, "--first-seed", 2, out="b"))
    run("report", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "both")
    assert list_commands("both") == expected


def test_an_edited_plant_file_outdates_its_runs_even_under_adopt(quick, run, tmp_path):
    costs = []
    for weight in (1, 2):
        (tmp_path / "p.json").write_text(
            json.dumps(dict.fromkeys(["A", "B", "C", "R", "W", "V", "S0"], 1) | {"Q": weight})
        )
        run(*REGRESSION, "--plant", tmp_path / "p.json", "--seeds", 1, "--adopt", "--out", tmp_path / "out")
        costs.append(read_table(tmp_path / "out").query("metric == 'cost' and samples == 200").value.item())
    assert costs[1] > 1.5 * costs[0]


def test_a_crash_or_an_overflow_fails_one_run_by_name_and_no_other(cli, pdf_text, tmp_path, monkeypatch):
    for variable, seed in (("CRASH_AT_SEED", 0), ("OVERFLOW_AT_SEED", 1)):
        trainer = Trainer("gym:toy_tasks:Walk-v0", NAMED["cost"], settings_for("gym:", **TINY), 40, seed)
        monkeypatch.setenv(variable, str(trainer.evaluate(0)[0].rollouts[0].seed))
    status, _, errors = cli(
        *WALK[:2], "gym:toy_tasks:Fragile-v0", *WALK[3:], "--steps", 40, "--stack-size", 3, "--out", tmp_path
    )
    assert status == 1
    assert "seed0 failed: The worker process died" in errors
    assert "seed1 failed: FloatingPointError: The environment returned a reward that is infinite" in errors
    assert read_table(tmp_path).groupby("seed").status.first().tolist() == ["failed", "failed", "finished"]
    assert load(tmp_path).reported.runs.diverged.tolist() == [False, True, False]
    assert "process died" in pdf_text(tmp_path / "report.pdf")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def find_worker(parent):
    (worker,) = (child for child in psutil.Process(parent.pid).children() if "serve_calls" in str(child.cmdline()))
    return worker


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_killed_stopped_and_extended_runs_equal_an_uninterrupted_one(quick, run, start, tmp_path):
    whole, broken, flags = tmp_path / "whole", tmp_path / "broken", [*WALK, "--seeds", 1]
    assert run(*flags, "--steps", 250, "--drop-replay", "--out", whole)[0] == 0
    assert run(*flags, "--steps", 50, "--out", broken)[0] == 0
    (job,) = broken.glob("jobs/*")
    first_episode = (job / "replay/episode-0000000.npz").stat().st_mtime_ns

    for episodes, number, every in ((4, signal.SIGKILL, 0), (7, signal.SIGTERM, 1000)):
        parent = start("-m", "comparisons", *flags, "--steps", 250, "--checkpoint-seconds", every, "--out", broken)
        wait_until(lambda episodes=episodes: (job / "training.csv").read_text().count("episode_return") >= episodes)
        worker = find_worker(parent)
        parent.send_signal(number)
        parent.communicate()  # ends only once the worker, which shares its pipe, has gone too
        wait_until(lambda worker=worker: has_ended(worker))
        assert '"unfinished"' in (job / "job.json").read_text()
    assert parent.returncode == 130
    assert len(list(job.glob("replay/*"))) >= 7  # saved on SIGTERM, long before a checkpoint was due

    # What a kill in the middle of a write leaves.
    (job / ".partial-1.pt").write_bytes(b"half")
    for name in ("results.csv", "training.csv"):
        with (job / name).open("a") as file:
            file.write("finished,20")
    assert run("report", broken)[0] == 0
    assert (set(read_table(broken).status), read_table(broken).samples.max()) == ({"finished"}, 50)

    assert run(*flags, "--steps", 250, "--out", broken)[0] == 0
    assert read_table(broken).equals(read_table(whole))
    assert read_table(broken, "training.csv").equals(read_table(whole, "training.csv"))
    assert (job / "replay/episode-0000000.npz").stat().st_mtime_ns == first_episode
    assert not list(job.glob(".partial*"))

    (dropped,) = whole.glob("jobs/*")
    assert not (dropped / "replay").exists()
    assert load_agent(dropped).act([0.8]) == load_agent(job).act([0.8]) < 4
    (job / "checkpoint.pt").write_bytes((job / "checkpoint.pt").read_bytes()[:5000])
    with pytest.raises(InputError, match="truncated or corrupt"):
        load_agent(job)


def test_the_warning_of_a_time_limit_reaches_every_process_and_the_run_is_saved(quick, run, start, tmp_path):
    assert run(*WALK, "--seeds", 1, "--steps", 50, "--out", tmp_path)[0] == 0
    (job,) = tmp_path.glob("jobs/*")
    as_submitit = "import signal, sys; signal.signal(signal.SIGUSR2, lambda *_: sys.exit(7))\n"
    as_submitit += "import comparisons.__main__ as tools; tools.main()"
    flags = ["--seeds", 1, "--steps", 10**5, "--checkpoint-seconds", 1000, "--out", tmp_path]
    parent = start("-c", as_submitit, *WALK, *flags)
    wait_until(lambda: (job / "training.csv").read_text().count("episode_return") >= 4)
    for process in (find_worker(parent), parent):
        process.send_signal(signal.SIGUSR2)
    parent.communicate()
    assert parent.returncode == 7
    assert '"unfinished"' in (job / "job.json").read_text()
    assert len(list(job.glob("replay/*"))) >= 4


def test_a_full_disk_costs_only_the_work_since_the_last_checkpoint(quick, run, python, tmp_path):
    flags = [*WALK, "--seeds", 1, "--checkpoint-seconds", 0]
    assert run(*flags, "--steps", 100, "--out", tmp_path / "whole")[0] == 0
    assert run(*flags, "--steps", 60, "--out", tmp_path / "full")[0] == 0
    (checkpoint,) = tmp_path.glob("full/jobs/*/checkpoint.pt")
    before = checkpoint.read_bytes()
    # A limit on the size of files fails a write half way, as a full disk does.
    limited = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before) // 2},) * 2)\n"
    limited += "import sys, comparisons.__main__ as tools; sys.exit(tools.main())"
    for status in ("finished", "failed"):  # while the finished run is copied, and then in the longer one
        done = python("-c", limited, *flags, "--steps", 100, "--out", tmp_path / "full")
        assert done.returncode != 0
        assert "seed0 failed: OSError: [Errno 27] File too large" in done.stderr
        assert "Traceback" not in done.stderr
        directory = RunDirectory(checkpoint.parent)
        assert directory.read().record.status == status
        remove_partial_writes(directory.path)
        directory.save_snapshot(60)
    assert checkpoint.read_bytes() == before
    assert run(*flags, "--steps", 100, "--out", tmp_path / "full")[0] == 0
    assert read_table(tmp_path / "full").equals(read_table(tmp_path / "whole"))


def test_a_checkpoint_written_on_another_device_loads(tmp_path, monkeypatch):
    agent = Trainer("gym:toy_tasks:Walk-v0", NAMED["cost"], settings_for("gym:", **TINY), 40, 0).agent
    with monkeypatch.context() as patch:
        patch.setattr("torch.serialization.location_tag", lambda storage: "cuda:7")
        save_checkpoint(tmp_path, {"agent": agent.state_dict()})
    assert b"cuda:7" in (tmp_path / "checkpoint.pt").read_bytes()
    assert load_agent(tmp_path).act([0.3]) == agent.act([0.3])


def test_two_commands_on_one_directory_and_a_submitted_array_give_the_same_rows(run, start, tmp_path):
    other = start("-m", "comparisons", *REGRESSION, "--seeds", 2, "--out", tmp_path / "shared")
    wait_until((tmp_path / "shared/settings.json").exists)
    assert run(*REGRESSION, "--seeds", 2, "--out", tmp_path / "shared")[0] == 0
    assert run(*REGRESSION, "--seeds", 2, "--slurm", "--executor", "local", "--out", tmp_path / "array")[0] == 0
    other.communicate()
    assert other.returncode == 0
    assert read_table(tmp_path / "shared").equals(read_table(tmp_path / "array"))
