"""Sampling in proportion to masses that change, in a time that grows with the logarithm of their number."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

_FANOUT = 32


def count_levels(leaf_count: int) -> int:
    return 1 if leaf_count <= _FANOUT else 1 + count_levels(-(-leaf_count // _FANOUT))


class SumTree:
    """Sums are recomputed from their children, so the tree depends on its leaves alone and not on their past."""

    def __init__(self, leaf_count: int, device: torch.device) -> None:
        node_counts = [-(-leaf_count // _FANOUT**depth) for depth in range(1, count_levels(leaf_count) + 1)]
        self._levels = [torch.zeros(count, _FANOUT, dtype=torch.float64, device=device) for count in node_counts]

    @property
    def leaves(self) -> Float[Tensor, "leaf"]:
        return self._levels[0].view(-1)

    def set_leaves(self, indices: Int[Tensor, "count"], masses: Float[Tensor, "#count"]) -> None:
        self.leaves[indices] = masses
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            indices = indices // _FANOUT
            parents.view(-1)[indices] = children.index_select(0, indices).sum(1)

    def set_first_leaves(self, masses: Float[Tensor, "count"]) -> None:
        """As `set_leaves` for the indices from 0, without its copy of 32 siblings for each of them."""
        self.leaves[: len(masses)] = masses
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            parents.view(-1)[: len(children)] = children.sum(1)

    def sample(self, uniform: Float[Tensor, "level count"]) -> Int[Tensor, "count"]:
        """Row i of `uniform` chooses at height i, so a larger tree over the same leaves gives the same indices."""
        nodes = torch.zeros(uniform.shape[1], dtype=torch.long, device=uniform.device)
        for height, level in reversed(list(enumerate(self._levels))):
            sums = level.index_select(0, nodes).cumsum(1)
            nodes = nodes * _FANOUT + (sums <= uniform[height, :, None] * sums[:, -1:]).sum(1)
        return nodes
