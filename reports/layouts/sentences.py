"""What the contrasts of one group showed, in sentences."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from reports.blocks import Text, format_count, format_decimals, format_list, format_number, format_range
from reports.contrasts import estimate_variant, get_complete_variants, get_contrast_names
from reports.data import format_settings, group_by
from reports.layouts.final_scores import format_normalised_score
from reports.scores import Series, is_error, split_by
from reports.statistics.comparison import BETTER, MAX_SEEDS, MIN_SEEDS, NOT_DETECTED, TOO_FEW_SEEDS, WORSE

_MAX_SPELLED_OUT = 3
_NOUNS = {"objective": "objective", "method": "method", "settings": "setting"}


def describe_group(group: pd.DataFrame, contrasts: pd.DataFrame) -> list[Text]:
    """Return a paragraph for each reference of each factor. The first opens with the baseline's score."""
    tasks, paragraphs = next(iter(get_complete_variants(group).values())), []
    is_compared = (contrasts.factor == "objective").any()
    opening, cells = describe_baseline(group, is_compared), {(series.problem, series.samples) for series in tasks}
    if not is_compared:
        reason = "No second objective was run, so the question stays open."
        if group.objective_label.nunique() > 1:
            reason = "No two objectives ran with the same method, settings and length, so none are compared."
        paragraphs.append(Text(f"{opening} {reason}"))
    for rows in split_by(contrasts, "factor", "reference"):
        primary, sentences = list(rows[rows.primary].itertuples()), [] if paragraphs else [opening]
        reference = primary[0].reference_series[0]
        if primary[0].factor == "objective" and reference.objective_label != tasks[0].objective_label:
            usual = tasks[0].objective_label
            sentences.append(f"This method did not run {usual}, so {reference.objective_label} is its baseline.")
        if len(primary) <= _MAX_SPELLED_OUT:
            sentences += [_describe_contrast(contrast, cells) for contrast in primary]
        else:
            sentences += _summarise_undecided(primary)
        paragraphs.append(Text(" ".join(sentences), lead=state_finding(rows)))
    return paragraphs


def describe_baseline(group: pd.DataFrame, is_compared: bool = True) -> str:
    name, tasks = next(iter(get_complete_variants(group).items()))
    role = "the baseline " if is_compared else ""
    subject = f"On {_describe_tasks(tasks)}, {role}{name}"
    fewest, most = (extreme(len(series.seeds) for series in tasks) for extreme in (min, max))
    seeds, first = format_count(most, "seed") if fewest == most else f"{fewest} to {most} seeds", tasks[0]
    if len(tasks) > 1:
        score, _, ends = format_normalised_score(estimate_variant(tasks)).partition(" ")
        evidence = f"95% interval {ends.strip('()')}; {seeds} each" if ends else f"{seeds} each, no interval"
        return f"{subject} reached an interquartile mean normalised score of {score} ({evidence})."
    if math.isinf(first.estimate.value):
        return f"{subject} diverged in {first.diverged} of {seeds}."
    if most > 1:
        seeds += f", from {format_range(min(first.finals.values()), max(first.finals.values()))}"
    measure = f"geometric mean {first.metric}" if is_error(first.metric) else "mean return"
    return f"{subject} reached a {measure} of {format_number(first.estimate.value)} ({seeds})."


def _describe_tasks(tasks: Sequence[Series]) -> str:
    noun, lengths = tasks[0].metadata.task_noun, sorted({series.samples for series in tasks})
    names = format_list(series.problem for series in tasks) if len(tasks) <= 2 else format_count(len(tasks), noun)
    amount = f"{lengths[0]:,}" if len(lengths) == 1 else f"{lengths[0]:,} to {lengths[-1]:,}"
    return f"{names} after {amount} {tasks[0].unit}"


