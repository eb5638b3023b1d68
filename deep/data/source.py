"""What the learner asks of its data."""

from dataclasses import dataclass
from typing import Protocol

from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from deep.noise import DrawNormal


@dataclass(frozen=True)
class Windows:
    """Sampled windows. Past its episode's end a window repeats the last observation, and `mask` is false."""

    rows: Int[Tensor, "batch"]
    observations: Shaped[Tensor, "H+1 batch frame ..."]
    actions: Float[Tensor, "H batch action"]
    rewards: Float[Tensor, "H batch"]
    ends: Float[Tensor, "H batch"]
    mask: Bool[Tensor, "H+1 batch"]
    weights: Float[Tensor, "batch"]


class DataSource(Protocol):
    """One run's data. Sampling is part of the update's graph, so all state that changes must be in tensors."""

    def count_noise(self, batch_size: int) -> int:
        """Return how many numbers `sample` draws at most."""

    def sample(self, batch_size: int, horizon: int, draw_normal: DrawNormal) -> Windows: ...

    def update_priorities(self, rows: Int[Tensor, "batch"], priorities: Float[Tensor, "batch"]) -> None: ...
