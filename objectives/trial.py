"""Try an objective on one batch: what each loss returns, which networks it trains, and whether it repeats."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from objectives.heads import Heads
from objectives.model import Batch, LatentModel
from objectives.objective import Loss, Objective
from objectives.randomness import seeded_globals
from objectives.settings import LossSettings
from objectives.support.errors import InputError
from objectives.unroll import Scores, blamed_on, score

Build = Callable[[], tuple[nn.Module, Batch]]
"""Makes a new `LatentModel` with the objective's heads, and a batch for it: the same ones every time."""
_NETWORKS = {
    "cost_change": "cost",
    "cost_offset": "cost",
    "reward": "cost",
    "value_change": "value",
    "value_offset": "value",
    "q": "value",
}
"""One name for each network that the two settings' models call differently."""
_USUAL, _COLLAPSED, _LARGE = (1, 0.05), (0, 1e-3), (1, 1)
"""A factor on the initial weights, and the standard deviation of noise on them, since zero layers pass no gradient."""


@dataclass(frozen=True)
class Finding:
    """What one loss did on the trial's batch. The gradients are norms, under the loss's weight."""

    loss: str
    shape: tuple[int, ...]
    value: float
    reaches: tuple[str, ...]
    gradient: float
    encoder_gradient: float
    repeats: bool
    """Whether the same seed gave the same numbers a second time."""


def try_objective(objective: Objective, build: Build, settings: LossSettings) -> list[Finding]:
    """One finding for each loss that applies. A broken loss raises an `InputError` that names it."""
    model, scores = _score_perturbed_model(objective, build, settings)
    _, repeated = _score_perturbed_model(objective, build, settings)
    findings, trained = [], set()
    for loss, weight in zip(objective.losses, objective.get_weights(settings), strict=True):
        if loss.name not in scores.terms:
            if loss.is_built_in:
                continue
            raise InputError(f"The loss '{loss.name}' returned None. It must end by returning its error.")
        term = scores.terms[loss.name]
        if not term.isfinite().all():
            raise InputError(f"The loss '{loss.name}' is not finite: it gave {term[~term.isfinite()][0].item()}.")
        leaves = set(_find_leaves(term))
        _refuse_unregistered_parameters(
            loss, leaves - set(model.parameters()), set(_find_leaves(repeated.terms[loss.name]))
        )
        trained |= leaves
        gradients = _compute_gradients(loss, model, scores)
        if not all(gradient.isfinite().all() for gradient in gradients.values()):
            raise InputError(
                f"The gradient of the loss '{loss.name}' is not finite. The usual cause is a square root, a logarithm "
                "or a division at 0: add a small number to its argument."
            )
        if not gradients and not _has_gradient_at_extremes(loss, objective, build, settings):
            raise InputError(
                f"The loss '{loss.name}' reaches no parameter, so it would change nothing. Compute it from the "
                "unroll's latents, encodings or heads, with no detach(), no_grad() or NumPy on the way."
            )
        findings.append(
            Finding(
                loss=loss.name,
                shape=scores.shapes[loss.name],
                value=term.mean().item(),
                reaches=tuple(gradients),
                gradient=abs(weight) * sum(part.square().sum().item() for part in gradients.values()) ** 0.5,
                encoder_gradient=abs(weight) * gradients.get("encoder", torch.zeros(1)).norm().item(),
                repeats=torch.equal(term, repeated.terms[loss.name]),
            )
        )
    _refuse_untrained_modules(cast(LatentModel, model).heads, trained)
    return findings


def _score_perturbed_model(
    objective: Objective, build: Build, settings: LossSettings, weights: tuple[float, float] = _USUAL
) -> tuple[nn.Module, Scores]:
    factor, std = weights
    with seeded_globals(np.random.default_rng(0)):
        model, batch = build()
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.requires_grad:
                    parameter.mul_(factor).add_(torch.randn_like(parameter), alpha=std)
        return model, score(objective, cast(LatentModel, model), batch, settings)


