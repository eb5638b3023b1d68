"""Trace one call of a function: the kernels that it runs, and whatever would make a replay differ from it."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from traceback import extract_stack
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from objectives.support.graph_capture.kernels import Kernel, get_storage_id, list_tensors
from objectives.support.graph_capture.side_effects import SideEffects
from objectives.support.loading import package_of

MAX_CPU_TRACE_BYTES = 2**29
"""Past this many bytes of intermediate tensors, kernels dwarf their overhead, and a graph would only cost memory."""
Outputs = dict[str, Tensor]
aten = torch.ops.aten
_REPLACEMENTS = {
    aten.lift_fresh.default: aten.clone.default,  # torch.tensor(...) must start from the same values in every call
    aten._efficientzerotensor.default: aten.zeros.default,  # the gradient of a step function, which has no storage
}
_VIEW_OF_BACKWARD = {aten.slice_backward.default: aten.slice.Tensor, aten.select_backward.default: aten.select.int}


class CaptureError(Exception):
    """A graph could differ from its function. The message completes "because ..."."""


class Trace(TorchDispatchMode):
    """The result of `trace_function`.

    Attributes:
        kernels: In order. Their tensors are aliases, whose shapes stay as they were at the call.
        allocated_ids: The storages that the call allocated.
        side_effects: The other storages that it mutated, and the generators that it drew from.
        is_too_large: Whether it passed `MAX_CPU_TRACE_BYTES`, in which case `kernels` is empty.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []
        self.allocated_ids: set[int] = set()
        self.side_effects = SideEffects(device)
        self.outputs: Outputs = {}
        self.obstacle = ""
        self._device, self._byte_count = device, 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and skipping the compiler would import it."""
        return False

    @property
    def is_too_large(self) -> bool:
        return self._device.type == "cpu" and self._byte_count > MAX_CPU_TRACE_BYTES

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if op in _VIEW_OF_BACKWARD:  # as two kernels that can be batched
            gradient, shape, *position = args
            result = self._run_kernel(Kernel(aten.new_zeros.default, (gradient, shape), {}, []))
            self._run_kernel(Kernel(aten.copy_.default, (_VIEW_OF_BACKWARD[op](result, *position), gradient), {}, []))
            return result
        return self._run_kernel(Kernel(_REPLACEMENTS.get(op, op), args, kwargs or {}, []))

    def _run_kernel(self, kernel: Kernel) -> Any:
        """An obstacle is noted and not raised, so that the function is never left half done."""
        op, inputs = kernel.op, kernel.inputs
        for tensor in filter(_is_dense, kernel.mutated_inputs):
            if get_storage_id(tensor) not in self.allocated_ids:
                self.side_effects.add_tensor(tensor)
        if generator := kernel.named_arguments.get("generator"):
            self.side_effects.add_generator(generator)
        result = op(*kernel.arguments, **kernel.options)
        results = list_tensors(result)
        if obstacle := _find_obstacle(op, inputs, results):
            self.obstacle = self.obstacle or _locate_user_code() + obstacle
            return result
        input_ids = set(map(get_storage_id, inputs))
        allocated = [tensor for tensor in results if get_storage_id(tensor) not in input_ids]
        self.allocated_ids.update(map(get_storage_id, allocated))
        self._byte_count += sum(tensor.untyped_storage().nbytes() for tensor in allocated)
        is_in_place = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if self.is_too_large:
            self.kernels.clear()
        elif is_in_place or (allocated and "empty" not in op.name()):
            kernel.results = results if allocated else []
            self.kernels.append(kernel.map_tensors(Tensor.detach))
        return result


def trace_function(function: Callable[..., Outputs], arguments: Sequence[Any], device: torch.device) -> Trace:
    """Run `function`, and then undo its side effects. Raises `CaptureError` if its kernels cannot stand in for it."""
    trace = Trace(device)
    try:
        with trace:
            trace.outputs = function(*arguments)
    except Exception as error:  # if the fault is the function's own, eager mode will raise it
        raise CaptureError(f"tracing failed ({type(error).__name__}: {error})") from error
    finally:
        trace.side_effects.undo()
    if trace.obstacle:
        raise CaptureError(trace.obstacle)
    return trace


def _find_obstacle(op: Any, inputs: list[Tensor], results: list[Tensor]) -> str:
    if not all(map(_is_dense, inputs + results)):
        return f"works on tensors that are not dense and real ({op})"
    if op.namespace == "aten" and not results and not op._schema.is_mutable:
        return f"reads a tensor's value into Python ({op})"
    if op.namespace not in ("aten", "profiler"):
        return f"calls {op}, which is not one of torch's own kernels"
    indexes_by_position = op is aten.index.Tensor and all(x.dtype in (torch.int32, torch.int64) for x in inputs[1:])
    if torch.Tag.dynamic_output_shape in op.tags and not indexes_by_position:
        return f"makes a tensor whose shape depends on values ({op})"
    return ""


def _locate_user_code() -> str:
    """Name the innermost line of a user's code inside the traced call."""
    for frame in takewhile(lambda frame: frame.name != trace_function.__name__, reversed(extract_stack())):
        if package_of(frame.filename) is None:
            return f"line {frame.lineno} of {Path(frame.filename).name} "
    return "the code "


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_complex()
