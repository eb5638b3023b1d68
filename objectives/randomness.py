"""Make the global random generators, which a user's loss may draw from, follow a job's seed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch


class GlobalSeeds(NamedTuple):
    """All three generators are Mersenne Twisters, which would give related numbers from one seed."""

    torch: int
    numpy: int
    python: int


def draw_global_seeds(rng: np.random.Generator) -> GlobalSeeds:
    return GlobalSeeds(*(int(rng.integers(2**32)) for _ in GlobalSeeds._fields))


def get_default_generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator


@contextmanager
def seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python from `rng`, and then put back the caller's states."""
    seeds = draw_global_seeds(rng)
    gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seeds.torch)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seeds.torch)
        np.random.seed(seeds.numpy)  # noqa: NPY002
        random.seed(seeds.python)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate(python_state)
