"""An edit to whatever a run depends on gives new numbers, and any other edit leaves the run alone."""

import json
import os
import py_compile
import shutil
from pathlib import Path

import gymnasium
import pytest
from PIL import Image

from comparisons import load, run
from comparisons.execution import linear_job, scheduler
from objectives.table import COST, Loss, Objective

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:Graph capture is disabled")]
ROOT = Path(__file__).parents[2]
FIT = {"method": "gradient", "n": 60, "sizes": 1, "horizon": 3, "updates": 4, "seeds": 1, "out": "out"}
AGENT = {"objective": "cost", "width": 8, "encoder_width": 8, "latent": 2, "batch": 4, "plan_samples": 4, "elites": 2}
AGENT |= {"iterations": 1, "random_decisions": 20, "eval_episodes": 1, "steps": 20, "out": "out"}
TASK = "gym:my_module:Mine-v0"
LOSS = """
import importlib, json, os, runpy, sqlite3, subprocess, sys, time
from pathlib import Path
import numpy as np, torch
from objectives.table import COST, Loss, Objective
{at_import}
def error(unroll):
    return float({weight}) * unroll.latents.square().mean(-1)
mine = Objective((*COST, Loss("small", error)))
"""
ENVIRONMENT = """
import gymnasium, json, numpy as np
class MyEnv(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    def __init__(self):
        {at_construction}
    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return np.float32([{first_observation}]), {{}}
    def step(self, action):
        return np.zeros(1, np.float32), {reward}, False, False, {{}}
"""
REGISTER = "import gymnasium\ngymnasium.register('Mine-v0', entry_point='my_env:MyEnv', max_episode_steps=20)\n"
MODEL_XML = "<mujoco><worldbody><body><geom size='1' mass='{}'/></body></worldbody></mujoco>"


def fit_loss(objective="loss:mine", **keywords):
    """Return the user's loss at the first update, and the number of runs in the output directory."""
    study = run("lqg_rates", objective=objective, **FIT | keywords)
    assert study.problems == []
    return study.training.query("metric == 'loss/small'").value.iloc[0], len(list(Path("out/jobs").iterdir()))


def list_returns(study):
    return study.results.query("metric == 'return' and samples == 20").value.tolist()


@pytest.fixture
def write_env(here):
    def write_env(reward, at_construction="pass", first_observation="0"):
        here("my_env.py", ENVIRONMENT.format(**locals()))

    here("my_module.py", REGISTER)
    yield write_env
    del gymnasium.registry["Mine-v0"]


@pytest.mark.parametrize(
    ("at_import", "weight", "file", "text"),
    [
        ("from plain.weights import W", "W", "plain/weights.py", "W = {}"),
        ("import far", "far.W", "elsewhere/far.py", "W = {}"),
        ("W = json.load(open('w.json'))", "W", "w.json", "{}"),
        ("W = os.environ['MY_WEIGHT']", "W", None, None),
        ("", "os.getenv('MY_WEIGHT')", None, None),
        ("", "importlib.import_module('la' + 'te').W", "late.py", "W = {}"),
        ("", "runpy.run_path('con' + 'fig.py')['W']", "config.py", "W = {}"),
        ("", "np.loadtxt(Path(__file__).with_name('w' + '.txt'))", "w.txt", "{}"),
        ("", "max(int(name) for name in os.listdir('listed'))", "listed/{}", ""),
        ("", "subprocess.check_output(['cat', 'w'])", "w", "{}"),
        ("import importlib.util as u", "3 if u.find_spec('extra3') else 1", "extra{}.py", ""),
    ],
)
def test_an_edit_to_what_a_loss_reads_gives_new_numbers(here, monkeypatch, tmp_path, at_import, weight, file, text):
    def set_weight(value):
        if file:
            here(file.format(value), text.format(value))
        else:
            monkeypatch.setenv("MY_WEIGHT", str(value))
        monkeypatch.syspath_prepend(tmp_path / "elsewhere")

    here("loss.py", LOSS.format(at_import=at_import, weight=weight))
    set_weight(1)
    old, run_count = fit_loss()
    assert fit_loss() == (old, run_count) == (old, 1)
    set_weight(3)
    assert fit_loss() == (pytest.approx(3 * old, rel=0.3), 2)
    assert len(load("out").scores) == 1


