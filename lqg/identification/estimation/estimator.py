"""The estimation stage: select a model, fit it to the whole log, and add its timing and its cost."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lqg.identification.arx import MIN_HORIZON, fit_high_order_arx
from lqg.identification.costs import Costs, StatedCost
from lqg.identification.estimation.cost_regression import fit_costs
from lqg.identification.estimation.em import fit_time_varying
from lqg.identification.estimation.likelihood import Estimate, maximize_likelihood
from lqg.identification.estimation.selection import ModelSelector
from lqg.identification.estimation.simulation import HeldOutRuns
from lqg.identification.model import IdentifiedModel
from lqg.identification.preprocessing.dataset import Dataset
from lqg.identification.segments import Batches
from lqg.identification.state_space import StateSpace
from lqg.linear_algebra import pad, spectral_radius


class Estimator:
    """`model` is the result. `candidates` are fitted to the training part: the selected estimate, then larger ones."""

    def __init__(self, dataset: Dataset, report_progress: Callable[[str], None]) -> None:
        log, timing, steady = dataset.standard_log, dataset.timing, dataset.settings.steady
        self.dataset, self.stated_cost, self.horizon = dataset, dataset.stated_cost, None if steady else log.horizon
        self.views = timing.list_controller_views(log) if log.horizon >= MIN_HORIZON else []
        self.arx_models = [fit_high_order_arx(view, max(timing.delays)) for view in self.views]
        radius = spectral_radius(self.arx_models[0].to_plant().A[0]) if self.views and steady else 0
        self.runs = HeldOutRuns(dataset.aligned_log, timing.trim_log(log).y, radius)
        self.candidates, self.batches = ModelSelector(dataset, self.runs, report_progress).select_model()
        self.estimate = self.refit_estimate(self.candidates[0], self.batches, rounds=6)
        if self.stated_cost and dataset.settings.input_setpoint is None:
            # The inputs are charged from those that hold the outputs nearest to the setpoint.
            model = self.build_model(self.estimate, self.batches)
            u = replace(model, costs=replace(model.costs, R=1e-8 * model.costs.R, r=0 * model.costs.r)).equilibrium[1]
            scaling = dataset.scaling
            self.stated_cost = replace(self.stated_cost, input_setpoint=scaling.u_center + scaling.u_scale * u)
        self.model = self.build_model(self.estimate, self.batches)

    def refit_estimate(self, estimate: Estimate, batches: Batches, rounds: int) -> Estimate:
        affine = self.dataset.scaling.affine
        if estimate.em_initial:
            return replace(estimate, dynamics=fit_time_varying(estimate.em_initial, batches[0], affine))
        return maximize_likelihood(estimate, batches, affine, rounds)

    def build_model(
        self, estimate: Estimate, batches: Batches, rng: np.random.Generator | None = None
    ) -> IdentifiedModel:
        """`estimate` was fitted to `batches`. `rng` goes to `fit_costs`."""
        aligned = estimate.dynamics.add_memory(estimate.cost_structure.memory)
        dynamics = self.dataset.timing.augment_model(aligned)
        if self.stated_cost:
            return IdentifiedModel(dynamics, self._convert_cost(self.stated_cost, dynamics), self.horizon)
        costs, size = fit_costs(aligned, batches, estimate.cost_structure, rng), dynamics.size
        costs = replace(costs, Q=pad(costs.Q, size, size), q=pad(costs.q, len(costs.q), size))
        return IdentifiedModel(dynamics, costs, self.horizon)

    def _convert_cost(self, cost: StatedCost, dynamics: StateSpace) -> Costs:
        """In the basis of `dynamics` and in standard units."""
        scaling, steps = self.dataset.scaling, np.arange(len(self.batches[0].y))
        C, V = (scaling.from_y @ M[steps.clip(max=len(M) - 1)] for M in (dynamics.C, dynamics.V))
        R = cost.R[steps.clip(max=len(cost.R) - 1)] * np.outer(scaling.u_scale, scaling.u_scale)
        y_error, u_target = scaling.y_center - cost.setpoint, (cost.input_setpoint - scaling.u_center) / scaling.u_scale
        noise_cost = np.trace(cost.Qy @ V @ scaling.from_y.T, axis1=1, axis2=2)
        constant = y_error @ cost.Qy @ y_error + noise_cost + (u_target @ R @ u_target) * (steps < steps[-1])
        return Costs(C.mT @ cost.Qy @ C, 2 * y_error @ cost.Qy @ C, R, -2 * R @ u_target, constant)
