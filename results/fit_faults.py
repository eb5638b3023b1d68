"""`python -m results.fit_faults`: run `fit` on CSV logs of random plants, each with one fault that real logs have."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.linalg import block_diag
from scipy.signal import lfilter

from lqg.controller import Controller
from lqg.evaluation import is_stable
from lqg.files.logs import read_log
from lqg.log import Log
from lqg.optimal import optimal_controller
from lqg.plant import make_plant
from objectives.support.errors import InputError
from reports.blocks import Table
from results.fit_study import Row, compute_true_costs, fit_experiment, format_fraction, run_study
from results.random_plants import Experiment, make_experiment, sample_log_uniform

SEEDS = range(2000, 2240)
RESULTS_PATH = Path(__file__).with_suffix(".csv")
FaultyLog = tuple[pd.DataFrame, list[Experiment]]
"""The table that is saved, and the true plants: before and after any change."""


def tabulate_log(log: Log) -> pd.DataFrame:
    """With a clock in microseconds. The last row repeats the inputs, as a logger's would."""
    table = pd.DataFrame(np.hstack([log.y, log.u]), columns=[*log.output_names, *log.input_names]).ffill()
    return table.assign(TimeUS=20_000 * table.index)


def reverse_rows(experiment: Experiment, rng: Generator) -> FaultyLog:
    table = tabulate_log(experiment.simulate_log())
    dates = pd.date_range("2025-01-09", periods=len(table), freq="5min")
    stamps = dates.strftime(str(rng.choice(["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"])))
    return table.drop(columns="TimeUS").assign(Zeitstempel=stamps)[::-1], [experiment]


def reverse_rows_without_clock(experiment: Experiment, rng: Generator) -> FaultyLog:
    return tabulate_log(experiment.simulate_log()).drop(columns="TimeUS")[::-1], [experiment]


def drop_rows(experiment: Experiment, rng: Generator) -> FaultyLog:
    table = tabulate_log(experiment.simulate_log())
    return table[rng.random(len(table)) > sample_log_uniform(rng, 0.002, 0.4)], [experiment]


def add_outliers(experiment: Experiment, rng: Generator, prefix: str) -> FaultyLog:
    """One to five runs of one to three cells, in one column that starts with `prefix`, hold 0, 85 or −127."""
    table = tabulate_log(experiment.simulate_log())
    column, value = rng.choice([name for name in table if name.startswith(prefix)]), rng.choice([0, 0, 85, -127])
    for row in rng.integers(len(table), size=rng.integers(1, 6)):
        table.loc[row : row + rng.choice([0, 0, 1, 2]), column] = value
    return table, [experiment]


def change_gain(experiment: Experiment, rng: Generator) -> FaultyLog:
    """B grows or shrinks by a factor of 2 to 5, for the last 10 to 40% of the log."""
    gain = rng.uniform(2, 5) ** rng.choice([1, 1, -1])
    changed = replace(experiment, plant=replace(experiment.plant, B=gain * experiment.plant.B))
    return tabulate_log(experiment.simulate_log(gain, sample_log_uniform(rng, 0.1, 0.4))), [experiment, changed]


def hide_unstable_mode(experiment: Experiment, rng: Generator) -> FaultyLog:
    """Another plant, b (z − zero)/((z − pole)(z − a)) with a pole of 1.003 to 1.02, under PI feedback with dither."""
    while True:
        pole, zero, a = 1 + sample_log_uniform(rng, 0.003, 0.02), rng.uniform(0.99, 0.998), rng.uniform(0.4, 0.9)
        B, R = (1 - a) * np.array([[1], [-zero]]), sample_log_uniform(rng, 0.03, 3)
        A, W = [[pole + a, 1], [-pole * a, 0]], 0.04 * B @ B.T
        plant = make_plant(A=A, B=B, C=[1, 0], Q=np.diag([1, 0]), R=R, W=W, V=1e-3, S0=0, horizon=1)
        K = -sample_log_uniform(rng, 0.5, 5) * np.array([[[1, sample_log_uniform(rng, 0.005, 0.1)]]])
        F, G, L = np.diag([0.0, 1])[None], np.zeros((1, 2, 1)), np.ones((1, 2, 1))
        if is_stable(plant, feedback := Controller(F, G, L, K, np.zeros(1), np.zeros(1), steady=True)):
            break
    dither, w, v = rng.standard_normal((3, len(experiment.excitation), 1))
    signals = sample_log_uniform(rng, 0.1, 0.5) * dither, 0.2 * w @ B.T, 1e-3**0.5 * v
    experiment = Experiment("feedback", 0, plant, feedback, *signals, experiment.y_offset[:1], experiment.u_offset[:1])
    return tabulate_log(experiment.simulate_log()), [experiment]


def remove_dither(experiment: Experiment, rng: Generator) -> FaultyLog:
    """Feedback alone moves the inputs, and the file has two to four decimals."""
    plant = experiment.plant
    feedback = optimal_controller(replace(plant, R=plant.R * sample_log_uniform(rng, 1, 30)), steady=True)
    log = replace(experiment, feedback=feedback, excitation=0 * experiment.excitation).simulate_log()
    return tabulate_log(log).round(int(rng.integers(2, 5))), [experiment]


