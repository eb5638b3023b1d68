"""Which series are compared with which. This follows from the study's design, and never from its results.

A *variant* is one learner under one set of conditions, followed across tasks. A *contrast* sets a variant against a
reference variant that differs in one *factor*: the objective, the method or the settings. The contrasts of one factor
are one family for `compare`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from reports.data import DEFAULT_BASELINE, find_varying_overrides, format_settings, group_by
from reports.scores import MAX_RETURN, Series, get_curves, is_error, normalise_scores, split_by
from reports.statistics.aggregates import estimate_iqm
from reports.statistics.comparison import compare
from reports.statistics.estimates import BySeed, Estimate, compute_areas, to_logarithm

Cells = dict[tuple[str, int], Series]
"""The series of one variant, by problem and samples."""
FACTORS = ("objective", "method", "settings")
PRIMARY_WEIGHT = 0.8
"""The share of a family's error rate for the final scores over all tasks. Areas and single tasks get the rest."""
_NEGLIGIBLE_LOG_RATIO, _NEGLIGIBLE_FRACTION = 0.005, 1e-6
"""Differences that rounding alone can cause, or that print as a ratio of 1."""


def matches_name(series: Series, name: str) -> bool:
    """Return whether `name` is the objective's bare name, or that with its parameters."""
    return name.replace(" ", "") in (series.objective.replace(" ", ""), series.objective_label.replace(" ", ""))


def assign_variants(scores: pd.DataFrame, baseline: str | None) -> pd.DataFrame:
    """Return the score table with the columns `conditions`, `suffix`, `variant` and `is_baseline`.

    Linear learners come first. Within a group, the deep agent or the method with the most objectives comes first.
    """
    groups = sorted(split_by(scores, "group"), key=lambda group: group.setting.iloc[0] != "lqg")
    candidates = list(dict.fromkeys([DEFAULT_BASELINE, *scores.objective_label]))
    present = [set(group.objective_label) for group in groups]
    candidates.sort(key=lambda objective: not all(objective in objectives for objectives in present))
    columns = {}
    for group in groups:
        by_problem = group_by(group.metadata, lambda metadata: metadata.problem).values()
        varying = dict.fromkeys(name for same in by_problem for name in find_varying_overrides(same))
        by_method = group_by(sorted(group.itertuples(), key=lambda series: series.stored), lambda series: series.method)
        for members in sorted(by_method.values(), key=_rank_method):
            objective = _choose_baseline(members, [baseline, *candidates] if baseline else candidates)
            copies, suffixes = Counter[tuple](), dict[tuple, str]()
            for series in members:
                settings = series.metadata.settings
                conditions = {name: str(settings[name]) for name in varying if name in settings}
                # Merged directories may hold a variant again, from another version of the code.
                key = (series.learner, series.stored, *conditions.items())
                copies[key, series.problem, series.samples] += 1
                copy = copies[key, series.problem, series.samples]
                suffix = " (stored)" if series.stored else f" ({series.config[-6:]})" if copy > 1 else ""
                suffix = suffixes.setdefault((key, copy), suffix)
                variant = ", ".join([series.learner + suffix, *format_settings(conditions)])
                columns[series.Index] = (conditions, suffix, variant, series.objective_label == objective)
    added = pd.DataFrame(
        columns.values(), index=list(columns), columns=["conditions", "suffix", "variant", "is_baseline"]
    )
    return scores.loc[added.index].join(added)


def _rank_method(members: Sequence[Series]) -> tuple[bool, int, bool]:
    objective_count = len({series.objective_label for series in members})
    return not members[0].metadata.is_deep, -objective_count, members[0].method == "random"


def _choose_baseline(members: Sequence[Series], candidates: Sequence[str]) -> str:
    """A bare name stands for the objective without parameters, or else for its first parametrisation."""
    matches = (
        name if name in labels else labels[0]
        for name in candidates
        if (labels := [series.objective_label for series in members if matches_name(series, name)])
    )
    return next(matches)


