"""The table of methods: which objectives and settings each has, what data it needs, and how to run it."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lqg.learners.corel import corel, corel_psd, history_size
from lqg.learners.cost_regression import cost_regression
from lqg.learners.latent_size import choose_latent_size
from lqg.learners.quadratic import unknowns
from lqg.learners.random_encoder import random_encoder
from lqg.learners.result import Learned
from lqg.learners.settings import LearnerSettings
from lqg.learners.steady_state import corel_steady, ho_kalman
from lqg.learners.subspace_regression import inverse_regression, recon_regression
from lqg.simulation import Trajectories
from objectives.settings import LossSettings
from objectives.support.errors import InputError, TooLittleDataError, unknown
from objectives.table import Objective, built_in_name, find_objective

if TYPE_CHECKING:
    from lqg.learners.gradient import GradientRun

MAX_UNKNOWNS = 6000
"""In one quadratic regression; its Gram matrix then takes 0.3 GB."""
MAX_SEMIDEFINITE_UNKNOWNS = 900
MAX_OPERATIONS = 2e13
"""For all of a fit's regressions: some minutes on one core."""
MAX_GRADIENT_ENTRIES = 5e7
"""In gradient's whitening matrices: horizon × (numbers in the history)²."""


@dataclass(frozen=True)
class Problem:
    horizon: int
    inputs: int
    sensors: int

    @classmethod
    def of(cls, data: Trajectories) -> "Problem":
        return cls(data.horizon, data.u.shape[2], data.y.shape[2])


@dataclass(frozen=True)
class ClosedForm:
    learn: Callable[[Trajectories, LearnerSettings], Learned]
    settings: tuple[str, ...]
    """The fields of `LearnerSettings` that it uses, besides the latent size."""


_COREL = ("cost_window", "early_steps", "threshold")
_COREL_I = ("cost_window", "history", "align")
CLOSED_FORMS: Mapping[str, Mapping[str, ClosedForm]] = {
    "regression": {
        "cost": ClosedForm(cost_regression, ("cost_window", "history")),
        "recon-only": ClosedForm(recon_regression, ("history", "lookahead", "standardise_targets")),
        "inverse-only": ClosedForm(inverse_regression, ("history", "lookahead")),
    },
    "corel": {"cost": ClosedForm(corel, _COREL)},
    "corel-psd": {"cost": ClosedForm(corel_psd, _COREL)},
    "corel-whitened": {"cost": ClosedForm(partial(corel, whiten=True), _COREL)},
    "corel-e": {"cost": ClosedForm(corel_steady, ("cost_window", "history"))},
    "corel-i": {"cost": ClosedForm(partial(corel_steady, implicit=True), _COREL_I)},
    "corel-i-whitened": {"cost": ClosedForm(partial(corel_steady, implicit=True, whiten=True), _COREL_I)},
    "ho-kalman": {"recon-only": ClosedForm(ho_kalman, ("history",))},
}
_PART_I_METHODS = ("corel", "corel-psd", "corel-whitened")
_PART_II_METHODS = ("corel-e", "corel-i", "corel-i-whitened")
FINITE_METHODS = ("gradient", "regression", *_PART_I_METHODS, "random")
_WHOLE_HISTORY = ("gradient", "random")
STEADY_METHODS = (*_PART_II_METHODS, "ho-kalman")


def own_objectives(method: str) -> list[str]:
    """Those of any method but `gradient`, which has them all. A random encoder is trained for none."""
    return ["none"] if method == "random" else list(CLOSED_FORMS[method])


def exists(method: str, objective: str | Objective) -> bool:
    if method == "random":
        return objective == "none"
    return method == "gradient" or built_in_name(objective) in CLOSED_FORMS[method]


def _closed_form(method: str, objective: str | Objective) -> ClosedForm:
    return CLOSED_FORMS[method][str(built_in_name(objective))]


def check_method(method: str, steady: bool) -> None:
    own, other = (STEADY_METHODS, FINITE_METHODS) if steady else (FINITE_METHODS, STEADY_METHODS)
    if method in other:
        needs = "is not for `steady_state`" if steady else "needs `steady_state`"
        raise InputError(f"The method '{method}' {needs}. Here choose from: {', '.join(own)}.")
    if method not in own:
        raise unknown("method", method, own)


