"""From a kernel of one run to the calls that execute it for every run of a stack.

The common elementwise kernels, and those that work along one axis, take the run as a further leading axis, which
changes no bit of a run's result. The others may round differently when batched. So on a CPU they run once for each
run, and on a GPU they go through `torch.vmap`.
"""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from objectives.support.graph_capture.binding import Call, bind_kernel
from objectives.support.graph_capture.kernels import Kernel, get_storage_id, list_tensors, map_tensors
from objectives.support.graph_capture.stacked_memory import requires_exact_results, view_rows
from objectives.support.graph_capture.substitutes import Substitutes

aten = torch.ops.aten
_ELEMENTWISE = {
    *("add", "sub", "rsub", "mul", "div", "neg", "abs", "sgn", "addcmul", "lerp", "floor_divide", "remainder"),
    *("pow", "sqrt", "rsqrt", "reciprocal", "exp", "log", "sin", "cos", "erf", "asinh", "tanh", "sigmoid"),
    *("relu", "elu", "threshold_backward", "elu_backward", "tanh_backward", "sigmoid_backward"),
    *("clamp", "clamp_min", "maximum", "minimum", "where", "nan_to_num", "eq", "ne", "lt", "le", "gt", "ge"),
    *("copy", "clone", "_to_copy", "zero"),
}
"""Not every elementwise kernel belongs here: `gelu` chooses its library by the layout of its input."""
_ALONG_AN_AXIS = {"sum", "mean", "amax", "amin", "argmax", "cumsum", "topk", "gather", "cat", "stack"}
_WITH_ONE_INDEX = {"index_select", "index_add", "index_add_"}


class Batcher:
    """Binds kernels for a stack.

    Args:
        rows: The stacked storage for the id of each storage that belongs to the first run. All runs share the others.
    """

    def __init__(
        self, rows: Mapping[int, torch.UntypedStorage], run_count: int, device: torch.device, substitutes: Substitutes
    ) -> None:
        self._rows, self._run_count, self._substitutes = rows, run_count, substitutes
        self._device, self._is_exact = device, requires_exact_results(device)

    def is_per_run(self, tensor: Tensor) -> bool:
        return get_storage_id(tensor) in self._rows

    def add_run_axis(self, tensor: Tensor) -> Tensor:
        if not self.is_per_run(tensor):
            return tensor.to(self._device).expand(self._run_count, *tensor.shape)
        return view_rows(tensor, self._rows[get_storage_id(tensor)], self._run_count, int(tensor.storage_offset()))

    def bind_stack(self, kernel: Kernel) -> list[Call]:
        if self._run_count == 1:
            return [bind_kernel(kernel, self._substitutes)]
        if kernel.op.name() in self._substitutes:
            return self.bind_each_run(kernel)
        if batched := self._batch_elementwise(kernel) or self._batch_along_axis(kernel):
            return [bind_kernel(batched, {})]
        if self._is_exact:
            return self.bind_each_run(kernel)
        if batched := self._batch_product(kernel) or self._batch_adam(kernel):
            return [bind_kernel(batched, {})]
        return [self._bind_vmap(kernel)]

    def bind_each_run(self, kernel: Kernel) -> list[Call]:
        batched = kernel.map_tensors(self.add_run_axis)
        kernels = (batched.map_tensors(itemgetter(run)) for run in range(self._run_count))
        return [bind_kernel(own_kernel, self._substitutes) for own_kernel in kernels]

    def _batch_elementwise(self, kernel: Kernel) -> Kernel | None:
        if kernel.op in (aten._foreach_add_.Scalar, aten._foreach_add_.Tensor):  # Adam's step counts
            tensors, addend = kernel.arguments
            if not (isinstance(addend, Tensor) and self.is_per_run(addend)):
                return Kernel(kernel.op, (list(map(self.add_run_axis, tensors)), addend), kernel.options, [])
        if kernel.name.removesuffix("_") not in _ELEMENTWISE and kernel.op is not aten.fill_.Scalar:
            return None
        output = (kernel.results or kernel.mutated_inputs)[0]
        # A scalar tensor yields to the other operand's dtype, which it would not do with an axis.
        if any(x.ndim == 0 and x.dtype not in (output.dtype, torch.bool) for x in kernel.inputs):
            return None

        def align_axes(tensor: Tensor) -> Tensor:
            return self.add_run_axis(tensor[(None,) * (output.ndim - tensor.ndim)])

        return kernel.map_tensors(align_axes)

    def _batch_along_axis(self, kernel: Kernel) -> Kernel | None:
        arguments = kernel.named_arguments
        has_shared_index = kernel.name in _WITH_ONE_INDEX and not self.is_per_run(arguments["index"])
        if not (kernel.name in _ALONG_AN_AXIS or has_shared_index):
            return None
        op = {aten.sum.default: aten.sum.dim_IntList, aten.mean.default: aten.mean.dim}.get(kernel.op, kernel.op)
        axis_counts = {tensor.ndim for tensor in kernel.inputs[: 1 if has_shared_index else None]}
        if len(axis_counts) > 1 or (axis_counts == {0} and kernel.name != "stack"):
            return None
        parameters = op._schema.arguments
        axes = arguments.get(
            "dim", next(parameter.default_value for parameter in parameters if parameter.name == "dim")
        )
        if axes is None and kernel.name == "argmax":
            return None
        batched = map_tensors(self.add_run_axis, arguments)
        if isinstance(axes, int):
            batched["dim"] = axes + (axes >= 0)
        else:
            batched["dim"] = [axis + (axis >= 0) for axis in axes or range(axis_counts.pop())]
        if has_shared_index:
            batched["index"] = arguments["index"]
        positional = [batched.pop(x.name, x.default_value) for x in parameters if not x.kwarg_only]
        return Kernel(op, tuple(positional), batched, list(map(self.add_run_axis, kernel.results)))

    def _batch_product(self, kernel: Kernel) -> Kernel | None:
        """Unlike `torch.vmap`, these write their result where it belongs."""
        if kernel.op not in (aten.mm.default, aten.addmm.default):
            return None
        batched = kernel.map_tensors(lambda tensor: self.add_run_axis(torch.atleast_2d(tensor)))
        batched.op = aten.bmm.default if kernel.op is aten.mm.default else aten.baddbmm.default
        return batched

    def _batch_adam(self, kernel: Kernel) -> Kernel | None:
        """Adam is elementwise. The runs of a stack agree in their step counts and step sizes."""
        if kernel.name != "_fused_adam_":
            return None
        *elementwise, step_counts = kernel.arguments
        options = kernel.options | {"lr": self.add_run_axis(kernel.options["lr"])[0]}
        return Kernel(kernel.op, (*map_tensors(self.add_run_axis, elementwise), step_counts), options, [])

    def _bind_vmap(self, kernel: Kernel) -> Call:
        def run_kernel(*inputs: Tensor) -> list[Tensor]:
            remaining = iter(inputs)
            arguments, options = map_tensors(lambda _: next(remaining), (kernel.arguments, kernel.options))
            return list_tensors(kernel.op(*arguments, **options)) or [inputs[0]]

        batched_function: Callable[..., Any] = torch.vmap(run_kernel)
        batched = kernel.map_tensors(self.add_run_axis)

        def call() -> None:
            for destination, result in zip(batched.results, batched_function(*batched.inputs), strict=False):
                destination.copy_(result)

        return call
