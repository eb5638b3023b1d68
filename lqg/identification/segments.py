"""A log as rectangular arrays for the Kalman filter, and their splits and resamples."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from lqg.log import Log

MAX_UNSPLIT_HORIZON = 100
_BURN_IN_STEPS, _SCORED_STEPS, _BLOCK_COUNT = 20, 40, 100


@dataclass(frozen=True)
class Segments:
    """Segments of a log along the last axis, padded with zeros."""

    y: Float[np.ndarray, "L+1 y n"]
    u: Float[np.ndarray, "L+1 u n"]
    """The inputs as they act, after any delay."""
    commanded_u: Float[np.ndarray, "L+1 u n"]
    constant: Float[np.ndarray, "n"]
    """The input that carries offsets: 1 before compression."""
    multiplicity: Float[np.ndarray, "n"]
    scored: Bool[np.ndarray, "L+1 n"]
    cost: Float[np.ndarray, "L+1 n"]
    cost_weight: Float[np.ndarray, "L+1 n"]
    """1/variance of the cost; 0 where there is none."""
    terminal: Bool[np.ndarray, "L+1 n"]
    block: Int[np.ndarray, "n"]
    """The unit that is held out or resampled: an episode, or a part of a long one."""
    mid_episode: bool
    """Whether the segments start inside their episodes. Their first steps are then the filter's burn-in."""

    def __len__(self) -> int:
        return len(self.constant)

    def select(self, indices: np.ndarray) -> "Segments":
        return self._map_arrays(lambda name: np.ascontiguousarray(getattr(self, name)[..., indices]))

    def _map_arrays(self, get_array: Callable[[str], Any]) -> "Segments":
        return replace(self, **{name: get_array(name) for name in vars(self) if name != "mid_episode"})

    def compress(self) -> "Segments":
        """Fewer segments with the same likelihood, from a QR factor of those of each length. Costs are dropped."""
        parts, lengths = [], len(self.scored) - self.scored[::-1].argmax(0)
        for part in (self.select(lengths == length) for length in np.unique(lengths)):
            columns = np.vstack([part.y.reshape(-1, len(part)), part.u.reshape(-1, len(part)), part.constant])
            if len(part) > (count := len(columns)):
                y, u, constant = np.split(np.transpose(np.linalg.qr(columns.T, mode="r")), [part.y[..., 0].size, -1])
                y, u = y.reshape(len(part.y), -1, count), u.reshape(len(part.u), -1, count)
                multiplicity = np.full(count, part.multiplicity.sum() / count)
                part = replace(part.select(np.arange(count)), y=y, u=u, constant=constant[0], multiplicity=multiplicity)
            parts.append(part)
        joined = self._map_arrays(lambda name: np.concatenate([getattr(part, name) for part in parts], -1))
        return replace(joined, cost_weight=0 * joined.cost_weight)


Batches = list[Segments]


def assign_blocks(log: Log) -> np.ndarray:
    """Each row's episode or, if those are few and long, its hundredth, numbered so that the last 25 are held out."""
    if len(log.lengths) >= 20 or log.horizon <= MAX_UNSPLIT_HORIZON:
        return log.episode_indices
    blocks = np.argsort(is_held_out(np.arange(_BLOCK_COUNT)), kind="stable")
    return blocks[np.arange(len(log.y)) * _BLOCK_COUNT // len(log.y)]


def is_held_out(blocks: np.ndarray) -> np.ndarray:
    return blocks % 4 == 1


def make_batches(log: Log, steady: bool = False, commanded_u: np.ndarray | None = None) -> Batches:
    """Short episodes whole. Of long ones, overlapping segments and, unless `steady`, the first steps."""
    blocks, episode_stops = assign_blocks(log), np.repeat(log.starts + log.lengths, log.lengths)

    def gather_segments(starts: np.ndarray, stops: np.ndarray, row_count: int, mid_episode: bool) -> Segments:
        rows = starts + np.arange(row_count)[:, None]
        present, terminal = rows < stops, rows == episode_stops[starts] - 1
        scored, rows = present & (rows >= starts + _BURN_IN_STEPS * mid_episode), np.minimum(rows, stops - 1)
        signals = log.y, log.u, log.u if commanded_u is None else commanded_u
        y, u, commanded = (np.ascontiguousarray(np.nan_to_num(x[rows]).mT * present[:, None]) for x in signals)
        cost = np.where(scored, np.nan if log.cost is None else log.cost[rows], np.nan)
        ones, costs = np.ones(len(starts)), (np.nan_to_num(cost), np.isfinite(cost) * 1.0)
        return Segments(y, u, commanded, ones, ones, scored, *costs, terminal, blocks[stops - 1], mid_episode)

    if log.horizon <= MAX_UNSPLIT_HORIZON:
        return [gather_segments(log.starts, episode_stops[log.starts], log.horizon + 1, False)]
    first, rows = _BURN_IN_STEPS + _SCORED_STEPS * (not steady), np.arange(len(log.y))
    # Segments count from each episode's first scored row, and again from where the held-out part begins.
    restarts = (log.times == first) | ((log.times > first) & (np.diff(is_held_out(blocks), prepend=False)))
    phase = (rows - np.maximum.accumulate(rows * restarts)) % _SCORED_STEPS
    starts = np.flatnonzero((log.times >= first) & (phase == 0))
    stops = np.minimum(np.append(starts[1:], len(rows)), episode_stops[starts])
    rest = gather_segments(starts - _BURN_IN_STEPS, stops, _BURN_IN_STEPS + _SCORED_STEPS, True)
    first_stops = np.minimum(episode_stops[log.starts], log.starts + first)
    return [rest] if steady else [gather_segments(log.starts, first_stops, first, False), rest]


def list_blocks(batches: Batches) -> np.ndarray:
    return np.unique(np.concatenate([batch.block for batch in batches]))


def select_blocks(batches: Batches, blocks: np.ndarray) -> Batches:
    """The segments of `blocks`, which may repeat."""
    counts = np.bincount(blocks, minlength=list_blocks(batches).max() + 1)
    selected = (batch.select(np.repeat(np.arange(len(batch)), counts[batch.block])) for batch in batches)
    return [batch for batch in selected if len(batch)]


def split_batches(batches: Batches) -> tuple[Batches, Batches]:
    """The training part and the held-out part."""
    blocks = list_blocks(batches)
    return select_blocks(batches, blocks[~is_held_out(blocks)]), select_blocks(batches, blocks[is_held_out(blocks)])


def count_scored_steps(batches: Batches) -> int:
    return round(sum(float((batch.scored * batch.multiplicity).sum()) for batch in batches))
