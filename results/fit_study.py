"""`python -m results.fit_study`: run `fit` on clean logs of random plants, and score it on the true plants."""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from lqg.controller import Controller, zero_controller
from lqg.evaluation import baseline_costs, exact_cost
from lqg.frequency import controller_response, response
from lqg.identification.fit import FitResult, fit
from lqg.identification.settings import FitSettings
from lqg.log import Log
from lqg.plant import Plant
from objectives.support.files import replacing
from reports.blocks import Table, format_number
from results.random_plants import Experiment, make_experiment

SEEDS = range(1000, 1120)
RESULTS_PATH = Path(__file__).with_suffix(".csv")
Row = dict[str, object]


def fit_experiment(experiment: Experiment, log: Log) -> FitResult:
    return fit(log, FitSettings(steady=True, Qy=1, R=experiment.plant.R[0], setpoint=experiment.y_offset))


def compute_true_costs(experiment: Experiment, result: FitResult) -> tuple[float, float]:
    """Of the measured outputs: with the accepted controller, and with the input held at the controller's offset."""
    assert result.controller
    assert result.estimator.stated_cost
    plant, controller = experiment.plant, result.controller.moved(-experiment.y_offset, -experiment.u_offset)
    holding = replace(zero_controller(1, plant.inputs, plant.sensors, steady=True), u_offset=controller.u_offset)
    input_setpoint = result.estimator.stated_cost.input_setpoint - experiment.u_offset
    return _compute_cost(plant, controller, input_setpoint), _compute_cost(plant, holding, input_setpoint)


def _compute_cost(plant: Plant, controller: Controller, input_setpoint: np.ndarray) -> float:
    G = response(plant.A[0], plant.B[0], plant.C[0], np.zeros(1))[0].real
    K = controller_response(controller, np.zeros(1))[0].real
    mean = np.linalg.solve(np.eye(plant.inputs) - K @ G, controller.u_offset - K @ controller.y_offset)
    correction = (input_setpoint - 2 * mean) @ plant.R[0] @ input_setpoint
    return exact_cost(plant, controller, steady=True) + float(correction + np.trace(plant.V[0]))


def run_trial(seed: int) -> Row:
    experiment, start_time = make_experiment(seed), time.process_time()
    result = fit_experiment(experiment, experiment.simulate_log())
    optimal, open_loop = np.array(baseline_costs(experiment.plant, steady=True)) + np.trace(experiment.plant.V[0])
    row: Row = {"seed": seed, "inputs": experiment.input_kind, "delay": experiment.delay}
    row |= {"best_ratio": optimal / open_loop, "seconds": time.process_time() - start_time}
    if not result.controller or not (expected := result.expectation):
        return row | {"accepted": False, "failed_test": result.refusal.partition(":")[0]}
    cost, hold_cost = compute_true_costs(experiment, result)
    ratio = cost / hold_cost
    return row | {
        "accepted": True,
        "unstable": np.isinf(cost),
        "worse": cost > hold_cost,
        "ratio": ratio,
        "excess": cost / optimal - 1,
        "cost_covered": expected.cost.low <= cost <= expected.cost.high,
        "ratio_covered": expected.ratio.low <= ratio <= expected.ratio.high if expected.ratio else np.isinf(hold_cost),
    }


def run_study(rows: Iterable[Row], path: Path) -> pd.DataFrame:
    """Consume `rows` on one thread, and write the table to `path` after each."""
    finished = []
    with threadpool_limits(1):
        for row in rows:
            finished.append(row)
            with replacing(path) as temporary:
                pd.DataFrame(finished).to_csv(temporary, index=False, float_format="%.6g")
    return pd.DataFrame(finished)


def format_fraction(flags: pd.Series) -> str:
    return f"{flags.sum():.0f} of {flags.count()}"


def make_table(trials: pd.DataFrame) -> Table:
    rows = [
        [
            str(input_kind),
            format_fraction(group.accepted),
            format_fraction(group.accepted[group.best_ratio <= 0.8]),
            *(f"{group[failure].sum():.0f}" for failure in ("unstable", "worse")),
            format_number(group.excess.median()),
        ]
        for input_kind, group in [*trials.groupby("inputs", sort=False), ("all", trials)]
    ]
    return Table(
        ["inputs", "accepted", "where feedback saves a fifth", "unstable", "worse than holding", "median excess"],
        rows,
        f"The intervals held the true cost in {format_fraction(trials.cost_covered)} cases, and the true ratio in "
        f"{format_fraction(trials.ratio_covered)}. The median fit took {trials.seconds.median():.1f} seconds, and the "
        f"slowest {trials.seconds.max():.1f}.",
    )


if __name__ == "__main__":
    print(make_table(run_study(map(run_trial, SEEDS), RESULTS_PATH)).to_text())
