"""The six sections of a noisy-TV study. All its cells are tabulated, and only the loudest are drawn in detail."""

from collections import Counter
from collections.abc import Sequence
from itertools import batched, chain

import pandas as pd

from reports.blocks import Block, Page, Table, Terms, Text, format_count, format_estimate, format_list, format_number
from reports.contrasts import assign_variants, compare_variants
from reports.data import ReportData
from reports.figures.canvas import Canvas
from reports.figures.curves import draw_compact_error_curves, draw_return_curves
from reports.figures.noisy_tv import draw_experiments, draw_standardised_targets
from reports.glossary import define_terms
from reports.layouts.final_scores import SCORE_INTERVALS, build_difference_tables
from reports.layouts.finding import INTRODUCTION, NO_SCORES, describe_caveats
from reports.layouts.health import build_health
from reports.layouts.latent_state import build_latent_state
from reports.layouts.noisy_tv.claims import CONTROL, build_claims_table, judge_claims
from reports.layouts.noisy_tv.experiments import get_grid, split_experiments
from reports.layouts.provenance import build_provenance
from reports.layouts.standard import TITLES
from reports.scores import compute_median, get_finals, is_error, split_by
from reports.statistics.comparison import MIN_SEEDS, TOO_FEW_SEEDS
from reports.statistics.estimates import estimate_geometric_mean

_EXPERIMENTS_PER_PAGE = 3
_QUESTION = "What does each objective keep when a distractor is in view, and does keeping it cost control?"
_TERMS = [
    ("TV", "The distractor: it moves by itself, and neither the actions nor the task have anything to do with it."),
    ("loudness", "The TV's standard deviation. At 0 it is off."),
    ("latents", "The size of the latent state. With few, it cannot hold both the task and the TV."),
    ("R²", "How well a linear probe reads a part of the true state from the latent state: 1 exactly, 0 not at all."),
]
_SETTING_TERMS = {
    "lqg": "Linear learners on a linear plant, where the theory applies.",
    "bridge": "The deep agent on that linear plant.",
    "dmc": "The deep agent on a task of the DeepMind Control Suite.",
}


def build_sections(data: ReportData, scores: pd.DataFrame, canvas: Canvas) -> dict[str, list[Block]]:
    experiments, caveats = split_experiments(scores), describe_caveats(data, scores)
    grids = list(map(get_grid, experiments))
    pages = list(batched(grids, _EXPERIMENTS_PER_PAGE))
    opening: list[Block] = [NO_SCORES, *caveats]
    if pages:
        first, *others = (
            draw_experiments(canvas, page, f"picture-{index}") for index, page in enumerate(pages, start=1)
        )
        shown = pd.concat(pages[0])
        terms = [*define_terms(shown.itertuples()), *((name, _SETTING_TERMS[name]) for name in shown.setting.unique())]
        page = [Text(f"{INTRODUCTION} {_QUESTION}"), _state_finding(experiments), *caveats]
        opening = [Page([*page, first, Terms(terms + _TERMS)]), *others, build_claims_table(experiments)]
    standardised = [draw_standardised_targets(canvas, grid, f"units-{i}") for i, grid in enumerate(grids, start=1)]
    deep = scores[scores.setting != "lqg"]
    masks = (
        (grid.distractor_std == grid.distractor_std.max()) & grid.is_main_method & ~grid.standardised for grid in grids
    )
    loudest = scores.loc[sorted({index for mask in masks for index in mask.index[mask]})]
    contrasts = compare_variants(assign_variants(loudest.assign(group=loudest.problem), data.baseline))
    note = Text("This section shows the greatest loudness. results.csv has every cell.")
    sections: list[list[Block]] = [
        opening,
        [*chain(*standardised), *draw_compact_error_curves(canvas, deep), *draw_return_curves(canvas, deep, data)],
        [*_build_score_tables(experiments), *build_difference_tables(contrasts)],
        [note, *build_latent_state(canvas, loudest)],
        [note, *build_health(canvas, loudest, data.training)],
        build_provenance(data),
    ]
    return dict(zip(TITLES, sections, strict=True))


def build_summary(data: ReportData, scores: pd.DataFrame) -> list[Table]:
    experiments = split_experiments(scores)
    return [build_claims_table(experiments), *_build_score_tables(experiments)]


