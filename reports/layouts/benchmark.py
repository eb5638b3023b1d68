"""The benchmark's report: its medians as tables."""

from pathlib import Path

import pandas as pd

from reports.blocks import Block, Table, Text, format_number
from reports.typesetting import typeset

_CAPTIONS = {
    "dmc": "One plan and one update on cheetah-run. A decision is both, with the environment's steps and rendering. "
    "Efficiency is the operations of the plain algorithm per second, as a fraction of those of the fastest large fp32 "
    "matrix product that an installed library gives.",
    "lqg": "Seconds to fit cost, by method, plant, trajectories n, horizon T and sensors y.",
}


def write_benchmark(results: pd.DataFrame, command: str, hardware: str, folder: Path) -> list[Table]:
    """Write `report.pdf`, and return its tables."""
    tables = []
    for setting, rows in results.groupby("setting"):
        medians = rows.pivot_table("value", "config", "metric", "median", sort=False)
        cells = [[str(config), *map(format_number, values)] for config, values in medians.iterrows()]
        header = ["", *(metric.replace("_", " ") for metric in medians.columns)]
        tables.append(Table(header, cells, f"{_CAPTIONS[str(setting)]} Medians of the repeats."))
    settings: list[Block] = [Text(command, "code"), Text(f"Hardware: {hardware}; one thread.")]
    typeset("the benchmark", {"Speed": tables, "Settings": settings}, folder)
    return tables
