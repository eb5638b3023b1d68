"""What linear theory says of a plant: its subspaces, what each objective keeps, and the theorem's assumptions."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from lqg.linear_algebra import Matrix, spectral_radius, whitener
from lqg.plant import Plant


def _invariant_span(A: Matrix, B: Matrix) -> Matrix:
    """An orthonormal basis of span(B, AB, A²B, ...), grown a step at a time since powers of A lose rank."""
    lengths = np.linalg.norm(B, axis=0)
    basis, A = orth(B / np.where(lengths > 0, lengths, 1), 1e-9), A / (np.linalg.norm(A, 2) or 1)
    while 0 < basis.shape[1] < len(A):
        larger = orth(np.hstack([basis, A @ basis]), 1e-9)
        if larger.shape[1] == basis.shape[1]:
            break
        basis = larger
    return basis


def controllable_subspace(plant: Plant) -> Matrix:
    """An orthonormal basis, in columns, of the states that the inputs can reach."""
    plant.require_time_invariant("A subspace")
    return _invariant_span(plant.A[0], plant.B[0])


def observable_subspace(plant: Plant) -> Matrix:
    """An orthonormal basis of the directions that show in some later observation."""
    plant.require_time_invariant("A subspace")
    return _invariant_span(plant.A[0].T, plant.C[0].T)


def cost_observable_subspace(plant: Plant) -> Matrix:
    """An orthonormal basis of the directions that show in some later cost, the terminal one included."""
    plant.require_time_invariant("A subspace")
    return _invariant_span(plant.A[0].T, np.hstack([plant.Q[0], plant.Q[-1]]))


KEPT = {
    "recon-only": observable_subspace,
    "cost": cost_observable_subspace,
    "inverse-only": controllable_subspace,
}


def predicted_share(plant: Plant, objective: str, part: slice) -> float:
    """The share of a block of the state that lies in what theory says the objective keeps: 1 kept, 0 dropped."""
    block = KEPT[objective](plant)[part]
    return float(np.square(block).sum() / len(block))


def summed_weight(plant: Plant, t: int, window: int, steady: bool = False) -> Matrix:
    """Q̄: the weight that the costs of steps t to t + window − 1 put on x_t."""
    weight, transition = np.zeros((plant.states,) * 2), np.eye(plant.states)
    for step in [0] * window if steady else range(t, min(t + window, plant.horizon + 1)):
        weight += transition.T @ plant.Q[step] @ transition
        transition = plant.A[min(step, plant.horizon - 1)] @ transition
    return weight


def _full_rank(S: Matrix) -> bool:
    return len(whitener(S)) == len(S)


def controllability_index(plant: Plant, steady: bool = False) -> int | None:
    """ℓ: the fewest steps within which the inputs reach every state, from any time. None if they never do."""

    def reaches(start: int, steps: int) -> bool:
        gramian = np.zeros((plant.states,) * 2)
        for t in [0] * steps if steady else range(start, start + steps):
            gramian = plant.A[t] @ gramian @ plant.A[t].T + plant.B[t] @ plant.B[t].T
        return _full_rank(gramian)

    for steps in range(1, 1 + (plant.states if steady else min(plant.states, plant.horizon))):
        if all(reaches(start, steps) for start in range(1 if steady else plant.horizon - steps + 1)):
            return steps
    return None


def early_steps(plant: Plant, steady: bool = False) -> int:
    """The theorem's early phase: ℓ, or the number of states where the inputs never reach them all."""
    return controllability_index(plant, steady) or plant.states


def cost_observability_window(plant: Plant, steady: bool = False) -> int | None:
    """m: the fewest costs whose sum weighs every state, at any time. None if no sum does."""
    for window in range(1, plant.states + 1):
        times = range(1 if steady else plant.horizon + 1)
        if all(_full_rank(summed_weight(plant, t, window, steady)) for t in times):
            return window
    return None


@dataclass(frozen=True)
class Assumption:
    name: str
    holds: bool
    evidence: str


def assumptions(plant: Plant, steady: bool = False) -> list[Assumption]:
    """Which assumptions of the theorems of Tian et al. the plant meets."""
    if plant.varying():
        product, log_growth = np.eye(plant.states), 0.0
        for A in plant.A:
            norm = np.linalg.norm(product := A @ product, 2) or 1e-300
            product, log_growth = product / norm, log_growth + np.log(norm)
        rate, measure = (
            float(np.exp(log_growth / plant.horizon)),
            "the state's largest growth per step over the horizon",
        )
    else:
        rate, measure = spectral_radius(plant.A[0]), "the spectral radius of A"
    index, window = controllability_index(plant, steady), cost_observability_window(plant, steady)
    found = [
        Assumption("stability", bool(rate < 1), f"{measure} is {rate:.3g}"),
        Assumption(
            "controllability",
            bool(index),
            f"index ℓ = {index}" if index else "no input reaches some states",
        ),
        Assumption(
            "cost observability",
            bool(window),
            f"window m = {window}" if window else "no cost sees some states",
        ),
    ]
    if not steady:
        early = all(_full_rank(Q) for Q in plant.Q[: index or plant.states])
        evidence = f"Q is {'positive definite' if early else 'singular'} in the early steps"
        found.append(Assumption("single costs see the early states", early, evidence))
    return found
