"""Figures of the diagnostics: probes, maps of the latent state, reconstructions, losses and actions."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from threadpoolctl import threadpool_limits

from objectives.verdicts import Findings
from reports.blocks import Image
from reports.figures.canvas import WIDTH, Canvas, count_lines, set_count_ticks, set_log_scale, wrap_label
from reports.scores import Series, compute_median

Losses = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""The updates and values of each loss."""
PROBE_MEASURES = {"probe_r2": "probe R²", "variance_share": "share of latent variance"}
MAX_PANELS = 12


def draw_probes(canvas: Canvas, probes: pd.DataFrame, measures: Sequence[str], parts: Sequence[str], name: str) -> None:
    """`probes` has a `label`, a `colour`, and for each `measure/part` the values across seeds."""
    labels, columns = [wrap_label(label, 40) for label in probes.label], 2 if len(parts) <= 2 else 1
    ticks = [wrap_label(part.replace("_", " "), max(8, 75 // len(parts))) for part in parts]
    is_crowded = len(parts) * max(len(line) for tick in ticks for line in tick.splitlines()) > 85
    height = 0.6 + 0.3 * is_crowded + len(labels) * (0.02 + 0.11 * count_lines(labels))
    starts = 1.12 * np.arange(len(parts))
    with canvas.open_panels(name, len(measures), columns, height) as panels:
        for axes, measure in zip(panels, measures, strict=True):
            for index, row in enumerate(probes.to_dict("records")):
                seeds = [np.clip(row[f"{measure}/{part}"], 0, 1) for part in parts]
                bars = list(zip(starts, np.nan_to_num(list(map(compute_median, seeds))), strict=True))
                axes.broken_barh(bars, (index - 0.38, 0.76), color=row["colour"], alpha=0.5, linewidth=0)
                x = np.concatenate([start + values for start, values in zip(starts, seeds, strict=True)])
                axes.plot(x, np.full(len(x), index), "|", color=row["colour"], markersize=5, markeredgewidth=0.6)
            axes.vlines([*starts, *(starts + 1)], -0.5, len(labels) - 0.5, color="0.8", linewidth=0.6)
            axes.set_xticks(starts + 0.5, ticks, rotation=30 * is_crowded, ha="right" if is_crowded else "center")
            axes.set_yticks(range(len(labels)), labels if columns == 1 or axes is panels[0] else [""] * len(labels))
            axes.set(xlim=(-0.03, starts[-1] + 1.03), ylim=(len(labels) - 0.5, -0.5), title=PROBE_MEASURES[measure])
            axes.grid(False)
            axes.spines[:].set_visible(False)


def _embed_latents(latents: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE

    points = latents.astype(float)
    if len(points) <= 4 or (points.std(0) > 0).sum() < 2:
        return points
    with threadpool_limits(1):  # threads that wait for each other are very slow while jobs occupy the cores
        return TSNE(perplexity=min(30, (len(points) - 1) / 3), max_iter=400, random_state=0).fit_transform(points)


def draw_latent_maps(canvas: Canvas, members: Sequence[Series], name: str) -> Image:
    """Panels share one coloured quantity and its scale. Format 1 chose that quantity for each run."""
    by_quantity = [{run.colour_name: run.arrays for run in reversed(series.findings.values())} for series in members]
    quantity = Counter(name for runs in by_quantity for name in runs).most_common(1)[0][0]
    shown = [(series, runs[quantity]) for series, runs in zip(members, by_quantity, strict=True) if quantity in runs]
    shown = shown[:MAX_PANELS]
    colours = np.concatenate([arrays["colour"] for _, arrays in shown])
    scale = {"vmin": colours.min(), "vmax": colours.max(), "cmap": "viridis"}
    with canvas.open_panels(name, len(shown), 3 if len(shown) in (5, 6, 9) else 4, 1.6) as panels:
        for axes, (series, arrays) in zip(panels, shown, strict=True):
            points = _embed_latents(arrays["latents"])
            dots = axes.scatter(points[:, 0], points[:, -1], c=arrays["colour"], s=4, linewidths=0, **scale)
            axes.set(xticks=[], yticks=[])
            axes.set_title(wrap_label(series.label, 28), fontsize=7)
        axes.figure.colorbar(dots, ax=panels, label=quantity, aspect=12 * math.ceil(len(shown) / 4), pad=0.02)
    caption = (
        "Latent states of one seed, mapped to a plane by t-SNE, which keeps near points near. Every panel is coloured "
        "by the same true quantity. The colour changes smoothly where the latent state holds it."
    )
    return Image(
        name, caption + (f" Only {len(shown)} of {len(members)} are drawn." if len(shown) < len(members) else "")
    )


def draw_geometry(canvas: Canvas, findings: Findings, name: str) -> Image:
    """Draw the spectrum and the t-SNE map of one set of latent states."""
    spectrum, points = findings.arrays["spectrum"], _embed_latents(findings.arrays["latents"])
    spectrum = np.where(spectrum > 1e-12 * spectrum.max(), spectrum, np.nan)
    with canvas.open_panels(name, 2, 2, 2.3) as (spectrum_axes, map_axes):
        spectrum_axes.plot(1 + np.arange(len(spectrum)), spectrum, color="0.25", marker="o", markersize=2.5)
        spectrum_axes.set_xlim(0.5, len(spectrum) + 0.5)
        _label_panel(spectrum_axes, "direction, largest first", "latent variance", True)
        colours = findings.arrays["colour"]
        dots = map_axes.scatter(points[:, 0], points[:, -1], c=colours, s=6, linewidths=0, cmap="viridis")
        map_axes.set(xticks=[], yticks=[], title="t-SNE map")
        map_axes.figure.colorbar(dots, ax=map_axes, label=wrap_label(findings.colour_name, 35))
    caption = (
        "Left: the latent variance along each principal direction. One without a point has no variance. Right: the "
        "latent states mapped to a plane by t-SNE, which keeps near points near. The colour changes smoothly where "
        "the latent state holds that true quantity."
    )
    return Image(name, caption)


def draw_reconstructions(canvas: Canvas, members: Sequence[Series], prefix: str) -> list[Image]:
    images: list[Image] = []
    for series in members:
        if (frames := next(iter(series.findings.values())).arrays.get("frames")) is None:
            continue
        name, step_count, frames = f"{prefix}-{len(images) + 1}", frames.shape[2], frames.reshape(-1, *frames.shape[3:])
        with canvas.open_panels(name, len(frames), step_count, WIDTH / step_count) as panels:
            for index, (axes, frame) in enumerate(zip(panels, frames, strict=True)):
                axes.imshow(frame, interpolation="none")
                axes.set(xticks=[], yticks=[], title=f"step {index}" if index < step_count else "")
                axes.set_ylabel({0: "frame", step_count: "reconstruction"}.get(index % (2 * step_count), ""))
        caption = (
            f"{series.label}: frames from the start and the middle of an evaluation episode, and their "
            "reconstructions along an unroll from step 0, which is all that the model was shown."
        )
        images.append(Image(name, caption))
    return images


def draw_training(
    canvas: Canvas, members: Sequence[Series], losses: Sequence[Losses], max_loss_count: int | None, name: str
) -> Image:
    """Draw the most common losses, the prediction error and the spectrum. `losses` has an entry for each member."""
    counts = Counter(loss for by_name in losses for loss in by_name)
    names = [loss for loss, _ in counts.most_common(max_loss_count)] if max_loss_count else list(counts)
    with canvas.open_panels(name, len(names) + 2, 3 if len(names) in (3, 4, 7) else 4, 1.55) as panels:
        *loss_panels, error_axes, spectrum_axes = panels
        for series, by_name in zip(members, losses, strict=True):
            style = canvas.get_line_style(series)
            for axes, loss in zip(loss_panels, names, strict=True):
                if loss in by_name:
                    axes.plot(*by_name[loss], markevery=0.3, **style)
            errors, spectrum = (_compute_median_array(series, key) for key in ("unroll_error", "spectrum"))
            error_axes.plot(1 + np.arange(len(errors)), errors, gid=series.label, markevery=0.3, **style)
            spectrum = np.where(spectrum > 1e-12 * spectrum.max(), spectrum, np.nan)
            spectrum_axes.plot(1 + np.arange(len(spectrum)), spectrum, markevery=max(1, len(spectrum) // 4), **style)
        for axes, loss in zip(loss_panels, names, strict=True):
            _label_panel(axes, "updates", f"{loss} loss", axes.dataLim.y0 > 0)
        _label_panel(error_axes, "steps ahead", "prediction error", error_axes.dataLim.y1 > 3)
        _label_panel(spectrum_axes, "direction, largest first", "latent variance", True)
    caption = (
        f"{members[0].problem}. {'The training losses before their weights. Then the' if names else 'The'} held-out "
        "error of the latent state that the model predicts so many steps ahead, where 1 is that of guessing its mean, "
        "and the latent variance along each principal direction. Medians across seeds."
    )
    return Image(name, caption + (" training.csv has the remaining losses." if len(names) < len(counts) else ""))


def _label_panel(axes: Axes, xlabel: str, title: str, is_logarithmic: bool) -> None:
    axes.set(xlabel=xlabel, title=title)
    set_count_ticks(axes, 3)
    if is_logarithmic:
        set_log_scale(axes, "y")


def _compute_median_array(series: Series, name: str) -> np.ndarray:
    """Return the median across seeds, up to the length of the shortest array."""
    arrays = [findings.arrays[name] for findings in series.findings.values()]
    length = min(map(len, arrays))
    return np.median([array[:length] for array in arrays], axis=0) if length else np.empty(0)


def draw_actions(canvas: Canvas, members: Sequence[Series], name: str) -> list[Image]:
    """Draw the deep agent's actions on a plant against the optimal ones."""
    if not (shown := [series for series in members if series.findings][:MAX_PANELS]):
        return []
    with canvas.open_panels(name, len(shown), 3, 2.3) as panels:
        for axes, series in zip(panels, shown, strict=True):
            actions = next(iter(series.findings.values())).arrays["actions"]
            optimal, taken = actions / series.metadata.plant_interface["bounds"]
            axes.scatter(optimal, taken, s=4, color=canvas.get_line_style(series)["color"], alpha=0.6, linewidths=0)
            axes.axline((0, 0), slope=1, color="0.25", linewidth=0.8)
            axes.set(xlabel="optimal action / bound", ylabel="agent's action / bound", box_aspect=1)
            axes.set(xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
            axes.set_title(wrap_label(series.label, 35), fontsize=7)
    caption = "The agent's action against the optimal one after the same history: first seed, last evaluation."
    return [Image(name, caption)]
