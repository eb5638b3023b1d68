"""The agent is made of ordinary layers, takes users' networks and losses, and is the same under graph capture."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_runs import PIXELS, FixedSource, assert_same, create_trainer, list_episodes, make_update, read_tensors
from torch import nn

from comparisons.store.migrations.checkpoints import upgrade_checkpoint
from deep.agent import Agent
from deep.data.source import Windows
from deep.settings import AgentSettings
from deep.training import Evaluation, Trainer
from objectives.support.errors import InputError
from objectives.support.graph_capture import GraphCaptureWarning
from objectives.table import COST, NAMED, Loss, MovingAverage, Objective

pytestmark = pytest.mark.integration
ENCODERS = Path(__file__).parents[1] / "users/own_encoders.py"


def create_short_trainer(objective="recon", task="Walk-v0", accelerate=True, **overrides):
    overrides = {"random_decisions": 10, "eval_every": 40} | overrides
    return create_trainer(f"gym:toy_tasks:{task}", 40, objective, options={"accelerate": accelerate}, **overrides)


def finish_training(trainer, events=()):
    returns = [event.mean_return for event in (*events, *trainer.run()) if isinstance(event, Evaluation)]
    return returns, read_tensors(trainer)


def count_replays(trainer):
    planners = (trainer.planner, trainer.evaluator.planner)
    return trainer.learner.captured_update.replay_count, sum(planner.captured_plan.replay_count for planner in planners)


def add_to_cost(error, **options):
    return Objective((*COST, Loss("own", error, **options)))


def penalise_gradient(unroll):
    (slope,) = torch.autograd.grad(unroll.values.sum(), unroll.first, create_graph=True)
    return (slope.square().sum(-1) - 1).square().expand(3, -1)


OWN_HEADS = add_to_cost(
    lambda u: (u.head("own", u.head("plain", u.latents)) - u.head("slow", torch.randn_like(u.latents))).square()[
        ..., 0
    ],
    heads=lambda sizes: {
        "plain": (sizes.latent, sizes.latent),
        "own": nn.Sequential(nn.LayerNorm(sizes.latent), nn.Linear(sizes.latent, 3)),
        "slow": MovingAverage("own", 0.1),
    },
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("objective", "overrides"),
    [
        ("inverse", {"task": "Remembering-v0", "horizon_decisions": 30, "stop_gradient": False}),
        ("recon-only", {"task": "Goal-v0", "distractors": 3, "episode_limit": 20}),
        ("recon", {"pretrain_steps": 10, "activation": "elu", "width": 128, "batch": 64, "decay_updates": 10}),
        ("recon", PIXELS),
        ("consistency", {"encoder": "own_encoders:make"}),
        ("consistency", PIXELS | {"encoder": f"{ENCODERS}:make"}),
        ("consistency", {"encoder": "simnorm:make_encoder", "dynamics": "simnorm:make_dynamics"}),
        (OWN_HEADS, {}),
        (add_to_cost(penalise_gradient), {}),
    ],
)
def test_training_is_replayed_and_equals_eager_training(objective, overrides):
    accelerated, plain = (create_short_trainer(objective, accelerate=on, **overrides) for on in (True, False))
    assert_same(finish_training(accelerated), finish_training(plain))
    assert min(count_replays(accelerated)) > 20
    assert count_replays(plain) == (0, 0)


def test_a_loss_that_counts_its_calls_runs_once_in_every_update():
    calls = []
    trainer = create_short_trainer(add_to_cost(lambda unroll: calls.append(1) or unroll.latents.square().mean(-1)))
    with pytest.warns(GraphCaptureWarning, match="'calls' keeps changing"):
        list(trainer.run())
    assert len(calls) == trainer.update_count == 40


def test_an_encoder_that_draws_from_numpy_follows_the_seed_and_is_not_captured():
    with pytest.warns(GraphCaptureWarning, match="numpy.random.normal"):
        accelerated = finish_training(create_short_trainer(encoder="own_encoders:noisy"))
    assert_same(accelerated, finish_training(create_short_trainer(encoder="own_encoders:noisy", accelerate=False)))


def test_an_encoder_that_is_frozen_during_a_run_stays_as_it_is():
    trainer = create_short_trainer()
    next(event for event in trainer.run() if trainer.learner.captured_update.replay_count)
    encoder = trainer.runs[0].learner.model.encoder.requires_grad_(False)
    before = deepcopy(encoder.state_dict())
    list(trainer.run())
    assert_same(encoder.state_dict(), before)


def test_a_users_encoder_with_batch_statistics_resumes_exactly_and_acts_without_them():
    whole, stopped, resumed = (create_short_trainer(encoder="own_encoders:make") for _ in range(3))
    events = []
    while not stopped.update_count:
        events += stopped.advance()
    resumed.load_state_dicts([stopped.state_dict()], [list_episodes(events)])
    assert_same(finish_training(resumed, events), finish_training(whole))
    statistics = whole.runs[0].learner.model.encoder.network.rest[1].running_mean
    assert statistics.any()
    assert torch.equal(whole.runs[0].learner.model.target_encoder.network.rest[1].running_mean, statistics)
    whole.agent.reset()
    assert Agent.from_state_dict(whole.agent.state_dict()).act([0.3]) == whole.agent.act([0.3])


def test_an_encoder_needs_no_parameters():
    trainer = create_short_trainer(encoder="own_encoders:fixed", standardise_inputs=False)
    list(trainer.run())
    assert trainer.agent.model.encode(torch.tensor([[0.5]])).tolist() == [[0.5, *[0] * 7]]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("too_wide", r"into \(2, 9\). It must give \(2, 8\)"),
        ("too_narrow", r"failed on a batch of shape \(2, 1\)"),
        ("forgetful", "returned a NoneType"),
        ("without_arguments", r"called as make\(\(1,\), 8\)"),
        ("module", "Name a function"),
        ("missing", "defines no 'missing'"),
    ],
)
def test_a_broken_encoder_is_named(name, message):
    with pytest.raises(InputError, match=message):
        create_short_trainer(encoder=f"own_encoders:{name}")


def test_a_users_dynamics_are_trained_stored_and_checked():
    trainer = create_short_trainer(dynamics="simnorm:make_dynamics", accelerate=False)
    z, action = torch.ones(2, 3, 8), torch.ones(2, 3, 1)
    untrained = trainer.agent.model.step(z, action).detach()
    list(trainer.run())
    predicted = Agent.from_state_dict(trainer.agent.state_dict()).model.step(z, action)
    assert_same(predicted, trainer.agent.model.step(z, action))
    torch.testing.assert_close(predicted.sum(-1), torch.ones(2, 3))
    assert (predicted - untrained).abs().max() > 0.01
    with pytest.raises(InputError, match=r"`dynamics` 'torch.nn:Linear' failed on a batch of shape \(2, 9\)"):
        create_short_trainer(dynamics="torch.nn:Linear")


def test_a_copy_acts_as_the_original_does_and_new_settings_apply():
    trainer = create_short_trainer()
    list(trainer.run())
    agent, positions = trainer.agent, np.linspace(-1, 1, 8)[:, None]

    def choose_actions(agent):
        return [agent.act(position).item() for position in positions]

    agent.reset()
    choose_actions(agent)
    copied = deepcopy(agent)
    assert choose_actions(copied) == choose_actions(agent)
    before = deepcopy(agent)
    agent.settings = replace(agent.settings, plan_samples=5, plan_horizon=2)
    fresh = Agent.from_state_dict(agent.state_dict())
    for item in (agent, before):
        item.reset()
    assert choose_actions(agent) == choose_actions(fresh) != choose_actions(before)


def test_a_copy_of_a_trainer_trains_on_alone():
    trainer = create_short_trainer()
    next(event for event in trainer.run() if trainer.learner.captured_update.replay_count)
    assert_same(finish_training(deepcopy(trainer)), finish_training(trainer))


@pytest.mark.parametrize("overrides", [{}, PIXELS])
def test_the_encoder_exports_and_has_second_derivatives(overrides):
    agent = create_short_trainer(activation="elu", **overrides).agent
    shape = (agent.spec.frame_count * agent.spec.shape[0], *agent.spec.shape[1:])
    inputs = 255 * torch.rand(5, *shape, generator=torch.Generator().manual_seed(0))
    exported = torch.export.export(agent.model.encoder, (inputs[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.testing.assert_close(exported.module()(inputs), agent.model.encode(inputs))
    model = deepcopy(agent.model).double()
    z, action = torch.ones(1, 8, dtype=torch.double, requires_grad=True), torch.zeros(1, 1, dtype=torch.double)
    assert torch.autograd.gradgradcheck(lambda z: model.step(z, action), z)
    (slope,) = torch.autograd.grad(
        agent.model.encode(inputs.requires_grad_()).square().sum(), inputs, create_graph=True
    )
    assert torch.autograd.grad(slope.square().sum(), next(agent.model.encoder.parameters()))[0].any()


def test_a_loaded_agent_keeps_its_losses_heads():
    agent, z = create_short_trainer(OWN_HEADS).agent, torch.ones(1, 8)
    loaded = Agent.from_state_dict(agent.state_dict())
    assert_same(loaded.model.state_dict(), agent.model.state_dict())
    assert_same(loaded.model.head("plain", z), agent.model.head("plain", z))
    with pytest.raises(InputError, match="without its code"):
        loaded.model.head("own", z)
    with_code = Agent.from_state_dict(loaded.state_dict(), objective=OWN_HEADS)
    assert_same(with_code.model.head("own", z), agent.model.head("own", z))


def test_a_checkpoint_of_format_1_makes_the_update_that_its_own_code_made():
    (path,) = (Path(__file__).parents[1] / "fixtures/format-1").glob("output/jobs/cartpole*/checkpoint.pt")
    state = upgrade_checkpoint(torch.load(path, weights_only=True))
    settings = AgentSettings(**state["agent"]["settings"] | {"policy_noise": 0.0})
    with pytest.raises(InputError, match="activation=elu"):
        Trainer("cartpole-swingup", NAMED["recon"], replace(settings, activation="relu"), 320, 0).load_state_dicts(
            [state], [[]]
        )
    trainer = Trainer("cartpole-swingup", NAMED["recon"], settings, 320, 0, accelerate=False)
    trainer.load_state_dicts([state | {"priorities": torch.zeros(0, dtype=torch.double)}], [[]])
    ramp = torch.linspace(-1, 1, 40)
    steps = ramp[:6].reshape(3, 2)
    windows = Windows(
        torch.arange(2), ramp.reshape(4, 2, 1, 5), steps[..., None], steps, 0 * steps, torch.ones(4, 2) > 0, -steps[0]
    )
    make_update(trainer, FixedSource(windows))
    model = trainer.agent.model
    z = model.encode(torch.tensor([[0.1, -1, 0, 0.2, 0.3]]))
    action = model.policy(z)
    outputs = [z, action, model.step(z, action), model.cost(z, action), model.values(z, action), model.decode(z)]
    assert [item.sum().item() for item in outputs] == pytest.approx(
        [-0.452703, -0.122974, -0.460675, 0.082728, 0.1726, -0.493395], abs=1e-5
    )
