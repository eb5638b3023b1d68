"""The tables of docs/speed.md, from the benchmark's `results.csv` and `machine.json` in `results/speed`."""

import json
from pathlib import Path

import pandas as pd

from reports.blocks import Table, format_decimals, format_integer, format_number

DIRECTORY = Path(__file__).with_name("speed")
_OBJECTIVES = {"comparisons.benchmark.own_loss:consistency": "consistency, written as a user's loss"}


def build_agent_table(results: pd.DataFrame, hardware: str) -> Table:
    deep, rows = results[results.setting == "dmc"], []
    for config, repeats in deep.groupby("config", sort=False):
        medians, objective = repeats.groupby("metric").value.median(), repeats.objective.iloc[0]
        times = [
            f"{format_decimals(1000 * medians[f'{part}_seconds'], 1)} ms" for part in ("plan", "update", "decision")
        ]
        efficiency = f"{medians['efficiency']:.0%}" if "efficiency" in medians else "-"
        observation = "pixels" if "obs=pixels" in str(config) else "states"
        rows.append(
            [
                repeats.profile.iloc[0],
                observation,
                _OBJECTIVES.get(objective, objective),
                str(repeats.stack_size.iloc[0]),
                *times,
                efficiency,
            ]
        )
    product = deep.value[deep.metric == "product_gflops"].median()
    return Table(
        ["profile", "from", "objective", "runs", "plan", "update", "decision", "efficiency"],
        rows,
        f"Times for each run, as medians of {deep.seed.nunique()} repeats on {hardware}. "
        f"The fastest product gave {product:.0f} GFLOP/s.",
    )


def build_lqg_table(results: pd.DataFrame, hardware: str) -> Table:
    linear = results[results.setting == "lqg"]
    seconds = linear.groupby(["method", "task", "sensors", "horizon", "samples"], sort=False).value.median()
    rows = [
        [
            fit.method,
            fit.task,
            str(fit.sensors),
            str(fit.horizon),
            format_integer(fit.samples),
            format_number(fit.value),
        ]
        for _, fit in seconds.reset_index().iterrows()
    ]
    return Table(
        ["method", "plant", "sensors", "horizon", "trajectories", "seconds"],
        rows,
        f"The time to fit cost, as medians of {linear.seed.nunique()} repeats on {hardware}.",
    )


def build_table(kind: str) -> Table:
    """`kind` is `agent` or `lqg`."""
    hardware = json.loads((DIRECTORY / "machine.json").read_text(encoding="utf-8"))["hardware"]
    return {"agent": build_agent_table, "lqg": build_lqg_table}[kind](pd.read_csv(DIRECTORY / "results.csv"), hardware)