@pytest.mark.parametrize(
    ("at_import", "weight", "file", "text"),
    [
        ("W, calls = json.load(open('w.json')), []", "W", "w.json", "{}"),
        ("calls = []", "importlib.import_module('late').W", "late.py", "W = {}"),
    ],
    ids=["a constant", "a module"],
)
def test_an_edit_that_only_later_updates_reach_is_noticed(here, at_import, weight, file, text):
    here("loss.py", LOSS.format(at_import=at_import, weight=f"{weight} if calls.append(0) or len(calls) > 20 else 1"))
    run_counts = []
    for value in (2, 2, 3):
        here(file, text.format(value))
        run_counts.append(fit_loss(updates=25, no_accelerator=True)[1])
    assert run_counts == [1, 1, 2]


def test_an_edit_to_a_package_that_the_user_has_installed_gives_new_numbers(write_file, monkeypatch, tmp_path):
    write_file("loss.py", LOSS.format(at_import="", weight="importlib.import_module('installed_weights').W"))
    write_file("site-packages/installed_weights.py", "W = 1")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    old, _ = fit_loss()
    write_file("site-packages/installed_weights.py", "W = 3")
    assert fit_loss() == (pytest.approx(3 * old, rel=0.3), 2)


def test_stale_bytecode_of_a_users_module_is_not_run(here):
    here("loss.py", LOSS.format(at_import="from weights import W", weight="W"))
    here("weights.py", "W = 1")
    py_compile.compile("weights.py")
    (old, _), stats = fit_loss(), Path("weights.py").stat()
    here("weights.py", "W = 3")
    os.utime("weights.py", ns=(stats.st_atime_ns, stats.st_mtime_ns))
    assert fit_loss() == (pytest.approx(3 * old, rel=0.3), 2)


def test_two_files_each_get_their_own_neighbour(here):
    for directory, weight in (("a", 1), ("b", 3)):
        here(f"{directory}/w.py", f"W = {weight}")
        here(f"{directory}/loss.py", LOSS.format(at_import="import w", weight="w.W"))
    training = run("lqg_rates", objective=["a/loss.py:mine", "b/loss.py:mine"], **FIT).training
    first, second = training.query("metric == 'loss/small'").groupby("config", sort=False).value.first()
    assert second == pytest.approx(3 * first, rel=0.3)


@pytest.mark.filterwarnings("ignore:.*repeat")
def test_a_loss_whose_probe_does_not_repeat_is_reused_only_if_adopted(here, caplog):
    here("loss.py", LOSS.format(at_import="", weight="np.random.default_rng().uniform(1, 9)"))
    assert [fit_loss()[1], fit_loss()[1], fit_loss(adopt=True)[1], fit_loss()[1]] == [1, 2, 2, 3]
    assert "reused or resumed only with `adopt`" in caplog.text


def test_draws_from_global_generators_and_timestamps_do_not_prevent_reuse(here):
    here("loss.py", LOSS.format(at_import="W, START = torch.rand(()), time.time_ns()", weight="W + np.random.rand()"))
    assert fit_loss() == fit_loss()