def no_such_pair(methods: Sequence[str], objectives: Sequence[str | Objective]) -> InputError:
    offered = "; ".join(f"{method} has {', '.join(own_objectives(method))}" for method in methods)
    names = [one if isinstance(one, str) else built_in_name(one) or f"your {one.name}".strip() for one in objectives]
    return InputError(f"No such pair of method and objective: {offered}, but not {', '.join(names)}.")


def used_settings(method: str, objective: str | Objective) -> set[str]:
    if method == "random":
        return {"latent", "history"}
    if method != "gradient":
        return {"latent", *_closed_form(method, objective).settings}
    shared = {entry.name for entry in fields(LossSettings)} - find_objective(objective).unused_settings()
    return shared | {"latent", "cost_window", "history", "updates", "batch", "learning_rate", "encoder_learning_rate"}


def overrun(method: str, objective: str | Objective, settings: LearnerSettings) -> int:
    """The steps past the horizon that give a method's last latent states their future targets."""
    return settings.lookahead if "lookahead" in used_settings(method, objective) else 0


def _given(value: int | str, least: int) -> int:
    """A setting's value, or the least that `auto` could choose."""
    return value if isinstance(value, int) else least


def _form_size(method: str, objective: str | Objective, problem: Problem, settings: LearnerSettings) -> int:
    """The size of the largest quadratic form that the method cannot do without."""
    latent = _given(settings.latent, 1)
    width, history = problem.inputs + problem.sensors, _given(settings.history, 0)
    if method in _PART_I_METHODS:
        return max(latent, history_size(problem.horizon, problem.inputs, problem.sensors))
    if method in _PART_II_METHODS:
        rows = -(-latent // problem.sensors) if settings.history == "auto" else history + 1
        return max(latent, rows * width + problem.inputs)
    if (method, built_in_name(objective)) == ("regression", "cost"):
        later = min(_given(settings.cost_window, 1) - 1, problem.horizon)
        return latent + (history + 1) * width + later * problem.inputs
    return latent + problem.sensors * (method == "ho-kalman")


def samples_needed(method: str, objective: str | Objective, problem: Problem, settings: LearnerSettings) -> int:
    """More than the unknowns of the method's largest regression."""
    latent = _given(settings.latent, 1)
    width, history = problem.inputs + problem.sensors, _given(settings.history, 0)
    if method in _WHOLE_HISTORY:
        linear = settings.history_rows(problem.horizon) * width
    elif method in STEADY_METHODS:
        linear = 10 * (max(history, latent) + 2) * width + _given(settings.cost_window, 1)
    else:
        linear = latent + (history + 1) * width + overrun(method, objective, settings) * problem.inputs
    quadratic = unknowns(_form_size(method, objective, problem, settings))
    return 1 + max(linear, 2 * quadratic if method in STEADY_METHODS else quadratic)


def check_samples(method: str, objective: str | Objective, problem: Problem, settings: LearnerSettings, n: int) -> None:
    if n < (needed := samples_needed(method, objective, problem, settings)):
        unit = "steps" if method in STEADY_METHODS else "trajectories"
        raise TooLittleDataError(f"{method} needs at least {needed:,} {unit} here, to outnumber its unknowns.", needed)


def check_work(method: str, objective: str | Objective, problem: Problem, settings: LearnerSettings, n: int) -> None:
    """Estimate a fit's cost, and refuse it past the limits."""
    count = unknowns(_form_size(method, objective, problem, settings))
    if method in _PART_I_METHODS:
        most = MAX_SEMIDEFINITE_UNKNOWNS if method == "corel-psd" else MAX_UNKNOWNS
        sizes = (history_size(t, problem.inputs, problem.sensors) for t in range(problem.horizon + 1))
        operations = n * sum(float(unknowns(size)) ** 2 for size in sizes)
        if count > most or operations > MAX_OPERATIONS:
            raise InputError(
                f"{method} grows with the fourth power of the history's length: here {count:,} unknowns and "
                f"{operations:.1e} operations, against limits of {most:,} and {MAX_OPERATIONS:.0e}. "
                "Use `method=regression`, whose time is linear in the horizon."
            )
    elif count > MAX_UNKNOWNS:
        raise InputError(
            f"{method} would regress on {count:,} unknowns, past the limit of {MAX_UNKNOWNS:,}. "
            "Lower `latent` or `history`, or use fewer sensors."
        )
    history = settings.history_rows(problem.horizon) * (problem.inputs + problem.sensors)
    if method in _WHOLE_HISTORY and problem.horizon * history**2 > MAX_GRADIENT_ENTRIES:
        raise InputError(
            f"{method} is limited to horizon × (numbers in the history)² ≤ {MAX_GRADIENT_ENTRIES:.0e}, and here "
            f"that is {problem.horizon} × {history}². Lower `history`, or use `method=regression`."
        )


@dataclass(frozen=True)
class LearningProblem:
    """One run: an objective to learn on each of several data sets."""

    objective: str | Objective
    datasets: Sequence[Trajectories]
    settings: LearnerSettings
    rng: np.random.Generator


def learn(
    method: str,
    objective: str | Objective,
    datasets: Sequence[Trajectories],
    settings: LearnerSettings,
    rng: np.random.Generator,
    accelerate: bool = True,
) -> list[Learned]:
    """Return one result for each data set."""
    (result,) = learn_stack(method, [LearningProblem(objective, datasets, settings, rng)], accelerate)
    if isinstance(result, Exception):
        raise result
    return result


def learn_stack(
    method: str, problems: Sequence[LearningProblem], accelerate: bool = True
) -> list[list[Learned] | Exception]:
    """Return each problem's results, or the exception that ended it. `gradient` stacks those that it can."""
    results: dict[int, list[Learned] | Exception] = {}
    active = {index: _learn_in_stages(method, problem) for index, problem in enumerate(problems)}
    while active:
        runs = {}
        for index, stages in active.items():
            try:
                runs[index] = next(stages)
            except StopIteration as stop:
                results[index] = stop.value
            except Exception as error:
                results[index] = error
        if runs:
            from lqg.learners.gradient import train_runs  # torch takes seconds to load

            train_runs(list(runs.values()), accelerate)
        active = {index: active[index] for index in runs}
    return [results[index] for index in range(len(problems))]


def _learn_in_stages(method: str, problem: LearningProblem) -> Generator["GradientRun", None, list[Learned]]:
    """Yield each run that the caller must train, and return the results."""
    objective, datasets, rng = problem.objective, problem.datasets, problem.rng
    check_method(method, datasets[0].steady)
    if not exists(method, objective):
        raise no_such_pair([method], [objective])
    sized_settings = []
    for data in datasets:
        check_samples(method, objective, Problem.of(data), problem.settings, data.samples)
        check_work(method, objective, Problem.of(data), problem.settings, data.samples)
        size = problem.settings.latent
        if size == "auto":  # spawning leaves the numbers that `rng` goes on to give as they were
            seed = int(rng.spawn(1)[0].integers(2**63))
            size = choose_latent_size(data, "cost" if method == "random" else objective, problem.settings, seed)
        sized_settings.append(replace(problem.settings, latent=size))
    if method == "random":
        return [random_encoder(*pair, rng) for pair in zip(datasets, sized_settings, strict=True)]
    if method != "gradient":
        return [_closed_form(method, objective).learn(*pair) for pair in zip(datasets, sized_settings, strict=True)]

    from lqg.learners.gradient import GradientRun  # torch takes seconds to load

    objective, results = find_objective(objective), dict[int, Learned]()
    for settings in dict.fromkeys(sized_settings):
        indices = [index for index, other in enumerate(sized_settings) if other == settings]
        # A user's modules and batch statistics would mix the copies of one model.
        for group in [indices] if objective.is_built_in else [[index] for index in indices]:
            run = GradientRun([datasets[index] for index in group], objective, settings, int(rng.integers(2**63)), rng)
            yield run
            results.update(zip(group, run.extract_results(), strict=True))
    return [results[index] for index in range(len(datasets))]
