"""Section 2, after the learning curves: sweeps, and fitted rates beside the theorems of Tian et al."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from reports.blocks import Block, Image, Table, Text, format_decimals, format_estimate, format_number
from reports.data import PARAMETER_PREFIX, ReportData, find_varying_settings, format_settings, group_by
from reports.figures.canvas import MAX_BANDS, Canvas, set_log_scale
from reports.figures.marks import describe_curves, draw_curve
from reports.scores import Series, assign_labels, get_curves, get_finals, is_error, split_by
from reports.statistics.estimates import estimate_mean, fit_slopes

_METRIC_NAMES = {
    "gap": "gap",
    "gap/early": "gap, t < ℓ",
    "gap/late": "gap, t ≥ ℓ",
    "representation_error": "representation error",
    "representation_error/early": "representation error, t < ℓ",
    "representation_error/late": "representation error, t ≥ ℓ",
}
# The exponent of n in the bound on each metric, from Parts I and II.
_FINITE_HORIZON_EXPONENTS = {
    "gap/early": -0.25,
    "gap/late": -1.0,
    "representation_error/early": -0.25,
    "representation_error/late": -0.5,
}
_STEADY_STATE_EXPONENTS = {"gap": -1.0, "representation_error": -0.5}
_THEOREM = (
    "Tian et al. prove how fast the errors of their method, corel, fall with the amount of data n. Over a finite "
    "horizon the bound is weaker for the first ℓ steps, before the inputs can have reached every direction of the "
    "state. The representation error is the relative distance from the latent state that the theorem aims at."
)
_HORIZON_BOUND = (
    " After the first ℓ steps the theorem bounds the representation error by T^1.5 and J − J* by T^4. "
    "The gap divides the latter by J0 − J*, which on a stable plant grows as T."
)
_SLOPE_INTERVALS = "Each is the mean of the seeds' own slopes, with its t interval."


def describe_missing_sizes(data: ReportData) -> list[Text]:
    labels, blocks = assign_labels(data.metadata), []
    for config, rows in data.results[data.results.status == "too_little_data"].groupby("config", sort=False):
        metadata, sizes = data.metadata[config], ", ".join(f"{n:,}" for n in sorted(set(rows.samples)))
        needed = f"It needs {rows.value.max():,.0f} {metadata.unit} to outnumber its unknowns."
        blocks.append(Text(f"Missing: {labels[config]} on {metadata.problem} at n = {sizes}. {needed}"))
    return blocks


def select_rate_curves(series: Series, metric: str) -> pd.DataFrame:
    """Return the seeds by sizes that a rate is fitted to: the sizes after the last at which a seed diverged."""
    curves = get_curves(series, metric)
    return curves.iloc[:, np.flatnonzero(~np.isfinite(curves.to_numpy()).all(0)).max(initial=-1) + 1 :]


def _format_slope(errors: pd.DataFrame) -> str:
    if errors.empty or errors.shape[1] < 2 or not np.isfinite(errors.to_numpy()).all():
        return "-"
    return format_estimate(estimate_mean(fit_slopes(errors).values()), format_decimals)


def build_rates(canvas: Canvas, scores: pd.DataFrame) -> list[Block]:
    blocks: list[Block] = []
    for index, members in enumerate(group_by(scores.itertuples(), lambda series: series.problem).values(), start=1):
        problem, metadata = members[0].problem, members[0].metadata
        if not metadata.assumptions:
            continue
        exponents = _STEADY_STATE_EXPONENTS if metadata.is_steady_state else _FINITE_HORIZON_EXPONENTS
        heading = Text(f"Rates on {problem}", "heading")
        blocks += [heading] if blocks else [heading, Text(_THEOREM)]
        blocks += [*_draw_rates(canvas, members, exponents, f"rates-{index}"), *_build_slope_tables(members, exponents)]
        rows = [[name, "met" if holds else "not met", evidence] for name, holds, evidence in metadata.assumptions]
        header = ["the theorem's assumption", "on this plant", "evidence"]
        blocks.append(Table(header, rows, "The bounds hold where all are met.", name=f"assumptions {problem}"))
    return blocks


def _draw_rates(canvas: Canvas, members: Sequence[Series], exponents: Mapping[str, float], name: str) -> list[Image]:
    metrics = [metric for metric in exponents if metric != "gap" and any(metric in series.curves for series in members)]
    if not metrics or all(get_curves(series, series.metric).shape[1] < 2 for series in members):
        return []
    band = len(members) <= MAX_BANDS
    with canvas.open_panels(name, len(metrics), height=2.0) as panels:
        for axes, metric in zip(panels, metrics, strict=True):
            drawn = [(series, get_curves(series, metric)) for series in members if metric in series.curves]
            for series, curves in drawn:
                draw_curve(axes, curves, metric, series.label, canvas.get_line_style(series), band)
            n, last = drawn[0][1].columns.to_numpy(float), drawn[0][1].iloc[:, -1].median()
            guide = 0.6 * last * (n / n[-1]) ** exponents[metric]
            axes.plot(n, guide, color="0.6", linewidth=2, alpha=0.6, gid="the theorem's slope")
            axes.set(xlabel=members[0].unit, ylabel=_METRIC_NAMES[metric])
            set_log_scale(axes, "x")
            set_log_scale(axes, "y")
    caption = describe_curves(members, band)
    if any(metric.startswith("representation_error") for metric in metrics):
        caption = f"Only the closed forms for cost have a representation error. {caption}"
    if "gap/early" in metrics:
        early_steps = members[0].metadata.early_steps
        caption = f"An episode's first ℓ = {early_steps} steps (t < ℓ) apart from its later ones. {caption}"
    return [Image(name, caption)]


def _build_slope_tables(members: Sequence[Series], exponents: Mapping[str, float]) -> list[Table]:
    measured, rows = {metric for series in members for metric in series.curves}, []
    metrics = [name for name in _METRIC_NAMES if name in measured and (name in exponents or "gap/" not in name)]
    for series in members:
        curves = [select_rate_curves(series, metric) for metric in metrics]
        if ranges := dict.fromkeys(
            f"{table.columns[0]:,} to {table.columns[-1]:,}" for table in curves if table.shape[1] > 1
        ):
            rows.append([series.label, "; ".join(ranges), *map(_format_slope, curves)])
    bounds = ["the theorem's bound", "", *(format_number(exponents.get(metric, np.nan)) for metric in metrics)]
    caption = (
        f"Slopes of log error on log n: −1 means that ten times the data give a tenth of the error. {_SLOPE_INTERVALS} "
        "The theorem gives upper bounds, so a measured slope may be steeper. A method with a fixed number of updates "
        "levels off."
    )
    header = ["learner", "fitted on n", *(_METRIC_NAMES[metric] for metric in metrics)]
    return [Table(header, [*rows, bounds], caption, name=f"rates {members[0].problem}")] if rows else []


def build_sweeps(canvas: Canvas, scores: pd.DataFrame) -> list[Block]:
    """Return the final score against each setting that the user varied, with the others held fixed."""
    blocks: list[Block] = []
    for rows in split_by(scores, "task", "group", "metric"):
        overrides = {name for metadata in rows.metadata for name in metadata.overrides}
        swept = [name for name in find_varying_settings(rows.metadata) if name in overrides]
        for name in swept:
            members = [series for series in rows.itertuples() if name in series.metadata.settings]
            if lines := _find_sweep_lines(members, name, swept):
                blocks += _build_sweep(canvas, lines, name, f"sweep-{len(blocks) + 1}")
    return blocks


def _find_sweep_lines(members: Sequence[Series], name: str, swept: Sequence[str]) -> dict[str, dict[str, Series]]:
    """Map the label of what is held fixed to its series at each value of the setting `name`."""
    held = [key for key in swept if key != name and not key.startswith(PARAMETER_PREFIX)]
    shows_length = name != "n" and len({series.samples for series in members}) > 1

    def get_label(series: Series) -> str:
        metadata = series.metadata
        learner = replace(metadata, overrides=[key for key in metadata.overrides if key != name]).learner
        settings = format_settings({key: metadata.settings[key] for key in held if key in metadata.settings})
        label = ", ".join([f"{learner} (stored)" if series.stored else learner, *settings])
        return f"{label}, to {series.samples:,}" if shows_length else label

    return {
        label: by_value
        for label, line in group_by(members, get_label).items()
        if len(by_value := {str(series.metadata.settings[name]): series for series in line}) == len(line) > 1
    }


def _build_sweep(canvas: Canvas, lines: Mapping[str, Mapping[str, Series]], name: str, file: str) -> list[Block]:
    members = [series for line in lines.values() for series in line.values()]
    first, values, band = members[0], [series.metadata.settings[name] for series in members], len(lines) <= MAX_BANDS
    is_numeric = all(type(value) in (int, float) for value in values)
    positions = {str(value): value for value in values}
    positions = positions if is_numeric else {label: index for index, label in enumerate(positions)}
    is_logarithmic = is_numeric and min(values) > 0 and (is_error(first.metric) or max(values) >= 8 * min(values))

    def tabulate(line: Mapping[str, Series], metric: str) -> pd.DataFrame:
        finals = {positions[value]: get_finals(series, metric) for value, series in line.items()}
        return pd.DataFrame(finals, dtype=float).sort_index(axis=1).dropna()

    with canvas.open_panels(file, 1, height=2.5) as (axes,):
        for label, line in lines.items():
            if (finals := tabulate(line, first.metric)).size:
                draw_curve(axes, finals, first.metric, label, canvas.get_line_style(next(iter(line.values()))), band)
        axes.set(xlabel=name, ylabel=f"final {first.metric}", title=first.task)
        if is_logarithmic:
            set_log_scale(axes, "x")
        if is_error(first.metric):
            set_log_scale(axes, "y")
        if len(positions) <= 12 or not is_numeric:
            axes.set_xticks(list(positions.values()), list(positions))
    image = Image(file, f"The sweep over {name}, on the seeds that its values share. {describe_curves(members, band)}")
    if not (is_error(first.metric) and is_logarithmic):
        return [image]
    metrics = [key for key in (first.metric, "representation_error") if any(key in series.curves for series in members)]
    rows = [[label, *(_format_slope(tabulate(line, metric)) for metric in metrics)] for label, line in lines.items()]
    header = ["learner", *(f"slope of log {metric.replace('_', ' ')} on log {name}" for metric in metrics)]
    caption = _SLOPE_INTERVALS + (_HORIZON_BOUND if name == "horizon" and bool(first.metadata.assumptions) else "")
    return [image, Table(header, rows, caption, name=f"sweep {name}")]