def test_a_copied_project_is_reused_until_its_own_files_change(here, tmp_path, monkeypatch):
    here("a/w.txt", "1")
    here("a/loss.py", LOSS.format(at_import="", weight="Path(__file__).with_name('w.txt').read_text()"))
    monkeypatch.chdir("a")
    old, _ = fit_loss()
    monkeypatch.chdir(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    assert fit_loss() == (old, 1)
    here("b/w.txt", "3")
    assert fit_loss()[0] == pytest.approx(3 * old, rel=0.3)


def test_seeds_with_different_probes_are_pooled_neither_in_one_directory_nor_across_two(here, monkeypatch):
    here("loss.py", LOSS.format(at_import="", weight="os.environ['MY_WEIGHT']"))
    for seed, (out, weight) in enumerate([("out", 1), ("other", 2), ("same", 1)]):
        monkeypatch.setenv("MY_WEIGHT", str(weight))
        run("lqg_rates", objective="loss:mine", **FIT | {"first_seed": seed, "out": out})
    assert load("out", "other", "same").scores.seeds.tolist() == [2, 1]
    shutil.copytree("other/jobs", "out/jobs", dirs_exist_ok=True)
    assert set(load("out").results.query("method == 'gradient'").status) == {"failed"}


def test_a_changed_objective_outdates_its_runs_on_other_plants(here, monkeypatch):
    here("loss.py", LOSS.format(at_import="", weight="os.environ['MY_WEIGHT']"))
    for plant, weight, expected in (
        ("drift", 1, ["drift"]),
        ("steady", 1, ["drift", "steady"]),
        ("drift", 2, ["drift"]),
    ):
        monkeypatch.setenv("MY_WEIGHT", str(weight))
        assert run("lqg_rates", objective="loss:mine", plant=plant, **FIT).scores.task.tolist() == expected


@pytest.mark.parametrize(
    ("weight", "file", "text"),
    [("importlib.import_module('helper').W", "helper.py", "W = {}"), ("open('w').read()", "w", "{}")],
    ids=["a module imported in the loss", "a file read by the loss"],
)
def test_an_edit_between_two_seeds_of_one_command_pools_nothing(here, monkeypatch, weight, file, text):
    def edit_after_first_stack(stacks, *arguments):
        outcomes = run_stacks(stacks[:1], *arguments)
        here(file, text.format(50))
        return outcomes | run_stacks(stacks[1:], *arguments)

    here("loss.py", LOSS.format(at_import="", weight=weight))
    here(file, text.format(1))
    run_stacks, keywords = scheduler.run_stacks, FIT | {"objective": "loss:mine", "seeds": 4, "stack_size": 1}
    with monkeypatch.context() as patch:
        patch.setattr(scheduler, "run_stacks", edit_after_first_stack)
        study = run("lqg_rates", **keywords)
    assert (study.scores.seeds.tolist(), len(study.problems)) == ([1], 3)
    assert "changed after the command started" in study.problems[0]
    old = study.training.query("metric == 'loss/small'").value.iloc[0]
    again = run("lqg_rates", **keywords)
    assert again.scores.seeds.tolist() == [4]
    assert again.training.query("metric == 'loss/small'").groupby("seed").value.first().min() > 10 * old


@pytest.mark.parametrize(("file", "is_valid"), [("w", False), ("loss.py", True)])
def test_an_edit_during_a_run_fails_it_only_if_the_run_could_see_it(here, monkeypatch, file, is_valid):
    def edit_and_learn(*arguments):
        here(file, "3" if file == "w" else LOSS.format(at_import="", weight="3"))
        return learn_stack(*arguments)

    here("w", "1")
    here("loss.py", LOSS.format(at_import="", weight="open('w').read()"))
    learn_stack = linear_job.learn_stack
    with monkeypatch.context() as patch:
        patch.setattr(linear_job, "learn_stack", edit_and_learn)
        study = run("lqg_rates", objective="loss:mine", **FIT)
    assert [problem.endswith("changed during the run. Run the command again.") for problem in study.problems] == (
        [] if is_valid else [True]
    )
    here("w", "1")
    here("loss.py", LOSS.format(at_import="", weight="open('w').read()"))
    assert fit_loss()[1] == (1 if is_valid else 2)


def test_two_commands_with_different_variables_share_a_directory_and_report_their_own_results(start, tmp_path):
    (tmp_path / "loss.py").write_text(LOSS.format(at_import="", weight="os.environ['MY_WEIGHT']"))
    script = f"""
import os, time
from pathlib import Path
from comparisons import run
from comparisons.execution import scheduler
def wait_for_both(*arguments, run_stacks=scheduler.run_stacks):
    Path("registered-" + os.environ["MY_WEIGHT"]).touch()
    deadline = time.monotonic() + 200
    while len(list(Path().glob("registered-*"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    return run_stacks(*arguments)
scheduler.run_stacks = wait_for_both
study = run("lqg_rates", objective="loss:mine", **{FIT})
print(*study.training.query("metric == 'loss/small'").groupby("config").value.first(), *study.problems)
"""
    processes = [start("-c", script, cwd=tmp_path, MY_WEIGHT=weight) for weight in ("1", "3")]
    first, second = (float(process.communicate()[0]) for process in processes)
    assert second == pytest.approx(3 * first, rel=0.3)


def test_comments_docstrings_logs_and_other_files_leave_a_users_run_alone(here):
    code = LOSS.format(at_import="", weight="open('my.log', 'a').write('x')")
    here("loss.py", code)
    old = fit_loss()
    here("loss.py", '"""Mine."""\n' + code.replace("def error(unroll):", "def error(unroll):  # why\n    'What.'\n"))
    here("unrelated.py", "x = 1")
    assert fit_loss() == old


def test_an_objective_in_a_package_may_import_its_neighbours(here):
    here("pack/__init__.py", "")
    here("pack/x.py", "W = 1")
    here("pack/loss.py", LOSS.format(at_import="from . import x", weight="x.W"))
    assert fit_loss("pack.loss:mine")[0] == fit_loss("pack/loss.py:mine", out="other")[0] > 0


@pytest.mark.parametrize(
    ("reward", "at_construction", "file", "text"),
    [
        ("{}", "pass", "unused", ""),
        ("int(open('r' + '.txt').read())", "pass", "r.txt", "{}"),
        ("self.bonus if self.seed > 10**6 else 0", "self.bonus = json.load(open('r.json'))", "r.json", "{}"),
        (
            "float(self.model.body_mass[1])",
            "import mujoco; self.model = mujoco.MjModel.from_xml_path('model' + '.xml')",
            "model.xml",
            MODEL_XML,
        ),
    ],
    ids=["its code", "a data file", "a bonus that the probe does not reach", "a MuJoCo model"],
)
def test_after_an_environment_changes_every_seed_runs_again(here, write_env, reward, at_construction, file, text):
    for value, seeds, run_count in ((1, 1, 1), (1, 1, 1), (100, 2, 3)):
        write_env(reward.format(value), at_construction, first_observation="np.random.rand()")
        here(file, text.format(value))
        assert list_returns(run("dmc", task=TASK, seeds=seeds, **AGENT)) == [20 * value] * seeds
        assert len(list(Path("out/jobs").iterdir())) == run_count


def test_objectives_are_not_ranked_across_two_versions_of_an_environment(here, write_env):
    write_env("int(open('r.txt').read())")
    for value, objective in ((1, "cost"), (100, "recon")):
        here("r.txt", str(value))
        study = run("dmc", task=TASK, seeds=1, **AGENT | {"objective": objective})
        if value == 1:
            shutil.copytree("out", "first")
    assert list_returns(study) == [2000]
    assert load("first", "out").scores.task.nunique() == 2


def test_an_object_is_identified_by_what_it_computes(here):
    def define_objective(weight, prose=""):
        names = {"__name__": "__main__"}
        exec(f"W = {weight}\n{prose}\ndef error(u):\n    {prose}\n    return W * u.latents.square().mean(-1)", names)
        return Objective((*COST, Loss("small", names["error"])))

    old, _ = fit_loss(define_objective(1))
    assert fit_loss(define_objective(1, "'A docstring.'")) == (old, 1)
    assert fit_loss(define_objective(3)) == (pytest.approx(3 * old, rel=0.3), 2)
    assert fit_loss(define_objective(1)) == (old, 2)


def test_two_plants_of_one_name_are_never_ranked_against_each_other(here):
    for directory, weight in (("v1", 1), ("v2", 50)):
        plant = dict.fromkeys(["A", "B", "C", "R", "W", "V", "S0"], 1) | {"Q": weight}
        here(f"{directory}/tanks.json", json.dumps(plant))
        for out in ("out", directory):
            run("lqg_rates", plant=f"{directory}/tanks.json", method="regression", n=99, horizon=3, seeds=1, out=out)
    for study in (load("out"), load("v1", "v2")):
        assert study.scores.task.tolist() == ["tanks (v1)", "tanks (v2)"]
        assert len({metadata.problem for metadata in study.reported.metadata.values()}) == 2


def test_adopting_one_objective_keeps_the_others_in_the_report(here):
    both = ["loss:mine", "other:mine"]
    for weight, requested, adopt in (("1", both, False), ("2 - 1", both[:1], True), ("2 - 1", both, False)):
        for name in ("loss", "other"):
            here(f"{name}.py", LOSS.format(at_import="", weight=weight))
        assert run("lqg_rates", objective=requested, adopt=adopt, **FIT).scores.objective.tolist() == both
        assert len(list(Path("out/jobs").iterdir())) == 2


NEW_OBJECTIVE = """
def calm(weight=0.5):
    return Objective((*COST, Loss("calm", lambda u: u.latents.abs().mean(-1), weight)))
NAMED = {
    "calm": from_function(calm, "calm"),
"""


def test_an_edit_to_a_clone_outdates_only_the_runs_that_it_can_change(python, tmp_path):
    for package in ("objectives", "lqg", "deep", "reports", "comparisons"):
        shutil.copytree(ROOT / package, tmp_path / package)
    script = f"from comparisons import run; run('lqg_rates', objective=['cost', 'recon'], workers=1, **{FIT})"

    def list_reruns(*edits):
        for file, old, new in edits:
            text = (tmp_path / file).read_text()
            assert old in text
            (tmp_path / file).write_text(text.replace(old, new, 1))
        process = python("-c", script, cwd=tmp_path, PYTHONPATH="")
        assert process.returncode == 0, process.stderr
        return {name for name in ("cost", "recon") if f"] drift-{name}-" in process.stderr}

    assert list_reruns() == {"cost", "recon"}
    assert {"recon"} == list_reruns(
        ("objectives/unroll.py", '"""', '"""More words. '),
        ("objectives/unroll.py", "\nclass Unroll", "\n# A comment.\nclass Unroll"),
        ("objectives/table.py", "NAMED = {\n", NEW_OBJECTIVE),
        ("deep/settings.py", "FRAME_STACK = 3", "FRAME_STACK = 4"),
        ("comparisons/cli/report.py", "\ndef main(", "\nprint(1)\ndef main("),
        ("objectives/losses.py", "difference(predicted, target).square()", "(predicted - target).abs()"),
    )
    assert list_reruns(("lqg/simulation.py", "\ndef simulate(", "\nUNUSED = 1\ndef simulate(")) == {"cost", "recon"}


def test_a_run_with_a_background_is_outdated_when_one_of_its_files_changes(here):
    Path("clips").mkdir()
    keywords = AGENT | {"task": "gym:toy_tasks:Walk-v0", "obs": "pixels", "image_size": 40, "background": "clips"}
    del keywords["encoder_width"]
    configs = []
    for levels in ([10, 20], [10, 30]):
        for index, level in enumerate(levels):
            Image.new("L", (8, 8), level).save(f"clips/{index}.png")
        study = run("dmc", seeds=1, no_accelerator=True, channels=2, **keywords)
        configs += study.scores.config.tolist()
    assert len(configs) == len(set(configs)) == 2
