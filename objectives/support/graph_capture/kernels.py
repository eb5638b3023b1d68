"""The kernels of a trace, and the optimisations that need all of them: constant folding and memory reuse."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

_SHAPE_ONLY_KERNELS = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}


@dataclass
class Kernel:
    """One call of an ATen operator. `results` is empty if it works in place."""

    op: Any
    arguments: tuple
    options: dict[str, Any]
    results: list[Tensor]

    @property
    def name(self) -> str:
        return self.op.overloadpacket.__name__

    @cached_property
    def inputs(self) -> list[Tensor]:
        return list_tensors((self.arguments, self.options))

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.op.tags

    @property
    def named_arguments(self) -> dict[str, Any]:
        names = (parameter.name for parameter in self.op._schema.arguments)
        return dict(zip(names, self.arguments, strict=False)) | self.options

    @property
    def mutated_inputs(self) -> list[Tensor]:
        """Batch normalisation mutates its running statistics without declaring it."""
        schema = self.op._schema.arguments
        names = [parameter.name for parameter in schema if parameter.alias_info and parameter.alias_info.is_write]
        if "batch_norm" in self.name and "backward" not in self.name:
            names += ["running_mean", "running_var"]
        return list_tensors([self.named_arguments.get(name) for name in names]) if names else []

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> "Kernel":
        return Kernel(self.op, *map_tensors(function, (self.arguments, self.options, self.results)))


def list_tensors(tree: Any) -> list[Tensor]:
    """`tree` is nested lists, tuples and dictionaries. torch's pytrees would triple the time of a capture."""
    tensors: list[Tensor] = []
    map_tensors(tensors.append, tree)
    return tensors


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, dict):
        return {key: map_tensors(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_tensors(function, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return tree


def get_storage_id(tensor: Tensor) -> int:
    """Return the same number for all views of one allocation."""
    return tensor.untyped_storage()._cdata


def fold_constants(kernels: list[Kernel]) -> tuple[list[Kernel], set[int]]:
    """Return the kernels that a replay needs, and the ids of the storages whose values are the same in every call.

    A constant that is mutated later becomes a copy from its initial value.
    """
    mutated_ids = {get_storage_id(tensor) for kernel in kernels for tensor in kernel.mutated_inputs}
    remaining: list[Kernel] = []
    constant_ids: set[int] = set()
    for kernel in kernels:
        input_ids = set() if kernel.name in _SHAPE_ONLY_KERNELS else set(map(get_storage_id, kernel.inputs))
        result_ids = set(map(get_storage_id, kernel.results))
        if not input_ids <= constant_ids or kernel.is_random or kernel.mutated_inputs:
            remaining.append(kernel)
        elif result_ids & mutated_ids:
            initial_values = list_tensors(kernel.op(*kernel.arguments, **kernel.options))
            constant_ids.update(map(get_storage_id, initial_values))
            pairs = zip(kernel.results, initial_values, strict=True)
            remaining += [Kernel(torch.ops.aten.copy_.default, pair, {}, []) for pair in pairs]
        else:
            constant_ids |= result_ids
    return remaining, constant_ids


def reuse_memory(kernels: list[Kernel], scratch_ids: set[int]) -> None:
    """Move each scratch tensor to the most recently freed storage of its size, which is still in the cache."""
    uses = [[(get_storage_id(tensor), tensor) for tensor in kernel.inputs + kernel.results] for kernel in kernels]
    last_use = {storage_id: index for index, used in enumerate(uses) for storage_id, _ in used}
    assigned: dict[int, torch.UntypedStorage] = {}
    free_by_size: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    for index, used in enumerate(uses):
        scratch = [(storage_id, tensor) for storage_id, tensor in used if storage_id in scratch_ids]
        for storage_id, tensor in scratch:
            if storage_id not in assigned:
                free = free_by_size[tensor.untyped_storage().nbytes()]
                assigned[storage_id] = free.pop() if free else tensor.untyped_storage()
            tensor.set_(assigned[storage_id], tensor.storage_offset(), tensor.shape, tensor.stride())
        for storage_id in {storage_id for storage_id, _ in scratch if last_use[storage_id] == index}:
            free_by_size[assigned[storage_id].nbytes()].append(assigned[storage_id])
