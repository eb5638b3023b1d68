"""The memory layout of a stack: corresponding tensors of all runs are equally long rows of one storage.

Each run keeps its own modules and optimisers, whose tensors are views of those rows. A view of the first run's
row therefore stands for all runs, once it is given a leading axis.
"""

from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from objectives.support.graph_capture.kernels import get_storage_id
from objectives.support.graph_capture.tracing import CaptureError

_ALIGNMENT_BYTES = 64


def requires_exact_results(device: torch.device) -> bool:
    """Return whether each run in a stack must get the very bits that it would get alone."""
    return device.type == "cpu"


def allocate_rows(run_count: int, byte_count: int, device: torch.device) -> torch.UntypedStorage:
    """Allocate a row of at least `byte_count` bytes for each run.

    Exact results need rows that are aligned as a run's own tensors would be. They also need a gap between rows, or
    torch would merge them into one loop, whose vectorised body rounds differently from its scalar remainder.
    """
    if requires_exact_results(device):
        byte_count = (-(-byte_count // _ALIGNMENT_BYTES) + 1) * _ALIGNMENT_BYTES
    return torch.empty(run_count * byte_count, dtype=torch.uint8, device=device).untyped_storage()


def view_rows(tensor: Tensor, storage: torch.UntypedStorage, run_count: int, offset: int) -> Tensor:
    """Return a view of `storage` with the shape (run, *tensor.shape), that starts at `offset` in each row."""
    row_length = storage.nbytes() // run_count // tensor.element_size()
    return (
        tensor.detach().new_empty(0).set_(storage, offset, (run_count, *tensor.shape), (row_length, *tensor.stride()))
    )


def stack_tensors(objects_by_run: Sequence[Any]) -> set[int]:
    """Move the tensors that each run's objects hold into rows, in place. Returns the ids of their storages.

    A tensor that all runs share stays where it is.
    """
    tensors_by_run = [list(_find_tensors(objects, set())) for objects in objects_by_run]
    layouts = {tuple((x.shape, x.stride(), x.dtype, x.device) for x in tensors) for tensors in tensors_by_run}
    if len(layouts) > 1:
        raise CaptureError("the tensors of the runs differ in number or shape")
    columns = [column for column in zip(*tensors_by_run, strict=True) if column[0].data_ptr() != column[-1].data_ptr()]
    if len({get_storage_id(column[0]) for column in columns}) < len(columns):
        raise CaptureError("two tensors of a run share memory")
    for column in columns:
        if not _is_stacked(column):
            _move_to_rows(column)
    return {get_storage_id(column[0]) for column in columns}


def _is_stacked(column: Sequence[Tensor]) -> bool:
    storage = column[0].untyped_storage()
    addresses = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes(), storage.nbytes() // len(column) or 1)
    return len(set(map(get_storage_id, column))) == 1 and [tensor.data_ptr() for tensor in column] == list(addresses)


@torch.no_grad()
def _move_to_rows(column: Sequence[Tensor]) -> None:
    first = column[0]
    length = 1 + sum((size - 1) * stride for size, stride in zip(first.shape, first.stride(), strict=True))
    storage = allocate_rows(len(column), length * first.element_size(), first.device)
    for tensor, row in zip(column, view_rows(first, storage, len(column), offset=0), strict=True):
        row.as_strided([length], [1]).copy_(tensor.as_strided([length], [1]))
        tensor.data = row


def _find_tensors(value: Any, visited_ids: set[int]) -> Iterator[Tensor]:
    if id(value) in visited_ids or isinstance(value, type | FunctionType | ModuleType):
        return
    if isinstance(value, Tensor):
        visited_ids.add(id(value))
        yield value
    elif isinstance(value, Mapping | list | tuple) or hasattr(value, "__dict__"):
        visited_ids.add(id(value))
        children = value if isinstance(value, Mapping | list | tuple) else vars(value)
        for child in children.values() if isinstance(children, Mapping) else children:
            yield from _find_tensors(child, visited_ids)
