"""`python -m results.fit_real_plants DIRECTORY`: `fit` over a finite horizon, on simulated logs of published plants."""

from pathlib import Path

import numpy as np
import pandas as pd
import tyro

from lqg.evaluation import baseline_costs, score
from lqg.files.plants import read_plant
from lqg.identification.fit import fit
from lqg.log import Log
from lqg.simulation import simulate
from reports.blocks import Table, format_integer, format_list, format_number
from results.fit_study import Row, format_fraction, run_study

PLANTS = ("ac1", "ac3", "ac8", "dis1", "he1", "psm", "rea")
SEEDS = {30: range(1, 4), 300: range(1, 3), 3000: range(1, 2)}
"""By the number of episodes."""
RESULTS_PATH = Path(__file__).with_suffix(".csv")
MAX_BEST_RATIO = 0.95
"""The optimal cost, as a fraction of that without control, up to which a plant counts in the table."""


def run_trial(path: Path, episodes: int, seed: int) -> Row:
    plant = read_plant(path)
    result = fit(Log.of(simulate(plant, episodes, np.random.default_rng(seed))))
    optimal, open_loop = baseline_costs(plant)
    row: Row = {"plant": path.stem, "episodes": episodes, "seed": seed, "best_ratio": optimal / open_loop}
    if not result.controller or not result.expectation:
        return row | {"accepted": False}
    true, expected = score(plant, result.controller), result.expectation.cost
    return row | {
        "accepted": True,
        "worse": true.cost > open_loop,
        "excess": true.excess,
        "cost_covered": expected.low <= true.cost <= expected.high,
    }


def make_table(trials: pd.DataFrame) -> Table:
    is_counted = trials.best_ratio <= MAX_BEST_RATIO
    counted, others = trials[is_counted], trials[~is_counted]
    groups = [(format_integer(int(group.episodes.iloc[0])), group) for _, group in counted.groupby("episodes")]
    rows = [
        [
            episodes,
            format_fraction(group.accepted),
            f"{group.worse.sum():.0f}",
            format_fraction(group.cost_covered),
            format_number(group.excess.median()),
            format_number(group.excess.max()),
        ]
        for episodes, group in [*groups, ("all", counted)]
    ]
    return Table(
        ["episodes", "accepted", "worse than no control", "interval held", "median excess", "worst excess"],
        rows,
        f"The table leaves out {format_list(others.plant.unique())}, where optimal control saves less than "
        f"{1 - MAX_BEST_RATIO:.0%}. There, {format_fraction(others.accepted)} logs gave a controller.",
    )


def main(directory: Path, /) -> None:
    """Run the study, and write its results.

    Args:
        directory: Holds the plant files, such as ac1.json.
    """
    logs = [(name, episodes, seed) for episodes, seeds in SEEDS.items() for seed in seeds for name in PLANTS]
    rows = (run_trial(directory / f"{name}.json", episode_count, seed) for name, episode_count, seed in logs)
    print(make_table(run_study(rows, RESULTS_PATH)).to_text())


if __name__ == "__main__":
    tyro.cli(main)
