"""Which parameters each loss changes, for every objective, on the linear and the deep models."""

import numpy as np
import pytest
import torch
from tiny_runs import WALK, add_random_episode, create_noise, create_trainer

from deep.tdmpc.batches import prepare_batch
from lqg.learners.gradient import build_model
from lqg.learners.settings import LearnerSettings
from lqg.learners.windows import WindowSource
from lqg.simulation import simulate
from lqg.testbeds import built_in
from objectives.table import NAMED
from objectives.unroll import score

LIVE = {
    "cost": {"encoder", "dynamics", "cost"},
    "value": {"encoder", "dynamics", "value"},
    "end": {"encoder", "dynamics", "end"},
}
DETACHED = {"cost": {"dynamics", "cost"}, "value": {"dynamics", "value"}, "end": {"dynamics", "end"}}
CONSISTENCY = {"consistency": {"encoder", "dynamics"}}
RECONSTRUCTION = {"reconstruction": {"encoder", "dynamics", "decoder"}}
INVERSE = {"inverse": {"encoder", "inverse"}}
JEPA = {"prediction": {"encoder", "dynamics"}, "spread": {"encoder"}}
REACH = {
    "cost": LIVE,
    "consistency": LIVE | CONSISTENCY,
    "recon": LIVE | CONSISTENCY | RECONSTRUCTION,
    "inverse": LIVE | CONSISTENCY | INVERSE,
    "recon-only": RECONSTRUCTION | DETACHED | {"consistency": {"dynamics"}},
    "inverse-only": INVERSE | DETACHED | {"consistency": {"dynamics"}},
    "consistency-only": CONSISTENCY | DETACHED,
    "bisimulation": LIVE | CONSISTENCY | {"bisimulation": {"encoder", "dynamics"}},
    "contrastive": LIVE | {"contrastive": {"encoder", "dynamics"}},
    "jepa": LIVE | JEPA,
    "jepa-only": JEPA | DETACHED,
    "bottleneck": LIVE | CONSISTENCY | {"bottleneck": {"encoder", "dynamics"}},
    "untrained": DETACHED | {"consistency": {"dynamics"}},
}


def linear(objective, **changes):
    settings, rng = LearnerSettings(latent=3, **changes), np.random.default_rng(0)
    source = WindowSource([simulate(built_in("drift"), 100, rng)], settings)
    return build_model(source, objective, settings, 0), source.draw_batch(rng), settings


def deep(objective, **changes):
    trainer = create_trainer(WALK, 100, objective, batch=4, **changes)
    add_random_episode(trainer)
    model, generator = trainer.agent.model, torch.Generator().manual_seed(0)
    for parameter in model.parameters():  # last layers that start at zero would hide what lies behind them
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)
    windows = trainer.runs[0].replay.sample(4, 3, create_noise())
    return model, prepare_batch(windows, model, trainer.spec, trainer.settings, create_noise()), trainer.settings


def pixels(objective, **changes):
    return deep(objective, obs="pixels", image_size=39, channels=4, **changes)


def part(name):
    first = name.removeprefix("heads.").split(".")[0].removesuffix("_change").removesuffix("_offset").rstrip("123")
    return {"reward": "cost", "q": "value"}.get(first, first)


def gradients(term, model):
    named = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    found = torch.autograd.grad(term.sum(), list(named.values()), retain_graph=True, allow_unused=True)
    return {
        name: gradient for name, gradient in zip(named, found, strict=True) if gradient is not None and gradient.any()
    }


@pytest.mark.parametrize("stop_gradient", [True, False])
@pytest.mark.parametrize("build", [linear, deep, pixels])
@pytest.mark.parametrize("name", NAMED)
def test_each_loss_reaches_exactly_its_parameters(name, build, stop_gradient):
    model, batch, settings = build(NAMED[name], stop_gradient=stop_gradient)
    terms = score(NAMED[name], model, batch, settings).terms
    reached = {loss: set(map(part, gradients(term, model))) for loss, term in terms.items()}
    assert reached == {loss: parts for loss, parts in REACH[name].items() if loss != "end" or build is not linear}


@pytest.mark.parametrize("build", [linear, deep])
@pytest.mark.parametrize("stop_gradient", [True, False])
def test_the_consistency_target_carries_gradient_only_without_the_stop_gradient(build, stop_gradient):
    model, batch, settings = build(NAMED["consistency"], stop_gradient=stop_gradient)
    assert score(NAMED["consistency"], model, batch, settings).unroll.targets.requires_grad != stop_gradient
