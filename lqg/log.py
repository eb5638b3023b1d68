"""Logged episodes of any lengths, in the user's own units."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from lqg.simulation import Trajectories

MAX_ROWS = 20_000_000


@dataclass(frozen=True)
class Log:
    """One row per step, episode after episode. An episode's last row has no input, and holds NaN there."""

    y: Float[np.ndarray, "rows y"]
    u: Float[np.ndarray, "rows u"]
    cost: Float[np.ndarray, "rows"] | None
    """NaN on a last row whose cost is not a terminal one."""
    lengths: Int[np.ndarray, "episodes"]
    """Rows of each episode."""
    outputs: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Messages for the user about rows that were excluded."""
    line_numbers: Int[np.ndarray, "rows"] | None = None
    """Of each row in its file, if that is a table."""

    @classmethod
    def of(cls, data: Trajectories) -> "Log":
        n, T = len(data.y), data.horizon
        u = np.concatenate([data.u[:, :T], np.full((n, 1, data.u.shape[2]), np.nan)], axis=1)
        rows = n * (T + 1)
        return cls(data.y[:, : T + 1].reshape(rows, -1), u.reshape(rows, -1), data.cost.ravel(), np.full(n, T + 1))

    @property
    def horizon(self) -> int:
        """Steps of the longest episode."""
        return int(self.lengths.max()) - 1

    @property
    def channel_count(self) -> int:
        return self.y.shape[1] + self.u.shape[1]

    @property
    def starts(self) -> Int[np.ndarray, "episodes"]:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def times(self) -> Int[np.ndarray, "rows"]:
        return np.arange(len(self.y)) - np.repeat(self.starts, self.lengths)

    @property
    def episode_indices(self) -> Int[np.ndarray, "rows"]:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.outputs or tuple(f"y{i + 1}" for i in range(self.y.shape[1]))

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.inputs or tuple(f"u{i + 1}" for i in range(self.u.shape[1]))

    def describe_row(self, row: int) -> str:
        """The position of `row` in the user's file, for a message."""
        if self.line_numbers is not None:
            return f"line {self.line_numbers[row]:,}"
        return f"episode {self.episode_indices[row] + 1}, step {self.times[row]}"

    def add_note(self, note: str) -> "Log":
        return replace(self, notes=(*self.notes, note))

    def select_episodes(self, mask: np.ndarray) -> "Log":
        return self.select_rows(np.repeat(mask, self.lengths))

    def trim_episodes(self, leading_rows: int, trailing_rows: int) -> "Log":
        if not leading_rows and not trailing_rows:
            return self
        stops = np.repeat(self.lengths, self.lengths) - trailing_rows
        return self.select_rows((self.times >= leading_rows) & (self.times < stops))

    def select_rows(self, mask: np.ndarray) -> "Log":
        """Each run of selected rows within an episode becomes an episode, unless it is a single row.

        A last row loses its inputs, whose effect is not logged, and then also its cost, which is not a terminal one.
        """
        run_indices = np.cumsum((self.times == 0) | ~np.roll(mask, 1))
        mask = mask & (np.bincount(run_indices, mask)[run_indices] > 1)
        lengths = np.unique(run_indices[mask], return_counts=True)[1]
        u, last_rows = self.u[mask], np.cumsum(lengths) - 1
        cost, line_numbers = (None if column is None else column[mask] for column in (self.cost, self.line_numbers))
        if cost is not None:
            cost[last_rows[~np.isnan(u[last_rows]).all(1)]] = np.nan
        u[last_rows] = np.nan
        return replace(self, y=self.y[mask], u=u, cost=cost, lengths=lengths, line_numbers=line_numbers)

    def reverse_time(self) -> "Log":
        """The rows in reverse order, without the cost and without the rows that have no inputs."""
        reversed_log = Log(self.y[::-1], self.u[::-1], None, self.lengths[::-1], self.outputs, self.inputs)
        return reversed_log.trim_episodes(1, 0)

    def sample_windows(self, row_count: int, max_count: int = 100_000) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """y and u over `row_count` steps, and the start time, of up to `max_count` windows that have all inputs."""
        times = self.times
        starts = np.flatnonzero(times + row_count < np.repeat(self.lengths, self.lengths))
        if len(starts) > max_count:
            starts = np.random.default_rng(0).choice(starts, max_count, replace=False)
        steps = starts[:, None] + np.arange(row_count)
        return self.y[steps], self.u[steps], times[starts]
