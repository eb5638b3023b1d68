"""The scorecard tunes one factor on each objective's weight, and poses its challenges on a user's own task."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_tasks import TINY

from comparisons import InputError, load, run, scorecard
from comparisons.challenges.custom_tasks import CustomEnv, CustomPlant
from comparisons.challenges.planning import ChallengeSetup
from comparisons.challenges.suite import CHALLENGES
from comparisons.options import parse_keywords
from comparisons.store.result_set import ResultSet
from comparisons.tasks import EnvTask
from comparisons.tuning import choose_factor, find_extension
from lqg.learners.probe import try_on_plant
from lqg.testbeds import built_in
from objectives.settings import LossSettings
from objectives.table import CONSISTENCY, COST, RECONSTRUCTION, Loss, Objective
from reports.blocks import format_number
from reports.layouts.scorecard.cells import build_cells
from reports.layouts.scorecard.sentences import describe_relative_scales
from reports.scores import build_score_table

LOUD = Objective((*COST, CONSISTENCY, replace(RECONSTRUCTION, weight=1.0)))
"""`recon` at four times its weight."""


class Slope(gymnasium.Env):
    """Ten steps, each of which pays 2 plus 3 times the action."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (7,)), gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(7, np.float32), {}

    def step(self, action):
        self.step_count += 1
        return np.zeros(7, np.float32), 2 + 3 * float(action[0]), False, self.step_count == 10, {}


@pytest.fixture
def limit_challenges(monkeypatch):
    """Omits the reference results, and returns a function that cuts the suite down to some challenges."""
    monkeypatch.setattr("comparisons.references.scorecard.load_references", lambda: ResultSet({}, {}))
    return lambda *names: monkeypatch.setattr("comparisons.challenges.cards.CHALLENGES", names)


def plan(**keywords):
    options = parse_keywords(scorecard.Options, keywords)
    return list(scorecard.plan_runs(options, options.list_combinations()))


@pytest.mark.parametrize(
    ("means", "best", "extension"),
    [
        ([0.5, 0.9, 0.7], 1, None),
        ([0.9, 0.8, 0.7], 0.25, 0.0625),
        ([0.5, 0.6, 0.7], 4, 16),
        ([0.9, 0.9, 0.1], 1, None),
        ([0.0, 0.0, 0.0], 1, None),
    ],
)
def test_the_best_mean_is_chosen_and_a_best_end_extends_the_grid(means, best, extension):
    scores = {factor: [mean, mean] for factor, mean in zip((0.25, 1, 4), means, strict=True)}
    assert (choose_factor(scores), find_extension(scores)) == (best, extension)


@given(
    st.dictionaries(st.sampled_from([1 / 64, 1 / 16, 1 / 4, 1, 4]), st.lists(st.floats(0, 1), min_size=1), min_size=1)
)
def test_no_factor_beats_the_chosen_one(scores):
    assert np.mean(scores[choose_factor(scores)]) == pytest.approx(max(map(np.mean, scores.values())))


def test_tuning_takes_all_challenges_and_other_seeds_whichever_are_scored():
    specs = plan(objective="recon", challenge="tv")
    (scored,) = (spec for spec in specs if not spec.configuration.is_tuning_run)
    assert (scored.configuration.tuning, scored.seeds) == ("tuned", range(10))
    grid = {(spec.configuration.settings["challenge"], spec.agent.weight_factor, spec.seeds) for spec in specs[1:]}
    assert grid == {(name, 4.0**power, range(10**6, 10**6 + 2)) for name in CHALLENGES for power in range(-3, 2)}


@pytest.mark.parametrize(
    ("keywords", "factors"),
    [
        ({"objective": "recon", "no_tune": True}, [1]),
        ({"objective": "recon", "weight_factor": 0.5}, [0.5]),
        ({"objective": "contrastive", "sweep": {"objective.weight": [1, 2]}}, [1, 1]),
        ({"objective": ["cost", "recon-only", "untrained"]}, [1, 1, 1]),
    ],
)
def test_nothing_is_tuned_where_the_user_chose_the_weights_or_there_are_none(keywords, factors):
    specs = plan(challenge="tv", **keywords)
    assert [spec.agent.weight_factor for spec in specs] == factors
    assert not any(spec.configuration.tuning == "tuned" or spec.configuration.departures for spec in specs)


