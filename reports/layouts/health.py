"""Section 5: loss curves and the diagnostic verdicts."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from objectives.verdicts import FAILURE_FORMATS, Verdict, upgrade_verdicts
from reports.blocks import Block, Table, Terms, Text, format_list, format_number
from reports.data import group_by
from reports.figures.canvas import Canvas
from reports.figures.diagnostics import Losses, draw_training
from reports.layouts.latent_state import NO_DIAGNOSTICS, describe_missing_diagnostics, select_examined
from reports.scores import Series, compute_median, get_finals

_MAX_DETAILED_PROBLEMS, _BRIEF_LOSS_COUNT = 6, 4
"""A report of more problems than the first draws only so many losses for each, as panels are slow to draw."""
_NOT_APPLICABLE = "not applicable"
_CHECKS = {
    "collapse": "Has the latent state shrunk to a point or a line, or lost the true state? Shown: its rank.",
    "oscillation": "Does the consistency loss swing around its trend? Shown: the swing, relative to its level.",
    "local isometry": "Are latent neighbours true neighbours (trustworthiness), and true neighbours latent ones "
    "(continuity)? Each is 1 at best and 0.5 by chance. Shown: the lower.",
    "action predictability": "Does another action move the latent state as the model predicts? Shown: the cosine.",
    "smoothness": "Are latent steps short and predictable? Shown: a step's length, or else its prediction error, "
    "where 1 is as bad as chance.",
    "plan efficiency": "How many decisions did the agent need to reach a target score?",
}


def build_health(canvas: Canvas, scores: pd.DataFrame, training: pd.DataFrame) -> list[Block]:
    if not (problems := select_examined(scores)):
        return [NO_DIAGNOSTICS]
    curves, blocks, all_verdicts = _index_losses(training), list[Block](), list[tuple[Series, Verdict]]()
    max_loss_count = _BRIEF_LOSS_COUNT if len(problems) > _MAX_DETAILED_PROBLEMS else None
    for index, (problem, members) in enumerate(problems.items(), start=1):
        losses, verdicts = (
            [_compute_median_losses(series, curves) for series in members],
            list(map(_get_verdicts, members)),
        )
        blocks += [Text(problem, "heading")] if len(problems) > 1 else []
        blocks += [draw_training(canvas, members, losses, max_loss_count, f"losses-{index}")]
        blocks += [_build_verdict_table(members, verdicts), *_describe_stop_gradient(members, losses)]
        all_verdicts += [(series, verdict) for series, same in zip(members, verdicts, strict=True) for verdict in same]
    summary = _summarise_verdicts(all_verdicts, len(problems) > 1)
    return [*describe_missing_diagnostics(scores, "The curves and checks"), *summary, *blocks]


def _index_losses(training: pd.DataFrame) -> dict[tuple[str, int], Losses]:
    losses: dict = defaultdict(dict)
    updates, values = training["update"].to_numpy(), training["value"].to_numpy()
    for (config, seed, metric), rows in training.groupby(["config", "seed", "metric"], sort=False).indices.items():
        if metric.startswith("loss/"):
            losses[config, seed][metric.removeprefix("loss/")] = updates[rows], values[rows]
    return losses


def _compute_median_losses(series: Series, losses: Mapping[tuple[str, int], Losses]) -> Losses:
    """Return medians across seeds, on the updates of the shortest curve. A seed that diverged would cut it short."""
    runs, medians = [losses[series.config, seed] for seed in series.seeds if seed not in series.diverged_seeds], {}
    for name in dict.fromkeys(name for run in runs for name in run):
        curves = [run[name] for run in runs if name in run]
        updates = min((updates for updates, _ in curves), key=max)
        medians[name] = updates, np.median([np.interp(updates, *curve) for curve in curves], axis=0)
    return medians


def _get_verdicts(series: Series) -> list[Verdict]:
    finals = {metric: get_finals(series, metric) for metric in series.curves}
    return [
        verdict
        for seed, findings in series.findings.items()
        for verdict in upgrade_verdicts(
            findings, {name: values[seed] for name, values in finals.items() if seed in values}
        )
    ]


def _summarise_verdicts(verdicts: Sequence[tuple[Series, Verdict]], names_problems: bool) -> list[Block]:
    """Return what each check asks, and the advice for those that failed anywhere."""
    terms = []
    for name, same in group_by((verdict for _, verdict in verdicts), lambda verdict: verdict.diagnostic).items():
        reasons = dict.fromkeys(verdict.measure for verdict in same if verdict.verdict == _NOT_APPLICABLE)
        exceptions = f" Not applicable where {'; or '.join(reasons).replace('`', '')}." if reasons else ""
        terms.append((f"{name.capitalize()}:", _CHECKS.get(name, "") + exceptions))
    blocks: list[Block] = [Text("Each finished run is checked for signs of a broken model."), Terms(terms)]
    failures = [(series, verdict) for series, verdict in verdicts if verdict.verdict == "fail"]
    for (name, advice), pairs in group_by(failures, lambda pair: (pair[1].diagnostic, pair[1].advice)).items():
        location = f"in runs of {format_list((series.label for series, _ in pairs), 6)}"
        location += f", on {format_list((series.problem for series, _ in pairs), 4)}" if names_problems else ""
        blocks += [Text(f"{location}.", "opening", lead=f"{name.capitalize()} fails"), Text(advice, "advice")]
    return blocks


def _format_verdicts(verdicts: Sequence[Verdict]) -> str:
    """A pass shows the median across seeds. A failure shows the median of the seeds that failed."""

    def format_median(same: Sequence[Verdict]) -> str:
        value = compute_median(verdict.value for verdict in same)
        return "not reached" if math.isinf(value) and same[0].measure not in FAILURE_FORMATS else format_number(value)

    if not (judged := [verdict for verdict in verdicts if verdict.verdict != _NOT_APPLICABLE]):
        return _NOT_APPLICABLE
    if not (failed := [verdict for verdict in judged if verdict.verdict == "fail"]):
        return f"pass: {format_median(judged)}"
    by_measure = group_by(failed, lambda verdict: verdict.measure)
    values = [FAILURE_FORMATS.get(measure, "{}").format(format_median(same)) for measure, same in by_measure.items()]
    return f"fail in {len(failed)} of {len(judged)}: {'; '.join(values)}"


def _build_verdict_table(members: Sequence[Series], verdicts: Sequence[Sequence[Verdict]]) -> Table:
    judged = [verdict for same in verdicts for verdict in same if verdict.verdict != _NOT_APPLICABLE]
    names = [name for name in _CHECKS if any(verdict.diagnostic == name for verdict in judged)]
    metrics = [name for name in ("trustworthiness", "continuity") if any(name in series.curves for series in members)]
    rows = [
        [
            series.label,
            *(_format_verdicts([verdict for verdict in same if verdict.diagnostic == name]) for name in names),
            *(format_number(compute_median(get_finals(series, name).values())) for name in metrics),
        ]
        for series, same in zip(members, verdicts, strict=True)
    ]
    caption = f"{members[0].problem}: the checks, with the median of the seeds that failed, or else of all."
    if targets := [verdict.measure for verdict in judged if verdict.diagnostic == "plan efficiency"]:
        caption += f" Plan efficiency counts the {format_list(targets)}."
    if any("continuity" not in series.curves for series in members):
        caption += " Runs that were stored without trustworthiness are judged on continuity alone."
    return Table(["learner", *names, *metrics], rows, caption, name=f"checks {members[0].problem}")


def _describe_stop_gradient(members: Sequence[Series], losses: Sequence[Losses]) -> list[Text]:
    """Return the final consistency losses of series that differ only in `stop_gradient`."""
    final_losses: dict[tuple, dict[bool, str]] = defaultdict(dict)
    for series, by_name in zip(members, losses, strict=True):
        settings = dict(series.metadata.settings)
        if (stops := settings.pop("stop_gradient", None)) is not None and "consistency" in by_name:
            final = format_number(by_name["consistency"][1][-5:].mean())
            final_losses[series.objective, series.samples, repr(settings)][stops] = final
    return [
        Text(
            f"The consistency loss of {objective} ends at {finals[True]} with the stop-gradient and {finals[False]} "
            "without. A lower loss without it is often read as collapse, but healthy models show it too, so it decides "
            "nothing here."
        )
        for (objective, *_), finals in final_losses.items()
        if len(finals) == 2
    ]
