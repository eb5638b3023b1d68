"""Checkpoints of format 1, whose networks had ELU and kept all their weights in one flat parameter each."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from deep.envs import EnvSpec
from deep.settings import FORMAT_1_SETTINGS, AgentSettings
from deep.tdmpc.world_model import WorldModel

_OPTIMISED = ((("encoder",), ("dynamics", "reward", "q", "decoder", "heads")), (("policy",),))
"""The parts of the model in each group of each optimiser."""
_Shapes = dict[str, torch.Size]
"""The current parameters that one parameter of format 1 contained, in order."""


def upgrade_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint of format 1, whole or with the agent alone, as the current code would store it."""
    agent = state["agent"]
    spec, stored = EnvSpec.from_stored(agent["layout"]), agent["model"]
    values = agent["settings"] | FORMAT_1_SETTINGS
    settings = AgentSettings(**values)
    heads = {
        key.split(".")[1]: _infer_head_sizes(len(flat), spec, settings)
        for key, flat in stored.items()
        if key.startswith("heads.")
    }
    with torch.random.fork_rng([]):
        model = WorldModel(spec, settings)
        for name, head_sizes in heads.items():
            model.add_head(name, *head_sizes)
    shapes = _match_parameters(stored, model)
    weights = {key: tensor for key, tensor in stored.items() if key not in shapes}
    for key, parameter_shapes in shapes.items():
        weights.update(zip(parameter_shapes, _unpack(stored[key], parameter_shapes), strict=True))
    result = state | {"agent": agent | {"settings": values, "model": weights, "heads": heads}}
    if "learner" in state:
        pairs = zip(state["learner"]["optimisers"], _OPTIMISED, strict=True)
        optimisers = [_upgrade_optimiser(optimiser, groups, shapes) for optimiser, groups in pairs]
        result["learner"] = state["learner"] | {"optimisers": optimisers, "model": None}
    return result


def _infer_head_sizes(count: int, spec: EnvSpec, settings: AgentSettings) -> tuple[int, int]:
    """A head's inputs and outputs, from its number of weights. If several fit, the one with the model's own sizes."""
    width = settings.width
    outer = count - width * width - 2 * width  # inputs * width + outputs * (width + 1)
    candidates = [
        ((outer - outputs * (width + 1)) // width, outputs)
        for outputs in range(outer % width or width, outer // (width + 1) + 1, width)
    ]
    sizes = {settings.latent, spec.action_size, spec.target_size}
    likely_sizes = {1} | sizes | {first + second for first in sizes for second in sizes}
    return max(candidates, key=lambda head_sizes: sum(end in likely_sizes for end in head_sizes))


def _match_parameters(stored: dict[str, Tensor], model: WorldModel) -> dict[str, _Shapes]:
    """Both formats list the weights in the same order."""
    buffers, parameters = dict(model.named_buffers()), model.named_parameters()
    shapes: dict[str, _Shapes] = {key: {} for key in stored if key not in buffers}
    for key, parameter_shapes in shapes.items():
        while sum(shape.numel() for shape in parameter_shapes.values()) < stored[key].numel():
            name, parameter = next(parameters)
            parameter_shapes[name] = parameter.shape
    return shapes


def _unpack(tensor: Tensor, parameter_shapes: _Shapes) -> Iterator[Tensor]:
    """A linear layer's weight was stored as (inputs, outputs)."""
    pieces = tensor.flatten().split([shape.numel() for shape in parameter_shapes.values()])
    for piece, shape in zip(pieces, parameter_shapes.values(), strict=True):
        unpacked = piece.view(shape[1], shape[0]).t() if len(shape) == 2 else piece.view(shape)
        yield unpacked.clone(memory_format=torch.contiguous_format)


def _upgrade_optimiser(
    optimiser: dict[str, Any], groups: tuple[tuple[str, ...], ...], shapes: dict[str, _Shapes]
) -> dict[str, Any]:
    states, param_groups, count = {}, [], 0
    for group, parts in zip(optimiser["param_groups"], groups, strict=True):
        first = count
        in_group = [
            parameter_shapes for part in parts for key, parameter_shapes in shapes.items() if key.startswith(f"{part}.")
        ]
        for index, parameter_shapes in zip(group["params"], in_group, strict=True):
            if old := optimiser["state"].get(index):
                moments = zip(
                    _unpack(old["exp_avg"], parameter_shapes), _unpack(old["exp_avg_sq"], parameter_shapes), strict=True
                )
                for number, (mean, square) in enumerate(moments, start=count):
                    states[number] = {"step": old["step"].clone(), "exp_avg": mean, "exp_avg_sq": square}
            count += len(parameter_shapes)
        param_groups.append(group | {"params": list(range(first, count))})
    return {"state": states, "param_groups": param_groups}
