"""The uncertainty stage: the models on which a controller has to work."""

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from lqg.identification.arx import find_max_lag, fit_high_order_arx
from lqg.identification.estimation.estimator import Estimator
from lqg.identification.estimation.likelihood import Estimate
from lqg.identification.estimation.selection import MAX_SAMPLED_STEPS
from lqg.identification.model import IdentifiedModel
from lqg.identification.segments import count_scored_steps, list_blocks, select_blocks
from lqg.identification.uncertainty.change import find_changed_rows
from lqg.identification.uncertainty.feedback import LoggedFeedback
from lqg.identification.uncertainty.posterior import ArxPosterior

_BOOTSTRAP_COUNT = 12


@dataclass(frozen=True)
class ModelSet:
    posteriors: list[ArxPosterior]
    """One for each interpretation of the log, if its episodes are long enough and the plant is time-invariant."""
    changed_rows: np.ndarray | None
    segment_posteriors: list[ArxPosterior]
    """Of `changed_rows` and of the other rows, if the plant changed and both can support a model."""
    feedback: LoggedFeedback | None
    bootstrap: list[IdentifiedModel]
    """Over a finite horizon or for a logged cost: the model, fitted to resampled blocks."""
    larger: list[IdentifiedModel]
    """The same for models with further states, unless a posterior covers those."""
    sample_fraction: float
    """Of the log in a bootstrap sample. Smaller samples widen the intervals, which allows for the model's bias."""


def quantify_uncertainty(estimator: Estimator) -> ModelSet:
    dataset, model, stated_cost = estimator.dataset, estimator.model, estimator.stated_cost
    Qy = dataset.scaling.from_y.T @ stated_cost.Qy @ dataset.scaling.from_y if stated_cost else None
    steady_model, delay = IdentifiedModel(model.dynamics, model.costs, None), max(dataset.timing.delays)
    arx_models = [] if model.dynamics.is_time_varying else estimator.arx_models
    posteriors = [ArxPosterior(arx, steady_model, Qy) for arx in arx_models]
    changed_rows, segment_posteriors, feedback, bootstrap, larger = None, [], None, [], []
    if uses_posterior := bool(posteriors and model.horizon is None):
        log = estimator.views[0]
        if (changed_rows := find_changed_rows(log, arx_models[0], delay)) is not None:
            parts = log.select_rows(changed_rows), log.select_rows(~changed_rows)
            if min(map(find_max_lag, parts)) >= delay + 4:
                segment_posteriors = [ArxPosterior(fit_high_order_arx(part, delay), model, Qy) for part in parts]
        feedback = LoggedFeedback(log, arx_models[0]) if dataset.has_feedback else None
    fraction, rng = min(1, MAX_SAMPLED_STEPS / count_scored_steps(estimator.batches)), np.random.default_rng(0)

    def fit_resample(estimate: Estimate) -> IdentifiedModel:
        blocks, batches = list_blocks(estimator.batches), []  # type: ignore[var-annotated]
        while len(batches) < len(estimator.batches):
            batches = select_blocks(estimator.batches, rng.choice(blocks, max(2, round(fraction * len(blocks)))))
        return estimator.build_model(estimator.refit_estimate(estimate, batches, rounds=0), batches, rng)

    if not (uses_posterior and stated_cost):
        bootstrap = [fit_resample(estimator.estimate) for _ in range(_BOOTSTRAP_COUNT)]
    if not uses_posterior:
        estimates = [estimator.refit_estimate(other, estimator.batches, 1) for other in estimator.candidates[1:]]
        larger = list(map(fit_resample, islice(cycle(estimates or [estimator.estimate]), _BOOTSTRAP_COUNT)))
        # Over short segments a redundant state can act as a constant. In steady state it would then diverge.
        larger = [other for other in larger if model.horizon or count_slow_modes(other) <= count_slow_modes(model)]
    return ModelSet(posteriors, changed_rows, segment_posteriors, feedback, bootstrap, larger, fraction)


def count_slow_modes(model: IdentifiedModel) -> int:
    return int((np.abs(np.linalg.eigvals(model.dynamics.A[0])) > 0.98).sum())
