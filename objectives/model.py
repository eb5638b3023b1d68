"""What a setting supplies so that any objective can train it: a `LatentModel` and a `Batch`.

Tensors are time-major. `*batch` may be several axes; its last axis always holds independent samples for one
model, which is what a loss that contrasts samples needs.
"""

from dataclasses import dataclass
from typing import Protocol

from jaxtyping import Bool, Float, Int
from torch import Tensor

from objectives.heads import Heads

Latents = Float[Tensor, "time *batch latent"]
Actions = Float[Tensor, "time *batch action"]
Times = Int[Tensor, "time *#batch"]


class LatentModel(Protocol):
    """A model of latent states. Every method takes the time `t`, which a time-invariant model ignores."""

    heads: Heads

    def encode(self, inputs: Tensor, t: Times) -> Latents: ...

    def encode_target(self, inputs: Tensor, t: Times) -> Latents:
        """The encoding that predictions are compared with. The caller stops its gradient."""

    def step(self, z: Latents, actions: Actions, t: Times) -> Latents: ...

    def cost(self, z: Latents, actions: Actions, t: Times) -> Float[Tensor, "time *batch"]:
        """The one-step cost, or reward."""

    def values(self, z: Latents, actions: Actions, t: Times) -> Float[Tensor, "heads time *batch"]: ...

    def decode(self, z: Latents, t: Times) -> Float[Tensor, "time *batch observation"]: ...

    def add_head(self, name: str, inputs: int, outputs: int) -> None:
        """Build a further head of the model's own kind: linear for a linear model, an MLP for a deep one."""

    def head(self, name: str, x: Tensor, t: Times) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Windows of H steps. What differs between settings (history, TD targets, shifts) is prepared here."""

    inputs: Float[Tensor, "H+1 ..."]
    """What the encoder reads."""
    observations: Float[Tensor, "H+1 *batch observation"]
    """Reconstruction targets: the newest observation alone, flattened."""
    actions: Float[Tensor, "steps *batch action"]
    costs: Float[Tensor, "steps *batch"]
    """What `LatentModel.cost` predicts: the deep agent's H rewards, or the costs of a plant's H + 1 states."""
    step_costs: Float[Tensor, "H *batch"]
    """The cost of steps 0 to H − 1 in either setting. Lower is better."""
    discount: float
    value_targets: Float[Tensor, "steps *batch"]
    inverse_inputs: Float[Tensor, "H ..."]
    """`inputs[1:]` with every action since the window's start hidden, so that it cannot be copied."""
    start: Int[Tensor, "*#batch"]
    mask: Bool[Tensor, "H+1 *#batch"]
    """False for states past the episode's end."""
    weights: Float[Tensor, "*#batch"]
    later_observations: Float[Tensor, "H *batch observation"] | None = None
    """Where the encoder reads a history: the newest observation of steps 1 to H, scaled to unit variance."""
    ends: Float[Tensor, "H *batch"] | None = None
    """1 where a transition terminates its episode; None where episodes cannot end early."""
