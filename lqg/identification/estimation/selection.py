"""Model selection on held-out data: the latent size, time variation, and the structure of the cost."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, product

import numpy as np

from lqg.identification.estimation.cost_regression import CostStructure, compute_cost_errors, fit_costs, weigh_costs
from lqg.identification.estimation.em import fit_time_varying, refine_model
from lqg.identification.estimation.likelihood import Estimate, maximize_likelihood
from lqg.identification.estimation.simulation import HeldOutRuns
from lqg.identification.estimation.subspace import SubspaceEstimator, estimate_time_varying
from lqg.identification.preprocessing.dataset import Dataset
from lqg.identification.segments import Batches, count_scored_steps, list_blocks, select_blocks, split_batches
from lqg.identification.settings import count_parameters
from lqg.identification.state_space import StateSpace

MAX_SAMPLED_STEPS = 65_000
"""Searches that cannot compress the data, and bootstrap samples, use about this many steps at most."""
_SIZES = (*range(1, 11), 12, 14, 16)
_LARGER_MODELS, _MAX_HIDDEN_STATES, _MAX_MEMORY = 2, 3, 3
_MAX_DEFICIT = 4
"""Points of simulation fit by which a model may trail the best ARX model before other candidates are tried."""


def _is_lower(new: np.ndarray, old: np.ndarray, standard_errors: float) -> bool:
    """Whether the held-out losses decreased by more than `standard_errors`, plus a fixed margin."""
    if not np.isfinite(new).all() or not np.isfinite(old).all():
        return bool(np.isfinite(new).all())
    return bool((old - new).sum() > 1.5 + standard_errors * (old - new).std() * np.sqrt(len(new)))


class ModelSelector:
    """Fits candidates to the training part of `dataset`, and compares them on the held-out part."""

    def __init__(self, dataset: Dataset, runs: HeldOutRuns, report_progress: Callable[[str], None]) -> None:
        self.dataset, self.runs, self.affine = dataset, runs, dataset.scaling.affine
        self.report_progress = report_progress
        (self.train, self.held_out), log = split_batches(dataset.batches), dataset.aligned_log
        self.compressed, self.rng = [batch.compress() for batch in self.train], np.random.default_rng(0)
        self.subspace, self.invariant_models = SubspaceEstimator(log, self.affine), dict[int, StateSpace]()
        value_count, latent = count_scored_steps(self.train) * log.y.shape[1], dataset.settings.latent
        self.sizes = [latent] if latent else [n for n in _SIZES if 3 * count_parameters(n, log) <= value_count] or [1]

    def select_model(self) -> tuple[list[Estimate], Batches]:
        """The best estimate followed by larger ones that cannot be ruled out, and the batches with cost weights."""
        model, dataset = self._search_sizes(self._fit_invariant, self.sizes, standard_errors=1), self.dataset
        if dataset.batches[-1].mid_episode:
            model = self._improve_simulation(model)
        varying = None if dataset.settings.steady else self._search_time_varying(model)
        larger = [Estimate(other) for size, other in self.invariant_models.items() if size > model.size]
        estimates = [varying] if varying else [Estimate(model), *larger]
        if dataset.stated_cost:
            return estimates, dataset.batches
        model, schedule = estimates[0].dynamics, "varying" if varying else "terminal"
        batches = weigh_costs(model, dataset.batches, CostStructure(schedule, self.affine, dataset.R))
        structure = self._select_cost_structure(model, batches)
        if not varying:
            # A missing state makes a constant Q seem to vary, so the structure is selected again after the joint fit.
            joint = self._fit_with_costs(model, batches, structure)
            if (joint_structure := self._select_cost_structure(joint[0].dynamics, batches)).schedule != "varying":
                estimates, structure = joint, joint_structure
        return [replace(estimate, cost_structure=structure) for estimate in estimates], batches

    def _search_sizes(self, fit: Callable[[int], StateSpace], sizes: list[int], standard_errors: float) -> StateSpace:
        """Increase the size until two sizes in a row are no better."""
        best, failure_count = fit(sizes[0]), 0
        for model in map(fit, sizes[1:]):
            if _is_lower(model.compute_losses(self.held_out), best.compute_losses(self.held_out), standard_errors):
                best, failure_count = model, 0
            elif (failure_count := failure_count + 1) == 2:
                break
        return best

    def _optimize_model(self, initial: StateSpace) -> StateSpace:
        if not all(np.isfinite(M).all() for M in vars(initial).values()):  # EM diverged, so its loss is infinite
            return initial
        return maximize_likelihood(Estimate(initial), self.train, self.affine, rounds=20).dynamics

    def _fit_invariant(self, size: int) -> StateSpace:
        """Initialised by the subspace estimate or by the previous model with further states, whichever is better."""
        if size not in self.invariant_models:
            self.report_progress(f"Fitting a model of size {size}")
            grown = [self.subspace.estimate_scalar_model(), *self.invariant_models.values()][-1]
            while grown.size < size:
                grown = grown.add_state(self.rng.uniform(0.3, 0.9), self.rng, output_gain=0.1)
            candidates = filter(None, [self.subspace.estimate_model(size), grown])
            refined = [refine_model(model, self.compressed, self.affine) for model in candidates]
            initial = min([*refined, grown], key=lambda model: model.compute_losses(self.compressed).sum())
            self.invariant_models[size] = self._optimize_model(initial)
        return self.invariant_models[size]

    def _improve_simulation(self, best: StateSpace) -> StateSpace:
        """On a nonlinear plant, models that predict one step equally well can simulate very differently.

        Subspace estimates predict many steps ahead, so the maxima near them may simulate better than more likely ones.
        """
        runs, batches = self.runs, self.dataset.batches
        sizes = [size for size in self.sizes if size <= best.size + 4]
        initial = filter(None, map(self.subspace.estimate_model, [size for size in sizes if size >= best.size]))
        restarts = (self._optimize_model(refine_model(model, self.compressed, self.affine)) for model in initial)
        candidates = chain(map(self._fit_invariant, sizes), restarts)
        least = runs.compute_deficit(best)
        max_loss = best.compute_losses(batches).sum() + 0.05 * count_scored_steps(batches)
        while least > _MAX_DEFICIT and (model := next(candidates, None)):
            if (deficit := runs.compute_deficit(model)) < least - 1 and model.compute_losses(batches).sum() < max_loss:
                best, least = model, deficit
        return best

    def _search_time_varying(self, invariant: StateSpace) -> Estimate | None:
        """A time-varying model, if one predicts significantly better than `invariant`."""
        episodes, held_out, affine = self.train[0], self.held_out, self.affine
        if len(self.train) > 1 or episodes.scored[-1].sum() < 5 * (invariant.size + self.dataset.log.channel_count):
            return None
        baseline = invariant.compute_losses(held_out)
        if not _is_lower(fit_time_varying(invariant, episodes, affine, 10).compute_losses(held_out), baseline, 2):
            return None

        def search(initialize: Callable[[int], StateSpace], sizes: list[int]) -> tuple[Estimate, np.ndarray]:
            model = self._search_sizes(lambda size: fit_time_varying(initialize(size), episodes, affine), sizes, 3)
            return Estimate(model, em_initial=initialize(model.size)), model.compute_losses(held_out)

        # An invariant initial model keeps, in the last steps, the states that only later outputs would reveal.
        from_invariant, losses = search(self._fit_invariant, list(self.invariant_models))
        from_subspace, subspace_losses = search(lambda size: estimate_time_varying(episodes, size, affine), self.sizes)
        if _is_lower(subspace_losses + 0.02, losses, 3):
            return from_subspace
        return from_invariant if _is_lower(losses, baseline, 2) else None

    def _select_cost_structure(self, model: StateSpace, batches: Batches) -> CostStructure:
        (train, held_out), best, best_losses = split_batches(batches), CostStructure(), None
        schedules = [("constant", 0), ("terminal", 0)]
        if not self.dataset.settings.steady and len(batches) == 1:
            schedules += product(["varying"], range(min(_MAX_MEMORY, len(model.A)) * model.is_time_varying + 1))
        for (schedule, memory), linear in product(schedules, (False, True)):
            structure = CostStructure(schedule, linear, self.dataset.R, memory)
            pairs = zip(held_out, compute_cost_errors(model, train, held_out, structure), strict=True)
            losses = np.concatenate([(batch.cost_weight * errors**2).sum(0) for batch, errors in pairs])
            if best_losses is None or (len(losses) >= 20 and _is_lower(losses, best_losses, 2.5)):
                best, best_losses = structure, losses
        return best

    def _fit_with_costs(self, model: StateSpace, batches: Batches, structure: CostStructure) -> list[Estimate]:
        """Fit outputs and costs jointly, with states that only the cost observes: the best estimate, then larger."""
        train, held_out = split_batches(batches)
        blocks = list_blocks(train)
        train = select_blocks(train, blocks[: max(1, len(blocks) * MAX_SAMPLED_STEPS // count_scored_steps(train))])

        def fit_jointly(model: StateSpace, rounds: int) -> Estimate:
            model = model.whiten_state(train[-1])
            costs = fit_costs(model, train, replace(structure, schedule="terminal")).select_steps([0])
            weights = {"Q": costs.Q + 1e-5 * np.trace(costs.Q[0]) * np.eye(model.size), "R": costs.R}
            weights |= {"q": costs.q[..., None], "r": costs.r[..., None]} if structure.linear else {}
            return maximize_likelihood(Estimate(model, weights), train, self.affine, rounds)

        estimates, best = [fit_jointly(model, rounds=12)], 0
        while len(estimates) <= best + _LARGER_MODELS:
            estimates.append(fit_jointly(estimates[-1].dynamics.add_state(self.rng.uniform(0.75, 0.95), self.rng), 4))
            may_grow = not self.dataset.settings.latent and len(estimates) <= 1 + _MAX_HIDDEN_STATES
            if may_grow and _is_lower(
                estimates[-1].compute_losses(held_out), estimates[best].compute_losses(held_out), 1
            ):
                best = len(estimates) - 1
        losses = [estimate.compute_losses(held_out) for estimate in estimates]
        return [other for i, other in enumerate(estimates) if i >= best and not _is_lower(losses[best], losses[i], 2)]
