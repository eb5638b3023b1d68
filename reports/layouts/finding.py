"""Section 1, whose first page stands alone: the question, the answer, one figure, and what its terms mean."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from reports.blocks import Block, Image, Page, Table, Terms, Text, format_count, format_list
from reports.contrasts import get_complete_variants, get_contrast_names, matches_name
from reports.data import HELD_OUT_METRIC, ReportData, group_by
from reports.figures.canvas import Canvas
from reports.figures.overview import draw_groups, draw_overview
from reports.glossary import Entry, define_terms, describe_normalisation
from reports.layouts.final_scores import UNIT_DESCRIPTIONS, format_contrast
from reports.layouts.sentences import describe_baseline, describe_group, state_finding
from reports.scores import split_by
from reports.statistics.comparison import BETTER, WORSE

INTRODUCTION = (
    "A controller sees a system only through its sensors, and an encoder sums up what they showed in a few numbers: "
    "the latent state. An objective says what that state is trained to predict."
)
NO_SCORES = Text("No job has a final score yet.")
_MAX_PARAGRAPHS = 4
_BASELINE = ("baseline", "The objective that the others are compared with. It is fixed before the results are seen.")
_LINEAR = ("linear learners", "The setting of theory: linear plants with quadratic costs, whose optimum is known.")
_INTERQUARTILE = ("interquartile mean", "The mean of the middle half of all runs, which outliers do not move.")
_LEADS = {
    f"agree: {BETTER}": "The settings agree that {names} did better than {baseline}.",
    f"agree: {WORSE}": "The settings agree that {names} did worse than {baseline}.",
    "disagree": "The settings disagree on {names}: better than {baseline} in one, worse in another.",
    "other baselines": "The settings share no baseline, so their answers cannot be matched.",
}
_REMARKS = {
    "undecided, same direction": "For {names} the estimates point the same way, but not every setting decides it.",
    "undecided, opposite directions": "For {names} the estimates point opposite ways, which could still be chance.",
    "run in one setting": "Only one setting ran {names}.",
}
"""The sentence for each outcome of setting an objective's verdicts side by side."""


def build_finding(data: ReportData, canvas: Canvas, variants: pd.DataFrame, contrasts: pd.DataFrame) -> list[Block]:
    caveats = describe_caveats(data, variants)
    if variants.empty:
        return [NO_SCORES, *caveats]
    groups = {group.group.iloc[0]: group for group in split_by(variants, "group")}
    by_group = {title: contrasts[contrasts.group == title] for title in groups}
    # Each group's first set of contrasts between objectives, if it has one.
    answers = {
        title: split_by(rows[rows.factor == "objective"], "reference")[0]
        for title, rows in by_group.items()
        if (rows.factor == "objective").any()
    }
    page: list[Text | Image | Table | Terms]
    later: list[Block] = []
    if len(answers) > 1:
        question = "Which objective gives the best control, and is the answer the same in each setting?"
        page = [Text(f"{INTRODUCTION} {question}"), *_compare_groups(canvas, groups, answers, caveats)]
        names = {(title, name) for title, rows in answers.items() for name in (*rows.variant, *rows.reference)}
        terms = _define(variants[[key in names for key in zip(variants.group, variants.variant, strict=True)]], True)
        terms += [_LINEAR] if (variants.setting == "lqg").any() else []
    else:
        group = groups.pop(title := next(iter(answers or groups)))
        paragraphs = describe_group(group, by_group[title])
        later += paragraphs[_MAX_PARAGRAPHS:]
        quality = "predictions" if group.metric.iloc[0] == HELD_OUT_METRIC else "control"
        page = [
            Text(f"{INTRODUCTION} Which objective gives the best {quality}?"),
            *paragraphs[:_MAX_PARAGRAPHS],
            *caveats,
        ]
        page += [Text("Further results follow on the next page.")] if later or groups else []
        page.append(draw_overview(canvas, group, by_group[title], "overview"))
        terms = _define(group, bool(answers))
    for index, (title, group) in enumerate(groups.items(), start=1):
        later += [Text(title.capitalize(), "heading"), *describe_group(group, by_group[title])]
        later.append(draw_overview(canvas, group, by_group[title], f"overview-{index}"))
    if remaining := [entry for entry in _define(variants, bool(answers)) if entry[0] not in dict(terms)]:
        later.append(Terms(remaining))
    return [Page([*page, Terms(terms)]), *later]


def _define(variants: pd.DataFrame, has_baseline: bool) -> list[Entry]:
    terms = define_terms(variants.itertuples()) + ([_BASELINE] if has_baseline else [])
    baselines = (next(iter(get_complete_variants(group).values())) for group in split_by(variants, "group"))
    if aggregated := [series for tasks in baselines if len(tasks) > 1 for series in tasks]:
        terms += [("normalised score", f"One scale for all, from 0 to 1: {describe_normalisation(aggregated)}.")]
        terms += [_INTERQUARTILE]
    return terms


