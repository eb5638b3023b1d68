"""Prioritised replay of whole episodes (Schaul et al., 2016), on the learner's device. Each frame is stored once."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from deep.data.source import Windows
from deep.data.sum_tree import SumTree, count_levels
from deep.envs import EnvSpec, Episode
from deep.noise import DrawNormal, draw_uniform
from deep.settings import AgentSettings
from objectives.support.errors import InputError

_MIN_PRIORITY, _MAX_PRIORITY = 1e-6, 1e30


def get_row_bytes(spec: EnvSpec) -> int:
    """Return the memory for a stored observation, with its action, reward, end flag, position and priority."""
    return math.prod(spec.shape) * (1 if spec.is_pixels else 4) + 4 * spec.action_size + 24


def allocate_columns(spec: EnvSpec, row_count: int, device: torch.device) -> dict[str, Tensor]:
    """Return uninitialised columns with one row for each observation."""
    dtype = torch.uint8 if spec.is_pixels else torch.float32
    return {
        "observations": torch.empty(row_count, *spec.shape, dtype=dtype, device=device),
        "actions": torch.empty(row_count, spec.action_size, device=device),
        "outcomes": torch.empty(row_count, 2, device=device),  # the reward, and 1 if the transition terminates
        "positions": torch.empty(row_count, 2, dtype=torch.int32, device=device),  # its episode's rows before and after
    }


def convert_to_rows(episode: Episode) -> list[Tensor]:
    """Return the episode's rows for each of the columns, on the CPU. The last row has only an observation."""
    length = len(episode.observations)
    actions, outcomes = np.zeros((length, episode.actions.shape[1]), np.float32), np.zeros((length, 2), np.float32)
    actions[:-1], outcomes[:-1, 0], outcomes[-2, 1] = episode.actions, episode.rewards, episode.terminated
    positions = np.stack([np.arange(length), np.arange(length)[::-1]], 1)
    return [torch.tensor(episode.observations), *map(torch.from_numpy, (actions, outcomes, positions))]


class PrioritisedReplay(ABC):
    """A `DataSource` over the result of `allocate_columns`. Row indices wrap around at `capacity`."""

    def __init__(self, spec: EnvSpec, settings: AgentSettings, columns: dict[str, Tensor], capacity: int) -> None:
        self._capacity, self._alpha, self._beta = capacity, settings.replay_alpha, settings.replay_beta
        self._columns, self._frame_count, self._device = columns, spec.frame_count, columns["actions"].device
        self._tree = SumTree(max(1, len(columns["actions"])), self._device)

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @property
    def observations(self) -> Tensor:
        return self._columns["observations"][: self.row_count]

    @property
    def rewards(self) -> Float[Tensor, "row"]:
        return self._columns["outcomes"][: self.row_count, 0]

    @property
    def masses(self) -> Float[Tensor, "row"]:
        """priority^alpha of each row; 0 where no window starts."""
        return self._tree.leaves[: self.row_count]

    def set_masses(self, masses: Float[Tensor, "row"]) -> None:
        self._tree.set_first_leaves(masses.to(self._device))

    def count_noise(self, batch_size: int) -> int:
        return count_levels(self._capacity) * batch_size

    def sample(self, batch_size: int, horizon: int, draw_normal: DrawNormal) -> Windows:
        rows = self._tree.sample(draw_uniform(draw_normal, (count_levels(self._capacity), batch_size)))
        rows_before, rows_after = self._read("positions", rows).long().unbind(1)
        steps = torch.arange(horizon + 1, device=self._device)[:, None]
        offsets = torch.minimum(steps, rows_after)
        frame_offsets = offsets[..., None] + torch.arange(1 - self._frame_count, 1, device=self._device)
        frame_rows = (rows[:, None] + torch.maximum(frame_offsets, -rows_before[:, None])) % self._capacity
        decision_rows = frame_rows[:-1, :, -1]
        rewards, ends = self._read("outcomes", decision_rows).movedim(-1, 0).contiguous()
        weights = self._tree.leaves.index_select(0, rows) ** -self._beta
        return Windows(
            rows=rows,
            observations=self._read("observations", frame_rows),
            actions=self._read("actions", decision_rows),
            rewards=rewards,
            ends=ends,
            mask=steps <= rows_after,
            weights=(weights / weights.amax()).float(),
        )

    def update_priorities(self, rows: Int[Tensor, "batch"], priorities: Float[Tensor, "batch"]) -> None:
        """A diverged run's masses stay finite, since an invalid index would stop every run on a GPU."""
        bounded = priorities.double().nan_to_num().clamp(_MIN_PRIORITY, _MAX_PRIORITY)
        self._tree.set_leaves(rows, bounded**self._alpha)

    def _read(self, column: str, rows: Tensor) -> Tensor:
        return self._columns[column].index_select(0, rows.flatten()).unflatten(0, rows.shape)


class ReplayBuffer(PrioritisedReplay):
    """A ring of `replay_capacity` rows, one per observation. When it is full, the oldest episodes leave whole.

    Only `expected_row_count` rows are allocated until more are needed.
    """

    def __init__(self, spec: EnvSpec, settings: AgentSettings, expected_row_count: int, device: torch.device) -> None:
        super().__init__(spec, settings, allocate_columns(spec, 0, device), settings.replay_capacity)
        self._written_count = torch.zeros((), dtype=torch.long, device=device)
        self._allocate(expected_row_count)

    @property
    def row_count(self) -> int:
        return min(int(self._written_count), self._capacity)

    def clear(self) -> None:
        self.set_masses(torch.zeros_like(self.masses))
        self._written_count.zero_()

    def add(self, episode: Episode) -> None:
        """Store an episode. Its transitions get the largest priority now held."""
        length, start = len(episode.observations), int(self._written_count)
        if length > self._capacity:
            raise InputError(f"An episode of {length - 1} decisions needs `replay_capacity` {length} or more.")
        if len(self._columns["actions"]) < min(start + length, self._capacity):
            self._allocate(2 * (start + length))
        largest_mass = float(self.masses.max()) if start else 1.0
        removed_count = 0  # rows of an episode whose start is overwritten
        if start + length > self._capacity > length:
            rows_before, rows_after = self._columns["positions"][(start + length) % self._capacity].tolist()
            removed_count = rows_after + 1 if rows_before else 0
        rows = torch.arange(start, start + length + removed_count, device=self._device) % self._capacity
        for column, value in zip(self._columns.values(), convert_to_rows(episode), strict=True):
            column[rows[:length]] = value.to(column)
        starts_window = torch.arange(len(rows), device=self._device) < length - 1
        self._tree.set_leaves(rows, starts_window.double() * largest_mass)
        self._written_count += length

    def _allocate(self, row_count: int) -> None:
        row_count, masses = min(row_count, self._capacity), self.masses
        for name, column in self._columns.items():
            self._columns[name] = column.new_empty(row_count, *column.shape[1:])
            self._columns[name][: len(column)] = column
        self._tree = SumTree(row_count, self._device)
        self.set_masses(masses)
