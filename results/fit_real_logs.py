"""`python -m results.fit_real_logs DIRECTORY`: how well the models of `fit` simulate four measured logs."""

import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tyro

from comparisons.cli.fit_summary import score_simulation
from lqg.files.logs import read_log
from lqg.identification.fit import fit
from lqg.identification.settings import FitSettings
from reports.blocks import Table
from results.fit_study import Row, format_fraction, run_study

RESULTS_PATH = Path(__file__).with_suffix(".csv")
REPEAT_COUNT = 5


class MeasuredLog(NamedTuple):
    title: str
    outputs: list[str]
    inputs: list[str]


LOGS = {
    "tclab.txt": MeasuredLog("The Temperature Control Lab (APMonitor), with two sensors", ["4", "5"], ["2", "3"]),
    "cascaded-tanks.csv": MeasuredLog("The cascaded tanks benchmark (Schoukens and Noël)", ["yEst"], ["uEst"]),
    "robot-arm.dat": MeasuredLog("A flexible robot arm (DaISy; De Moor, KU Leuven)", ["2"], ["1"]),
    "ball-beam.mat": MeasuredLog("A ball and beam (DaISy)", ["2"], ["1"]),
}


def run_trial(path: Path, repeat: int) -> list[Row]:
    """One row for each output. Those are changed in their 14th digit, as another processor's rounding would do."""
    log = read_log(path, LOGS[path.name].outputs, LOGS[path.name].inputs, steady=True)
    log, start_time = (
        replace(log, y=log.y * np.random.default_rng(repeat).normal(1, 1e-14, log.y.shape)),
        time.process_time(),
    )
    result = fit(log, FitSettings(steady=True, Qy=1, R=0.01))
    row: Row = {"log": path.name, "repeat": repeat, "seconds": time.process_time() - start_time}
    row |= {
        "accepted": bool(result.controller),
        "ratio": getattr(getattr(result.expectation, "ratio", None), "value", None),
    }
    scores = score_simulation(result.estimator)
    return [
        row | {"output": name, "fit": scores["simulation_fit"][name], "arx": scores["arx_fit"][name]}
        for name in log.output_names
    ]


def make_table(trials: pd.DataFrame) -> Table:
    rows = []
    for name, group in trials.groupby("log", sort=False):
        outputs = [output for _, output in group.groupby("output", sort=False)]
        fits = ", ".join(f"{y.fit.median():.0f}% ({y.fit.min():.0f} to {y.fit.max():.0f})" for y in outputs)
        arx_fits, seconds = ", ".join(f"{y.arx.median():.0f}%" for y in outputs), f"{group.seconds.median():.0f}"
        rows.append([LOGS[str(name)].title, fits, arx_fits, format_fraction(outputs[0].accepted), seconds])
    caption = f"Medians of {trials['repeat'].nunique()} fits, with the lowest and the highest in brackets."
    return Table(["log", "simulation fit", "the best ARX model's", "accepted", "seconds"], rows, caption)


def main(directory: Path, /) -> None:
    """Run the study, and write its results.

    Args:
        directory: Holds the logs, such as tclab.txt.
    """
    rows = (row for name in LOGS for repeat in range(REPEAT_COUNT) for row in run_trial(directory / name, repeat))
    print(make_table(run_study(rows, RESULTS_PATH)).to_text())


if __name__ == "__main__":
    tyro.cli(main)
