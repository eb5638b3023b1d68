"""On a GPU: graph against eager mode, GPU against CPU, stacked against separate, and whole runs."""

import io

import pytest
import torch
from tiny_runs import (
    FIXED_WALK,
    PIXELS,
    add_random_episode,
    create_trainer,
    list_episodes,
    make_update,
    read_tensors,
    summarise_events,
)

from deep.agent import Agent
from deep.diagnostics import collect_diagnostic_inputs
from deep.noise import NoiseSource
from deep.training import Evaluation, Failure
from objectives.support.errors import StackingError
from objectives.support.graph_capture import GraphCaptureWarning
from objectives.table import COST, NAMED, Loss, Objective

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.integration,
    pytest.mark.filterwarnings("error::objectives.support.graph_capture.GraphCaptureWarning"),
]


@pytest.fixture(autouse=True)
def use_cpu_noise(monkeypatch, request):
    """The generators of the two devices differ, so comparisons take their noise from the CPU's."""
    if "learn" not in request.node.name:
        create_source = NoiseSource.__init__
        monkeypatch.setattr(NoiseSource, "__init__", lambda self, seeds, _: create_source(self, seeds, "cpu"))


def compute_steps(objective, seeds, device, accelerate=True, **overrides):
    """Return the last run's metrics and Adam moments after four updates, and its fourth plan."""
    options = {"device": device, "accelerate": accelerate}
    trainer = create_trainer(FIXED_WALK, 100, objective, seeds, options, **overrides)
    observations = add_random_episode(trainer).observations[None, :2].repeat(len(seeds), 0)
    metrics = [make_update(trainer) for _ in range(4)][-1]
    trainer.planner.reset(seeds)
    models = [run.learner.model.eval() for run in trainer.runs]
    actions = [trainer.planner.choose_actions(models, trainer.settings, observations, 0, True) for _ in range(4)][-1]
    if accelerate:
        assert min(trainer.learner.captured_update.replay_count, trainer.planner.captured_plan.replay_count) > 0
    moments = [state["exp_avg"].flatten() for states in read_tensors(trainer, -1)[2] for state in states.values()]
    return torch.stack([value[-1] for value in metrics.values()]).cpu(), torch.cat(moments), torch.tensor(actions[-1])


def assert_close(actual, expected):
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).norm() <= 0.01 * expected_tensor.norm()


@pytest.mark.parametrize(
    ("objective", "overrides"), [*((name, {}) for name in (*NAMED, "spr:spr")), ("recon", PIXELS)], ids=str
)
def test_graph_eager_mode_cpu_and_stack_agree(objective, overrides):
    expected = compute_steps(objective, [2], "cuda", accelerate=False, **overrides)
    assert_close(compute_steps(objective, [2], "cuda", **overrides), expected)
    assert_close(compute_steps(objective, [2], "cpu", accelerate=False, **overrides), expected)
    assert_close(compute_steps(objective, [0, 1, 2], "cuda", **overrides), expected)


@pytest.mark.parametrize(("objective", "overrides"), [("mico:mico", {}), ("cost", {"encoder": "own_encoders:make"})])
def test_code_that_draws_random_numbers_is_captured_alone_and_not_stacked(objective, overrides):
    expected = compute_steps(objective, [2], "cuda", accelerate=False, **overrides)
    assert_close(compute_steps(objective, [2], "cuda", **overrides)[:1], expected[:1])
    with pytest.raises(StackingError, match="draws random numbers"):
        compute_steps(objective, [1, 2], "cuda", **overrides)


def test_a_loss_that_needs_the_host_falls_back_with_a_warning():
    loss = Loss("own", lambda unroll: unroll.latents.square().mean(-1) + torch.linalg.svdvals(unroll.first).sum())
    trainer = create_trainer(FIXED_WALK, 100, Objective((*COST, loss)), options={"device": "cuda"})
    add_random_episode(trainer)
    with pytest.warns(GraphCaptureWarning):
        metrics = [make_update(trainer) for _ in range(3)][-1]
    assert metrics["loss/own"].isfinite().all()
    assert_close(compute_steps("cost", [2], "cuda"), compute_steps("cost", [2], "cpu"))


def test_a_stack_learns_resumes_and_plays():
    def create_stack():
        options = {"device": "cuda", "env_worker_count": 2}
        return create_trainer(FIXED_WALK, 600, "recon", [0, 1, 2], options, eval_every=200, eval_episodes=10)

    first, resumed, events = create_stack(), create_stack(), []
    while first.counts.steps < 300:
        events += first.advance()
    torch.save([first.state_dict(run) for run in range(3)], stored := io.BytesIO())
    stored.seek(0)
    resumed.load_state_dicts(torch.load(stored, weights_only=True), [list_episodes(events, run) for run in range(3)])
    torch.testing.assert_close(read_tensors(resumed, 2), read_tensors(first, 2), rtol=0, atol=0)
    events += resumed.run()
    assert not any(isinstance(event, Failure) for event in events)
    for run in range(3):
        before, *_, after = (event for event in events if isinstance(event, Evaluation) and event.run == run)
        assert before.mean_return < -3 < after.mean_return, summarise_events(events, run)
    assert collect_diagnostic_inputs(resumed, 2, after.rollouts, None).probes["observation"] > 0.9
    for device in ("cpu", "cuda"):
        agent = Agent.from_state_dict(resumed.state_dict(1)["agent"], device)
        assert agent.act([-1.0]) > 4 > agent.act([1.0])  # 4 stands still, and the reward is best at 0
    first.close()
    resumed.close()


def test_a_diverged_run_does_not_stop_the_others_from_learning():
    trainer = create_trainer(FIXED_WALK, 120, "cost", [0, 1, 2], {"device": "cuda"})
    while trainer.update_count < 50:
        trainer.advance()
    trainer.runs[1].learner.model.dynamics[0].weight.data.fill_(torch.nan)
    assert [event.run for event in trainer.run() if isinstance(event, Failure)] == [1]
    assert trainer.update_count == 120
