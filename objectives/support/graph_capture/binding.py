"""From a traced kernel to the cheapest call that leaves the same bits where the next kernels read them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from objectives.support.graph_capture.kernels import Kernel
from objectives.support.graph_capture.substitutes import Substitutes

Call = Callable[[], object]
aten = torch.ops.aten
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_BOUND_DIRECTLY = {*_ARITHMETIC, *(f"{name}_" for name in _ARITHMETIC)}
_BOUND_DIRECTLY |= {"addcmul", "addmm", "cat", "clamp_", "copy_", "mm", "relu_", "stack", "sum"}
"""The commonest kernels. Their functions in `torch` take the same arguments, and cost half as much to call."""
_ADD_TO_EACH = (aten._foreach_add_.Scalar, aten._foreach_add_.Tensor)
"""Adam counts its steps with these."""
_MAX_NUMPY_SIZE = 8192
"""Numbers in a result. Up to here the call costs more than the work, and NumPy's is the cheaper."""


def bind_kernel(kernel: Kernel, substitutes: Substitutes) -> Call:
    select_substitute = substitutes.get(kernel.op.name())
    out = {"out": kernel.results[0]} if kernel.results else {}
    substitute = select_substitute(*kernel.arguments, **kernel.options, **out) if select_substitute else None
    return substitute or _bind_numpy(kernel) or _bind_torch(kernel)


def _bind_numpy(kernel: Kernel) -> Call | None:
    """Only copies and single arithmetic operations, whose results IEEE 754 fixes to the last bit."""
    name, inputs = kernel.name.removesuffix("_"), kernel.inputs
    if kernel.op in _ADD_TO_EACH and kernel.options in ({}, {"alpha": 1}):
        tensors, addend = kernel.arguments
        calls = [_bind_numpy(Kernel(aten.add_.Tensor, (tensor, addend), {}, [])) for tensor in tensors]
        return partial(_run_calls, calls) if all(calls) else None
    if kernel.options or not inputs or any(x.dtype != torch.float32 or not x.is_cpu for x in inputs + kernel.results):
        return None
    out = (kernel.results or inputs)[0].numpy()
    if out.size > _MAX_NUMPY_SIZE:
        return None
    if name in _ARITHMETIC and len(kernel.arguments) == 2:
        left, right = (x.numpy() if isinstance(x, Tensor) else np.float32(x) for x in kernel.arguments)
        return partial(_ARITHMETIC[name], left, right, out)
    if name in ("clone", "copy"):
        return partial(np.copyto, out, inputs[-1].numpy())
    if name == "cat" and all(x.ndim == out.ndim for x in inputs):  # torch lets an empty tensor have any shape
        return partial(np.concatenate, [x.numpy() for x in inputs], *kernel.arguments[1:], out=out)
    return None


def _run_calls(calls: list[Any]) -> None:
    for call in calls:
        call()


def _bind_torch(kernel: Kernel) -> Call:
    op, name, arguments, options, results = kernel.op, kernel.name, kernel.arguments, kernel.options, kernel.results
    if name in _BOUND_DIRECTLY and name.endswith("_"):
        return partial(getattr(arguments[0], name), *arguments[1:], **options)
    if name in _BOUND_DIRECTLY and results and op is not aten.sum.default:
        return partial(getattr(torch, name), *arguments, **options, out=results[0])
    if not results:
        return partial(op._op, *arguments, **options)
    if op in (aten.clone.default, aten._to_copy.default):
        return partial(results[0].copy_, arguments[0])
    if variant := _find_out_variant(op):
        out_op, names = variant
        if len(names) == len(results):
            options = {key: value for key, value in options.items() if not _describes_output(op, key)}
            return partial(out_op._op, *arguments, **options, **dict(zip(names, results, strict=True)))

    def run_and_copy() -> None:
        outputs = op._op(*arguments, **options)
        torch._foreach_copy_(
            results, [outputs] if isinstance(outputs, Tensor) else [x for x in outputs if x is not None]
        )

    return run_and_copy


def _describes_output(op: Any, argument: str) -> bool:
    """Whether this is a factory's option that a given output tensor makes needless."""
    is_factory = any(parameter.name == "pin_memory" for parameter in op._schema.arguments)
    return is_factory and argument in ("dtype", "layout", "device", "pin_memory")


@cache
def _find_out_variant(op: Any) -> tuple[Any, list[str]] | None:
    """The overload that writes into given tensors, and the names under which it takes them."""
    expected = [
        (parameter.name, str(parameter.type))
        for parameter in op._schema.arguments
        if not _describes_output(op, parameter.name)
    ]
    for overload in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        out_names = [parameter.name for parameter in overload._schema.arguments if parameter.is_out]
        inputs = [
            (parameter.name, str(parameter.type)) for parameter in overload._schema.arguments if not parameter.is_out
        ]
        if out_names and inputs == expected and torch.Tag.generated not in overload.tags:
            return overload, out_names
    return None