def _compare_groups(
    canvas: Canvas, groups: Mapping[str, pd.DataFrame], answers: Mapping[str, pd.DataFrame], caveats: Sequence[Text]
) -> list[Text | Image | Table]:
    """Set theory beside practice: where the groups give the same answer, objective by objective."""
    columns: dict[str, dict[str, Any]] = {}
    header, descriptions = ["objective"], []
    for title, contrasts in answers.items():
        for contrast in contrasts[contrasts.primary].itertuples():
            name, baseline = (name.replace(" (stored)", "") for name in get_contrast_names(contrast))
            columns.setdefault(title, {baseline: "baseline"})[name] = contrast
        header += [title, "verdict"]
        description = UNIT_DESCRIPTIONS[contrast.unit].format(metric=contrast.series[0].metric)
        descriptions.append(f"{title.capitalize()}: {description}.")
    baselines = list(dict.fromkeys(next(iter(column)) for column in columns.values()))
    names = list(dict.fromkeys([*baselines, *(name for column in columns.values() for name in column)]))
    columns = {title: {name: column.get(name, "not run") for name in names} for title, column in columns.items()}
    rows = []
    for name in names:
        cells = [column[name] for column in columns.values()]
        outcome = _match_verdicts([cell for cell in cells if not isinstance(cell, str)])
        pairs = (("-", cell) if isinstance(cell, str) else (format_contrast(cell), cell.verdict) for cell in cells)
        rows.append([name, *(text for pair in pairs for text in pair), "other baselines" if baselines[1:] else outcome])
    by_outcome = {key: format_list(row[0] for row in same) for key, same in group_by(rows, lambda row: row[-1]).items()}
    lead, remarks = (
        " ".join(
            text.format(names=by_outcome[key], baseline=baselines[0])
            for key, text in texts.items()
            if key in by_outcome
        )
        for texts in (_LEADS, _REMARKS)
    )
    return [
        Text(remarks, lead=lead or "Whether the settings agree on a final score is not decided for any objective."),
        *(Text(f"{state_finding(answers[title])} {describe_baseline(groups[title])}") for title in answers),
        *caveats,
        Table([*header, "the settings"], rows, " ".join(descriptions), name="side by side"),
        draw_groups(canvas, columns),
    ]


def _match_verdicts(contrasts: Sequence[Any]) -> str:
    """Two settings agree only where both detect a difference. Two that detect none have shown nothing."""
    verdicts = {contrast.verdict for contrast in contrasts}
    if len(contrasts) < 2:
        return "run in one setting" if contrasts else "-"
    if verdicts >= {BETTER, WORSE}:
        return "disagree"
    if verdicts in ({BETTER}, {WORSE}):
        return f"agree: {verdicts.pop()}"
    signs = {row.estimate.value < 1 if row.unit == "ratio" else row.estimate.value > 0 for row in contrasts}
    return "undecided, same direction" if len(signs) == 1 else "undecided, opposite directions"


def describe_caveats(data: ReportData, scores: pd.DataFrame) -> list[Text]:
    """Return what a reader must know before trusting the scores."""
    sentences, names = [], scores.problem + ": " + scores.label if scores.problem.nunique() > 1 else scores.label
    if diverged := [
        f"{names[series.Index]} ({series.diverged} of {format_count(len(series.seeds), 'seed')})"
        for series in scores[scores.diverged > 0].itertuples()
    ]:
        sentences.append(f"Diverged, and counted as the worst score: {format_list(diverged, 5)}.")
    counts = data.runs.status[~data.runs.diverged].value_counts()
    causes = {"unfinished": "unfinished", "failed": "failed for another cause than divergence"}
    if omitted := [f"{format_count(counts[status], 'job')} {causes[status]}" for status in causes if status in counts]:
        sentences.append(f"Left out of the scores: {', '.join(omitted)}. The section Settings names them.")
    if data.baseline and len(scores) and not any(matches_name(series, data.baseline) for series in scores.itertuples()):
        sentences.append(f"The chosen baseline, {data.baseline}, has no score, so another objective takes its place.")
    if data.corruption:
        sentences.append("Some stored files are corrupt, and their runs are left out. The section Settings names them.")
    if origins := {metadata.origin for metadata in scores.metadata} - {""}:
        origin = origins.pop() if len(origins) == 1 else "The section Settings gives their revisions and commits."
        sentences.append(f"Runs marked as stored were not made for this study. {origin}")
    return [Text(" ".join(sentences))] if sentences else []
