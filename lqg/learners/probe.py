"""Evaluate an objective on the linear model, with one fixed batch from a random plant."""

from dataclasses import replace
from functools import partial

import numpy as np

from lqg.learners.gradient import build_model
from lqg.learners.linear_model import LinearModel
from lqg.learners.methods import Problem
from lqg.learners.settings import LearnerSettings
from lqg.learners.windows import WindowSource
from lqg.simulation import simulate
from lqg.testbeds import built_in
from objectives.model import Batch
from objectives.probe import measure_losses, perturb_weights
from objectives.randomness import seeded_globals
from objectives.settings import LossSettings
from objectives.table import Objective
from objectives.trial import Finding, try_objective

_DEFAULT_LATENT_SIZE = 3
_MAX_HORIZON = 10


def probe_learner(objective: Objective, settings: LossSettings, problem: Problem | None = None) -> dict[str, float]:
    """Return the losses and gradient norms of `objectives.probe.measure_losses`.

    Args:
        settings: They may be a `LearnerSettings`.
        problem: The plant's sizes, for losses that assume them.
    """
    source = _create_source(settings, problem)
    with seeded_globals(np.random.default_rng(0)):
        model, batch = _build_model_and_batch(objective, source)
        perturb_weights(model)
        return measure_losses(objective, model, batch, source.settings)


def try_on_plant(objective: Objective, settings: LossSettings, problem: Problem | None = None) -> list[Finding]:
    """Return the findings of `objectives.trial.try_objective`. The arguments are those of `probe_learner`."""
    source = _create_source(settings, problem)
    return try_objective(objective, partial(_build_model_and_batch, objective, source), source.settings)


def _create_source(settings: LossSettings, problem: Problem | None) -> WindowSource:
    learner_settings = LearnerSettings.among(vars(settings))
    if learner_settings.latent == "auto":
        learner_settings = replace(learner_settings, latent=_DEFAULT_LATENT_SIZE)
    problem = problem or Problem(_MAX_HORIZON, inputs=1, sensors=2)
    horizon = min(problem.horizon, _MAX_HORIZON)
    plant = built_in("random", horizon=horizon, inputs=problem.inputs, sensors=problem.sensors)
    return WindowSource([simulate(plant, 200, np.random.default_rng(0))], learner_settings)


def _build_model_and_batch(objective: Objective, source: WindowSource) -> tuple[LinearModel, Batch]:
    return build_model(source, objective, source.settings, 0), source.draw_batch(np.random.default_rng(0))