def state_finding(contrasts: pd.DataFrame) -> str:
    """Return one sentence with all that the contrasts against one reference detected.

    It says that nothing was detected only if that is so for areas and single tasks too.
    """
    rows = list(contrasts.itertuples())
    first, primary = rows[0], {row.variant: row.verdict for row in rows if row.primary}
    reference, clauses = get_contrast_names(first)[1], list[str]()
    detected = (row for row in rows if row.detected and (row.primary or row.verdict != primary[row.variant]))
    findings = {(row.variant, row.verdict, row.location): row for row in reversed(list(detected))}  # finals first
    by_kind = group_by(reversed(findings.values()), lambda row: (not row.primary, row.verdict, _describe_scope(row)))
    for (_, verdict, scope), same in sorted(by_kind.items()):
        names = format_list(get_contrast_names(row)[0] for row in same)
        clauses.append(f"{names} did {verdict}{scope}" if clauses else f"{names} did {verdict} than {reference}{scope}")
    if clauses:
        statement = "; ".join(clauses[:4]) + ("; section 3 has more such differences" if len(clauses) > 4 else "")
        if not {BETTER, WORSE} & set(primary.values()):
            statement += f", but the final {_get_measure(first)} leaves the question open"
    elif NOT_DETECTED not in primary.values():
        statement = f"there are too few seeds to show whether any {_NOUNS[first.factor]} differs from {reference}"
    elif len(primary) == 1:
        statement = f"no difference was detected between {get_contrast_names(first)[0]} and {reference}"
    else:
        statement = f"no {_NOUNS[first.factor]} was shown to differ from {reference}"
    return f"{_describe_context(first)}: {statement}."


def _describe_scope(contrast: Any) -> str:
    scope = " over the whole learning curve" if contrast.measure == "area" else ""
    return scope if contrast.overall else f"{scope} on {contrast.location}"


def _describe_context(contrast: Any) -> str:
    """Return what is held fixed."""
    reference = contrast.reference_series[0]
    if contrast.factor == "settings":
        return f"Settings of {reference.learner}"
    context = f"Methods for {reference.objective_label}"
    if contrast.factor == "objective":
        context = (
            reference.group.capitalize() if reference.metadata.is_deep else f"Linear learners, by {reference.method}"
        )
    return f"{context}, with {format_list(format_settings(reference.conditions))}" if reference.conditions else context


def _get_measure(contrast: Any) -> str:
    return "mean normalised score" if contrast.unit == "normalised" else contrast.series[0].metric


def _describe_contrast(contrast: Any, usual_cells: set[tuple[str, int]]) -> str:
    estimate, subject = contrast.estimate, f"The final {_get_measure(contrast)} of {get_contrast_names(contrast)[0]}"
    if {(series.problem, series.samples) for series in contrast.series} != usual_cells:
        subject += f" on {_describe_tasks(contrast.series)}"
    null = 1 if contrast.unit == "ratio" else 0
    if all(abs(end - null) <= contrast.negligible for end in (estimate.low, estimate.high)):
        return f"{subject} was the same."
    sentence = f"{subject} was {_format_amount(estimate.value, contrast)}"
    if contrast.detected:
        low, high = sorted(map(abs, (estimate.low, estimate.high)))
        return f"{sentence} ({_format_size(low, contrast)} to {_format_size(high, contrast)})."
    if contrast.verdict == NOT_DETECTED:
        sentence += f", but could be {_format_span(estimate.low, estimate.high, contrast)}"
    if math.isnan(seed_count := contrast.seeds_to_decide):
        return f"{sentence}."
    needed = f"over {MAX_SEEDS:,}" if math.isinf(seed_count) else f"about {seed_count:.0f}"
    return f"{sentence}; it would take {needed} seeds to decide."


def _summarise_undecided(primary: Sequence[Any]) -> list[str]:
    sentences = []
    for (verdict, _), same in group_by(primary, lambda contrast: (contrast.verdict, contrast.unit)).items():
        names = format_list(get_contrast_names(contrast)[0] for contrast in same)
        if verdict == NOT_DETECTED:
            span = _format_span(min(row.estimate.low for row in same), max(row.estimate.high for row in same), same[0])
            sentences.append(f"The final {_get_measure(same[0])} of {names} could still be {span}.")
        elif verdict == TOO_FEW_SEEDS:
            sentences.append(f"A verdict on {names} needs at least {MIN_SEEDS} seeds.")
    return [*sentences, "Section 3 says how many seeds would decide."] if sentences else []


def _format_size(value: float, contrast: Any) -> str:
    return format_decimals(value, 3) if contrast.unit == "normalised" else format_number(value)


def _format_amount(value: float, contrast: Any) -> str:
    if contrast.unit == "ratio":
        return f"{format_number(value)} times as large"
    return f"{'lower' if value < 0 else 'higher'} by {_format_size(abs(value), contrast)}"


def _format_span(low: float, high: float, contrast: Any) -> str:
    if contrast.unit == "ratio":
        return f"{format_range(low, high)} times as large"
    return f"from {_format_size(-low, contrast)} lower to {_format_size(high, contrast)} higher"
