"""The SRL study's final returns and processor time, beside the published returns of five other agents."""

from statistics import fmean

import numpy as np
import pandas as pd

from comparisons.references.published import get_published_means
from reports.blocks import Table, format_decimals, format_estimate
from reports.layouts.final_scores import format_mean_and_std
from reports.scores import MAX_RETURN, get_finals
from reports.statistics.aggregates import estimate_task_mean

STEPS = 100_000
OBJECTIVES = ("consistency", "recon")
AGENTS = ("TD-MPC", "TD-MPC2", "DR.Q", "SimbaV2", "BRO")
_AFTER_TDMPC = {
    "acrobot-swingup": (179, 137, 103, 107),
    "cartpole-swingup": (839, 858, 880, 872),
    "cartpole-swingup-sparse": (0, 392, 558, 797),
    "cheetah-run": (519, 638, 602, 531),
    "cup-catch": (981, 962, 979, 977),
    "finger-spin": (948, 819, 745, 979),
    "finger-turn-hard": (484, 269, 533, 516),
    "quadruped-walk": (487, 920, 906, 810),
    "reacher-easy": (937, 958, 937, 877),
    "reacher-hard": (414, 923, 890, 889),
    "walker-run": (723, 610, 693, 672),
    "walker-walk": (962, 936, 959, 963),
}
"""Means of the curves released with TD-MPC2 (Hansen et al.), DR.Q and SimbaV2 (Lee et al.), which has BRO's too."""


def _get_published(task: str) -> list[float]:
    (tdmpc,) = get_published_means(task, "state")
    return [*(value for _, step, _, value in tdmpc.rows if step == STEPS), *_AFTER_TDMPC[task]]


def _format_return(value: float) -> str:
    return format_decimals(value, 0)


def build_table(scores: pd.DataFrame) -> Table:
    rows, all_returns, all_minutes = [], [], []
    for task, members in scores.groupby("task"):
        ours = list(members.set_index("objective").loc[list(OBJECTIVES)].itertuples())
        returns = [np.array(list(series.finals.values())) for series in ours]
        minutes = fmean(fmean(get_finals(series, "seconds").values()) for series in ours) / 60
        cells = [format_mean_and_std(pd.Series(seeds), _format_return) for seeds in returns]
        cells += map(_format_return, _get_published(task))
        rows.append([task, *cells, str(min(map(len, returns))), format_decimals(minutes, 1)])
        all_returns.append(returns)
        all_minutes.append(minutes)
    means = (estimate_task_mean(tasks, best=MAX_RETURN) for tasks in zip(*all_returns, strict=True))
    published = np.mean([_get_published(task) for task in scores.task.unique()], axis=0)
    cells = [*(format_estimate(mean, _format_return) for mean in means), *map(_format_return, published)]
    rows.append(["mean", *cells, "", format_decimals(fmean(all_minutes), 1)])
    return Table(
        ["task", *OBJECTIVES, *AGENTS, "seeds", "minutes"],
        rows,
        f"Mean return after {STEPS:,} environment steps. With several seeds, ± is their standard deviation, and the "
        "mean over tasks has a 95% interval. The five agents' columns are published figures. The seeds are ours, "
        "and the minutes are the processor time of one run's training, without its evaluations.",
    )
