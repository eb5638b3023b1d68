"""A dataset on the learner's device. The runs of a stack share its columns, and each has its own priorities."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from deep.data.replay import PrioritisedReplay, allocate_columns, convert_to_rows
from deep.envs import EnvSpec, Episode
from deep.settings import AgentSettings

_HELD_OUT_PERIOD, _MAX_HELD_OUT_TRANSITIONS = 10, 10_000
_MIN_SEGMENT_COUNT, _MAX_SEGMENT_LENGTH = 20, 1000


class OfflineReplay(PrioritisedReplay):
    """Every transition starts with the same priority. `columns` are from `load_columns`, and are never written."""

    def __init__(self, spec: EnvSpec, settings: AgentSettings, columns: dict[str, Tensor]) -> None:
        rows_after = columns["positions"][:, 1]
        super().__init__(spec, settings, columns, capacity=len(rows_after))
        self.set_masses((rows_after > 0).double())

    @property
    def row_count(self) -> int:
        return self._capacity


def load_columns(
    episodes: Iterable[Episode], spec: EnvSpec, max_row_count: int, device: torch.device
) -> dict[str, Tensor]:
    """Copy `episodes` into columns, one at a time, so that no second copy of a dataset is ever held."""
    columns, start = allocate_columns(spec, max_row_count, torch.device("cpu")), 0
    for episode in episodes:
        for column, rows in zip(columns.values(), convert_to_rows(episode), strict=True):
            column[start : start + len(rows)] = rows
        start += len(episode.observations)
    return {name: column[:start].to(device) for name, column in columns.items()}


class HeldOutSplit:
    """Holds out every tenth segment, or fewer where that exceeds 10,000 transitions. No seed affects the choice.

    A segment is an episode, or a part of a long one, so that a single trajectory can be split too.

    Attributes:
        episodes: The held-out segments that `filter_episodes` has met.
        max_added_rows: The most observations that the cuts can duplicate.
    """

    def __init__(self, transition_count: int) -> None:
        self._length = min(_MAX_SEGMENT_LENGTH, transition_count // _MIN_SEGMENT_COUNT)
        self._period = max(_HELD_OUT_PERIOD, transition_count // _MAX_HELD_OUT_TRANSITIONS)
        self.max_added_rows = transition_count // self._length
        self.episodes: list[Episode] = []

    def filter_episodes(self, episodes: Iterable[Episode]) -> Iterator[Episode]:
        """Yield the segments to train on."""
        segments = (segment for episode in episodes for segment in self._cut_segments(episode))
        for index, segment in enumerate(segments):
            if index % self._period == self._period // 2:
                self.episodes.append(segment)
            else:
                yield segment

    def _cut_segments(self, episode: Episode) -> Iterator[Episode]:
        length = len(episode.actions)
        count = -(-length // self._length)
        for start, stop in ((i * length // count, (i + 1) * length // count) for i in range(count)):
            arrays = episode.observations[start : stop + 1], episode.actions[start:stop], episode.rewards[start:stop]
            steps = episode.steps * (stop - start) // length
            yield Episode(
                arrays[0].copy(), arrays[1].copy(), arrays[2].copy(), episode.terminated and stop == length, steps
            )