def follow_disturbance(experiment: Experiment, rng: Generator) -> FaultyLog:
    """An unlogged AR(1) disturbance enters with the inputs, which offset 50 to 150% of it, plus up to 10% of noise."""
    plant, pole, shape = experiment.plant, 1 - sample_log_uniform(rng, 0.005, 0.1), experiment.excitation.shape
    disturbance = lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.standard_normal(shape), axis=0)
    excitation = -rng.uniform(0.5, 1.5) * disturbance + rng.choice([0, 0.03, 0.1]) * rng.standard_normal(shape)
    process_noise = experiment.process_noise + np.roll(disturbance, 1, axis=0) @ plant.B[0].T
    log = replace(experiment, excitation=excitation, process_noise=process_noise).simulate_log()
    identity, padding = np.eye(plant.inputs), [(0, plant.inputs), (0, 0)]
    A, W = block_diag(plant.A[0], pole * identity), block_diag(plant.W[0], (1 - pole**2) * identity)
    A[: plant.states, plant.states :] = plant.B[0]
    B, C = np.pad(plant.B[0], padding), np.pad(plant.C[0].T, padding).T
    disturbed = make_plant(A=A, B=B, C=C, Q=C.T @ C, R=plant.R[0], W=W, V=plant.V[0], S0=0, horizon=1)
    return tabulate_log(log), [replace(experiment, plant=disturbed)]


def wrap_angle(experiment: Experiment, rng: Generator) -> FaultyLog:
    """The first output is an angle in degrees or radians, whose operating point is near the end of its range."""
    period = rng.choice([360, 2 * np.pi])
    start, y_offset = rng.choice([0, -period / 2]), experiment.y_offset.copy()
    y_offset[0] = start + rng.uniform(0, 2) * experiment.simulate_log().y[:, 0].std()
    table = tabulate_log((experiment := replace(experiment, y_offset=y_offset)).simulate_log())
    return table.assign(y1=(table.y1 - start) % period + start), [experiment]


FAULTS: dict[str, Callable[[Experiment, Generator], FaultyLog]] = {
    "newest row first, with a clock": reverse_rows,
    "output outliers": lambda experiment, rng: add_outliers(experiment, rng, "y"),
    "input outliers": lambda experiment, rng: add_outliers(experiment, rng, "u"),
    "dropped rows": drop_rows,
    "gain change": change_gain,
    "hidden unstable mode": hide_unstable_mode,
    "feedback without dither, rounded": remove_dither,
    "inputs follow a disturbance": follow_disturbance,
    "wrapped angle": wrap_angle,
    "newest row first, no clock": reverse_rows_without_clock,
}
REPAIRABLE_FAULTS = list(FAULTS)[:3]


def score_table(table: pd.DataFrame, experiments: list[Experiment]) -> Row:
    """Save `table`, read it and fit it. The ratio is the worst over the plants of `experiments`."""
    with TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "log.csv"), index=False)
        try:
            result = fit_experiment(experiments[0], read_log(path, steady=True))
        except InputError as error:
            return {"accepted": False, "refusal": str(error)[:48]}
    if not result.controller:
        return {"accepted": False, "refusal": result.refusal.partition(":")[0]}
    costs = [compute_true_costs(experiment, result) for experiment in experiments]
    ratio = max(math.inf if math.isinf(cost) else cost / hold_cost for cost, hold_cost in costs)
    return {"accepted": True, "unstable": math.isinf(ratio), "worse": ratio > 1, "ratio": ratio, "cost": costs[0][0]}


def run_trial(seed: int) -> Row:
    """Eight consecutive seeds, which cover each kind of input without and with a delay, share a fault."""
    experiment, fault = make_experiment(seed), list(FAULTS)[seed // 8 % len(FAULTS)]
    table, experiments = FAULTS[fault](experiment, np.random.default_rng([seed, 1]))
    row: Row = {"seed": seed, "fault": fault, "inputs": experiments[0].input_kind} | score_table(table, experiments)
    if fault in REPAIRABLE_FAULTS:
        row["clean_cost"] = score_table(tabulate_log(experiment.simulate_log()), experiments).get("cost")
    return row


def make_table(trials: pd.DataFrame) -> Table:
    trials = trials.assign(recovered=((trials.cost / trials.clean_cost - 1).abs() <= 0.1))
    groups = [(fault, trials[trials.fault == fault]) for fault in FAULTS]
    rows = [
        [
            fault,
            format_fraction(group.accepted),
            *(f"{group[failure].sum():.0f}" for failure in ("unstable", "worse")),
            format_fraction(group.recovered[group.clean_cost.notna()]) if group.clean_cost.notna().any() else "",
        ]
        for fault, group in [*groups, ("all", trials)]
    ]
    return Table(
        ["fault", "accepted", "unstable", "worse than holding", "the clean log's cost, within 10%"],
        rows,
        "The last column counts the plants whose clean log gives a controller.",
    )


if __name__ == "__main__":
    print(make_table(run_study(map(run_trial, SEEDS), RESULTS_PATH)).to_text())