def index_variants(group: pd.DataFrame) -> dict[str, Cells]:
    by_variant = group_by(group.itertuples(), lambda series: series.variant)
    return {name: {(series.problem, series.samples): series for series in by_variant[name]} for name in by_variant}


def get_complete_variants(group: pd.DataFrame) -> dict[str, list[Series]]:
    """Map each variant that ran all of the baseline's tasks to its series on them, with the baseline first.

    Each task is taken at the length that the most variants share. Tasks that only the baseline ran are omitted, unless
    there are no others.
    """
    variants, baseline = index_variants(group), group.variant[group.is_baseline].iloc[0]
    counts = Counter(cell for cells in variants.values() for cell in cells)
    shared = [cell for cell in variants[baseline] if counts[cell] > 1] or list(variants[baseline])
    tasks = [max(cells, key=lambda cell: (counts[cell], cell)) for cells in group_by(shared, lambda c: c[0]).values()]
    complete = [name for name in dict.fromkeys([baseline, *variants]) if variants[name].keys() >= set(tasks)]
    return {name: [variants[name][cell] for cell in tasks] for name in complete}


def estimate_variant(tasks: Sequence[Series]) -> Estimate:
    """Return the score on one task, or the interquartile mean of the normalised scores on several."""
    if len(tasks) == 1:
        return tasks[0].estimate
    return estimate_iqm(list(map(normalise_scores, tasks)), linked=is_error(tasks[0].metric))


