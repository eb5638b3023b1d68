"""The main effects of the factors, by least squares on the published runs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from reports.blocks import Table, format_decimals
from reports.statistics.estimates import ALPHA, Estimate, average_estimates
from results.factorial_study.design import FACTORS, STACK_COUNT, STACK_SIZE, STEPS, TASKS

DIRECTORY = Path(__file__).parent / "runs"
_RESPONSES = {"final_return": "the last evaluation", "training_return": "the mean return of all training episodes"}


def read_runs() -> pd.DataFrame:
    return pd.concat(map(pd.read_csv, sorted(DIRECTORY.glob("*.csv"))), ignore_index=True)


def estimate_effects(levels: pd.DataFrame, response: pd.Series) -> dict[str, Estimate]:
    """Return each factor's mean response at level 1 less that at level 0, with Bonferroni's intervals."""
    X = np.column_stack([levels, np.ones(len(levels))])
    coefficients, (residual_sum,), *_ = np.linalg.lstsq(X, response)
    degrees = len(X) - X.shape[1]
    std_errors = np.sqrt(residual_sum / degrees * np.diag(np.linalg.inv(X.T @ X)))
    return {
        name: Estimate(value, std_error=std_error, degrees_of_freedom=degrees).with_t_interval(ALPHA / levels.shape[1])
        for name, value, std_error in zip(levels, coefficients.tolist(), std_errors.tolist(), strict=False)
    }


def average_effects(by_task: Sequence[dict[str, Estimate]]) -> dict[str, Estimate]:
    """Return each factor's mean effect over the tasks, with Bonferroni's intervals."""
    alpha = ALPHA / len(by_task[0])
    return {name: average_estimates([x[name] for x in by_task]).with_t_interval(alpha) for name in by_task[0]}


def build_table(runs: pd.DataFrame, response: str) -> Table:
    """`response` is a key of `_RESPONSES`."""
    tasks = {task: runs[runs.task == task] for task in TASKS}
    effects = {task: estimate_effects(rows[list(FACTORS)], rows[response]) for task, rows in tasks.items()}
    effects["mean"], columns = average_effects(list(effects.values())), []
    for name, column in effects.items():
        cells = [format_decimals(effect.value, 0) + " *" * (not effect.contains(0)) for effect in column.values()]
        summary = (next(iter(column.values())).std_error, tasks.get(name, runs)[response].mean())
        columns.append([*cells, *(format_decimals(value, 0) for value in summary)])
    names = [*map(list, FACTORS.values()), ["standard error of each effect", ""], ["mean return of all runs", ""]]
    caption = (
        f"The change in {_RESPONSES[response]} from each alternative, over {STACK_COUNT * STACK_SIZE} runs of "
        f"{STEPS:,} steps on each task. A star marks a detected effect, with Bonferroni's rule over its column."
    )
    rows = [[*name, *cells] for name, *cells in zip(names, *columns, strict=True)]
    return Table(["revision 1", "alternative", *effects], rows, caption)