def _compute_gradients(loss: Loss, model: nn.Module, scores: Scores) -> dict[str, Tensor]:
    """The loss's gradient for each network where it is not zero, flattened."""
    term = scores.terms[loss.name]
    if not term.requires_grad:
        return {}
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    with blamed_on(loss):
        gradients = torch.autograd.grad(term.mean(), list(parameters.values()), retain_graph=True, allow_unused=True)
    parts: dict[str, list[Tensor]] = {}
    for name, gradient in zip(parameters, gradients, strict=True):
        if gradient is not None and gradient.any():
            first, *rest = name.split(".")
            network = rest[0] if first == "heads" else _NETWORKS.get(first, first)
            parts.setdefault(network, []).append(gradient.flatten())
    return {network: torch.cat(flat) for network, flat in parts.items()}


def _has_gradient_at_extremes(loss: Loss, objective: Objective, build: Build, settings: LossSettings) -> bool:
    """Whether a loss without gradient has one at very small or very large latents, as a hinge does."""
    return any(
        _compute_gradients(loss, *_score_perturbed_model(objective, build, settings, weights))
        for weights in (_COLLAPSED, _LARGE)
    )


def _find_leaves(term: Tensor) -> Iterator[Tensor]:
    """The tensors that a backward pass from `term` would give a gradient."""
    pending, seen = [term.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            yield node.variable
        pending.extend(earlier for earlier, _ in node.next_functions)


def _refuse_unregistered_parameters(loss: Loss, unregistered: set[Tensor], repeated_leaves: set[Tensor]) -> None:
    """A plain tensor that is made anew in each call is no parameter: a gradient penalty needs one."""
    for leaf in unregistered:
        if isinstance(leaf, nn.Parameter) or leaf in repeated_leaves:
            raise InputError(
                f"The loss '{loss.name}' uses a torch.nn module or parameter, of shape {tuple(leaf.shape)}, that "
                "nothing trains. Build it in the loss's heads function and call it by unroll.head(name, ...); "
                "or, if it should stay fixed, say so with requires_grad_(False)."
            )


def _refuse_untrained_modules(heads: Heads, trained: set[Tensor]) -> None:
    for name, loss in heads.built_by.items():
        trainable = {parameter for parameter in heads[name].parameters() if parameter.requires_grad}
        if trainable and not trainable & trained:
            raise InputError(
                f"Nothing trains the module '{name}' of the loss '{loss}'. Let a loss's gradient pass through it; "
                "or, if it should stay fixed, say so with requires_grad_(False)."
            )


def format_findings(objective: Objective, findings: list[Finding]) -> str:
    """The findings as a table in plain text, with a note on each that deserves a second look."""
    rows: list[tuple[str, ...]] = [("loss", "shape", "value", "gradient", "to encoder", "repeats", "reaches")]
    notes = []
    for finding in findings:
        numbers = (f"{number:.3g}" for number in (finding.value, finding.gradient, finding.encoder_gradient))
        rows.append(
            (finding.loss, str(finding.shape), *numbers, "yes" if finding.repeats else "no", ", ".join(finding.reaches))
        )
        if not finding.reaches:
            notes.append(f"'{finding.loss}' has a gradient only at much smaller or larger latents than these.")
        elif "encoder" not in finding.reaches and any(loss.name == finding.loss for loss in objective.encoder):
            notes.append(f"'{finding.loss}' does not reach the encoder, so it does not shape the latent state.")
        if not finding.repeats:
            notes.append(describe_nondeterminism(finding))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(f"  {line}" for line in [*lines, *notes])


def describe_nondeterminism(finding: Finding) -> str:
    return (
        f"'{finding.loss}' gave other numbers a second time, so a seed may not repeat. Draw from the global "
        "generators of torch, numpy.random or random, and keep any state in a module."
    )
