import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from lqg.files.plants import read_plant

pytestmark = pytest.mark.integration

DOCS = Path(__file__).parents[2] / "docs"
TANKS = DOCS / "examples/tanks.json"


def test_simulate_fit_and_evaluate_come_close_to_solve(cli, tmp_path):
    log, learned, best = tmp_path / "log.csv", tmp_path / "learned.npz", tmp_path / "best.npz"
    solved = json.loads(cli("solve", TANKS, "--horizon", 6, "--out", best, "--json")[1])
    assert json.loads(cli("evaluate", TANKS, best, "--horizon", 6, "--json")[1])["cost"] == solved["optimal_cost"]
    assert cli("simulate", TANKS, "--horizon", 6, "--n", "3e2", "--out", log)[0] == 0
    low, high = json.loads(cli("fit", log, "--latent", 2, "--out", learned, "--json")[1])["cost_interval"]
    scored = json.loads(cli("evaluate", TANKS, learned, "--horizon", 6, "--json")[1])
    assert 0 < scored["gap"] < 0.05
    assert low < scored["cost"] < high
    assert "is for 6 steps" in cli("evaluate", TANKS, learned)[2]
    assert "would replace the input" in cli("fit", learned, "--out", learned)[2]
    assert "--history would have no effect" in cli("fit", log, "--history", 2)[2]


def test_what_is_not_finite_is_null_with_a_status(cli, tmp_path):
    (tmp_path / "p.json").write_text('{"A": 2, "B": 1, "C": 1, "Q": 1, "W": 1, "V": 1}')
    found = json.loads(cli("solve", tmp_path / "p.json", "--steady-state", "--R", 1, "--json")[1])
    assert (found["zero_control_cost"], found["gap"], found["status"]) == (None, None, "zero_control_unstable")


def test_an_unsupported_controller_is_not_written(cli, tmp_path):
    rng = np.random.default_rng(0)
    np.savez(
        tmp_path / "log.npz", y=rng.normal(size=(30, 4, 1)), u=rng.normal(size=(30, 3, 1)), cost=rng.random((30, 4))
    )
    status, _, errors = cli("fit", tmp_path / "log.npz", "--out", tmp_path / "c.npz")
    assert status == 2
    assert "do not show that control helps" in errors
    assert not (tmp_path / "c.npz").exists()


def test_the_guide_takes_a_csv_log_to_a_controller_that_holds_the_setpoint(cli, tmp_path, monkeypatch):
    guide = (DOCS / "fit.md").read_text(encoding="utf-8")
    shutil.copytree(DOCS / "examples", tmp_path / "docs/examples")
    monkeypatch.chdir(tmp_path)
    command = re.search(r"^latentbench (fit docs/examples/tanks.csv.*?)\n```", guide, re.M | re.S)[1]
    assert cli(*shlex.split(command.replace("\\\n", " ")))[0] == 0

    plant, rng, x, levels = read_plant(TANKS), np.random.default_rng(1), np.zeros(2), []

    def measurements():
        for _ in range(3000):
            levels.append(x[1] + 55)
            yield x + [40, 55] + 0.05 * rng.standard_normal(2)

    def apply(u):
        x[:] = plant.A[0] @ x + plant.B[0] @ (u - 30) + [0.2, 0.1] * rng.standard_normal(2)

    exec(re.search(r"```python\n(.*?)```", guide, re.S)[1], {"measurements": measurements, "apply": apply})
    assert np.mean(levels[100:]) == pytest.approx(56, abs=0.1)
    assert np.std(levels[100:]) < 0.2  # it is 0.44 without control


@pytest.mark.parametrize(
    ("tool", "name"), [("solve", "c.npz"), *(("simulate", f"log.{s}") for s in ("npz", "mat", "csv"))]
)
def test_only_our_own_output_is_replaced_without_overwrite(cli, tmp_path, tool, name):
    command = [tool, "drift", "--out", path := tmp_path / name, *(["--n", 5] if tool == "simulate" else [])]
    path.write_text("measured")
    status, _, errors = cli(*command)
    assert (status, "--overwrite" in errors, path.read_text()) == (2, True, "measured")
    assert cli(*command, "--overwrite")[0] == 0
    assert cli(*command)[0] == 0
    path.write_text("measured again")
    assert cli(*command)[0] == 2


