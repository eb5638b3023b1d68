"""The figures of a model that was fitted to a log. Each shows the first few outputs and inputs."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from reports.blocks import Image
from reports.figures.canvas import Canvas, set_count_ticks, set_log_scale, wrap_label
from reports.figures.palette import GREY

MAX_CHANNELS = 3
_MODEL_COLOR, _OTHER_COLOR = "#0173b2", "#d55e00"
_MAX_PLOTTED_STEPS = 600
_BAND = "The band holds 95% of the models that the log cannot rule out."
Names = Sequence[str]


class Band(NamedTuple):
    """The model's curve, and the central 95% of those of the model set."""

    model: Float[np.ndarray, "point y u"]
    low: Float[np.ndarray, "point y u"]
    high: Float[np.ndarray, "point y u"]


def _describe_omitted_channels(*channels: Names) -> str:
    is_truncated = any(len(names) > MAX_CHANNELS for names in channels)
    return f" Only the first {MAX_CHANNELS} channels are shown." if is_truncated else ""


def plot_simulation(canvas: Canvas, outputs: Names, runs: Sequence[Float[np.ndarray, "run step y"]]) -> Image:
    """`runs` are as measured, by the model and by ARX. Short runs are drawn end to end, with a break between them."""
    count = min(len(runs[0]), 12, max(1, _MAX_PLOTTED_STEPS // runs[0].shape[1]))
    breaks = np.full((count, 1, len(outputs)), np.nan)
    measured, model, arx = (np.concatenate(np.concatenate([series[:count], breaks], axis=1)) for series in runs)
    shown = outputs[:MAX_CHANNELS]
    with canvas.open_panels("simulation", len(shown), columns=1, height=2.2 if len(shown) == 1 else 1.4) as panels:
        for i, axes in enumerate(panels):
            axes.plot(measured[:, i], color="0.6", linewidth=1.4, gid="measured")
            axes.plot(model[:, i], color=_MODEL_COLOR, linewidth=0.9, gid="the model")
            axes.plot(arx[:, i], color=_OTHER_COLOR, linewidth=0.8, linestyle="--", gid="the best ARX model")
            low, high = np.nanmin(measured[:, i]), np.nanmax(measured[:, i])
            margin = 0.3 * (high - low) or 1
            axes.set(ylabel=wrap_label(shown[i], 16), ylim=(low - margin, high + margin))
            set_count_ticks(axes, 8)
        panels[-1].set_xlabel("steps")
    caption = "Outputs that the model was not fitted to, beside a simulation from the logged inputs alone."
    several = f" These are {count} runs, end to end." if count > 1 else ""
    return Image("simulation", caption + several + _describe_omitted_channels(outputs))


def plot_frequency_response(
    canvas: Canvas, outputs: Names, inputs: Names, angles: np.ndarray, gains: Band, spectrum: Sequence[np.ndarray]
) -> Image:
    """`spectrum` holds frequencies, and each input's power at them."""
    rows, columns = len(outputs[:MAX_CHANNELS]), len(inputs[:MAX_CHANNELS])
    with canvas.open_panels("frequency", (rows + 1) * columns, columns, height=1.5 if rows == 1 else 1.3) as panels:
        for axes, (i, j) in zip(panels, product(range(rows + 1), range(columns)), strict=True):
            if i < rows:
                axes.fill_between(
                    angles, gains.low[:, i, j], gains.high[:, i, j], color=_MODEL_COLOR, alpha=0.2, linewidth=0
                )
                axes.plot(angles, gains.model[:, i, j].clip(1e-12), color=_MODEL_COLOR)
                axes.set_ylabel(wrap_label(f"gain to {outputs[i]}", 16))
            else:
                axes.plot(spectrum[0][1:], spectrum[1][1:, j].clip(1e-8), color=GREY)
                axes.set(ylabel="relative power", xlabel="frequency (radians per step)")
            if i == 0:
                axes.set_title(wrap_label(f"from {inputs[j]}", 35))
            axes.set_xlim(angles[0], np.pi)
            set_log_scale(axes, "x")
            set_log_scale(axes, "y")
    caption = f"The model's gain, over the power of each input in the log. {_BAND} It widens where the input is weak."
    return Image("frequency", caption + _describe_omitted_channels(outputs, inputs))


def plot_step_response(
    canvas: Canvas, outputs: Names, inputs: Names, open_loop: Band, closed_loop: np.ndarray | None
) -> Image:
    rows, columns = len(outputs[:MAX_CHANNELS]), len(inputs[:MAX_CHANNELS])
    with canvas.open_panels("steps", rows * columns, columns, height=2 if rows == 1 else 1.3) as panels:
        for axes, (i, j) in zip(panels, product(range(rows), range(columns)), strict=True):
            steps = np.arange(len(open_loop.model))
            axes.plot(open_loop.model[:, i, j], color=_MODEL_COLOR, gid="without feedback")
            if closed_loop is not None:
                axes.plot(closed_loop[:, i, j], color=_OTHER_COLOR, linestyle="--", gid="with the controller")
            low, high = axes.get_ylim()
            axes.fill_between(
                steps, open_loop.low[:, i, j], open_loop.high[:, i, j], color=_MODEL_COLOR, alpha=0.2, linewidth=0
            )
            axes.set(ylabel=wrap_label(outputs[i], 16), ylim=(1.25 * low - high / 4, 1.25 * high - low / 4))
            if i == 0:
                axes.set_title(wrap_label(f"step on {inputs[j]}", 35))
            if i == rows - 1:
                axes.set_xlabel("steps")
            set_count_ticks(axes)
    caption = f"The predicted change of the outputs when one unit is added to an input, as a disturbance would. {_BAND}"
    return Image("steps", caption + _describe_omitted_channels(outputs, inputs))
