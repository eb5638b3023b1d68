"""Section 3: each series' final score, the aggregates over tasks, and the differences."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from reports.blocks import (
    Block,
    Table,
    Text,
    format_decimals,
    format_estimate,
    format_integer,
    format_list,
    format_number,
    format_range,
    format_seeds_to_decide,
)
from reports.contrasts import estimate_variant, get_complete_variants
from reports.data import HELD_OUT_METRIC, group_by
from reports.exports import Numeric
from reports.figures.canvas import Canvas
from reports.figures.diagnostics import draw_actions
from reports.figures.overview import draw_profile, draw_score_grid
from reports.glossary import describe_normalisation
from reports.scores import (
    Series,
    compute_median,
    estimate_return,
    get_curves,
    get_finals,
    get_references,
    is_error,
    normalise_scores,
    split_by,
)
from reports.statistics.aggregates import estimate_improvement, estimate_task_mean
from reports.statistics.comparison import MIN_SEEDS
from reports.statistics.estimates import Estimate, compute_areas, to_logarithm

PAPER_BUDGETS = (100_000, 500_000)
SCORE_INTERVALS = "The 95% interval allows for runs that fail to learn, which a few seeds can miss."
COMPARISON_METHOD = (
    "The chance that any of these verdicts is a false detection is at most 5%: the t intervals are widened for the "
    "number of comparisons. They describe runs like those seen, and not a failure that no seed showed. A verdict on "
    f"one task needs {MIN_SEEDS} seeds."
)
_FACTORS = {
    "objective": "Each objective against the baseline, under the same method and settings.",
    "method": "Methods against each other, with the same objective.",
    "settings": "Settings against each other, with the same objective and method.",
}
UNIT_DESCRIPTIONS = {
    "ratio": "the {metric} over the reference's, as a geometric mean: below 1 is better",
    "return": "the return less the reference's: above 0 is better",
    "normalised": "the mean normalised score less the reference's: above 0 is better",
}
_SECONDARY_ERRORS = ("gap", "excess", "latent_error", "observation_error")
_PLANT_ERRORS = (
    "The gap is (J − J*)/(J0 − J*) and the excess J/J* − 1, where J is the controller's expected cost, J* the "
    "optimum's and J0 that without control."
)
_HELD_OUT_ERRORS = (
    "Each error is the root mean square of open-loop predictions 1 to 5 decisions ahead on held-out data, over that of "
    "predicting the mean. The latent error is in each model's own latent space. Only an objective that trains a "
    "decoder has an observation error."
)
_AGENT_METRICS = {
    "gap": "gap",
    "excess": "excess",
    "gap/same_noise": "gap, by costs",
    "excess/same_noise": "excess, by costs",
}


def build_final_scores(
    canvas: Canvas, scores: pd.DataFrame, variants: pd.DataFrame, contrasts: pd.DataFrame
) -> list[Block]:
    """The aggregates come first where there are several tasks."""
    by_task: list[Block] = [
        *build_score_tables(scores),
        *build_budget_tables(scores),
        *_describe_agents(canvas, scores),
    ]
    overall, details = (build_difference_tables(contrasts[contrasts.overall == value]) for value in (True, False))
    aggregates: list[Block] = []
    for index, group in enumerate(_select_multitask_groups(variants), start=1):
        complete, noun = get_complete_variants(group), f"{group.metadata.iloc[0].task_noun}s"
        aggregates += [
            Text(f"Across {noun}: the {group.group.iloc[0]}", "heading"),
            _build_aggregates(group, contrasts),
        ]
        aggregates += [draw_profile(canvas, complete, f"profile-{index}")]
        aggregates += [draw_score_grid(canvas, complete, f"grid-{index}")]
    if aggregates:
        return [*overall, *aggregates, Text("One at a time", "heading"), *by_task, *details]
    return [*by_task, *overall, *details]


def build_score_tables(scores: pd.DataFrame) -> list[Table]:
    """Return one table for each kind of score and unit of data."""
    return [
        _build_error_table(list(rows.itertuples())) if is_error(rows.metric.iloc[0]) else _build_return_table(rows)
        for rows in split_by(scores, "metric", "unit")
    ]


def _format_seed_count(series: Series) -> str:
    return f"{len(series.seeds)} ({series.diverged} diverged)" if series.diverged else str(len(series.seeds))


def _format_seed_range(values: Sequence[float] | np.ndarray) -> str:
    return format_range(min(values), max(values)) if len(values) > 1 else "-"


def _format_returns(curves: pd.DataFrame, series: Series, has_area: bool = True) -> list[str]:
    """`curves` is seeds by steps, on the task of `series`."""
    values = curves.to_numpy()
    finals, areas = values[:, -1], compute_areas(curves.columns.to_numpy(float), values)
    final, area = (estimate_return(sample.tolist(), series.setting, series.return_range) for sample in (finals, areas))
    std = format_number(finals.std(ddof=1)) if len(finals) > 1 else "-"
    return [format_estimate(final), std, format_estimate(area) if has_area else "-", _format_seed_range(finals)]


def _build_return_table(scores: pd.DataFrame) -> Table:
    rows = []
    for problem, members in group_by(scores.itertuples(), lambda series: series.problem).items():
        for series in members:
            cells = _format_returns(get_curves(series, "return"), series)
            rows.append([problem, series.label, format_integer(series.samples), _format_seed_count(series), *cells])
        for label, curves in get_references((series.metadata for series in members), "return").items():
            for steps in sorted({series.samples for series in members} & set(curves.columns)):
                cells = ["-", format_number(curves[steps].mean()), "-", "-", "-"]  # a published mean has no spread
                if -1 not in curves.index:
                    reached = curves.loc[curves[steps].notna(), curves.columns <= steps].dropna(axis=1)
                    cells = [str(len(reached)), *_format_returns(reached, members[0], reached.columns[0] == 0)]
                rows.append([problem, label, format_integer(steps), *cells])
    is_offline = scores.metadata.iloc[0].is_offline
    header = [
        "task",
        "objective",
        "updates" if is_offline else "env. steps",
        "seeds",
        "return (95% interval)",
        "deviation",
        "area (95% interval)",
    ]
    caption = (
        "Mean return at the last evaluation, with its standard deviation and its range across seeds. The area under "
        f"the curve is the mean return over the whole run. Higher is better. {SCORE_INTERVALS}"
    )
    if scores.diverged.any():
        caption += " A seed that diverged has the task's worst return from then on."
    return Table([*header, "range"], rows, caption, name="offline returns" if is_offline else "returns").mark_best(
        [4, 6], within=[0, 2]
    )


def _build_error_table(members: Sequence[Series]) -> Table:
    metric, rows = members[0].metric, []
    medians = [name for name in _SECONDARY_ERRORS if any(name in series.curves for series in members)]
    for series in members:
        curves = get_curves(series, metric)
        area = np.exp(compute_areas(np.log(curves.columns.to_numpy(float)), to_logarithm(curves.to_numpy())).mean())
        row = [series.problem, series.label, format_integer(series.samples), _format_seed_count(series)]
        row += [format_estimate(series.estimate), _format_seed_range(list(series.finals.values()))]
        row += [f"{format_number(area)} (from {curves.columns[0]:,})" if curves.shape[1] > 1 else "-"]
        rows.append([*row, *(format_number(compute_median(get_finals(series, name).values())) for name in medians)])
    header = [
        members[0].metadata.task_noun,
        "learner",
        members[0].unit,
        "seeds",
        f"{metric} (95% interval)",
        "range",
        "area",
    ]
    caption = (
        f"The final {metric} as the geometric mean across seeds, and its range. {SCORE_INTERVALS} The area under the "
        "curve is the geometric mean over all amounts of data from the one named. Lower is better. "
    ) + (_HELD_OUT_ERRORS if metric == HELD_OUT_METRIC else _PLANT_ERRORS)
    if any(series.diverged for series in members):
        caption += (
            " A seed that diverged has an infinite error."
            if metric == HELD_OUT_METRIC
            else " A seed that diverged has an infinite cost."
        )
    table = Table([*header, *(f"median {name}" for name in medians)], rows, caption, name=metric)
    return table.mark_best([4], sign=-1, within=[0, 2])


def build_budget_tables(scores: pd.DataFrame) -> list[Table]:
    """Return the returns at the budgets that papers tabulate, if a run went past the first of them."""
    rows = []
    for task in split_by(scores[scores.metric == "return"], "problem"):
        if task.samples.max() > PAPER_BUDGETS[0] and not task.metadata.iloc[0].is_offline:
            curves = {series.label: get_curves(series, "return") for series in task.itertuples()}
            for label, table in (curves | get_references(task.metadata, "return")).items():
                cells = (format_mean_and_std(seeds) for _, seeds in table.reindex(columns=PAPER_BUDGETS).items())
                rows.append([task.problem.iloc[0], label, *cells])
    header = ["task", "objective", *(f"{steps:,} steps" for steps in PAPER_BUDGETS)]
    caption = "Mean return ± standard deviation across seeds, at the budgets that papers report."
    return [Table(header, rows, caption, name="budgets").mark_best([2, 3], within=[0])] if rows else []


def format_mean_and_std(seeds: pd.Series, formatter: Callable[[float], str] = format_number) -> str:
    if seeds.count() < 2:
        return formatter(seeds.mean())
    return Numeric.create(f"{formatter(seeds.mean())} ± {formatter(seeds.std())}", seeds.mean())


def _describe_agents(canvas: Canvas, scores: pd.DataFrame) -> list[Block]:
    """Return the deep agent's scores on each plant, how it sees the plant, and its actions against the optimal."""

    def format_cell(series: Series, metric: str) -> str:
        values = list(get_finals(series, metric).values())
        return format_estimate(Estimate(float(np.mean(values)), min(values), max(values))) if values else "-"

    blocks: list[Block] = []
    agents = (series for series in scores.itertuples() if series.metadata.plant_interface)
    for index, (problem, members) in enumerate(group_by(agents, lambda series: series.problem).items(), start=1):
        rows = [[series.label, *(format_cell(series, metric) for metric in _AGENT_METRICS)] for series in members]
        caption = (
            f"The deep agent on {problem}: means across seeds, with their range. Both pairs estimate J − J* without "
            "bias on the evaluation episodes, and divide it by the exact J0 − J* or J*. The first prices each action's "
            "distance from what Kalman and Riccati would have done in that same episode. The second, which is noisier, "
            "takes the agent's cost less theirs on the same noise."
        )
        table = Table(["objective", *_AGENT_METRICS.values()], rows, caption, name=f"agent {problem}")
        blocks += [table.mark_best(range(1, 5), sign=-1), *map(Text, dict.fromkeys(map(_describe_interface, members)))]
        blocks += draw_actions(canvas, members, f"actions-{index}")
    return blocks


