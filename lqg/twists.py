"""Changes that turn any plant into a challenge: distractors beside it, sensors taken away, and a cost that moves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from lqg.linear_algebra import Matrices, Matrix
from lqg.plant import Plant, check_size
from objectives.distractors import POLES, PUSH, poles_of_pairs
from objectives.support.errors import InputError


def with_distractors(plant: Plant, count: int, loudness: float, kind: str) -> Plant:
    """Further states of deviation `loudness`, each with a sensor, that the cost ignores.

    Controlled ones have an input each. New sensors are as noisy, and new inputs as costly, as the others on average.
    """
    toys = count if kind == "controlled" else 0
    check_size(plant.horizon, states=plant.states + count, sensors=plant.sensors + count, inputs=plant.inputs + toys)
    turns = [[[pole.real, -pole.imag], [pole.imag, pole.real]] for pole in poles_of_pairs(count, kind)]
    A, identity = block_diag(*turns)[:count, :count], np.eye(count)
    if count % 2:  # the last has no partner to rotate with
        A[-1, -1] = POLES[kind]
    return Plant(
        A=_beside(plant.A, A),
        B=_beside(plant.B, PUSH * loudness * identity[:, :toys]),
        C=_beside(plant.C, identity),
        Q=_beside(plant.Q, 0 * identity),
        R=_beside(plant.R, _mean_diagonal(plant.R) * np.eye(toys)),
        W=_beside(plant.W, (1 - POLES[kind] ** 2) * loudness**2 * identity),
        V=_beside(plant.V, _mean_diagonal(plant.V) * identity),
        S0=block_diag(plant.S0, loudness**2 * identity),
    )


def without_sensors(plant: Plant, hidden: Sequence[str]) -> Plant:
    """`hidden` are positions from 0, as the user typed them."""
    names = list(map(str, range(plant.sensors)))
    kept = [position for position, name in enumerate(names) if name not in hidden]
    if not kept or not set(hidden) <= set(names):
        raise InputError(f"On a plant, `hide` takes the positions of some of its sensors, here from 0 to {names[-1]}.")
    return replace(plant, C=plant.C[:, kept], V=plant.V[:, kept][:, :, kept])


def with_moved_cost(plant: Plant, part: slice) -> Plant:
    """The cost weighs these states alone, each in units of its deviation at the start."""
    Q, variances = np.zeros_like(plant.Q), np.diag(plant.S0)[part]
    Q[:, part, part] = np.diag(1 / np.where(variances > 0, variances, 1))
    return replace(plant, Q=Q)


def _beside(own: Matrices, added: Matrix) -> Matrices:
    joined = np.pad(own, [(0, 0), (0, added.shape[0]), (0, added.shape[1])])
    joined[:, own.shape[1] :, own.shape[2] :] = added
    return joined


def _mean_diagonal(M: Matrices) -> float:
    return float(np.diagonal(M, axis1=1, axis2=2).mean())
