"""The six diagnostics: a number, a verdict and, where it fails, advice on the setting to change."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from jaxtyping import Float

from objectives import diagnostics
from objectives.diagnostics import Samples

MIN_VARIANCE_RATIO, MIN_VARIANCE = 0.1, 0.02
"""To the untrained encoder's, and per latent coordinate. Large observations make a healthy encoder shrink too."""
MIN_RANK = 1.3
MIN_PROBE_R2 = 0.25
MAX_OSCILLATION = 0.3
MIN_NEIGHBOURHOOD_SCORE = 0.8
MIN_COSINE = 0.5
MAX_ROUGHNESS = 0.9
_MAP_POINTS = 400

_RANK = "effective rank of the covariance"
_VARIANCE = "latent variance over the untrained encoder's"
_BEST_PROBE = "best probe R²"
_OSCILLATION = "relative swing of the consistency loss"
_COSINE = "cosine of encoded and predicted effect"
_STEP = "latent step over the distance of random pairs"
_PREDICTION = "relative error of a one-step prediction"
FAILURE_FORMATS = {
    _RANK: f"rank {{}} < {MIN_RANK}",
    _VARIANCE: f"variance ratio {{}} < {MIN_VARIANCE_RATIO}",
    _BEST_PROBE: f"best probe {{}} < {MIN_PROBE_R2}",
    _OSCILLATION: f"swing {{}} > {MAX_OSCILLATION}",
    "trustworthiness": f"trustworthiness {{}} < {MIN_NEIGHBOURHOOD_SCORE}",
    "continuity": f"continuity {{}} < {MIN_NEIGHBOURHOOD_SCORE}",
    _COSINE: f"cosine {{}} < {MIN_COSINE}",
    _STEP: f"step {{}} > {MAX_ROUGHNESS}",
    _PREDICTION: f"prediction error {{}} > {MAX_ROUGHNESS}",
}
"""How a value that failed is written beside its limit, for each measure."""


@dataclass(frozen=True)
class Verdict:
    diagnostic: str
    verdict: Literal["pass", "fail", "not applicable"]
    value: float
    """In a failed verdict, the number that failed. NaN where the diagnostic does not apply."""
    measure: str
    """What the value is, or why there is none."""
    advice: str = ""


