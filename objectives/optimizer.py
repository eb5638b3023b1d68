"""Adam as both learners use it: torch's fused kernel, with the step sizes and all state in tensors that a graph holds.

`torch.optim.Adam` creates its state in its first step, and imports the compiler, which doubles a worker's start-up.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

_HYPERPARAMETERS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
}


class Adam:
    """`parameter_groups` each get their own step size."""

    def __init__(self, parameter_groups: Sequence[Iterable[Tensor]]) -> None:
        groups = [list(group) for group in parameter_groups]
        self.parameters = [parameter for group in groups for parameter in group]
        self._group_indices = [index for index, group in enumerate(groups) for _ in group]
        self.states = [
            {
                "step": x.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(x),
                "exp_avg_sq": torch.zeros_like(x),
            }
            for x in self.parameters
        ]

    @torch.no_grad()
    def step(self, step_sizes: Iterable[Tensor]) -> None:
        """Move each parameter that has a gradient. There is one scalar step size for each group."""
        for group_index, step_size in enumerate(step_sizes):
            rows = [
                (parameter, parameter.grad, state["exp_avg"], state["exp_avg_sq"], state["step"])
                for parameter, state, index in zip(self.parameters, self.states, self._group_indices, strict=True)
                if index == group_index and parameter.grad is not None
            ]
            if rows:
                parameters, gradients, means, squares, step_counts = map(list, zip(*rows, strict=True))
                torch._foreach_add_(step_counts, 1)
                torch._fused_adam_(
                    parameters, gradients, means, squares, [], step_counts, lr=step_size, **_HYPERPARAMETERS
                )

    def reset(self) -> None:
        for state in self.states:
            for tensor in state.values():
                tensor.zero_()

    def state_dict(self) -> dict[str, Any]:
        """The layout is that of the "state" of `torch.optim.Adam`."""
        return {"state": dict(enumerate(self.states))}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for index, state in stored["state"].items():
            for name, tensor in self.states[index].items():
                tensor.copy_(state[name])