@pytest.mark.parametrize(("no_tune", "trained"), [(False, {"recon", "consistency"}), (True, {"recon"})])
def test_a_tuned_objective_never_meets_an_untuned_baseline(no_tune, trained):
    specs = plan(objective="recon", setting="bridge", challenge="plain", no_tune=no_tune)
    assert {spec.configuration.objective for spec in specs} == trained


def test_a_copy_at_four_times_the_weight_is_tuned_to_the_same_weight(here, limit_challenges, monkeypatch):
    limit_challenges("toy")
    monkeypatch.setitem(CHALLENGES, "toy", replace(CHALLENGES["toy"], lqg={"n": 300, "updates": 100}))
    monkeypatch.setattr("comparisons.challenges.planning.TUNING_FACTORS", {"lqg": (1 / 64, 1 / 16, 1)})
    keywords = {"objective": {"loud": LOUD, "recon": "recon"}, "baseline": "recon", "seeds": 1}
    study = run("scorecard", **keywords)
    trials = study.results.query("metric == 'tuning_score'")
    means = trials.groupby(["objective", "weight_factor"]).value.mean()
    assert means["loud", 1 / 64] == means["recon", 1 / 16] > 0.8 > 0.2 > means["recon", 1]
    assert study.scores.set_index("objective").weight_factor.to_dict() == {
        name: means[name].idxmax() for name in ("loud", "recon")
    }
    assert study.scores.estimate.min() > 0.8
    assert set(study.results.query("seed >= 1e6").metric) == {"tuning_gap", "tuning_score"}
    assert "\n0 of " in str(run("scorecard", dry_run=True, **keywords))

    untuned = run("scorecard", no_tune=True, **keywords | {"objective": {"loud": LOUD}, "baseline": "loud"}).scores
    assert untuned.set_index("objective").tuning.to_dict() == {
        "loud": "tuned",
        "recon": "tuned",
        "loud ×1": "not tuned",
    }


