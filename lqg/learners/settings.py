"""The learners' settings. `methods.py` says which of them each method uses."""

from dataclasses import dataclass
from typing import Literal

from objectives.settings import LossSettings
from objectives.support.settings import setting


@dataclass(frozen=True, kw_only=True)
class LearnerSettings(LossSettings):
    rho: float = setting(0.7, "Step i of the unroll is weighted by rho^i.", 0, 1, strict=True)
    latent: int | Literal["auto"] = setting(
        "auto", "Size of the latent state; auto chooses it on held-out data.", 1, 200
    )
    cost_window: int | Literal["auto"] = setting(
        "auto",
        "Costs k that are summed into a target. auto: chosen from the data by regression, and the latent size "
        "otherwise.",
        1,
        100,
    )
    history: int | Literal["auto"] = setting(
        "auto",
        "Earlier steps that the encoder reads besides the newest. auto: chosen from the data by regression and "
        "in steady state, and up to 10 by gradient.",
        0,
        200,
    )
    lookahead: int = setting(3, "Future observations that regression predicts, for recon-only and inverse-only.", 1, 50)
    early_steps: int = setting(3, "corel's ℓ, the steps before the inputs have reached every state.", 0)
    threshold: float = setting(0.5, "corel zeroes early singular values below this times n^(-1/4).")
    align: bool = setting(True, "Whether corel-i aligns its two factors.")
    updates: int = setting(1000, "Adam steps of gradient.", 1, 1e7)
    batch: int = setting(32, "Trajectories per Adam step; each gives a window at every t.", 2, 65536)
    learning_rate: float = setting(0.03, "Adam's first step size, which decays as a cosine.", strict=True)
    encoder_learning_rate: float = setting(0.0, "The encoder's own first step size; 0 uses `learning_rate`.")

    @property
    def latent_size(self) -> int:
        if self.latent == "auto":
            raise ValueError("The latent size is still to be chosen: call lqg.learners.methods.learn.")
        return self.latent

    @property
    def summed_costs(self) -> int:
        """The cost window of the methods that do not choose it from the data."""
        return self.latent_size if self.cost_window == "auto" else self.cost_window

    def history_rows(self, horizon: int) -> int:
        """The pairs (u_{t−1}, y_t) that gradient's encoder reads."""
        return 1 + min(horizon, 10 if self.history == "auto" else self.history)