def _state_finding(experiments: Sequence[pd.DataFrame]) -> Text:
    pairs, tallies, failed, unjudged = [], [], [], []
    for experiment in experiments:
        grid, setting = get_grid(experiment), experiment.setting.iloc[0]
        hardest = grid[(grid.latent == grid.latent.min()) & (grid.distractor_std == grid.distractor_std.max())]
        values = {series.row_label: format_number(series.estimate.value) for series in hardest.itertuples()}
        if values.keys() >= {"cost", "recon-only"}:
            pairs.append(f"a {grid.metric.iloc[0]} of {values['cost']} against {values['recon-only']} on {setting}")
        verdicts = {claim: verdict for claim, (verdict, _) in judge_claims(experiment).items() if claim != CONTROL}
        counts = Counter(verdicts.values())
        if counts.keys() == {TOO_FEW_SEEDS}:
            unjudged.append(setting)
        elif counts:
            tallies.append(f"{counts['holds']} of {counts.total()} on {setting}")
        failed += [f"“{claim.statement}” on {setting}" for claim, verdict in verdicts.items() if verdict == "fails"]
    leads, sentences = [], []
    if tallies:
        leads.append(f"Claims of linear theory that held: {format_list(tallies)}.")
        sentences.append(
            f"{format_count(len(failed), 'claim')} failed: {format_list(failed, 4)}." if failed else "None failed."
        )
        sentences.append("Any others are undecided; the table after the figure lists them all.")
    if unjudged:
        leads.append(f"On {format_list(unjudged)}, a verdict on the claims needs at least {MIN_SEEDS} seeds.")
    if pairs:
        sentences.append(
            f"With the loudest TV and the fewest latents, cost against recon-only reached {format_list(pairs)}."
        )
    lead = " ".join(leads) or "Theory's claims are about other objectives or cells than ran."
    return Text(" ".join(sentences) or "The figure shows what each kept.", lead=lead)


def _build_score_tables(experiments: Sequence[pd.DataFrame]) -> list[Table]:
    transfers = [experiment[experiment.transfer] for experiment in experiments if experiment.transfer.any()]
    return [
        *(_build_grid_table(get_grid(experiment)) for experiment in experiments),
        *map(_build_transfer_table, transfers),
    ]


def _build_grid_table(grid: pd.DataFrame) -> Table:
    stds, first, rows = sorted(set(grid.distractor_std)), next(grid.itertuples()), []
    for line in split_by(grid.sort_values("latent", kind="stable"), "latent", "row_label"):
        cells = {
            series.distractor_std: format_estimate(
                series.estimate, suffix=(f", {series.diverged} diverged" if series.diverged else "")
            )
            for series in line.itertuples()
        }
        seed_counts = "/".join(dict.fromkeys(str(len(seeds)) for seeds in line.seeds))
        rows.append(
            [line.row_label.iloc[0], str(line.latent.iloc[0]), seed_counts, *(cells.get(std, "-") for std in stds)]
        )
    header = [first.setting, "latents", "seeds", *(f"loudness {std:g}" for std in stds)]
    measure, sign = (f"Geometric mean {first.metric}", -1) if is_error(first.metric) else ("Mean return", 1)
    table = Table(
        header, rows, f"{first.title}. {measure} at the end. {SCORE_INTERVALS}", name=f"scores {first.setting}"
    )
    return table.mark_best(range(3, len(header)), sign, within=[1])


def _build_transfer_table(transfers: pd.DataFrame) -> Table:
    rows = []
    for series in transfers.itertuples():
        if not (gaps := get_finals(series, "transfer_gap")):
            rows.append([series.learner, "diverged", "-", "inf", "inf"])
            continue
        sizes = ", ".join(f"{size:.0f}" for size in get_finals(series, "latent_size").values())
        probe = format_number(compute_median(get_finals(series, "probe_r2/controllable").values()))
        rows.append(
            [
                series.learner,
                sizes,
                probe,
                *map(format_estimate, (series.estimate, estimate_geometric_mean(gaps.values()))),
            ]
        )
    caption = (
        "Transfer on four-blocks, with the latent size chosen from held-out data. The encoder is frozen, the cost "
        "moves to the block that was controllable only, and dynamics and cost are fitted again on the same "
        f"trajectories. Geometric means. {SCORE_INTERVALS}"
    )
    header = ["transfer", "latents, by seed", "R² of the new cost's block", "gap, own cost", "gap, moved cost"]
    return Table(header, rows, caption, name="transfer").mark_best([3, 4], sign=-1)
