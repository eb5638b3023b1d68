import gymnasium
import numpy as np
import pytest
import torch
from tiny_runs import (
    FIXED_WALK,
    WALK,
    add_random_episode,
    create_trainer,
    flatten_weights,
    list_episodes,
    make_update,
    summarise_events,
)
from toy_tasks import Walk

from deep.agent import Agent
from deep.diagnostics import collect_diagnostic_inputs
from deep.settings import check_run, settings_for
from deep.tdmpc.encoders import StateEncoder
from deep.tdmpc.planner import Planner
from deep.training import Evaluation
from objectives.support.errors import InputError
from objectives.table import NAMED
from objectives.verdicts import run_diagnostics

pytestmark = [
    pytest.mark.integration,
    pytest.mark.filterwarnings("error::objectives.support.graph_capture.GraphCaptureWarning"),
]


def train_agent(*arguments, **overrides):
    trainer = create_trainer(*arguments, **overrides)
    return trainer, list(trainer.run())


def have_same_weights(first, second):
    pairs = zip(first.agent.model.state_dict().values(), second.agent.model.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize(("task", "min_return"), [("Ledge-v0", 40), ("Goal-v0", -7)])
def test_the_agent_learns_to_stay_alive_and_to_finish(task, min_return):
    trainer, events = train_agent(
        f"gym:toy_tasks:{task}", 600, "consistency", random_decisions=300, eval_every=600, eval_episodes=5
    )
    before, after = (event for event in events if isinstance(event, Evaluation))
    assert before.mean_return < min_return - 10 < min_return <= after.mean_return
    verdicts = {
        item.diagnostic: item.verdict
        for item in run_diagnostics(collect_diagnostic_inputs(trainer, 0, after.rollouts, None)).verdicts
    }
    assert (verdicts["collapse"], verdicts["action predictability"]) == ("pass", "pass")


def test_self_prediction_without_the_stop_gradient_is_flagged_as_collapsed():
    trainer, events = train_agent(
        "gym:toy_tasks:Remembering-v0",
        300,
        "consistency-only",
        stop_gradient=False,
        latent_norm=False,
        random_decisions=300,
        eval_every=300,
        learning_rate=0.01,
    )
    assert (
        "variance has vanished"
        in run_diagnostics(collect_diagnostic_inputs(trainer, 0, events[-1].rollouts, None)).verdicts[0].advice
    )


def test_rewards_have_no_influence_on_pretraining():
    def pretrain(reward):
        trainer = create_trainer(lambda: Walk(reward=reward), 120, pretrain_steps=50, episode_limit=20)
        for event in trainer.run():
            if trainer.update_count == 50:
                assert set(event.values) == {"loss/consistency", "loss/reconstruction", "gradient_norm"}
                return trainer

    first, second = pretrain(None), pretrain(1000.0)
    assert first.counts.steps == 50
    assert have_same_weights(first, second)
    assert not have_same_weights(first, create_trainer(Walk, 120))
    list(first.run()), list(second.run())
    assert not have_same_weights(first, second)
    assert first.runs[0].replay.row_count == 3 * 21  # the reward-free episodes have left replay


def test_training_episodes_explore_with_the_trained_weights_and_evaluations_play_their_average(monkeypatch):
    trainer, modes, choose_actions = create_trainer(WALK, 80, eval_every=20), set(), Planner.choose_actions
    state = trainer.runs[0].learner

    def check_weights(planner, models, *arguments, explore=False, **options):
        assert torch.equal(flatten_weights(models[0]), flatten_weights(state.model if explore else state.average))
        modes.add(explore)
        return choose_actions(planner, models, *arguments, explore=explore, **options)

    monkeypatch.setattr(Planner, "choose_actions", check_weights)
    list(trainer.run())
    assert modes == {False, True}
    assert not torch.equal(flatten_weights(state.model), flatten_weights(state.average))


@pytest.mark.parametrize(("update_count", "retained"), [(0, 0), (90, 0.9**5), (10_000, 0.995**5)])
def test_the_average_follows_quickly_at_first_and_then_at_its_rate(update_count, retained):
    trainer = train_agent(WALK, 40, average_rate=0.005)[0]
    model, before = trainer.runs[0].learner.model, flatten_weights(trainer.agent.model)
    trainer.learner.update_count = update_count
    make_update(trainer)
    assert (before - flatten_weights(model)).abs().max() > 1e-3
    expected = retained * before + (1 - retained) * flatten_weights(model)
    torch.testing.assert_close(flatten_weights(trainer.agent.model), expected)
    assert torch.equal(trainer.agent.model.encoder.centre, model.encoder.centre)
    assert trainer.agent.model.reward_scale == model.reward_scale != 1


def test_evaluating_changes_nothing_that_is_learned():
    assert have_same_weights(train_agent(WALK, 80)[0], train_agent(WALK, 80, eval_every=30, eval_episodes=1)[0])


def test_a_run_resumes_exactly_after_any_step_and_past_its_first_budget():
    overrides = {"pretrain_steps": 15, "random_decisions": 10, "eval_every": 25, "replay_capacity": 45}
    whole, short = (create_trainer("gym:toy_tasks:Ledge-v0", steps, **overrides) for steps in (70, 45))
    expected, events, checkpoints = summarise_events(whole.run()), [], []
    while not short.is_finished:
        events = events + short.advance()
        checkpoints.append((short.state_dict(), events))
    for state, events in (checkpoints[index] for index in (0, 1, 2, 5, -1)):
        resumed = create_trainer("gym:toy_tasks:Ledge-v0", 70, **overrides)
        resumed.load_state_dicts([state], [list_episodes(events)])
        assert summarise_events([*events, *resumed.run()]) == expected
        assert have_same_weights(resumed, whole)


def test_a_run_that_ends_inside_its_random_phase_is_refused():
    with pytest.raises(InputError, match="before the random phase"):
        create_trainer(WALK, 39)


def test_a_random_phase_of_whole_episodes_must_fit_in_the_run():
    with pytest.raises(InputError, match="at 2,000 environment steps"):
        check_run(NAMED["cost"], settings_for("cheetah-run", random_decisions=251), 1999, episode=1000)


def test_step_sizes_fall_as_one_over_the_updates():
    trainer = create_trainer(WALK, 40, decay_updates=13, learning_rate=0.004)
    model, trainer.learner.update_count = trainer.runs[0].learner.model, 39
    before = flatten_weights(model.dynamics)
    add_random_episode(trainer)
    make_update(trainer)
    # Adam's first step is its step size.
    assert (flatten_weights(model.dynamics) - before).abs().max() == pytest.approx(0.001, rel=1e-3)


def test_the_encoder_reads_states_in_units_of_their_spread_magnified_tenfold_at_most():
    encoder = StateEncoder(torch.nn.Linear(2, 3), 2, compress_beyond=0)
    expected = encoder(torch.tensor([1.0, 5.0]))
    encoder.standardise(torch.tensor([[10.0, 1.0], [30.0, 1.0], [50.0, 1.0]]))
    torch.testing.assert_close(encoder(torch.tensor([50.0, 1.5])), expected)


@pytest.mark.parametrize(
    ("overrides", "step_count", "fitted_episodes"),
    [
        ({}, 100, slice(5)),
        ({"running_statistics": False}, 100, slice(2)),
        ({"transfer_at": 60}, 120, slice(3)),
        ({"pretrain_steps": 60}, 120, slice(3)),
        ({"pretrain_steps": 60}, 140, slice(3, 7)),
    ],
)
def test_input_statistics_follow_replay_unless_the_encoder_is_frozen_or_replay_has_shrunk(
    overrides, step_count, fitted_episodes
):
    distractors = {"distractors": 1, "distractor_kind": "controlled"}
    trainer, events = train_agent(FIXED_WALK, step_count, episode_limit=20, **distractors | overrides)
    observations = np.concatenate([episode.observations for episode in list_episodes(events)[fitted_episodes]])
    for encoder in (trainer.agent.model.encoder, trainer.runs[0].learner.model.target_encoder):
        assert encoder.centre.numpy() == pytest.approx(observations.mean(0), abs=1e-5)
        assert 1 / encoder.scale.numpy() == pytest.approx(observations.std(0, ddof=1).clip(0.1), rel=1e-4)


def test_a_long_run_refits_its_input_statistics_a_hundred_times_while_its_steps_grow_by_a_factor_of_e():
    trainer, refit_count = create_trainer(WALK, 40), 0
    for trainer.counts.steps in range(100_000, 271_828, 10):
        refit_count += trainer._is_refit_due(10)
    assert refit_count == pytest.approx(100, abs=1)


def test_the_encoder_reads_small_states_as_they_are_and_compresses_large_ones_without_merging_them():
    encoder = StateEncoder(torch.nn.Identity(), 4, compress_beyond=4)
    states = torch.tensor([0.1, 10.0, 11.0, -1e4])
    assert encoder(states).tolist() == pytest.approx([0.1, 6.589, 6.945, -34.069], abs=1e-3)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, True),
        ({"latent": 8}, True),
        ({"latent": 7}, False),
        ({"encoder": "own_encoders:fixed"}, False),
        ({"dynamics": "simnorm:make_dynamics"}, False),
        ({"latent": 3, "latent_norm": True}, True),
        ({"obs": "pixels"}, False),
        ({"profile": "paper"}, False),
    ],
)
def test_the_latent_state_is_normalised_by_default_only_where_it_can_spare_two_dimensions(overrides, expected):
    assert settings_for("cheetah-run", **overrides).latent_norm == expected


