"""From trajectories to the `Batch` that the objectives score: a window at every t of each sampled trajectory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from lqg.learners.settings import LearnerSettings
from lqg.linear_algebra import second_moment
from lqg.simulation import Trajectories
from objectives.model import Batch

_STATISTICS_SAMPLE_COUNT = 50_000


@dataclass(frozen=True, kw_only=True)
class BatchBuilder:
    """Builds batches with the axes (data set, start time, trajectory). It holds only what a graph can: no arrays.

    Costs are those of the state, in units that give them the mean of ‖z‖² for a white z at each step. Inputs
    are in units of their standard deviation.
    """

    horizon: int
    unroll: int
    history_rows: int
    input_scales: Float[Tensor, "dataset input"]
    cost_scales: Float[Tensor, "dataset T+1"]
    target_scales: Float[Tensor, "dataset T+1 1 sensor"]
    sensor_whiteners: Float[Tensor, "dataset T+1 sensor sensor"]
    cost_sums: Float[Tensor, "dataset T+1 T+1"]

    def build_batch(self, padded: Tensor, state_costs: Tensor) -> Batch:
        """The arguments are what `WindowSource.draw_trajectories` returns."""
        T, H, du, width = self.horizon, self.unroll, self.input_scales.shape[1], padded.shape[-1]
        histories = padded.flatten(2).unfold(2, self.history_rows * width, width).transpose(1, 2)
        inputs = _view_windows(histories.contiguous(), H)
        steps = padded[:, :, self.history_rows - 1 :].transpose(1, 2)[:, : T + 1]
        actions = steps[:, 1:, :, :du] / self.input_scales[:, None, None]
        costs = _view_windows(_pad_steps(state_costs.mT / self.cost_scales[..., None], H), H)
        start, entries = torch.arange(T + 1).view(1, -1, 1), torch.arange(self.history_rows * width)
        ages = self.history_rows - 1 - entries // width
        is_shown = (entries % width >= du) | (ages >= torch.arange(1, H + 1).view(H, 1, 1, 1, 1))
        return Batch(
            inputs=inputs,
            observations=_view_windows(_pad_steps(steps[..., du:] / self.target_scales, H), H),
            actions=_view_windows(_pad_steps(actions, H + 1), H),
            costs=costs,
            step_costs=costs[:-1],
            discount=1.0,
            value_targets=_view_windows(_pad_steps(self.cost_sums @ state_costs.mT, H), H),
            inverse_inputs=inputs[1:] * is_shown.float(),
            later_observations=_view_windows(_pad_steps(steps[..., du:] @ self.sensor_whiteners, H), H)[1:],
            start=start,
            mask=start + torch.arange(H + 1).view(-1, 1, 1, 1) <= T,
            weights=torch.ones(()),
        )


class WindowSource:
    """Draws trajectories from data sets, and holds the units that `batch_builder` gives them."""

    def __init__(self, datasets: Sequence[Trajectories], settings: LearnerSettings) -> None:
        self.datasets, self.settings = datasets, settings
        T, H = datasets[0].horizon, settings.unroll
        self.inputs, self.sensors = datasets[0].u.shape[2], datasets[0].y.shape[2]
        self.rows = settings.history_rows(T)
        samples = [data.part(0, _STATISTICS_SAMPLE_COUNT) for data in datasets]
        means = np.array([[np.abs(data.state_cost(t)).mean() for t in range(T + 1)] for data in samples])
        self.cost_scales = _replace_zeros(means) / settings.latent_size
        self.input_scales = _replace_zeros(np.array([np.sqrt(np.square(data.u).mean((0, 1))) for data in samples]))
        output_stds = _replace_zeros(np.array([np.sqrt(np.square(data.y[:, : T + 1]).mean(0)) for data in samples]))
        target_scales = _to_tensor(output_stds if settings.standardise_targets else np.ones_like(output_stds))[
            :, :, None
        ]
        self.output_scales = (_to_tensor(output_stds)[:, :, None] / target_scales).transpose(0, 1)
        self.whiteners = _to_tensor(
            np.array([[self._compute_whitener(data, t) for data in samples] for t in range(T + 1)])
        )

        times = np.arange(T + 1)
        sums = (times >= times[:, None]) & (times < times[:, None] + settings.summed_costs)
        self.batch_builder = BatchBuilder(
            horizon=T,
            unroll=H,
            history_rows=self.rows,
            input_scales=_to_tensor(self.input_scales),
            cost_scales=_to_tensor(self.cost_scales),
            target_scales=target_scales,
            sensor_whiteners=self.whiteners[..., -self.sensors :, -self.sensors :].transpose(0, 1).clone(),
            cost_sums=_to_tensor(sums / (self.cost_scales @ sums.T)[:, :, None]),
        )

    def draw_trajectories(
        self, rng: np.random.Generator, held_out: Sequence[Trajectories] = ()
    ) -> tuple[Tensor, Tensor]:
        """Random trajectories: their rows (u_{t−1}, y_t) between zeros, and their states' costs.

        `held_out` stands in for the data sets, whose units stay.
        """
        T, H, du = self.datasets[0].horizon, self.settings.unroll, self.inputs
        shape = (len(self.datasets), self.settings.batch)
        rows = np.zeros((*shape, self.rows + T + H, du + self.sensors), np.float32)
        costs = np.empty((*shape, T + 1))
        for i, data in enumerate(held_out or self.datasets):
            indices = rng.integers(data.samples, size=shape[1])
            u, present = data.u[indices, :T], rows[i, :, self.rows - 1 : self.rows + T]
            present[:, 1:, :du], present[:, :, du:] = u, data.y[indices, : T + 1]
            costs[i] = data.cost[indices]
            costs[i, :, :T] -= np.einsum("nti,tij,ntj->nt", u, data.R, u)
        return torch.from_numpy(rows), _to_tensor(costs)

    def draw_batch(self, rng: np.random.Generator, held_out: Sequence[Trajectories] = ()) -> Batch:
        return self.batch_builder.build_batch(*self.draw_trajectories(rng, held_out))

    def _compute_whitener(self, data: Trajectories, t: int) -> np.ndarray:
        """Gram-Schmidt from the newest entry back: column i is what entry i adds to all newer ones.

        A filter's weights fall with age in this basis, which suits Adam's steps, taken coordinate by coordinate.
        """
        moment = second_moment(np.hstack([data.row(step) for step in range(t - self.rows + 1, t + 1)]))
        basis = np.zeros_like(moment)
        for i, column in reversed(list(enumerate(np.eye(len(moment))))):
            column -= basis @ (basis.T @ moment[i])
            if (variance := column @ moment @ column) > 1e-8 * moment[i, i]:
                basis[:, i] = column / np.sqrt(variance)
        return basis


def _to_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))


def _replace_zeros(scales: np.ndarray) -> np.ndarray:
    return np.where(scales > 0, scales, 1)


def _pad_steps(series: Tensor, steps: int) -> Tensor:
    return torch.cat([series, series.new_zeros(len(series), steps, *series.shape[2:])], 1)


def _view_windows(series: Tensor, H: int) -> Tensor:
    """(data set, time, ...) as (step of the window, data set, start time, ...), without copying."""
    return series.unfold(1, H + 1, 1).movedim(-1, 0)
