"""Stage 4: LQG on the identified model, with the input penalty that works best on the whole model set."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_toeplitz

from lqg.controller import Controller
from lqg.identification.estimation.estimator import Estimator
from lqg.identification.model import IdentifiedModel
from lqg.identification.uncertainty.model_set import ModelSet
from lqg.identification.uncertainty.posterior import ArxPosterior, compute_power
from lqg.learners.methods import learn
from lqg.optimal import optimal_controller
from lqg.plant import Plant
from lqg.restating import delayed
from lqg.simulation import Trajectories
from objectives.support.errors import InputError

_MAX_TAPS, _MAX_PENALTY_STATES = 12, 72


@dataclass(frozen=True)
class Design:
    controller: Controller | None
    """In standard units. None if no candidate is robustly stable."""
    penalty: np.ndarray | None = None
    """Input j is also charged the square of Σ_k penalty[j, k] u_j(t − k)."""
    has_integrator: bool = False
    latent_size: int | None = None
    """Of another learner's model."""


def solve_lqg(
    model: IdentifiedModel, penalty: np.ndarray | None = None, plant: Plant | None = None
) -> Controller | None:
    """The optimum of `plant`, by default that of `model`, around the equilibrium of `model`; None if there is none."""
    plant, hold = plant or model.regulation_plant, model.hold_controller
    if penalty is not None and penalty.shape[1] == 1:
        plant = replace(plant, R=plant.R + np.diag(penalty[:, 0] ** 2))
    elif penalty is not None:
        filters = np.hstack([np.zeros((plant.inputs, plant.states)), *map(np.diag, penalty.T)])
        plant = delayed(plant, [0] * plant.inputs, remembered=penalty.shape[1])
        plant = replace(plant, Q=plant.Q + filters.T @ filters)
    try:
        return optimal_controller(plant, hold.steady).moved(hold.y_offset, hold.u_offset)
    except (InputError, np.linalg.LinAlgError):
        return None


def compute_robust_objective(model: IdentifiedModel, models: ModelSet, controller: Controller | None) -> float:
    """The log cost on `model` plus that on the first posterior; `inf` unless the loop is stable on all of `models`."""
    if controller is None or (models.feedback and not models.feedback.is_retained_by(controller)):
        return math.inf
    costs = [
        posterior.compute_robust_cost(controller) for posterior in (*models.posteriors, *models.segment_posteriors)
    ]
    return model.predict_log_cost(controller) + math.log(max(costs[0], 1e-300)) if max(costs) < math.inf else math.inf


def _search_penalties(
    evaluate: Callable[[np.ndarray | None], float], *series: Iterable[np.ndarray]
) -> np.ndarray | None:
    """The penalty with the least objective. Each of `series` is followed until its objective rises."""
    best, least = None, evaluate(None)
    for penalties in series:
        previous = math.inf
        for penalty in penalties:
            if (objective := evaluate(penalty)) < least - 0.002:
                best, least = penalty, objective
            if objective > previous:
                break
            previous = objective
    return best


