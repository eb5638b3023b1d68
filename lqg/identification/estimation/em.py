"""EM (Shumway and Stoffer, 1982), for a model with its own matrices at every step and to refine an initial model."""

from dataclasses import replace

import numpy as np

from lqg.identification.segments import Batches, Segments
from lqg.identification.state_space import StateSpace
from lqg.linear_algebra import symmetric

_PRIOR_EPISODES = 2.0
"""The weight of each step's previous matrices, which regularises the steps that few episodes reach."""


def fit_time_varying(initial: StateSpace, episodes: Segments, affine: bool, iterations: int = 80) -> StateSpace:
    episodes, model = episodes.compress(), initial.unroll(len(episodes.y) - 1)
    for _ in range(iterations):
        model = _run_iteration(model, episodes, affine)
    return model


def refine_model(model: StateSpace, batches: Batches, affine: bool, iterations: int = 10) -> StateSpace:
    """A time-invariant model after a few iterations, which put its covariances in the right range."""
    for batch in batches:
        for _ in range(iterations):
            try:
                model = _run_iteration(model, batch, affine)
            except np.linalg.LinAlgError:  # a redundant state of an initial model can be unobservable and unstable
                break
    return model


@np.errstate(all="ignore")
def _run_iteration(model: StateSpace, segments: Segments, affine: bool) -> StateSpace:
    """All segments share their covariances, so the smoother needs only their sum over the segments of each step."""
    _, _, x, P = model.filter_segments(segments)
    present = np.logical_or.accumulate(segments.scored[::-1])[::-1, None]
    counts, dx = (present @ segments.multiplicity)[:, None], model.size
    constant = np.broadcast_to(segments.constant * affine, present.shape)
    predicted = model.A @ x[:-1] + model.B @ segments.u[:-1] + model.d * constant[1:]
    priors = model.A @ P[:-1] @ model.A.mT + model.W
    gains, smoothed = np.linalg.solve(priors, model.A @ P[:-1]).mT, counts * P
    for t in reversed(range(len(gains))):
        x[t] += gains[t] @ ((x[t + 1] - predicted[t]) * present[t + 1])
        smoothed[t] += gains[t] @ (smoothed[t + 1] - counts[t + 1] * priors[t]) @ gains[t].T

    transitions = np.concatenate([x[:-1], segments.u[:-1], constant[1:], x[1:]], axis=1) * present[1:]
    observations = np.concatenate([x, segments.y], axis=1) * present
    initial = np.vstack([constant[0] * (not segments.mid_episode), x[0]])[None]
    transitions, observations, initial = (rows @ rows.mT for rows in (transitions, observations, initial))
    transitions[:, :dx, :dx] += smoothed[:-1] + np.diff(counts, axis=0) * P[:-1]
    transitions[:, -dx:, -dx:] += smoothed[1:]
    transitions[:, -dx:, :dx] += smoothed[1:] @ gains.mT
    observations[:, :dx, :dx] += smoothed
    initial[:, 1:, 1:] += smoothed[0]

    dynamics, W = _regress(transitions, counts[1:], np.concatenate([model.A, model.B, model.d], axis=2), model.W)
    A, B, d = np.split(dynamics, [dx, -1], axis=2)
    C, V = _regress(observations, counts, model.C, model.V)
    m0, S = _regress(initial, counts[:1], model.m0, model.S1 if segments.mid_episode else model.S0)
    return replace(model, A=A, B=B, d=d, W=W, C=C, V=V, **({"S1": S} if segments.mid_episode else {"m0": m0, "S0": S}))


def _regress(moments: np.ndarray, counts: np.ndarray, previous: np.ndarray, noise: np.ndarray) -> list[np.ndarray]:
    """The new coefficients and noise covariance, from the lower blocks of the moments of (regressors, targets)."""
    if len(previous) == 1:
        moments, counts = moments.sum(0, keepdims=True), counts.sum(0, keepdims=True)
    split = previous.shape[2]
    gram, cross, targets = moments[:, :split, :split], moments[:, split:, :split], moments[:, split:, split:]
    ridge = np.eye(split) * (np.diagonal(gram, axis1=1, axis2=2)[:, None] * 1e-10 + 1e-2 * _PRIOR_EPISODES)
    M = np.linalg.solve(gram + ridge, (cross + previous @ ridge).mT).mT
    scatter = symmetric(targets - 2 * M @ cross.mT + M @ gram @ M.mT)
    return [M, (scatter + _PRIOR_EPISODES * noise) / (counts + _PRIOR_EPISODES) + 1e-9 * np.eye(noise.shape[1])]
