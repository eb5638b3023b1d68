"""Random numbers for a stack. Each run's come from its own generator, and enter a graph as an input."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

DrawNormal = Callable[[tuple[int, ...]], Tensor]
"""From a shape to independent standard normal numbers."""
_MAX_GPU_BLOCK_CALLS, _MAX_GPU_BLOCK_SIZE = 25, 2**20


class NoiseSource:
    """Standard normal numbers for each run. On a GPU, one kernel for each run draws those of many calls.

    The numbers of the first `skip_count` calls are discarded.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device, skip_count: int = 0) -> None:
        self._skip_count = skip_count
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        self._block = torch.empty(len(seeds), 0, 0, device=device)

    def draw(self, size: int) -> Float[Tensor, "run size"]:
        skip_count, self._skip_count = self._skip_count, 0
        for _ in range(skip_count):
            self.draw(size)
        if not self._block.shape[1] or self._block.shape[2] != size:
            call_count = 1 if self._block.is_cpu else min(_MAX_GPU_BLOCK_CALLS, 1 + _MAX_GPU_BLOCK_SIZE // size)
            self._block = self._block.new_empty(len(self._generators), call_count, size)
            for rows, generator in zip(self._block, self._generators, strict=True):
                rows.normal_(generator=generator)
        noise, self._block = self._block[:, 0], self._block[:, 1:]
        return noise


def read_noise(noise: Float[Tensor, "size"]) -> DrawNormal:
    """Return a function that hands out consecutive parts of one run's `noise`."""
    position = 0

    def draw_normal(shape: tuple[int, ...]) -> Tensor:
        nonlocal position
        start, position = position, position + math.prod(shape)
        return noise[start:position].view(shape)

    return draw_normal


def draw_uniform(draw_normal: DrawNormal, shape: tuple[int, ...]) -> Tensor:
    """Return numbers in (0, 1). In double precision, the normal distribution's tail never rounds to 1."""
    return torch.special.ndtr(draw_normal(shape).double())


def create_random_policy(action_size: int, rngs: Sequence[np.random.Generator]) -> Callable[[np.ndarray], np.ndarray]:
    """Return a `deep.envs.Policy` of uniform actions, with a generator for each run."""

    def choose_actions(observations: np.ndarray) -> np.ndarray:
        return np.array([rng.uniform(-1, 1, (observations.shape[1], action_size)) for rng in rngs], np.float32)

    return choose_actions