def _describe_interface(series: Series) -> str:
    interface = series.metadata.plant_interface
    return (
        f"The agent sees the last {series.metadata.settings['window']} observations and actions"
        f"{', and the time' if interface['shows_time'] else ''}. A linear controller that sees the same has a gap of "
        f"{format_number(float(interface['window_gap']))} and an excess of "
        f"{format_number(float(interface['window_excess']))}, so the window costs no more than that. The inputs are "
        f"bounded by {', '.join(f'±{format_number(bound)}' for bound in interface['bounds'])}, which an optimal input "
        f"meets at one step in {1 / interface['saturation']:,.0f} at most."
    )


def build_aggregate_tables(variants: pd.DataFrame, contrasts: pd.DataFrame) -> list[Table]:
    return [_build_aggregates(group, contrasts) for group in _select_multitask_groups(variants)]


def _select_multitask_groups(variants: pd.DataFrame) -> list[pd.DataFrame]:
    groups = split_by(variants, "group")
    return [group for group in groups if len(next(iter(get_complete_variants(group).values()))) > 1]


def format_normalised_score(estimate: Estimate) -> str:
    """Scores near 1 get the digits that show how near."""
    places = 1 - math.floor(math.log10(max(1 - estimate.value, 1e-5)))
    return format_estimate(estimate, partial(format_decimals, places=3 if estimate.value == 1 else max(3, places)))


