"""`scorecard --agent`: a user's own agent on the challenges."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from toy_tasks import TINY

from comparisons import InputError, run
from comparisons.challenges.environment import resolve_challenge
from comparisons.execution import external_probe
from comparisons.execution.external_job import BudgetedEnv, BudgetError
from comparisons.run_spec import ExternalAgent
from comparisons.store.result_set import ResultSet
from objectives.support.loading import isolate_user_imports

SAC_EXAMPLE = Path(__file__).parents[2] / "docs/examples/sac.py"
ONE_RUN = {"challenge": "plain", "seeds": 1}
CONSTANT_AGENT = """
import numpy as np

def train_agent(env, step_count, seed):
    action = np.loadtxt("action.txt", ndmin=1)
    return lambda observation: action
"""


@pytest.fixture(autouse=True)
def skip_revision_checks(monkeypatch):
    monkeypatch.setattr("comparisons.references.checks.is_source_recorded", lambda: True)


@pytest.fixture
def no_references(monkeypatch):
    """The baseline counts as stored, and no reference results are loaded."""
    monkeypatch.setattr("comparisons.references.scorecard.has_reference", lambda *_: True)
    monkeypatch.setattr("comparisons.references.scorecard.load_references", lambda: ResultSet({}, {}))


def train_zero_agent(env, step_count, seed):
    return lambda observation: np.zeros(env.action_space.shape)


def get_values(study, metric):
    return study.results.query(f"method == 'external' and metric == '{metric}'").value.tolist()


def test_a_zero_agent_scores_zero_beside_the_references_and_has_no_transfer_cell(here):
    study = run("scorecard", agent={"zero": train_zero_agent}, challenge=["plain", "transfer"], seeds=1)
    own = study.scores.query("not stored")
    assert own[["setting", "challenge", "objective", "estimate"]].values.tolist() == [["dmc", "plain", "zero", 0]]
    assert own.predicted_to_pass.isna().all()
    assert "consistency (stored)" in study.summary()


def test_the_built_in_agents_policy_is_evaluated_on_its_own_episodes(here, no_references, monkeypatch):
    # Without its random sampling, the planner's action depends on the observation alone.
    monkeypatch.setattr("deep.tdmpc.planner.Planner.choose_actions", lambda *a, **_: np.tanh(a[3][..., -3:]))
    small = TINY | {"eval_every": 100, "random_decisions": 95, "steps": 100, "batch": 4}
    keywords = ONE_RUN | small | {"setting": "bridge", "challenge": "toy", "objective": "consistency", "no_tune": True}
    run("scorecard", **keywords)
    job = next(Path("runs/scorecard/jobs").iterdir()).absolute()

    def load_trained_agent(env, step_count, seed):
        from comparisons.checkpoint import load_agent

        return load_agent(job)

    results = run("scorecard", agent=load_trained_agent, **keywords).results
    gaps = results.query("metric == 'gap'").set_index("method").value
    assert gaps["external"] == pytest.approx(gaps["tdmpc"], rel=1e-5)


def test_an_edited_agent_is_neither_reused_nor_pooled(here, no_references):
    here("mine.py", CONSTANT_AGENT)
    here("action.txt", "0.0")
    keywords = ONE_RUN | {"agent": "mine.py:train_agent"}
    first = run("scorecard", **keywords | {"challenge": ["plain", "scarce"]})
    assert get_values(run("scorecard", **keywords), "seconds") == get_values(first, "seconds")
    here("action.txt", "0.5")
    edited = run("scorecard", **keywords)
    assert edited.scores.challenge.tolist() == ["plain"]
    assert get_values(edited, "return")[0] > 10 * get_values(first, "return")[0]
    assert all("file:mine.py" in run.record.fingerprint for run in edited.result_set.drop_outdated().runs.values())


def test_the_budget_is_enforced_and_the_seed_decides_the_episodes():
    task, settings, _ = resolve_challenge("plain", "dmc")
    env, same, other = (BudgetedEnv(task, settings, 24, seed) for seed in (1, 1, 2))
    observation = env.reset()[0]
    assert [np.array_equal(observation, copy.reset()[0]) for copy in (same, other)] == [True, False]
    for _ in range(3):
        env.unwrapped.step([0])
    with pytest.raises(BudgetError, match="step_count = 3"):
        env.step([0])
    with pytest.raises(BudgetError, match="copy"):
        deepcopy(same)


def test_a_nan_action_counts_as_a_divergence(here, no_references):
    study = run("scorecard", agent=lambda *_: lambda observation: [np.nan], **ONE_RUN)
    assert study.scores[["estimate", "diverged"]].values.tolist() == [[0, 1]]
    assert "is NaN" in study.problems[0]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"agent": lambda env, step_count, seed: None}, "returned None, which is no policy"),
        ({"agent": lambda *_: lambda observation: [2]}, "outside the bounds"),
        ({"agent": lambda env: None}, r"train_agent\(env, step_count, seed\)"),
        ({"agent": "missing.py:train_agent"}, "there is no file"),
        ({"agent": train_zero_agent, "setting": "lqg"}, "no environment"),
        ({"agent": train_zero_agent, "challenge": "transfer"}, "freezes the encoder"),
    ],
)
def test_a_broken_agent_is_refused_before_any_run(here, no_references, keywords, cause):
    with pytest.raises(InputError, match=cause):
        run("scorecard", **ONE_RUN | keywords)
    assert not Path("runs").exists()


@pytest.mark.integration
def test_the_sac_example_trains_within_the_budget_and_its_library_is_recorded():
    with isolate_user_imports():
        agent = ExternalAgent("sac", f"{SAC_EXAMPLE}:train_agent")
        (training, evaluation), constants = external_probe.probe_training(agent, *resolve_challenge("toy", "dmc")[:2])
        assert external_probe.list_imported_libraries() == ["stable_baselines3"]
    assert (training.shape, evaluation.shape) == ((128, 5), (10, 5))
    assert constants["policy 2.learning_rate"] == "0.0003"
