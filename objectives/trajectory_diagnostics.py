"""The diagnostics that need no model: for latent states that any program has recorded."""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from objectives import diagnostics, verdicts
from objectives.diagnostics import Samples
from objectives.verdicts import DiagnosticInputs, Findings, Verdict

MAX_SAMPLE_COUNT = 10_000
"""Of more rows, a fixed random sample is used."""
_SEGMENT_COUNT = 5


@dataclass(frozen=True)
class LatentTrajectories:
    """One row for each time step. The rows of an episode are adjacent, and in the order of time."""

    latents: Samples
    states: Samples
    parts: dict[str, list[int]]
    """The columns of `states` that each probe regresses on."""
    episodes: Int[np.ndarray, "sample"]
    actions: Float[np.ndarray, "transition size"] | None
    """One for each row that is not the last of its episode."""


def diagnose_trajectories(trajectories: LatentTrajectories) -> Findings:
    """Return the probes, and the verdicts on collapse, local isometry and smoothness."""
    episodes = trajectories.episodes
    # Probes hold out whole episodes. A single one is divided into segments, since adjacent steps are nearly equal.
    folds = episodes if np.ptp(episodes) else np.arange(len(episodes)) * _SEGMENT_COUNT // len(episodes)
    rows = _sample_indices(len(episodes))
    latents, states = trajectories.latents[rows].astype(float), trajectories.states[rows].astype(float)
    parts = {name: states[:, columns] for name, columns in trajectories.parts.items()}
    colour_name, colours = max(parts.items(), key=lambda item: bool(np.ptp(item[1], axis=0).any()))
    colour_index = int((np.ptp(colours, axis=0) > 0).argmax())
    column_r2 = np.ma.masked_invalid(diagnostics.compute_column_r2(latents, states, folds[rows]))
    findings = verdicts.run_diagnostics(
        DiagnosticInputs(
            latents=latents,
            states=states,
            probes={
                name: float(np.ma.filled(column_r2[columns].mean(), np.nan))
                for name, columns in trajectories.parts.items()
            },
            shares={
                name: diagnostics.compute_variance_share(latents, part, folds[rows]) for name, part in parts.items()
            },
            colour=colours[:, colour_index],
            colour_name=colour_name + f"[{colour_index}]" * (colours.shape[1] > 1),
            initial_variance=0.0,  # the encoder was trained, so its rank is judged, but its first scale is unknown
        )
    )
    metrics, smoothness = _measure_transitions(trajectories, folds)
    static_verdicts = [verdict for verdict in findings.verdicts if verdict.diagnostic in ("collapse", "local isometry")]
    return replace(findings, metrics=findings.metrics | metrics, verdicts=[*static_verdicts, smoothness])


def _sample_indices(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:MAX_SAMPLE_COUNT])


def _measure_transitions(trajectories: LatentTrajectories, folds: np.ndarray) -> tuple[dict[str, float], Verdict]:
    """Linear regressions stand in for the program's own dynamics model."""
    if trajectories.actions is None or len(trajectories.actions) < 2:
        return {}, verdicts.make_not_applicable("smoothness", "there are no actions between consecutive steps")
    indices = _sample_indices(len(trajectories.actions))
    rows, actions = np.flatnonzero(np.diff(trajectories.episodes) == 0)[indices], trajectories.actions[indices]
    latents, next_latents = (trajectories.latents[rows + offset].astype(float) for offset in (0, 1))
    forward_r2 = diagnostics.compute_variance_share(next_latents, np.hstack([latents, actions]), folds[rows])
    if math.isnan(forward_r2):
        return {}, verdicts.make_not_applicable("smoothness", "the latent state does not vary")
    metrics = {
        "step_ratio": diagnostics.compute_step_ratio(latents, next_latents),
        "linear_prediction_error": math.sqrt(max(0, 1 - forward_r2)),
        "action_r2": diagnostics.compute_probe_r2(np.hstack([latents, next_latents - latents]), actions, folds[rows]),
    }
    verdict = verdicts.check_smoothness(metrics["step_ratio"], np.array([metrics["linear_prediction_error"]]))
    return {name: value for name, value in metrics.items() if not math.isnan(value)}, verdict
