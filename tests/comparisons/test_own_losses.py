"""Losses as a user writes them from the docs: published ones in both settings, and broken ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from toy_tasks import TINY

from comparisons import InputError, run
from deep.settings import settings_for
from deep.training import Trainer
from lqg.evaluation import score
from lqg.learners.latent_size import choose_latent_size
from lqg.learners.methods import learn
from lqg.learners.settings import LearnerSettings
from lqg.simulation import simulate
from lqg.testbeds import built_in
from objectives.table import COST, NAMED, Loss, Objective, find_objective

pytestmark = pytest.mark.integration

USERS = Path(__file__).parents[1] / "users"
PUBLISHED = [f"{USERS / name}.py:{name}" for name in ("spr", "mico", "sigreg")]
EXAMPLES = [f"{USERS / 'contrastive.py'}:objective", f"{USERS.parents[1] / 'docs/examples/distil.py'}:distil"]
AGENT = TINY | {"task": "gym:toy_tasks:Walk-v0", "seeds": 1}
DRIFT = built_in("drift", horizon=5)
DATA = simulate(DRIFT, 2000, np.random.default_rng(0))
BROKEN = {
    "returned None": "unroll.latents.mean(-1); return None",
    "reaches no parameter": "unroll.latents.detach().mean(-1)",
    "nothing trains": "loose(unroll.latents.mean(-1, keepdim=True))[..., 0]",
    "is not finite": "(-unroll.latents.square().sum(-1)).log()",
    "gradient of the loss": "(0 * unroll.latents).sum(-1).sqrt()",
    "no loss declares": "unroll.head('missing', unroll.latents).mean(-1)",
    "returned shape": "unroll.latents",
    "failed in line 5 of broken.py": "unroll.latent",
}


def last_part(name):
    return Path(name).name


def on_the_plant(objective, **settings):
    return learn("gradient", objective, [DATA], LearnerSettings(latent=3, **settings), np.random.default_rng(0))[0]


@pytest.mark.parametrize("name", [*PUBLISHED, *EXAMPLES], ids=last_part)
def test_check_passes_a_published_loss_in_both_settings(cli, name):
    status, printed, _ = cli("check", name)
    own = [line for line in printed.splitlines() if line.split()[:1] == [find_objective(name).losses[-1].name]]
    assert (status, len(own)) == (0, 2)
    assert all("encoder" in line and "yes" in line for line in own)


@pytest.mark.parametrize("name", PUBLISHED, ids=last_part)
def test_a_published_loss_learns_to_control_a_plant(name):
    assert score(DRIFT, on_the_plant(name, updates=300).controller).gap < 0.15


@pytest.mark.parametrize("name", PUBLISHED, ids=last_part)
def test_a_deep_run_with_random_draws_or_own_modules_resumes_exactly(quick, tmp_path, name):
    def weights(out, *lengths):
        for steps in lengths:
            torch.rand(steps)  # whatever the process has drawn before
            study = run("dmc", objective=name, steps=steps, out=tmp_path / out, **AGENT)
        return study.agent(name).model.state_dict()

    whole, resumed = weights("whole", 120), weights("resumed", 80, 120)
    assert all(torch.equal(whole[key], resumed[key]) for key in whole)


def test_a_random_loss_repeats_on_a_plant():
    first, second = (on_the_plant(PUBLISHED[2], updates=5).losses["normality"] for _ in range(2))
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("rate", [0, 1])
def test_own_modules_are_trained_and_their_average_follows_in_both_settings(rate):
    objective = find_objective(PUBLISHED[0], rate=rate)
    trainer = Trainer(AGENT["task"], objective, settings_for("gym:", **TINY), 80, 0)
    list(trainer.run())
    for weights in (trainer.runs[0].learner.model.state_dict(), on_the_plant(objective, updates=5).heads):
        own, average = (weights[f"heads.{name}.0.weight"] for name in ("projection", "target_projection"))
        assert np.allclose(own, average) == bool(rate)


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_loss_is_refused_by_name_before_any_run(quick, tmp_path, cause):
    body = BROKEN[cause] if "return" in BROKEN[cause] else f"return {BROKEN[cause]}"
    (tmp_path / "broken.py").write_text(
        "import torch\nfrom objectives.table import COST, Loss, Objective\nloose = torch.nn.Linear(1, 1)\n"
        f"def error(unroll):\n    {body}\nmine = Objective((*COST, Loss('odd', error)))\n"
    )
    name, out = f"{tmp_path / 'broken.py'}:mine", ["--out", tmp_path / "out"]
    for command in (
        ["check", name],
        ["lqg_rates", "--objective", name, "--n", 300, *out],
        ["dmc", "--objective", name, "--task", AGENT["task"], *out],
    ):
        status, _, errors = quick(*command)
        assert (status, "'odd'" in errors, cause in errors) == (2, True, True), errors
    assert not list(tmp_path.glob("out/jobs/*"))


def test_a_weight_that_does_not_exist_names_its_loss():
    with pytest.raises(InputError, match=r"loss 'odd'.*recon_weight"):
        Objective((*COST, Loss("odd", lambda unroll: unroll.costs, "recon_wieght")))


def test_every_built_in_objective_is_listed_with_its_parameters(cli):
    printed = cli("objectives")[1]
    assert all(name in printed and objective.description in printed for name, objective in NAMED.items())
    assert "temperature=0.2" in printed


def test_the_inverse_loss_alone_finds_a_state_that_controls():
    assert score(DRIFT, on_the_plant("inverse-only").controller).gap < 0.5


@pytest.mark.parametrize(("objective", "least", "most"), [("jepa-only(weight=1)", 0, 0.005), ("consistency", 0.02, 1)])
def test_self_prediction_alone_learns_to_ignore_the_newest_observation(objective, least, most):
    z = list(on_the_plant(objective).encoder.latents(DATA))[3]
    earlier = np.hstack([DATA.u[:, :3, 0], DATA.y[:, :3].reshape(len(z), -1)])
    assert least < (z - earlier @ np.linalg.lstsq(earlier, z)[0]).var(0).sum() / z.var(0).sum() < most


def test_the_latent_size_of_an_objective_without_cost_does_not_follow_the_cost():
    costless = replace(DATA, cost=np.random.default_rng(0).permutation(DATA.cost))
    settings = LearnerSettings(updates=60)
    by_cost, by_own = (
        [choose_latent_size(data, name, settings) for data in (DATA, costless)] for name in ("cost", "jepa-only")
    )
    assert by_cost[0] > by_cost[1]
    assert by_own[0] == by_own[1]


def test_check_names_the_line_of_a_users_dynamics_that_prevents_capture_and_stacking(cli, tmp_path):
    lines = [
        "import torch",
        "class Dynamics(torch.nn.Linear):",
        "    def forward(self, x):",
        "        return super().forward(x) / (1 + x.abs().max().item())",
        "def make(latent_size, action_size):",
        "    return Dynamics(latent_size + action_size, latent_size)",
    ]
    (tmp_path / "reading.py").write_text("\n".join(lines))
    status, printed, _ = cli("check", "--dynamics", f"{tmp_path / 'reading.py'}:make")
    assert (status, printed.count("because line 4 of reading.py reads")) == (0, 2)
    assert "Graph capture and stacking are on" in cli("check", "--dynamics", "simnorm:make_dynamics")[1]
