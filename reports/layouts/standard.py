"""The template of `lqg_rates`, `bridge` and `dmc`, and of any mixture of studies."""

import pandas as pd

from reports.blocks import Block, Table
from reports.contrasts import assign_variants, compare_variants
from reports.data import ReportData, find_varying_settings
from reports.figures.canvas import Canvas
from reports.figures.curves import draw_error_curves, draw_return_curves, draw_task_averages
from reports.layouts.final_scores import build_aggregate_tables, build_final_scores, build_score_tables
from reports.layouts.finding import build_finding
from reports.layouts.health import build_health
from reports.layouts.latent_state import build_latent_state
from reports.layouts.provenance import build_provenance
from reports.layouts.rates import build_rates, build_sweeps, describe_missing_sizes

TITLES = ("Finding", "Learning curves", "Final scores", "What the latent state holds", "Training health", "Settings")


def build_sections(data: ReportData, scores: pd.DataFrame, canvas: Canvas) -> dict[str, list[Block]]:
    variants = assign_variants(scores, data.baseline)
    contrasts = compare_variants(variants)
    curves = draw_error_curves(canvas, scores) + draw_return_curves(canvas, scores, data)
    curves += draw_task_averages(canvas, scores)
    sections: list[list[Block]] = [
        build_finding(data, canvas, variants, contrasts),
        [*curves, *describe_missing_sizes(data), *build_sweeps(canvas, scores), *build_rates(canvas, scores)],
        build_final_scores(canvas, scores, variants, contrasts),
        build_latent_state(canvas, scores),
        build_health(canvas, scores, data.training),
        build_provenance(data),
    ]
    return dict(zip(TITLES, sections, strict=True))


def build_summary(data: ReportData, scores: pd.DataFrame) -> list[Table]:
    variants = assign_variants(scores, data.baseline)
    return [*build_score_tables(scores), *build_aggregate_tables(variants, compare_variants(variants))]


def export_scores(data: ReportData, scores: pd.DataFrame) -> pd.DataFrame:
    """Return each series' mean return or geometric mean gap at its end, with the 95% interval."""
    varying, rows = find_varying_settings(data.metadata.values()), []
    for series in scores.itertuples():
        names = [series.task, series.objective, series.method, series.label, series.config]
        estimate, counts = series.estimate, [series.samples, len(series.seeds)]
        score = [series.metric, estimate.value, estimate.low, estimate.high, series.diverged]
        rows.append([*names, *map(series.metadata.settings.get, varying), *counts, *score])
    columns = ["task", "objective", "method", "label", "config", *varying, "samples", "seeds"]
    return pd.DataFrame(rows, columns=[*columns, "metric", "estimate", "low", "high", "diverged"])