def _fit_uncertainty_filters(posterior: ArxPosterior) -> np.ndarray:
    """For each input, a moving average whose gain follows the cost of its uncertainty: Levinson's fit to 1/variance."""
    variances, noise, filters = compute_power(posterior.leverage, posterior.input_signals).T, posterior.arx.noise, []
    taps = np.arange(max(2, min(_MAX_TAPS, _MAX_PENALTY_STATES // len(variances))))
    for spectrum in 1 / (np.abs(variances) + 1e-9 * np.median(np.abs(variances))):
        correlation = posterior.average(spectrum * np.cos(np.outer(taps, posterior.angles)))
        inverse = solve_toeplitz(correlation * (1 + 1e-9 * (taps == 0)), 1.0 * (taps == 0))
        filters.append(inverse / np.sqrt(inverse[0]))
    noise_cost = compute_power(posterior.weight, np.eye(posterior.arx.width, len(noise))[None] @ noise).sum(1)
    return np.sqrt(posterior.average(noise_cost + 0 * posterior.angles)) * np.array(filters)


def _design_steady(model: IdentifiedModel, models: ModelSet) -> Design:
    def solve(penalty: np.ndarray | None, plant: Plant | None = None) -> tuple[float, Design]:
        design = Design(controller := solve_lqg(model, penalty, plant), penalty)
        if controller and models.feedback and not models.feedback.is_retained_by(controller):
            design = Design(models.feedback.add_integral_action(controller), penalty, has_integrator=True)
        return compute_robust_objective(model, models, design.controller), design

    # The penalty is either even over frequency, or highest where the log has the least information.
    shapes = np.sqrt(np.diag(model.plant.R[0]))[:, None], _fit_uncertainty_filters(posterior := models.posteriors[0])
    series = ([shape * 2**power for power in np.arange(-1, 12, 0.5)] for shape in shapes)
    objective, design = solve(penalty := _search_penalties(lambda penalty: solve(penalty)[0], *series))
    if posterior.output_weight is not None:  # a model that simulates well can miss a drift that the ARX model has
        C, W = posterior.plant.C, posterior.plant.W[0]
        plant = replace(posterior.plant, Q=C.mT @ posterior.output_weight @ C, R=model.plant.R, V=1e-6 * C @ W @ C.mT)
        if (alternative := solve(penalty, plant))[0] < objective - 0.1:
            objective, design = alternative
    return design if objective < math.inf else Design(None)


def design_controller(model: IdentifiedModel, models: ModelSet, is_band_limited: bool) -> Design:
    """The posteriors decide in steady state and for a band-limited log, and otherwise the bootstrap samples."""
    if models.posteriors and (model.horizon is None or is_band_limited):
        design = _design_steady(replace(model, horizon=None), models)
        return (
            replace(design, controller=solve_lqg(model, design.penalty))
            if model.horizon and design.controller
            else design
        )

    def compute_mean_log_cost(penalty: np.ndarray | None) -> float:
        controller = solve_lqg(model, penalty)
        return float(np.mean([other.predict_log_cost(controller) for other in (*models.bootstrap, *models.larger)]))

    # With few data, the optimum of one model relies on inputs that are far larger than any in the log.
    weight = np.full((model.plant.inputs, 1), np.trace(model.plant.R.mean(0)) / model.plant.inputs / 3)
    penalty = _search_penalties(compute_mean_log_cost, (np.sqrt(weight * 2.5**power) for power in range(12)))
    penalty = None if penalty is None else penalty * models.sample_fraction**0.5
    return Design(solve_lqg(model, penalty), penalty)


def learn_controller(estimator: Estimator, R: np.ndarray) -> Design:
    """By one of the comparison's learners, on the episodes of full length or, in steady state, the longest one.

    They get the user's units, on which reconstruction depends.
    """
    log, settings, scaling = estimator.dataset.log, estimator.dataset.settings, estimator.dataset.scaling
    hold, is_longest = scaling.restore_controller(estimator.model.hold_controller), log.lengths == log.horizon + 1
    log = replace(log, cost=estimator.stated_cost.evaluate_rows(log)) if estimator.stated_cost else log
    log = log.select_episodes(np.arange(len(is_longest)) == is_longest.argmax() if settings.steady else is_longest)
    shape = len(log.lengths), log.horizon + 1
    y, u = (log.y - hold.y_offset).reshape(*shape, -1), (log.u - hold.u_offset).reshape(*shape, -1)[:, :-1]
    data = Trajectories(y, u, np.asarray(log.cost).reshape(shape), R)
    if settings.steady:
        data = replace(data, cost=np.nan_to_num(data.cost), R=R[:1], steady=True).part(0, log.horizon - 1)
    elif np.isnan(data.cost).any():
        advice = "end each episode with a row that has a cost and no inputs, or use `method=likelihood`"
        raise InputError(f"This method needs a terminal cost: {advice}.")
    (learned,) = learn(settings.method, settings.objective, [data], settings.learner, np.random.default_rng(0))
    controller = scaling.standardize_controller(learned.controller.moved(hold.y_offset, hold.u_offset))
    return Design(controller, latent_size=learned.model.A.shape[1])