@dataclass(frozen=True, kw_only=True)
class DiagnosticInputs:
    """What a setting collects from a model, on episodes that it was not trained on."""

    latents: Samples
    states: Samples
    """The true state, or its best estimate, of each sample."""
    probes: Mapping[str, float]
    colour: Float[np.ndarray, "sample"]
    colour_name: str
    """The quantity that colours a map of the latent states: the same for every model of a task."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """The fraction of the latent variance that each part of the state explains."""
    untrained_probes: Mapping[str, float] = field(default_factory=dict)
    untrained_shares: Mapping[str, float] = field(default_factory=dict)
    """Both measures for an untrained encoder of the same size, on the same samples."""
    initial_variance: float | None = None
    """The total variance under the untrained encoder; None for a closed form."""
    action_changes: tuple[Samples, Samples] | None = None
    """How another action from the same state moves the next latent state: as encoded, and as predicted."""
    steps: tuple[Samples, Samples] | None = None
    """Consecutive latent states; None where the latent basis changes with time."""
    unrolls: list[tuple[Samples, Samples]] = field(default_factory=list)
    """Predicted and encoded latent states, after 1, 2, ... steps."""
    consistency: tuple[np.ndarray, np.ndarray] | None = None
    """The consistency loss over blocks of updates: means, and their standard errors."""


@dataclass(frozen=True)
class Findings:
    metrics: dict[str, float]
    verdicts: list[Verdict]
    arrays: dict[str, np.ndarray]
    """Enough to draw the spectrum, the error against unroll length and a t-SNE map."""
    colour_name: str


def _make_verdict(diagnostic: str, value: float, measure: str, passes: bool, advice: str) -> Verdict:
    return Verdict(diagnostic, "pass" if passes else "fail", value, measure, "" if passes else advice)


def make_not_applicable(diagnostic: str, reason: str) -> Verdict:
    return Verdict(diagnostic, "not applicable", math.nan, reason)


def check_collapse(
    spectrum: np.ndarray, initial_variance: float | None, best_probe: float, state_rank: float
) -> Verdict:
    """Rank alone is not enough: a state can have full rank and hold only noise."""
    variance, rank, trained = (
        float(spectrum.sum()),
        diagnostics.compute_effective_rank(spectrum),
        initial_variance is not None,
    )
    symptoms = []
    if not variance > min(MIN_VARIANCE_RATIO * (initial_variance or 0), MIN_VARIANCE * len(spectrum)):
        symptoms.append(
            ("its variance has vanished", variance / initial_variance if initial_variance else 0.0, _VARIANCE)
        )
    if trained and rank < MIN_RANK <= min(len(spectrum), state_rank):
        symptoms.append(("its rank is near 1", rank, _RANK))
    if best_probe < MIN_PROBE_R2:
        symptoms.append(("every probe is near 0", best_probe, _BEST_PROBE))
    if not symptoms:
        return Verdict("collapse", "pass", rank, _RANK)
    remedy = "Keep `stop_gradient=true`, and use an `objective` with cost or reconstruction in it."
    description = " and ".join(symptom for symptom, _, _ in symptoms)
    _, value, measure = symptoms[0]
    advice = f"The state has collapsed: {description}. {remedy if trained else 'Raise `n` or `latent`.'}"
    return Verdict("collapse", "fail", value, measure, advice)


def check_oscillation(consistency: tuple[np.ndarray, np.ndarray] | None) -> Verdict:
    if consistency is None:
        return make_not_applicable("oscillation", "there is no consistency loss curve")
    if math.isnan(value := diagnostics.compute_oscillation(*consistency)):
        return make_not_applicable("oscillation", "the run is too short")
    advice = "Lower `learning_rate` tenfold, or give the encoder a lower `encoder_learning_rate`."
    return _make_verdict("oscillation", value, _OSCILLATION, value <= MAX_OSCILLATION, advice)


def check_local_isometry(trustworthiness: float, continuity: float) -> Verdict:
    """Neighbourhoods must be kept in both directions, so the lower of the two measures decides."""
    if math.isnan(continuity):
        return make_not_applicable("local isometry", "there are too few states")
    value, measure, symptom = continuity, "continuity", "Like states are scattered"
    if trustworthiness < continuity:
        value, measure, symptom = trustworthiness, "trustworthiness", "Unlike states lie side by side"
    advice = (
        f"{symptom} in the latent space. That is as it should be if the objective is meant to drop part of the "
        "state. Otherwise raise `latent`, or add reconstruction with `objective=recon`."
    )
    return _make_verdict("local isometry", value, measure, value >= MIN_NEIGHBOURHOOD_SCORE, advice)


def check_action_predictability(changes: tuple[Samples, Samples] | None) -> Verdict:
    if changes is None:
        return make_not_applicable("action predictability", "no environment returns to a state from its seed")
    value = diagnostics.compute_action_cosine(*changes)
    advice = (
        "Actions do not move the state as the dynamics predict. Use an `objective` with the consistency or "
        "inverse loss, or raise `consistency_weight`."
    )
    return _make_verdict("action predictability", value, _COSINE, value >= MIN_COSINE, advice)


def check_smoothness(step_ratio: float | None, unroll_errors: np.ndarray) -> Verdict:
    """Fails where a step is nearly a jump to a random state, or is predicted hardly better than by the mean."""
    if not len(unroll_errors):
        return make_not_applicable("smoothness", "the episodes are too short")
    value, measure = float(unroll_errors[0]), _PREDICTION
    if step_ratio is not None and value <= MAX_ROUGHNESS:
        value, measure = step_ratio, _STEP
    advice = (
        "The latent state jumps, or its dynamics do not follow it. Use an `objective` with the consistency "
        "loss, or raise `consistency_weight`."
    )
    return _make_verdict("smoothness", value, measure, value <= MAX_ROUGHNESS, advice)


def check_plan_efficiency(
    decisions: np.ndarray, scores: np.ndarray, target: float | None, metric: str = "return"
) -> Verdict:
    """A return must rise to its target, and a gap fall to it."""
    if target is None:
        return make_not_applicable("plan efficiency", "no return is published for this task; give `target_return`")
    sign = 1 if metric == "return" else -1
    value = diagnostics.count_decisions_to_target(decisions, sign * scores, sign * target)
    advice = "The target was not reached. Raise `elites`, lengthen `plan_horizon`, or train for more `steps`."
    return _make_verdict(
        "plan efficiency", value, f"decisions to a {metric} of {target:.4g}", math.isfinite(value), advice
    )


def run_diagnostics(inputs: DiagnosticInputs) -> Findings:
    """Run every diagnostic that needs the model. Plan efficiency needs only the learning curve."""
    indices = np.unique(np.linspace(0, len(inputs.latents) - 1, _MAP_POINTS).astype(int))
    spectrum = diagnostics.compute_spectrum(inputs.latents)
    errors = np.array([diagnostics.compute_unroll_error(*pair) for pair in inputs.unrolls])
    metrics = {
        "effective_rank": diagnostics.compute_effective_rank(spectrum),
        "latent_variance": float(spectrum.sum()),
    }
    if inputs.initial_variance:
        metrics["latent_variance_ratio"] = metrics["latent_variance"] / inputs.initial_variance
    by_part = {
        "probe_r2": inputs.probes,
        "untrained_probe_r2": inputs.untrained_probes,
        "variance_share": inputs.shares,
        "untrained_variance_share": inputs.untrained_shares,
    }
    for name, values in by_part.items():
        metrics |= {f"{name}/{part}": value for part, value in values.items() if not math.isnan(value)}
    trustworthiness = diagnostics.compute_trustworthiness(inputs.states[indices], inputs.latents[indices])
    continuity = diagnostics.compute_continuity(inputs.states[indices], inputs.latents[indices])
    if not math.isnan(continuity):
        metrics |= {"trustworthiness": trustworthiness, "continuity": continuity}
    state_rank = diagnostics.compute_effective_rank(
        diagnostics.compute_spectrum(diagnostics.standardise(inputs.states))
    )
    verdicts = [
        check_collapse(spectrum, inputs.initial_variance, _get_best_probe(metrics), state_rank),
        check_oscillation(inputs.consistency),
        check_local_isometry(trustworthiness, continuity),
        check_action_predictability(inputs.action_changes),
        check_smoothness(diagnostics.compute_step_ratio(*inputs.steps) if inputs.steps else None, errors),
    ]
    centred = inputs.latents[indices] - inputs.latents.mean(0)
    arrays = {
        "spectrum": spectrum,
        "unroll_error": errors,
        "latents": (centred / (np.abs(centred).max() or 1)).astype(np.float16),
        "colour": inputs.colour[indices].astype(np.float32),
    }
    return Findings(metrics, verdicts, arrays, inputs.colour_name)


def upgrade_verdicts(findings: Findings, metrics: Mapping[str, float]) -> list[Verdict]:
    """Return stored verdicts in today's terms. `metrics` are those that were stored with them.

    Format 1 took the rank of the singular values, called continuity trustworthiness, and kept a diagnostic's usual
    number even where another one had failed. What it stored is enough to judge those three again.
    """
    stored = {verdict.diagnostic: verdict for verdict in findings.verdicts}
    if "collapse" not in stored or stored["collapse"].measure != "effective rank":
        return findings.verdicts
    spectrum, ratio = findings.arrays["spectrum"], metrics.get("latent_variance_ratio")
    initial_variance = float(spectrum.sum()) / ratio if ratio else None
    step_ratio = stored["smoothness"].value if stored["smoothness"].measure == _STEP else None
    recomputed = [
        check_collapse(spectrum, initial_variance, _get_best_probe(metrics), state_rank=math.inf),
        check_local_isometry(math.nan, stored["local isometry"].value),
        check_smoothness(step_ratio, findings.arrays["unroll_error"]),
    ]
    return list((stored | {verdict.diagnostic: verdict for verdict in recomputed}).values())


def _get_best_probe(metrics: Mapping[str, float]) -> float:
    return max((value for name, value in metrics.items() if name.startswith("probe_r2/")), default=1)
