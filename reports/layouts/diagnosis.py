"""The report on latent states that another program has recorded."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from objectives.trajectory_diagnostics import MAX_SAMPLE_COUNT, LatentTrajectories
from objectives.verdicts import FAILURE_FORMATS, Findings, Verdict
from reports.blocks import Block, Image, Table, Text, format_count, format_decimals, format_number
from reports.figures.canvas import Canvas
from reports.figures.diagnostics import PROBE_MEASURES, draw_geometry, draw_probes
from reports.typesetting import typeset

_QUESTIONS = {
    "collapse": "Has the latent state kept more than one direction, and any part of the true state?",
    "local isometry": "Are latent neighbours true neighbours, and the reverse?",
    "smoothness": "Are latent steps short, and predictable by a linear model?",
}
_MEASURES = {
    "effective_rank": "directions over which the latent variance is spread",
    "latent_variance": "summed over the latent dimensions",
    "trustworthiness": "latent neighbours are true neighbours: 1 at best, 0.5 by chance",
    "continuity": "true neighbours are latent neighbours: 1 at best, 0.5 by chance",
    "step_ratio": "length of a latent step, over the distance of random pairs",
    "linear_prediction_error": "of the next latent state from the latent state and the action: 1 by chance",
    "action_r2": "R² of a linear map from two consecutive latent states to the action",
}
_PROBE_INTRODUCTION = (
    "A probe is a linear map from the latent state to one part of the true state. Its R², on episodes or segments that "
    "it was not fitted on, is 1 if the part can be read off exactly and 0 if not at all. A large encoder often allows "
    "that even untrained, so compare with the latent states of an untrained one. The share of the latent variance "
    "that a part explains shows how much of the latent state is spent on it; shares of correlated parts overlap."
)
_ISOMETRY_NOTE = "Local isometry also fails, as it should, where an encoder is meant to drop part of the true state."
_PROBE_COLOUR = "#0173b2"


def describe_data(trajectories: LatentTrajectories) -> str:
    (row_count, latent_size), episode_count = trajectories.latents.shape, int(trajectories.episodes[-1]) + 1
    return (
        f"{row_count:,} steps in {format_count(episode_count, 'episode')}, with latent states of size {latent_size:,} "
        f"and true states of size {trajectories.states.shape[1]:,}."
    ) + f" A random sample of {MAX_SAMPLE_COUNT:,} steps is used." * (row_count > MAX_SAMPLE_COUNT)


def _format_verdict(verdict: Verdict) -> str:
    if verdict.verdict == "fail":
        return "fail: " + FAILURE_FORMATS[verdict.measure].format(format_number(verdict.value))
    return "pass" if verdict.verdict == "pass" else f"not applicable: {verdict.measure}"


def _list_parts(findings: Findings) -> list[str]:
    return [name.removeprefix("probe_r2/") for name in findings.metrics if name.startswith("probe_r2/")]


def build_summary(findings: Findings) -> list[Table]:
    """Return the tables of the checks, the measures and the probes."""
    metrics = findings.metrics
    checks = [[v.diagnostic, _format_verdict(v), _QUESTIONS[v.diagnostic]] for v in findings.verdicts]
    measures = [[name, format_number(metrics[name]), text] for name, text in _MEASURES.items() if name in metrics]
    probes = [
        [part, *(format_decimals(metrics.get(f"{measure}/{part}", math.nan), 3) for measure in PROBE_MEASURES)]
        for part in _list_parts(findings)
    ]
    return [
        Table(["check", "verdict", "question"], checks, name="checks"),
        Table(["measure", "value", "meaning"], measures, name="measures"),
        Table(["part", *PROBE_MEASURES.values()], probes, name="probes"),
    ]


def write_report(findings: Findings, name: str, description: str, directory: Path) -> Path:
    """Write `report.pdf`, `figures/` and `tables/`, and return the PDF's path. `description` opens the report."""
    canvas, parts, (checks, measures, probes) = Canvas(directory), _list_parts(findings), build_summary(findings)
    values = {
        f"{measure}/{part}": np.array([findings.metrics.get(f"{measure}/{part}", 0.0)])
        for measure in PROBE_MEASURES
        for part in parts
    }
    probe_blocks: list[Block] = [Text(_PROBE_INTRODUCTION), probes]
    if parts:
        row = {"label": "", "colour": _PROBE_COLOUR} | values
        draw_probes(canvas, pd.DataFrame([row]), list(PROBE_MEASURES), parts, "probes")
        probe_blocks.append(Image("probes", "Each part's column runs from 0 to 1."))
    sections: dict[str, list[Block]] = {
        "Checks": [Text(description), checks, Text(_ISOMETRY_NOTE, "note")],
        "Geometry": [measures, draw_geometry(canvas, findings, "geometry")],
        "Probes": probe_blocks,
    }
    return typeset(name, sections, directory, "What does this latent state hold?")
