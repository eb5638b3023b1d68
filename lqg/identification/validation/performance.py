"""The predicted cost of a controller and of holding the input, with intervals from the model set."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from lqg.controller import Controller
from lqg.frequency import controller_response
from lqg.identification.design import Design, compute_robust_objective, solve_lqg
from lqg.identification.model import IdentifiedModel
from lqg.identification.uncertainty.model_set import ModelSet
from lqg.identification.uncertainty.posterior import ArxPosterior
from lqg.linear_algebra import spectral_radius

_POSTERIOR_COVERAGE, _BOOTSTRAP_COVERAGE, _TAIL = 0.93, 0.86, 0.025


@dataclass(frozen=True)
class Prediction:
    value: float = math.inf
    low: float = math.inf
    high: float = math.inf


@dataclass(frozen=True)
class Expectation:
    cost: Prediction
    zero_control_cost: Prediction
    """Without feedback, at the input that keeps the setpoint. It is infinite on a plant that is unstable by itself."""
    ratio: Prediction | None
    """Of the first to the second, if that is finite."""
    coverage: float
    """How often such intervals held the truth, in the studies of docs/results.md."""
    worst_ratio: float = 0
    """The upper bound that decides whether feedback helps."""


def predict_performance(model: IdentifiedModel, models: ModelSet, design: Design, is_lqg: bool) -> Expectation | None:
    """None unless the loop is stable on all of `models`. `is_lqg` says that `solve_lqg` gave the controller."""
    if not (controller := design.controller):
        return None
    if model.horizon or not models.posteriors:
        return _predict_by_bootstrap(model, models, design, is_lqg)
    if math.isinf(compute_robust_objective(model, models, controller)):
        return None
    posteriors = models.posteriors[0], *models.segment_posteriors
    expectation, *others = [_predict_by_posterior(model, posterior, controller) for posterior in posteriors]
    if models.bootstrap:
        if not (by_bootstrap := _predict_by_bootstrap(model, models, design, False)):
            return None
        others.append(by_bootstrap)
    for other in others:  # each interval spans those of all predictions
        pairs = {
            name: (getattr(expectation, name), getattr(other, name)) for name in ("cost", "zero_control_cost", "ratio")
        }
        spans = {
            name: Prediction(a.value, min(a.low, b.low), max(a.high, b.high))
            for name, (a, b) in pairs.items()
            if a and b
        }
        expectation = replace(expectation, worst_ratio=max(expectation.worst_ratio, other.worst_ratio), **spans)  # type: ignore[arg-type]
    return expectation


def _predict_by_posterior(model: IdentifiedModel, posterior: ArxPosterior, controller: Controller) -> Expectation:
    def summarize(on_model: float, under_noise: np.ndarray, with_offsets: np.ndarray) -> Prediction:
        """The interval also holds the samples' spread around `on_model`, since a high order overrates the cost."""
        low, median, high = np.quantile(under_noise, [_TAIL, 0.5, 1 - _TAIL]).tolist()
        bounds = [low, high, *np.quantile(with_offsets, [_TAIL, 1 - _TAIL]).tolist()]
        bounds += [low * on_model / median, high * on_model / median] if 0 < on_model < math.inf else []
        return Prediction(on_model if low <= on_model <= high else median, min(bounds), max(bounds))

    feedback, samples = controller_response(controller, posterior.angles), posterior.samples
    point = np.append(controller.y_offset, controller.u_offset)
    costs, held = (
        np.array([posterior.compute_costs(arx, K, point) for arx in samples]) for K in (feedback, 0 * feedback)
    )
    cost, hold_cost = model.predict_cost(controller), model.predict_cost(model.hold_controller)
    is_stable = np.array([spectral_radius(arx.to_plant().A[0]) < 1 for arx in samples])
    if is_stable.mean() < 2 * _TAIL:
        return Expectation(summarize(cost, *costs.T), Prediction(), None, _POSTERIOR_COVERAGE)
    # Feedback must reduce the cost of the noise for sure. An error in the operating point can favour either side.
    under_noise, with_offsets = np.where(is_stable, (costs / held).T, 0)
    worst_ratio = max(np.quantile(under_noise, 1 - _TAIL), np.quantile(with_offsets, 0.8))
    ratio, hold = summarize(cost / hold_cost, *(costs / held)[is_stable].T), summarize(hold_cost, *held[is_stable].T)
    return Expectation(summarize(cost, *costs.T), hold, ratio, _POSTERIOR_COVERAGE, worst_ratio)


@np.errstate(over="ignore")
def _summarize_errors(log_value: float, *error_samples: np.ndarray) -> Prediction:
    """From samples of the error of `log_value`. The interval holds the t interval of each sample."""
    shifts, bounds = [], []
    for errors in error_samples:
        if len(finite := errors[np.isfinite(errors)]) < 3:
            return Prediction(math.exp(log_value), 0)
        half_width = stdtrit(len(finite) - 1, 1 - _TAIL) * finite.std(ddof=1) * math.sqrt(1 + 1 / len(finite))
        shifts.append(np.median(finite))
        bounds += [finite.mean() - half_width, finite.mean() + half_width, *errors[np.isinf(errors)]]
    return Prediction(*np.exp(log_value + np.array([np.mean(shifts), min(bounds), max(bounds)])).tolist())


def _predict_by_bootstrap(model: IdentifiedModel, models: ModelSet, design: Design, is_lqg: bool) -> Expectation | None:
    """The errors are the controller's cost on each sample and, if `is_lqg`, the optimistic bias of each sample."""
    ensemble, controllers = [model, *models.bootstrap, *models.larger], (design.controller, model.hold_controller)
    costs, held = np.array([[other.predict_log_cost(controller) for other in ensemble] for controller in controllers])
    if np.isinf(costs).any():
        return None
    pairs = [(other, solve_lqg(other, design.penalty)) for other in models.bootstrap if is_lqg]
    biases = np.array([model.predict_log_cost(optimum) - other.predict_log_cost(optimum) for other, optimum in pairs])
    cost = _summarize_errors(costs[0], costs[1:] - costs[0], *[biases] * is_lqg)
    if math.isinf(held[0]):
        return Expectation(cost, Prediction(), None, _BOOTSTRAP_COVERAGE)
    shifts = np.nan_to_num(held[1:] - held[0], posinf=0)
    ratio = _summarize_errors(
        costs[0] - held[0], costs[1:] - costs[0] - shifts, *[biases + shifts[: len(biases)]] * is_lqg
    )
    return Expectation(cost, _summarize_errors(held[0], held[1:] - held[0]), ratio, _BOOTSTRAP_COVERAGE, ratio.high)
