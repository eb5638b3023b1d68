"""The real commands at small size, and what their PDFs and tables say."""

import json
import shutil

import imageio.v2 as imageio
import pandas as pd
import pytest
from toy_tasks import TINY, TINY_FLAGS

SECTIONS = [
    "1 Finding",
    "2 Learning curves",
    "3 Final scores",
    "4 What the latent state holds",
    "5 Training health",
    "6 Settings",
]
DIAGNOSTICS = ["Collapse", "Oscillation", "Local isometry", "Action predictability", "Smoothness", "Plan efficiency"]
COLUMNS = ["setting", "task", "objective", "method", "config", "seed", "status", "samples", "unit", "metric", "value"]


def check_output(out, done, text):
    assert done.returncode == 0, done.stderr
    assert all(line.endswith(": finished") for line in done.stderr.splitlines()), done.stderr
    assert done.stdout.endswith(f"Report: {out / 'report.pdf'}\n")
    assert [text.index(section) for section in SECTIONS] == sorted(text.index(section) for section in SECTIONS)
    assert all(f"{name}:" in text for name in DIAGNOSTICS)
    assert "contrastive loss" in text
    assert all(words in text for words in ("untrained encoder", "share of latent variance", "trustworthiness"))
    assert {path.suffix for path in out.glob("tables/objective-*")} == {".csv", ".md", ".tex"}
    results = pd.read_csv(out / "results.csv")
    assert list(results.columns[:11]) == COLUMNS
    assert results.notna().all(axis=None)
    return results


def test_lqg_rates_end_to_end_and_its_report_from_the_small_files_alone(python, cli, pdf_text, tmp_path):
    out, objectives = tmp_path / "out", ["--objective", "cost", "--objective", "contrastive:objective"]
    flags = ["--n", "2e3", "--seeds", 2, "--updates", 30, "--workers", 1]
    done = python("-m", "comparisons.lqg_rates", *flags, *objectives, "--out", out)
    text = pdf_text(out / "report.pdf")
    results = check_output(out, done, text)
    assert "Missing: cost by corel on drift at n = 50, 126, 316. It needs 530 trajectories" in text
    assert "Linear learners, by gradient: " in text
    assert "Methods for cost: " in text
    assert "cost observability met window m = 1" in text
    assert set(results.method) == {"gradient", "regression", "corel", "kalman-riccati", "zero-control"}
    assert set(results[results.status == "too_little_data"].method) == {"corel"}
    assert results.query("method == 'kalman-riccati' and metric == 'cost'").value.item() == pytest.approx(19.3411419138)
    wide = results.query("method == 'regression'").pivot(index=["seed", "samples"], columns="metric", values="value")
    assert wide["gap"].to_numpy() == pytest.approx(wide["gap/early"] + wide["gap/late"])
    assert f"{wide['gap'].xs(2000, level='samples').median():.3g}" in done.stdout

    copy = tmp_path / "copy"
    shutil.copytree(out, copy, ignore=shutil.ignore_patterns("jobs", "figures", "report.pdf"))
    assert cli("report", copy, out, "--out", tmp_path / "both")[0] == 0  # each job is in both, and counts once
    assert (tmp_path / "both/results.csv").read_bytes() == (out / "results.csv").read_bytes()
    assert "3 Final scores" + pdf_text(tmp_path / "both/report.pdf").partition("3 Final scores")[2][:2000] in text


def test_dmc_end_to_end_without_a_display(python, pdf_text, tmp_path):
    (tmp_path / "cartpole-swingup.csv").write_text("step,reward,seed\n0,5,1\n1000,700,1\n0,6,2\n1000,800,2\n")
    tiny = [*TINY_FLAGS[:-2], "--eval-every", 1000, "--action-repeat", 25, "--published", tmp_path, "--workers", 1]
    out, objectives = tmp_path / "out", ["--objective", "recon", "contrastive:objective"]
    done = python(
        "-m", "comparisons.dmc", *objectives, "--steps", "2e3", "--seeds", 2, *tiny, "--tensorboard", "--out", out
    )
    text = pdf_text(out / "report.pdf")
    results = check_output(out, done, text)
    returns = results.query("method == 'tdmpc' and metric == 'return'")
    assert returns.groupby(["objective", "seed"]).samples.agg(list).tolist() == [[0, 1000, 2000]] * 4
    assert {"probe_r2/position", "probe_r2/velocity", "effective_rank", "seconds"} <= set(results.metric)
    assert "curves (published)" in text
    assert "TD-MPC (published)" not in text  # it makes its first update at 40,000 steps
    assert not any(word in text for word in ("Kalman", "closed form", "plant"))
    assert "not reached" in text
    assert len(list(out.glob("jobs/*/tensorboard/events*"))) == 4


