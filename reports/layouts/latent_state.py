"""Section 4: what the latent state holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from objectives.diagnostics import compute_effective_rank
from reports.blocks import Block, Image, Table, Text, format_decimals, format_number
from reports.data import group_by
from reports.figures.canvas import Canvas
from reports.figures.diagnostics import MAX_PANELS, PROBE_MEASURES, draw_latent_maps, draw_probes, draw_reconstructions
from reports.figures.palette import GREY, get_colour
from reports.scores import Series, compute_median, get_finals

NO_DIAGNOSTICS = Text("No finished job has been examined yet.")
_MAX_MAPS = 18
"""In a report, since a t-SNE map takes most of a second."""
_INTRODUCTION = (
    "A probe is a linear map from the latent state to one part of the true state. Its R², on episodes that it was not "
    "fitted on, is 1 if the part can be read off exactly and 0 if not at all. A large encoder often allows it even "
    "untrained, so a probe says something only where it differs from an untrained encoder's. The share of the latent "
    "variance that a part explains shows how much of the latent state is spent on it; shares of correlated parts "
    "overlap. The effective rank counts the directions over which the latent variance is spread."
)
_TRUE_STATES = {
    "plant": " On a plant, the true state is the optimal (Kalman) estimate, which is all that can be known.",
    "dataset": " On held-out data, the observation, or a thumbnail of the image, stands for the true state.",
}
_BLOCKS = (
    " The parts are the blocks of the plant: both is controlled and in the cost, controllable only the first, "
    "relevant only the second, and tv neither."
)


def select_examined(scores: pd.DataFrame) -> dict[str, list[Series]]:
    """Map each problem to its series that have diagnostics."""
    return group_by((series for series in scores.itertuples() if series.findings), lambda series: series.problem)


def describe_missing_diagnostics(scores: pd.DataFrame, subject: str) -> list[Text]:
    """Return a note if some finished seeds of a series have their diagnostics and others have none."""
    members = [series for series in scores.itertuples() if series.findings]
    examined = sum(len(series.findings) for series in members)
    if examined >= (total := sum(len(series.seeds) - len(series.diverged_seeds) for series in members)):
        return []
    return [Text(f"{subject} come from {examined} of {total} runs. The rest were stored without them.", "note")]


def build_latent_state(canvas: Canvas, scores: pd.DataFrame) -> list[Block]:
    if not (problems := select_examined(scores)):
        return [NO_DIAGNOSTICS]
    notes = (_TRUE_STATES.get(metadata.task_noun, "") for metadata in scores.metadata)
    blocks: list[Block] = [Text(_INTRODUCTION + "".join(dict.fromkeys(notes)))]
    blocks += describe_missing_diagnostics(scores, "The effective ranks and the maps")
    remaining_maps, unmapped_count = _MAX_MAPS, 0
    for index, (problem, members) in enumerate(problems.items(), start=1):
        blocks += [Text(problem, "heading")] if len(problems) > 1 else []
        blocks += _build_probes(canvas, members, f"probes-{index}")
        if (map_count := min(len(members), MAX_PANELS)) <= remaining_maps:
            blocks.append(draw_latent_maps(canvas, members, f"tsne-{index}"))
            remaining_maps -= map_count
        else:
            unmapped_count += 1
        blocks += draw_reconstructions(canvas, members, f"frames-{index}")
    if unmapped_count:
        blocks.append(Text(f"To save time, {unmapped_count} of these {len(problems)} have no t-SNE maps.", "note"))
    return blocks


def _tabulate_probes(members: Sequence[Series], metrics: Sequence[str]) -> pd.DataFrame:
    """Return a row for each series, and then for the untrained encoders of each latent size."""

    def collect(same: Sequence[Series], prefix: str) -> dict[str, Any]:
        return {name: [value for row in same for value in get_finals(row, prefix + name).values()] for name in metrics}

    rows, by_size = [], dict[float, list[Series]]()
    for series in members:
        spectra = [findings.arrays["spectrum"] for findings in series.findings.values()]
        size, rank = compute_median(map(len, spectra)), compute_median(map(compute_effective_rank, spectra))
        row = {"label": series.label, "colour": get_colour(series.objective), "latent": size, "effective_rank": rank}
        rows.append(row | {"theory": series.metadata.predicted_probes} | collect([series], ""))
        by_size.setdefault(size, []).append(series)
    for size, same in by_size.items():
        if any((values := collect(same, "untrained_")).values()):
            label = f"untrained encoder, {size:g} latents" if len(by_size) > 1 else "untrained encoder"
            rows.append(
                {"label": label, "colour": GREY, "latent": size, "effective_rank": np.nan, "theory": {}} | values
            )
    return pd.DataFrame(rows)


def _build_probes(canvas: Canvas, members: Sequence[Series], name: str) -> list[Block]:
    measured = dict.fromkeys(metric for series in members for metric in series.curves)
    parts = [metric.removeprefix("probe_r2/") for metric in measured if metric.startswith("probe_r2/")]
    measures = [measure for measure in PROBE_MEASURES if any(f"{measure}/{part}" in measured for part in parts)]
    probes = _tabulate_probes(members, [f"{measure}/{part}" for measure in measures for part in parts])
    problem, blocks = members[0].problem, list[Block]()
    if measures:
        draw_probes(canvas, probes, measures, parts, name)
        caption = f"{problem}. Each part's column runs from 0 to 1. Bars are medians, with a tick for each seed."
        caption += _BLOCKS if {"both", "relevant"} <= set(parts) else ""
        if len(probes) == len(members):
            caption += " These runs were stored without an untrained encoder's probes, so a high R² may say little."
        blocks.append(Image(name, caption))
    selections = [measures] if len(parts) <= 3 else [[measure] for measure in measures]
    return [*blocks, *(_build_probe_table(probes, selection, parts, problem) for selection in selections)]


def _build_probe_table(probes: pd.DataFrame, measures: Sequence[str], parts: Sequence[str], problem: str) -> Table:
    columns, rows, has_theory = [(measure, part) for measure in measures for part in parts], [], False
    for probe in probes.to_dict("records"):
        rows.append(row := [probe["label"], format_number(probe["latent"]), format_number(probe["effective_rank"])])
        for measure, part in columns:
            row.append(format_decimals(compute_median(probe[f"{measure}/{part}"]), 3))
            if measure == "probe_r2" and (predicted := probe["theory"].get(part)) is not None:
                row[-1], has_theory = f"{row[-1]} (theory {predicted:.2g})", True
    header = ["learner", "latent size", "effective rank"]
    header += [f"{'R²' if measure == 'probe_r2' else 'share'}: {part}" for measure, part in columns]
    caption = (
        f"{problem}: {' and '.join(map(PROBE_MEASURES.__getitem__, measures)) or 'ranks'}, as medians across seeds."
    )
    caption += " Theory is the fraction of the part that linear theory says the objective keeps." if has_theory else ""
    return Table(
        header, rows, caption, name=f"{'variance shares' if measures == ['variance_share'] else 'probes'} {problem}"
    )
