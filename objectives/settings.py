"""The settings that all objectives share."""

from dataclasses import dataclass

from objectives.support.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class LossSettings(Settings):
    """How the losses are unrolled and weighted. The weights are TD-MPC's (Hansen et al., 2022)."""

    unroll: int = setting(3, "Steps H over which the model is unrolled in training.", 3, 100)
    rho: float = setting(0.5, "Step i of the unroll is weighted by rho^i.", 0, 1, strict=True)
    cost_weight: float = setting(0.5, "Weight of the one-step cost or reward error.")
    value_weight: float = setting(0.1, "Weight of the value error.")
    consistency_weight: float = setting(2.0, "Weight of the consistency loss.")
    recon_weight: float = setting(0.25, "Weight of the reconstruction loss.")
    inverse_weight: float = setting(0.25, "Weight of the inverse loss.")
    weight_factor: float = setting(
        1.0,
        "Factor on the objective's own losses: those beside cost and consistency, or else consistency. "
        "The scorecard tunes it.",
    )
    stop_gradient: bool = setting(
        True, "Whether the consistency target is free of gradient. If false, it is the live encoder."
    )
    standardise_targets: bool = setting(False, "Whether reconstruction targets are scaled to unit variance.")
