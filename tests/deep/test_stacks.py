"""A run gives the same numbers alone, in a stack, and resumed in another stack."""

from dataclasses import replace

import pytest
import torch
from tiny_runs import (
    FIXED_WALK,
    PIXELS,
    WALK,
    add_random_episode,
    assert_same,
    create_trainer,
    list_episodes,
    make_update,
    read_tensors,
    summarise_events,
)
from toy_tasks import TINY

from deep.settings import settings_for
from deep.training import Failure, Trainer
from objectives.support.errors import InputError, StackingError
from objectives.table import COST, NAMED, Loss, Objective, find_objective

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("error")]
SHORT = {"random_decisions": 20, "eval_every": 30}


def create_stack(objectives, seeds, steps=60, options=None, **overrides):
    """Each run has other loss weights."""
    settings = settings_for(FIXED_WALK, **TINY | SHORT | overrides)
    settings = [replace(settings, cost_weight=0.5 + seed, recon_weight=0.1 * (1 + seed)) for seed in seeds]
    return Trainer(FIXED_WALK, objectives, settings, steps, seeds, **options or {})


def compute_updates(name, seeds, **options):
    """Return the state after three updates. Adam's first moment is then a weighted sum of their gradients."""
    has_weight = "weight" in find_objective(name).parameters
    objectives = [find_objective(name, **{"weight": 0.1 * (1 + seed)} if has_weight else {}) for seed in seeds]
    trainer = create_stack(objectives, seeds, options=options)
    add_random_episode(trainer)
    for _ in range(3):
        make_update(trainer)
    assert trainer.learner.captured_update.replay_count == options.get("accelerate", True)
    return [read_tensors(trainer, run) for run in range(len(seeds))]


@pytest.mark.parametrize("name", [*NAMED, "spr:spr", "mico:mico"])
def test_a_stack_has_the_gradients_of_separate_runs(name):
    assert_same(compute_updates(name, [0, 1]), [compute_updates(name, [seed], accelerate=False)[0] for seed in (0, 1)])


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", ["recon", "bottleneck", "spr:spr"])
def test_a_stack_with_the_kernels_of_a_gpu_has_the_gradients_of_separate_runs(name, gpu_batching):
    actual, expected = compute_updates(name, [0, 1])[1], compute_updates(name, [1], accelerate=False)[0]
    torch.testing.assert_close(actual[2], expected[2], rtol=1e-3, atol=1e-5)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("overrides", [{"distractors": 1}, PIXELS], ids=["states", "pixels"])
def test_the_kernels_of_a_gpu_pass_their_checks_against_eager_mode_in_a_whole_run(overrides, gpu_batching):
    stack = create_stack(NAMED["recon"], [0, 1], 40, eval_every=40, **overrides)
    assert [event.error for event in stack.run() if isinstance(event, Failure)] == []
    assert min(stack.learner.captured_update.replay_count, stack.planner.captured_plan.replay_count) > 10


@pytest.mark.parametrize(
    "overrides",
    [
        {"width": 37, "batch": 13, "plan_samples": 19, "pretrain_steps": 20, "replay_capacity": 30},
        {"distractors": 1, "distractor_kind": "controlled", "transfer_at": 20, "reward_noise": 0.1},
        {"encoder": "own_encoders:make"},
        PIXELS,
    ],
    ids=["odd sizes", "transfer", "user's encoder", "pixels"],
)
def test_a_run_is_the_same_alone_in_a_stack_and_resumed_in_another(overrides):
    alone, stack = (create_stack(NAMED["recon"], seeds, **overrides) for seeds in ([2], [0, 1, 2]))
    expected, events = summarise_events(alone.run()), []
    while stack.update_count < 30:
        events += stack.advance()
    resumed = create_stack(NAMED["recon"], [2, 0], **overrides)
    resumed.load_state_dicts([stack.state_dict(run) for run in (2, 0)], [list_episodes(events, run) for run in (2, 0)])
    assert summarise_events(events, 2) + summarise_events(resumed.run()) == expected
    assert_same(read_tensors(resumed), read_tensors(alone))
    assert stack.learner.captured_update.replay_count > 20


def test_updates_during_an_evaluation_in_worker_processes_change_nothing():
    local, remote = (
        create_stack(NAMED["cost"], [0, 1], 80, {"env_worker_count": count}, eval_every=20) for count in (0, 1)
    )
    expected, steps = list(local.run()), []
    while not remote.is_finished:
        steps.append(remote.advance())
    remote.close()
    assert summarise_events([event for step in steps for event in step], 1) == summarise_events(expected, 1)
    assert_same(read_tensors(remote, 1), read_tensors(local, 1))
    assert max(map(len, steps)) == 2 * 3  # an evaluation, an episode and a block of updates


@pytest.mark.parametrize("weight", [1e38, 1e39])
def test_a_run_that_diverges_leaves_its_stack_and_the_others_are_unaffected(weight):
    settings = settings_for(FIXED_WALK, **TINY | SHORT)
    diverging = replace(settings, cost_weight=weight)
    stack = Trainer(FIXED_WALK, NAMED["cost"], [settings, diverging, settings], 60, [0, 1, 2])
    events = list(stack.run())
    (failure,) = (event for event in events if isinstance(event, Failure))
    assert (failure.run, stack.active_runs) == (1, [0, 2])
    with pytest.raises(FloatingPointError) as raised:
        list(Trainer(FIXED_WALK, NAMED["cost"], diverging, 60, 1).run())
    assert summarise_events(events, 1)[-1] == repr(raised.value)
    assert summarise_events(events, 2) == summarise_events(Trainer(FIXED_WALK, NAMED["cost"], settings, 60, 2).run())


def test_a_loss_that_reads_a_value_into_python_ends_the_stack_without_blame():
    reading = Loss("own", lambda unroll: unroll.latents.square().mean(-1) / (1 + unroll.latents.abs().max().item()))
    failures = [
        event for event in create_stack(Objective((*COST, reading)), [0, 1]).run() if isinstance(event, Failure)
    ]
    assert [type(failure.error) for failure in failures] == [StackingError] * 2
    assert "test_stacks.py reads a tensor's value" in str(failures[0].error)


def test_runs_that_differ_in_more_than_seeds_and_weights_are_refused():
    with pytest.raises(StackingError, match="differ in more than"):
        create_stack([NAMED["cost"], NAMED["recon"]], [0, 1])
    with pytest.raises(StackingError, match="length"):
        create_trainer(WALK, 60, seed=[0, 1])
    with pytest.raises(InputError, match="sequences of one length"):
        create_stack([NAMED["cost"]] * 2, [0, 1, 2])
    first, second = create_stack(NAMED["cost"], [0]), create_stack(NAMED["cost"], [1])
    first.advance()
    with pytest.raises(StackingError, match="different points"):
        create_stack(NAMED["cost"], [0, 1]).load_state_dicts([first.state_dict(), second.state_dict()], [[], []])