def test_a_weight_that_diverges_scores_zero_and_a_crash_chooses_none(here, limit_challenges):
    def fail_when_heavy(unroll):
        if unroll.settings.weight_factor > 1 and unroll.settings.updates == 3:
            return unroll.latents.sum(-1) * np.nan if unroll.settings.batch == 32 else 1 / 0
        return unroll.latents.square().mean(-1)

    limit_challenges("plain")
    keywords = {"objective": {"mine": Objective((*COST, Loss("own", fail_when_heavy)))}, "baseline": "mine"}
    keywords |= {"updates": 3, "n": 100, "seeds": 1, "no_accelerator": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("comparisons.execution.inspection.check_objective", lambda *_: None)
        patch.setattr("comparisons.execution.probes._probe_objective", lambda *_: ({}, {}))
        diverged, crashed = run("scorecard", **keywords), run("scorecard", batch=16, out="crashed", **keywords)
    assert diverged.results.query("metric == 'tuning_score' and weight_factor == 4").value.tolist() == [0, 0]
    assert (diverged.problems, len(diverged.scores)) == ([], 1)
    assert (len(crashed.scores), crashed.problems[-1][:20]) == (0, "No weight was chosen")


def test_a_plants_challenges_follow_its_units_and_its_size():
    plant = built_in("oscillator")
    rescaled = CustomPlant("mine", replace(plant, C=100 * plant.C, V=1e4 * plant.V, Q=plant.Q / 10, R=plant.R / 10))
    assert rescaled.adapt_values("tv", "lqg", {})["distractor_loudness"] == 500
    assert rescaled.adapt_values("noisy-cost", "lqg", {})["cost_noise"] == 2.5
    values = CustomPlant("large", "four-blocks").adapt_values("scarce", "lqg", {})
    assert (values["latent"], values["n"]) == (8, 2 * (1 + 8 * 9 // 2 + 1))


def test_a_users_plant_is_scored_on_a_card_of_its_own_with_its_own_theory(here, caplog):
    caplog.set_level("INFO")
    specs = plan(objective="cost", baseline="cost", plant="drift")
    assert {spec.configuration.settings["challenge"] for spec in specs} == set(CHALLENGES) - {"goal", "hidden"}
    assert "Skipping the challenge goal" in caplog.text
    study = run("scorecard", objective="recon-only", baseline="cost", plant="drift", challenge="toy", seeds=1)
    own = study.scores.query("not stored").set_index("objective")
    assert own.changes.to_dict() == {"recon-only": "drift", "cost": "drift"}
    assert (own.estimate > 0.8).to_dict() == own.predicted_to_pass.to_dict() == {"recon-only": False, "cost": True}
    assert len(study.scores.query("stored and setting == 'lqg' and objective == 'cost'")) == 10


@pytest.mark.integration
def test_several_plants_are_averaged_in_a_further_card(here):
    keywords = {"objective": "cost", "baseline": "cost", "challenge": "plain", "seeds": 2, "updates": 5, "n": 100}
    study = run("scorecard", plant=["drift", "oscillator"], **keywords)
    pooled, *parts = study.scores.query("not stored").sort_values("changes", key=lambda x: -x.str.len()).itertuples()
    assert pooled.changes.startswith("mean of drift and oscillator, ")
    assert pooled.estimate == pytest.approx((parts[0].estimate + parts[1].estimate) / 2)


def test_the_trials_gradient_norms_follow_the_weight_factor():
    default, scaled = (try_on_plant(LOUD, LossSettings(weight_factor=factor)) for factor in (1, 0.25))
    ratios = {new.loss: new.gradient / old.gradient for old, new in zip(default, scaled, strict=True)}
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1) | {"reconstruction": 0.25})


def test_flags_complete_a_plant_file_and_name_its_card(write_file):
    write_file("lag.json", '{"A": 0.5, "B": 1, "C": 1, "R": 1, "W": 1, "V": 1, "S0": 1}')
    (spec,) = plan(objective="cost", baseline="cost", plant="lag.json", challenge="plain", Q=2, horizon=4)
    assert (spec.task.plant.Q[0, 0, 0], spec.agent.latent, spec.configuration.card) == (
        2,
        1,
        "lqg (lag, horizon=4, Q=2)",
    )


def test_a_tasks_challenges_follow_its_rewards_and_its_size():
    task = CustomEnv(EnvTask.resolve("slope", Slope, False))
    assert task.adapt_values("tv")["latent"] == 10
    assert task.adapt_values("noisy-cost")["reward_noise"] == pytest.approx(3 * 5 / 8, abs=0.06)
    _, worst, best = ChallengeSetup("dmc", "plain", {}, task).score_scale
    assert (20 <= worst < 24, best) == (True, None)
    with pytest.raises(InputError, match="velocities"):
        task.adapt_values("hidden")


def test_on_a_users_task_the_baselines_return_in_plain_scores_one(here, limit_challenges):
    limit_challenges("plain", "static")
    keywords = TINY | {"steps": 150, "eval_every": 150, "seeds": 1, "task": {"slope": Slope}, "challenge": "static"}
    run("scorecard", objective="cost", baseline="cost", agent={"half": lambda *_: lambda _: [0.4]}, **keywords)
    study = load("runs/scorecard")
    returns = study.results.query("metric == 'return'").set_index(["objective", "challenge"]).value
    worst = next(iter(study.result_set.configurations.values())).score_scale[1]
    scores = study.scores.set_index(["objective", "challenge"]).estimate
    assert scores["cost", "plain"] == 1
    assert scores["half", "static"] == pytest.approx((32 - worst) / (returns["cost", "plain"] - worst))
    cells = build_cells(study.reported, build_score_table(study.reported))
    assert format_number(returns["cost", "plain"]) in describe_relative_scales(cells, "cost")[0].text
    unscaled = load("runs/scorecard", baseline="recon")
    assert unscaled.scores.empty