def _build_aggregates(group: pd.DataFrame, contrasts: pd.DataFrame) -> Table:
    complete, linked, title = get_complete_variants(group), is_error(group.metric.iloc[0]), group.group.iloc[0]
    between_objectives = contrasts[(contrasts.group == title) & (contrasts.factor == "objective")]
    baselines, rows = dict(zip(between_objectives.variant, between_objectives.reference, strict=True)), []

    def get_raw_scores(variant: str) -> list[np.ndarray]:
        """Higher is better. Normalised scores would tie all controllers that are worse than none."""
        return [np.array(list(series.finals.values())) * (-1 if linked else 1) for series in complete[variant]]

    for variant, tasks in complete.items():
        mean, improvement = estimate_task_mean(list(map(normalise_scores, tasks)), linked), ["-", "-"]
        if (baseline := baselines.get(variant, "")) in complete:
            probability = estimate_improvement(get_raw_scores(variant), get_raw_scores(baseline), linked)
            improvement = [format_estimate(probability, format_decimals), baseline]
        rows.append([variant, *map(format_normalised_score, (estimate_variant(tasks), mean)), *improvement])
    caption = (
        f"Normalised scores over {format_list(series.problem for series in tasks)}, which weigh equally. The "
        f"normalised score is {describe_normalisation(tasks)}. The interquartile mean is that of the middle half of "
        "all runs. The probability of improvement is the chance that a run beats a run of the baseline on one of "
        "these; 0.5 is a draw. Each 95% interval stands alone, and allows for runs that fail to learn. The verdicts "
        "are in the tables of differences."
    )
    if incomplete := [variant for variant in group.variant if variant not in complete]:
        caption += f" Not run on all of them: {format_list(incomplete)}."
    header = ["objective", "interquartile mean", "mean", "probability of improvement", "over"]
    return Table(header, rows, caption, name=f"aggregates {title}").mark_best([1, 2])


