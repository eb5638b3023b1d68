import re
from types import SimpleNamespace

import pytest

from comparisons.__main__ import TOOLS
from comparisons.cli.flags import parse_count


def test_counts_as_people_type_them():
    assert [parse_count(text) for text in ("10000", "1e4", "10_000", "2.5e3")] == [10_000, 10_000, 10_000, 2500]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("lqg_rates --n 0", "--n must be at least 1"),
        ("lqg_rates --n abc", "not a whole number such as 10000"),
        ("lqg_rates --n inf", "not a whole number"),
        ("lqg_rates --n 1e12", "4 GB"),
        ("lqg_rates --n 3", "Raise --n"),
        ("lqg_rates --n 100 --method corel", "corel needs at least 530 trajectories"),
        ("lqg_rates --n 100 --n 200", "--n is given twice"),
        ("lqg_rates --objective reconn", "Choose from: cost, consistency, recon"),
        ("lqg_rates --plant drfit", "Did you mean 'drift'"),
        ("lqg_rates --plant absent.json", "no plant file"),
        ("lqg_rates --method corel --objective recon", "No such pair"),
        ("lqg_rates --method ho-kalman", "needs --steady-state"),
        ("lqg_rates --steady-state --plant drift", "needs a time-invariant plant"),
        ("lqg_rates --method corel --horizon 100", "--method regression"),
        ("lqg_rates --method regression --learning-rate 0.1", "--learning-rate would have no effect"),
        ("lqg_rates --objective cost --recon-weight 2", "--recon-weight would have no effect"),
        ("lqg_rates --sensors 5", "--sensors would have no effect"),
        ("lqg_rates --sweep latnet=1,2", "Did you mean 'latent'"),
        ("lqg_rates --seeds 0", "--seeds"),
        ("lqg_rates --stack-size 0", "--stack-size"),
        ("lqg_rates --gpus 1", "need --slurm"),
        ("dmc --task cartpole-swing", "Choose from: acrobot-swingup"),
        ("dmc --objective nothing", "Choose from: cost"),
        ("dmc --steps 1000", "before the random phase"),
        ("dmc --task gym:CartPole-v1", "continuous actions"),
        ("dmc --task gym:Nothing-v0", "Cannot make"),
        ("dmc --shift 2", "--shift would have no effect"),
        ("dmc --elites 500", "cannot exceed --plan-samples"),
        ("dmc --device tpu", "Choose from: auto, cpu"),
        ("dmc --task gym:toy_tasks:Walk-v0 --obs pixels --image-size 256 --batch 65536", "of memory"),
        ("report nowhere", "holds no results"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(quick, tmp_path, command, message):
    status, out, errors = quick(*command.split(), "--out", tmp_path / "out")
    assert (status, out) == (2, "")
    assert message in " ".join(errors.replace("│", " ").split())
    assert not (tmp_path / "out").exists()


def test_a_disk_that_is_too_small_is_found_before_training(quick, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**6))
    status, _, errors = quick("dmc", "--out", tmp_path)
    assert status == 2
    assert "of disk, and 1 MB is free" in errors


def test_help_loads_no_slow_library(python):
    script = f"""
import sys
from comparisons.__main__ import main
for tool in {list(TOOLS)}:
    try:
        main([tool, "--help"])
    except SystemExit as stop:
        assert not stop.code
print("loaded:", [name for name in ("torch", "dm_control", "cvxpy", "seaborn", "pandas") if name in sys.modules])
"""
    done = python("-c", script)
    assert done.stdout.endswith("loaded: []\n"), done.stderr


@pytest.mark.parametrize("comparison", ["lqg_rates", "dmc", "bridge", "noisy_tv", "scorecard"])
def test_help_shows_the_common_flags_first(cli, comparison):
    text = cli(comparison, "--help")[1].partition("--help")[2]
    subject = {"lqg_rates": "--plant", "dmc": "--task", "bridge": "--plant"}.get(comparison, "--setting")
    positions = {
        flag: re.search(rf"\n\W*{flag} ", text).start() for flag in ("--objective", subject, "--out", "--adopt")
    }
    assert max(positions, key=positions.get) == "--adopt"
    assert positions["--adopt"] < re.search(r"\n\W*--learning-rate ", text).start()


@pytest.mark.integration
def test_a_mistake_that_a_worker_finds_gets_one_message_too(cli, tmp_path):
    status, _, errors = cli("dmc", "--task", "gym:CartPole-v1", "--out", tmp_path / "out")
    assert (status, "continuous actions" in errors, "Traceback" in errors) == (2, True, False)


def test_pixels_without_a_renderer_say_what_to_install(python, tmp_path):
    done = python("-m", "comparisons.dmc", "--obs", "pixels", "--out", tmp_path, MUJOCO_GL="disable")
    assert done.returncode == 2
    assert "apt-get install libegl1" in done.stderr
    assert "Traceback" not in done.stderr