def test_pixels_are_rendered_reconstructed_and_filmed(python, rendering, pdf_text, tmp_path):
    flags = ["--obs", "pixels", "--image-size", 40, "--channels", 4, "--batch", 4, "--action-repeat", 20, "--width", 16]
    flags += ["--episode-limit", 120, "--random-decisions", 6, "--eval-episodes", 1, "--steps", 240, "--seeds", 2]
    done = rendering("-m", "comparisons.dmc", "--objective", "recon", *flags, "--workers", 2, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "reconstructions along an unroll" in pdf_text(tmp_path / "report.pdf")
    job = next(tmp_path.glob("jobs/*"))
    played = python("-m", "comparisons", "play", job, "--episodes", 1, "--size", 64, "--out", tmp_path / "film.mp4")
    assert (played.stderr, played.stdout.count("return")) == ("", 2)
    frames = imageio.mimread(tmp_path / "film.mp4")
    assert (len(frames), frames[0].shape) == (6, (64, 64, 3))
    assert frames[0].std() > 10


def test_one_worker_trains_from_states_and_then_from_pixels(rendering, tmp_path):
    keywords = TINY | {"batch": 2, "random_decisions": 4, "eval_episodes": 1, "episode_limit": 32, "steps": 32}
    keywords |= {"setting": "dmc", "objective": "cost", "latent": 4, "loudness": 0, "seeds": 1, "workers": 1}
    keywords |= {"sweep": {"obs": ["state", "pixels"]}, "out": str(tmp_path)}
    script = f"from comparisons import run; print(run('noisy_tv', **{keywords}).problems)"
    process = rendering("-c", script)
    assert process.stdout == "[]\n", process.stderr


def test_a_sweep_on_a_plant_whose_name_is_markup_and_a_formula(quick, cli, pdf_text, tmp_path):
    name = r"=é #1 $x_2$ \b"
    out = tmp_path / f"{name} directory"
    plant = {"A": 0.9, "B": 1, "C": 1, "Q": 1, "R": 1, "W": 1, "V": 1, "S0": 1}
    (tmp_path / f"{name}.json").write_text(json.dumps(plant))
    flags = ["--method", "regression", "--n", 300, "--sizes", 2, "--seeds", 2, "--sweep", "horizon=2,4"]
    assert cli("lqg_rates", "--plant", tmp_path / f"{name}.json", *flags, "--out", out)[0] == 0
    assert "slope of log gap on log horizon" in pdf_text(out / "report.pdf")
    assert f"On {name}, horizon=2 and" in pdf_text(out / "report.pdf")
    assert f"{name} directory".replace(" ", "") in pdf_text(out / "report.pdf").replace(" ", "")
    assert name in pdf_text(out / "figures/gap-1.pdf")
    results = pd.read_csv(out / "results.csv")
    assert set(results.task) == {f"'{name}"}
    assert set(results.query("method == 'regression'").horizon) == {"2", "4"}


def test_steady_state_end_to_end(quick, cli, pdf_text, tmp_path):
    status, out, _ = cli(
        "lqg_rates", "--steady-state", "--n", 3000, "--sizes", 2, "--smallest", 1000, "--seeds", 1, "--out", tmp_path
    )
    assert status == 0
    assert all(label in out for label in ("cost by corel-e", "cost by corel-i", "recon-only by ho-kalman"))
    assert "(1 seed)" in pdf_text(tmp_path / "report.pdf")


def test_the_papers_protocol_is_listed_and_timed_without_running(quick, tmp_path):
    status, out, _ = quick(
        "dmc", "--protocol", "srl", "--obs", "state", *TINY_FLAGS, "--dry-run", "--out", tmp_path / "out"
    )
    assert status == 0
    assert "30 of 30 runs to train" in out
    assert out.count("finger-turn-hard-recon-tdmpc") == 5
    assert all(word in out for word in ("Time: about", "Disk: about"))
    assert not (tmp_path / "out").exists()