def test_the_tools_work_around_a_plant_files_operating_point(cli, tmp_path):
    plant, best, log = tmp_path / "p.json", tmp_path / "best.npz", tmp_path / "log.npz"
    plant.write_text(json.dumps(json.loads(TANKS.read_text()) | {"y_offset": [40, 55], "u_offset": 30, "delay": 2}))
    cli("solve", plant, "--out", best)
    cli("simulate", plant, "--n", 200, "--out", log)
    assert np.load(best)["y_offset"].tolist() == [40, 55]
    assert json.loads(cli("evaluate", plant, best, "--json")[1])["gap"] == 0
    assert [np.load(log)[name][..., -1].mean() for name in "yu"] == pytest.approx([55, 30], abs=0.2)


@pytest.mark.parametrize("suffix", ["json", "mat"])
def test_the_fitted_model_is_a_plant_for_the_other_commands_and_has_a_report(cli, tmp_path, pdf_text, suffix):
    plant, log, model, learned = (tmp_path / name for name in ("p.json", "log.csv", f"model.{suffix}", "c.npz"))
    entries = {"A": 0.9, "B": 0.5, "C": 1, "Q": 1, "R": 0.1, "W": 0.1, "V": 0.01, "delay": 2, "y_offset": 9}
    plant.write_text(json.dumps(entries | {"u_offset": 4}))
    cli("simulate", plant, "--steady-state", "--n", 1500, "--out", log)
    log.write_text(log.read_text().replace("y1", "level_#$1$", 1))
    command = ["fit", log, "--steady-state", "--outputs", "level_#$1$", "--setpoint", 9, "--Qy", 1, "--R", 0.1]
    status, printed, progress = cli(*command, "--out", learned, "--model", model, "--report", tmp_path / "fit.pdf")
    assert (status, "Dead time in steps: u1 2" in printed, "Fitting a model" in progress) == (0, True, True)
    for judge, most in ((plant, 0.1), (model, 0.01)):
        assert json.loads(cli("evaluate", judge, learned, "--steady-state", "--json")[1])["gap"] < most
    assert cli("simulate", model, "--n", 5, "--out", tmp_path / "again.npz")[0] == 0
    assert pdf_text(tmp_path / "fit.pdf").count("level_#$1$") >= 4


@pytest.mark.parametrize(("flag", "name"), [("--out", "c.npz"), ("--model", "p.json"), ("--report", "r.pdf")])
def test_fit_replaces_no_file_of_the_users(cli, tmp_path, flag, name):
    (tmp_path / name).write_text("mine")
    status, _, errors = cli("fit", DOCS / "examples/tanks.csv", flag, tmp_path / name)
    assert (status, "--overwrite" in errors, (tmp_path / name).read_text()) == (2, True, "mine")


def test_flags_say_whether_a_plant_file_is_continuous(cli, tmp_path):
    np.savez(path := tmp_path / "p.npz", A=[[0, 1], [-4, -0.4]], B=[[0], [1]], C=[[1, 0]], D=[[0]])
    command = ["solve", path, "--steady-state", "--Q", 1, "--R", 1, "--W", 0.01, "--V", 0.01, "--json"]
    status, _, errors = cli(*command)
    assert (status, "--continuous and --dt, or --discrete" in errors) == (2, True)
    assert json.loads(cli(*command, "--continuous", "--dt", 0.1)[1])["optimal_cost"] == pytest.approx(0.460, abs=5e-4)
    assert json.loads(cli(*command, "--discrete")[1])["status"] == "zero_control_unstable"


def test_a_refusal_announces_the_controller_of_an_earlier_run(cli, tmp_path):
    controller, log = tmp_path / "c.npz", tmp_path / "log.npz"
    cli("solve", "drift", "--out", controller)
    contents, (y, u) = controller.read_bytes(), np.random.default_rng(0).normal(size=(2, 1, 400, 1))
    np.savez(log, y=y, u=u[:, 1:])
    command = ["fit", log, "--steady-state", "--Qy", 1, "--R", 1, "--out", controller, "--model", tmp_path / "m.json"]
    status, printed, errors = cli(*command, "--json")
    assert (status, json.loads(printed)["stale_controller"], controller.read_bytes()) == (2, str(controller), contents)
    assert "is from an earlier run" in errors
    assert "is from an earlier run" in cli(*command, "--setpoint", 99)[2]