def test_a_layer_norm_on_two_latents_is_refused():
    with pytest.raises(InputError, match="Set `latent_norm` to false"):
        settings_for("cheetah-run", latent=2, latent_norm=True)


def test_the_encoder_may_learn_at_a_rate_of_its_own():
    fresh, (moved, _) = create_trainer(WALK, 40), train_agent(WALK, 40, encoder_learning_rate=1e-9)
    distance = {
        name: (flatten_weights(getattr(moved.agent.model, name)) - flatten_weights(getattr(fresh.agent.model, name)))
        .abs()
        .max()
        for name in ("encoder", "dynamics")
    }
    assert distance["encoder"] < 1e-6 < 1e-3 < distance["dynamics"]


@pytest.mark.parametrize(("task", "obs"), [("Walk-v0", "state"), ("Walk-v0", "pixels"), ("Remembering-v0", "state")])
def test_a_stored_agent_acts_on_a_users_observation(task, obs):
    agent = create_trainer(f"gym:toy_tasks:{task}", 40, "inverse", obs=obs).agent
    env = gymnasium.make(task, disable_env_checker=True, **({"render_mode": "rgb_array"} if obs == "pixels" else {}))
    observation = env.reset(seed=0)[0]
    observation = env.render() if obs == "pixels" else observation
    action = Agent.from_state_dict(agent.state_dict()).act(observation)
    assert env.action_space.contains(action)
    assert np.array_equal(action, agent.act(observation))