def build_difference_tables(contrasts: pd.DataFrame) -> list[Table]:
    """Return for each factor the comparisons over all tasks, and then those on single ones."""
    return [_build_differences(list(rows.itertuples())) for rows in split_by(contrasts, "factor", "unit", "overall")]


def format_contrast(contrast: Any) -> str:
    formatter = partial(format_decimals, places=3) if contrast.unit == "normalised" else format_number
    return format_estimate(contrast.estimate, formatter)


def _build_differences(contrasts: Sequence[Any]) -> Table:
    first, has_area = contrasts[0], any(contrast.measure == "area" for contrast in contrasts)
    noun, rows = "ratio" if first.unit == "ratio" else "difference", []
    header = [first.series[0].metadata.task_noun if first.unit == "ratio" else "task", first.factor, "against"]
    header += [f"{noun} at the end", "verdict", "seeds to decide"]
    header += [f"{noun} of areas", "verdict on areas"] if has_area else []
    for location, same in group_by(contrasts, lambda contrast: (contrast.group, contrast.location)).items():
        for final, *area in group_by(same, lambda contrast: (contrast.variant, contrast.reference)).values():
            row = [location[1], final.variant, final.reference, format_contrast(final), final.verdict]
            row += [format_seeds_to_decide(final.seeds_to_decide)]
            if has_area:
                row += [format_contrast(area[0]), area[0].verdict] if area else ["-", "-"]
            rows.append(row)
    caption = (
        f"{_FACTORS[first.factor]} Shown is {UNIT_DESCRIPTIONS[first.unit].format(metric=first.series[0].metric)}. "
        f"Seeds are paired where both ran the same ones. {COMPARISON_METHOD} Seeds to decide: as many as would detect "
        "a true difference of the size seen, four times in five."
    )
    if any(series.diverged for contrast in contrasts for series in (*contrast.series, *contrast.reference_series)):
        caption += " A seed that diverged counts as the worst score"
        caption += ": no control, or the worst finite one if that is worse." if first.unit == "ratio" else "."
    return Table(header, rows, caption, name=f"{first.factor} {noun}s{'' if first.overall else ' by task'}")