def compare_variants(variants: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each contrast, with the keys of `_contrast` and the columns that `compare` adds."""
    groups, families = [index_variants(group) for group in split_by(variants, "group")], []
    for factor in FACTORS:
        rows = [row for group in groups for pair in _pair_variants(group, factor) for row in _contrast(factor, *pair)]
        counts = Counter(row["primary"] for row in rows)
        for row in rows:
            row["weight"] = (PRIMARY_WEIGHT if row["primary"] else 1 - PRIMARY_WEIGHT) / counts[row["primary"]]
        families.append(compare(rows, ["group", "factor", "variant", "reference", "overall", "primary"]))
    contrasts = pd.concat([family for family in families if len(family)] or families[:1], ignore_index=True)
    return contrasts.assign(estimate=list(map(_convert_estimate, contrasts.itertuples()))).astype({"primary": bool})


def _pair_variants(variants: dict[str, Cells], factor: str) -> Iterator[tuple[Cells, Cells]]:
    """Yield each variant with the first reference that has its conditions and one of its tasks."""
    held = {"objective": "method", "method": "objective_label", "settings": "learner"}[factor]
    representatives = (next(iter(cells.values())) for cells in variants.values())
    for members in group_by(representatives, lambda series: getattr(series, held)).values():
        if factor == "objective":
            references = [series for series in members if series.is_baseline]
        else:
            references = [series for series in members if series.method == members[0].method]
        references = references[:1] if factor == "settings" else references
        reference_names = {series.variant for series in references}
        for series in members:
            if series.variant in reference_names or (factor == "settings" and series.stored):
                continue
            for reference in references:
                # A setting that only one of them has does not set them apart.
                agrees = all(reference.conditions.get(key, value) == value for key, value in series.conditions.items())
                if (agrees or factor == "settings") and variants[series.variant].keys() & variants[reference.variant]:
                    yield variants[series.variant], variants[reference.variant]
                    break


def _contrast(factor: str, variant: Cells, reference: Cells) -> Iterator[dict[str, Any]]:
    """Yield the comparisons of final scores and of areas: over all shared tasks, and then on each of them."""
    shared = [cell for cell in variant if cell in reference]
    curves = {cell: _get_paired_curves(variant[cell], reference[cell]) for cell in shared}
    longest = tuple(max(cells) for cells in group_by(shared, lambda cell: cell[0]).values())
    length_counts = Counter(problem for problem, _ in shared)
    for cells in dict.fromkeys([longest, *((cell,) for cell in shared)]):
        first, other = variant[cells[0]], reference[cells[0]]
        unit = "ratio" if is_error(first.metric) else "normalised" if len(cells) > 1 else "return"
        negligible = _NEGLIGIBLE_LOG_RATIO if unit == "ratio" else _NEGLIGIBLE_FRACTION
        location = f"{first.problem}, at {first.samples:,}" if length_counts[first.problem] > 1 else first.problem
        location = f"all {len(cells)}" if len(cells) > 1 else location
        grids = ([list(table.columns) for table in curves[cell]] for cell in cells)
        has_area = all(len(samples) > 1 and samples == other_samples for samples, other_samples in grids)
        for measure in ("final", "area") if has_area else ("final",):
            scores, reference_scores = (
                [_measure_curves(variant[cell], curves[cell][side], measure, unit) for cell in cells] for side in (0, 1)
            )
            overall, pool = cells == longest, (first.group, other.variant, measure)
            yield {
                "group": first.group,
                "factor": factor,
                "variant": first.variant,
                "reference": other.variant,
                "series": [variant[cell] for cell in cells],
                "reference_series": [reference[cell] for cell in cells],
                "location": location,
                "overall": overall,  # whether these are all the tasks that both ran
                "measure": measure,
                "unit": unit,
                "primary": overall and measure == "final",
                "scores": scores,
                "reference_scores": reference_scores,
                "sign": -1 if unit == "ratio" else 1,
                "negligible": negligible * float(np.ptp(first.return_range)) if unit == "return" else negligible,
                "linked": unit == "ratio",  # one seed simulates the same noise on every plant
                "pools": ((pool, cells), (pool, unit, overall)),
            }


def _get_paired_curves(series: Series, reference: Series) -> list[pd.DataFrame]:
    """Errors become logarithms. A diverged seed counts as the worse of zero control and the pair's worst error."""
    metric = series.metric if series.metric == reference.metric else "excess"
    curves = [get_curves(series, metric), get_curves(reference, metric)]
    if not is_error(metric):
        return curves
    arrays = [table.to_numpy() for table in curves]
    worst = max(values[np.isfinite(values)].max(initial=1) for values in arrays)
    return [
        pd.DataFrame(to_logarithm(np.minimum(values, worst)), table.index, table.columns)
        for table, values in zip(curves, arrays, strict=True)
    ]


def _measure_curves(series: Series, curves: pd.DataFrame, measure: str, unit: str) -> BySeed:
    values, samples = curves.to_numpy(), curves.columns.to_numpy(float)
    if unit == "normalised":
        values = normalise_scores(series, values)
    if measure == "area":
        values = compute_areas(np.log(samples) if unit == "ratio" else samples, values)[:, None]
    return dict(zip(curves.index.tolist(), values[:, -1].tolist(), strict=True))


def _convert_estimate(contrast: Any) -> Estimate:
    """Return a ratio in place of its logarithm, and a difference within the range that bounded scores allow."""
    if contrast.unit == "ratio":
        return contrast.estimate.exp()
    limit = 1 if contrast.unit == "normalised" else MAX_RETURN if contrast.series[0].setting == "dmc" else math.inf
    return contrast.estimate.clip(-limit, limit)


def get_contrast_names(contrast: Any) -> tuple[str, str]:
    """Return the shortest names that distinguish the variant and its reference."""
    variant, reference = contrast.series[0], contrast.reference_series[0]

    def get_name(series: Series) -> str:
        if contrast.factor == "settings":
            return series.variant if series.suffix else ", ".join(format_settings(series.conditions)) or series.variant
        extra = {name: value for name, value in series.conditions.items() if name not in reference.conditions}
        name = series.objective_label + series.suffix if contrast.factor == "objective" else series.method
        return ", ".join([name, *format_settings(extra)])

    return get_name(variant), get_name(reference)
