"""Input delays, a direct term and a cross weight, restated as further states of a plant that has none of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lqg.linear_algebra import Matrices, generalised_inverse, pad, symmetric
from lqg.plant import Plant, check_size


def with_past_inputs(
    A: Matrices, B: Matrices, C: Matrices, delays: Sequence[int], D: np.ndarray | None = None, remembered: int = 0
) -> tuple[Matrices, Matrices, Matrices]:
    """A, B and C for the state (x_t, u_{t−1}, u_{t−2}, ...), which holds at least `remembered` past inputs.

    Input j acts through B and D after `delays[j]` steps. The sensors are read before u_t is chosen, so without a
    delay D acts on the input that is still in force, u_{t−1}.
    """
    states, inputs = B.shape[1:]
    size = states + inputs * max(*delays, remembered, D is not None)
    new_A, new_B, new_C = pad(A, size, size), np.zeros((len(B), size, inputs)), pad(C, C.shape[1], size)
    new_A[:, states:, states:] = np.eye(size - states, k=-inputs)
    new_B[:, states:] = np.eye(size - states, inputs)
    for j, delay in enumerate(delays):
        place = states + inputs * max(delay - 1, 0) + j
        if delay:
            new_A[:, :states, place] = B[..., j]
        else:
            new_B[:, :states, j] = B[..., j]
        if D is not None:
            new_C[..., place] = D[..., j]
    return new_A, new_B, new_C


def delayed(plant: Plant, delays: Sequence[int], D: np.ndarray | None = None, remembered: int = 0) -> Plant:
    """The plant with these delays and this direct term. Inputs before the first step are zero."""
    check_size(plant.horizon, states=plant.states + plant.inputs * max(*delays, remembered, D is not None))
    return _with_dynamics(plant, *with_past_inputs(plant.A, plant.B, plant.C, delays, D, remembered))


def with_cross_weight(plant: Plant, N: Matrices) -> Plant:
    """The plant whose costs add up to those of x'Qx + 2x'Nu + u'Ru, if that is never negative.

    That cost is s'Qs + u'(R − N'Q⁺N)u with s = x + Q⁺Nu. The state keeps s for a step, and it is charged then.
    """
    states, Q = plant.states, plant.Q[:-1]
    check_size(plant.horizon, states=2 * states)
    shift = np.array([generalised_inverse(weight) for weight in Q]) @ N
    A = pad(plant.A, 2 * states, 2 * states)
    A[:, states:, :states] = np.eye(states)
    larger = _with_dynamics(plant, A, np.concatenate([plant.B, shift], axis=1), pad(plant.C, plant.sensors, 2 * states))
    late = np.zeros_like(larger.Q)
    late[1:, states:, states:] = Q
    late[0] = late[1]  # s starts at zero, so this changes no cost, and a constant Q stays constant
    late[-1, :states, :states] = plant.Q[-1]
    return replace(larger, Q=late, R=symmetric(plant.R - N.mT @ shift))


def _with_dynamics(plant: Plant, A: Matrices, B: Matrices, C: Matrices) -> Plant:
    """The further states start at zero, get no noise and cost nothing."""
    size = A.shape[1]
    Q, W, S0 = (pad(M, size, size) for M in (plant.Q, plant.W, plant.S0))
    return replace(plant, A=A, B=B, C=C, Q=Q, W=W, S0=S0)
