"""Fit a stack of linear runs: simulate once for each seed, fit at each size on a prefix, and score exactly."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from comparisons.execution.active_run import ActiveRun, WorkerSettings
from comparisons.run_spec import RunSpec, SimulatedData
from comparisons.store.records import FINISHED, TOO_LITTLE_DATA, Status
from comparisons.store.run_directory import write_findings
from comparisons.tasks import PlantTask
from lqg.evaluation import Score, exact_cost, extra_cost_by_step, score
from lqg.files.learned import write_learned
from lqg.learners.methods import LearningProblem, learn_stack, overrun, samples_needed
from lqg.learners.refit import refit
from lqg.learners.result import Learned
from lqg.learners.settings import LearnerSettings
from lqg.plant import Plant
from lqg.representation import HeldOut, loss_blocks
from lqg.simulation import Trajectories, simulate, simulate_steady
from lqg.structure import early_steps
from objectives.verdicts import Findings, run_diagnostics

_DATA_STREAM, _FIT_STREAM, _TEST_STREAM, _NOISE_STREAM = range(4)
_TIMED_UPDATE_COUNTS, _MAX_TIMED_SAMPLES = (4, 4, 64), 3000
_SECONDS_PER_STEP = 2e-6
"""A rough cost of simulating and refitting one step of one trajectory."""


def group_resumable(runs: list[ActiveRun]) -> list[list[ActiveRun]]:
    """A linear run has no checkpoint, so all start together."""
    return [runs]


def _create_rng(seed: int, stream: int) -> np.random.Generator:
    return np.random.default_rng(seed).spawn(4)[stream]


def train(runs: list[ActiveRun], worker: WorkerSettings) -> Iterator[tuple[ActiveRun, Status | Exception]]:
    """Yield each run as it ends, with its status or its error."""
    spec, objective = runs[0].spec, runs[0].objective
    task, data, method = spec.task, spec.data, spec.configuration.method
    assert isinstance(task, PlantTask) and isinstance(data, SimulatedData) and isinstance(spec.agent, LearnerSettings)
    extra_steps = overrun(method, objective, spec.agent)
    unit = task.plant.horizon + extra_steps if data.steps and not data.steady else 1
    needed = unit * samples_needed(method, objective, task.problem, spec.agent)
    sizes, moved_plant = [n for n in data.sizes if n >= needed], task.move_cost().plant if data.transfer else None

    @cache
    def get_trajectories(seed: int, is_moved: bool = False) -> Trajectories:
        plant = moved_plant if moved_plant and is_moved else task.plant
        rng, n = _create_rng(seed, _DATA_STREAM), sizes[-1]
        if data.steady:
            trajectories = simulate_steady(plant, n // unit, rng, data.exploration)
        else:
            trajectories = simulate(plant, n // unit, rng, data.exploration, None, extra_steps)
        return trajectories.with_noisy_costs(data.cost_noise, _create_rng(seed, _NOISE_STREAM))

    @cache
    def get_held_out(seed: int) -> HeldOut:
        return HeldOut(task.plant, data.steady, data.exploration, _create_rng(seed, _TEST_STREAM))

    def write_scores(run: ActiveRun, n: int, learned: Learned, seconds: float) -> None:
        held_out = get_held_out(run.spec.seed)
        findings = _diagnose(run.spec, learned, held_out)
        metrics = (_compute_horizon_scores if data.steps else _compute_scores)(task.plant, learned, held_out)
        metrics |= (findings.metrics if findings else {}) | {"seconds": seconds}
        if extra_steps and not data.steps:
            metrics["extra_steps"] = n * extra_steps
        if moved_plant:  # the same trajectories, with the other cost
            transferred = refit(learned.encoder, get_trajectories(run.spec.seed, True).part(0, n))
            metrics["transfer_gap"] = score(moved_plant, transferred.controller).gap
        rows[run] += [(FINISHED, n, name, value) for name, value in metrics.items() if not math.isnan(value)]
        if n == sizes[-1] and findings:
            write_findings(run.directory.diagnostics, findings)
            write_learned(run.directory.path, learned)
            run.directory.training.rewrite(_list_loss_rows(n, learned))
        run.report_progress(n / sizes[-1])

    rows: dict[ActiveRun, list[tuple]] = {}
    for run in runs:
        rows[run] = [(TOO_LITTLE_DATA, n, "samples_needed", needed) for n in data.sizes if n < needed]
        run.directory.training.rewrite([])
        run.report_progress(0)
    rngs = {run: _create_rng(run.spec.seed, _FIT_STREAM) for run in runs}
    for batch in [sizes] if sizes and method == "gradient" else [[n] for n in sizes]:
        problems = []
        for run in (active := list(rows)):
            assert isinstance(run.spec.agent, LearnerSettings)
            datasets = [get_trajectories(run.spec.seed).part(0, n // unit) for n in batch]
            problems.append(LearningProblem(run.objective, datasets, run.spec.agent, rngs[run]))
        start_time = _start_clock(method)
        outcomes = learn_stack(method, problems, not worker.options.no_accelerator) if problems else []
        seconds = (time.process_time() - start_time) / (len(batch) * len(runs))
        for run, outcome in zip(active, outcomes, strict=True):
            try:
                if isinstance(outcome, Exception):
                    raise outcome
                for n, learned in zip(batch, outcome, strict=True):
                    write_scores(run, n, learned, seconds)
            except Exception as error:
                del rows[run]
                yield run, error
    for run, run_rows in rows.items():
        run.directory.results.rewrite(run_rows)
        yield run, FINISHED


def _diagnose(spec: RunSpec, learned: Learned, held_out: HeldOut) -> Findings | None:
    """A tuning run needs only its score. Diagnostics would take almost as long as its training."""
    assert isinstance(spec.task, PlantTask)
    if spec.configuration.is_tuning_run:
        return None
    return run_diagnostics(held_out.collect_diagnostic_inputs(learned, spec.task.parts))


def estimate_gradient_seconds(spec: RunSpec, objective: Any, stack_size: int) -> float:
    """Return the time of one run of `gradient` in a stack of `stack_size`, from short fits on little data."""
    task, data, settings = spec.task, spec.data, spec.agent
    assert isinstance(task, PlantTask) and isinstance(data, SimulatedData) and isinstance(settings, LearnerSettings)
    rng, times = np.random.default_rng(0), []
    sample_count = max(
        min(data.sizes[-1], _MAX_TIMED_SAMPLES), samples_needed("gradient", objective, task.problem, settings)
    )
    datasets = [simulate(task.plant, sample_count, rng, data.exploration)] * len(data.sizes)
    for update_count in _TIMED_UPDATE_COUNTS:  # the first fit pays for what is done once in a process
        start_time, shortened = _start_clock("gradient"), replace(settings, updates=update_count)
        results, *_ = learn_stack("gradient", [LearningProblem(objective, datasets, shortened, rng)] * stack_size)
        times.append((time.process_time() - start_time) / stack_size)
    update_seconds = max(0, times[2] - times[1]) / (_TIMED_UPDATE_COUNTS[2] - _TIMED_UPDATE_COUNTS[1])
    start_time, held_out = time.process_time(), HeldOut(task.plant, False, data.exploration, rng)
    for learned in [] if isinstance(results, Exception) else results:
        _compute_scores(task.plant, learned, held_out)
        _diagnose(spec, learned, held_out)
    scoring_seconds = time.process_time() - start_time
    untimed_seconds = max(0, sum(data.sizes) - len(data.sizes) * sample_count) * task.plant.horizon * _SECONDS_PER_STEP
    return times[1] + settings.updates * update_seconds + scoring_seconds + untimed_seconds


def _list_loss_rows(n: int, learned: Learned) -> list[tuple[Any, ...]]:
    rows = []
    for name, losses in learned.losses.items():
        means, errors = loss_blocks(losses)
        updates = np.linspace(0, len(losses), len(means) + 1)[1:].round().astype(int)
        rows += [(n, update, f"loss/{name}", *summary) for update, *summary in zip(updates, means, errors, strict=True)]
    return rows


def _start_clock(method: str) -> float:
    """Return the processor time, after importing the libraries that the method would import on first use."""
    if method == "gradient":
        import torch

        torch.set_flush_denormal(True)
    elif method == "corel-psd":
        import cvxpy  # noqa: F401
    return time.process_time()


def _compute_scores(plant: Plant, learned: Learned, held_out: HeldOut) -> dict[str, float]:
    steady, early = held_out.steady, early_steps(plant, held_out.steady)
    baselines = held_out.baselines
    result = Score(exact_cost(plant, learned.controller, steady), *baselines)
    metrics = {
        "cost": result.cost,
        "gap": result.gap,
        "excess": result.excess,
        "latent_size": learned.model.A.shape[1],
    }
    phases = {} if steady else {"early": slice(early), "late": slice(early, None)}
    by_step = np.empty(0) if steady else extra_cost_by_step(plant, learned.controller)
    metrics |= {
        f"gap/{name}": result.as_gap(by_step[steps].sum()) for name, steps in phases.items() if len(by_step[steps])
    }
    if learned.before_refit:
        metrics["gap_before_refit"] = Score(exact_cost(plant, learned.before_refit), *baselines).gap
    if learned.cost_windows:
        errors = held_out.representation_errors(learned)
        for suffix, steps in {
            "": slice(None),
            **{f"/{name}": steps for name, steps in phases.items()},
        }.items():
            if len(defined := errors[steps][~np.isnan(errors[steps])]):
                metrics[f"representation_error{suffix}"] = math.sqrt(np.square(defined).mean())
    return {name: float(value) for name, value in metrics.items()}


def _compute_horizon_scores(plant: Plant, learned: Learned, held_out: HeldOut) -> dict[str, float]:
    result = score(plant, learned.controller, steady=False)
    return {"cost": result.cost, "gap": result.gap, "excess": result.excess, "latent_size": learned.model.A.shape[1]}
