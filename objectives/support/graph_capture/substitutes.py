"""Faster kernels for processors on which torch's own are slow.

torch takes matrix products and tanh from MKL, which leaves AVX-512 unused on AMD's processors. oneDNN, which torch
also holds, multiplies twice as fast there, but each call to it costs as much as a small product. So small products go
to NumPy, and so does tanh. On any processor with AVX-512, ELU and asinh are faster in NumPy too. With AVX2 alone, ELU
is twice as fast through `exp2`.

Substitutes are swapped in beneath autograd, so any layer gains, a user's too, and so do its derivatives. They round
differently, so which one runs depends on the processor and the shapes alone: never on a timing, or on whether a
function is captured.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_info
from torch import Tensor

Substitute = Callable[[], Tensor]
Substitutes = Mapping[str, Callable[..., Substitute | None]]
"""By a kernel's name: from its arguments to the call that replaces it, or to None where torch's own is as good.

If the arguments include `out`, the call leaves its result there.
"""

_MIN_ONEDNN_WIDTH = 16
_MIN_EXP2_SIZE, _CHUNK_SIZE = 4096, 32768


def select_substitutes() -> Substitutes:
    on_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    has_libraries = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    if on_amd and has_libraries and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return FASTER_THAN_MKL
    return {"AVX2": FASTER_ON_AVX2, "AVX512": FASTER_ON_AVX512}.get(torch.backends.cpu.get_cpu_capability(), {})


@contextmanager
def use_substitutes(substitutes: Substitutes) -> Iterator[None]:
    """Inside, torch's dispatcher calls the substitutes on the CPU. Afterwards torch is as it was.

    NumPy is as silent as torch about numbers that are not finite.
    """
    with torch.library._scoped_library("aten", "IMPL") as library, np.errstate(all="ignore"):
        for name, select_substitute in substitutes.items():
            kernel = partial(_dispatch, select_substitute, torch.library.get_kernel(name, "CPU"))
            with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
                library.impl(name, kernel, "CPU", with_keyset=True, allow_override=True)
        yield


@contextmanager
def use_full_precision() -> Iterator[None]:
    """Inside, cuDNN's convolutions round as a CPU's do. By default they keep 10 bits of each input's mantissa."""
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = previous


def _dispatch(
    select_substitute: Callable[..., Substitute | None], original: Any, keys: Any, *arguments: Any, **options: Any
) -> Tensor:
    substitute = select_substitute(*arguments, **options)
    return substitute() if substitute else original.call_boxed(keys, *arguments, **options)


@cache
def _get_max_numpy_product() -> int:
    """In multiplications. NumPy keeps up with oneDNN for longer where its OpenBLAS uses AVX-512 too."""
    kernels = {library.get("architecture") for library in threadpool_info() if "numpy" in library["filepath"]}
    return 10_000_000 if kernels & {"SkylakeX", "Cooperlake", "SapphireRapids"} else 2_000_000


def _select_product(
    left: Tensor, right: Tensor, bias: Tensor | None = None, out: Tensor | None = None
) -> Substitute | None:
    if not (_is_plain_matrix(left) and _is_plain_matrix(right)) or left.shape[1] != len(right):
        return None
    (rows, inner), columns = left.shape, right.shape[1]
    if rows * inner * columns <= _get_max_numpy_product():
        # NumPy takes a product of one row by one column in its own slow loop.
        return _bind_numpy_product(left, right, bias, out) if inner > 1 else None
    if min(rows, inner, columns) < _MIN_ONEDNN_WIDTH:
        return None
    product = partial(torch.ops.mkldnn._linear_pointwise.default._op, left, right.t(), bias, "none", [], "")
    return product if out is None else lambda: out.copy_(product())


def _is_plain_matrix(x: Tensor) -> bool:
    return x.dtype == torch.float32 and x.ndim == 2 and (x.is_contiguous() or x.t().is_contiguous())


def _bind_numpy_product(left: Tensor, right: Tensor, bias: Tensor | None, out: Tensor | None) -> Substitute:
    result = left.new_empty(len(left), right.shape[1]) if out is None else out
    multiply = partial(np.matmul, *(x.numpy(force=True) for x in (left, right, result)))

    def product() -> Tensor:
        multiply()
        return result if bias is None else result.add_(bias)

    return product


def _select_product_with_bias(
    bias: Tensor, left: Tensor, right: Tensor, out: Tensor | None = None, **factors: Any
) -> Substitute | None:
    if factors or bias.shape != right.shape[1:] or bias.dtype != torch.float32 or not bias.is_contiguous():
        return None
    return _select_product(left, right, bias, out)


def _select_ufunc(ufunc: np.ufunc, x: Tensor, out: Tensor | None = None) -> Substitute | None:
    if x.dtype != torch.float32 or not x.is_contiguous():
        return None
    result = torch.empty_like(x) if out is None else out
    compute = partial(ufunc, x.numpy(force=True), result.numpy(force=True))

    def apply_ufunc() -> Tensor:
        compute()
        return result

    return apply_ufunc


def _is_plain_elu(x: Tensor, factors: tuple[float, ...]) -> bool:
    return x.dtype == torch.float32 and x.is_contiguous() and x.ndim > 0 and all(factor == 1 for factor in factors)


def _select_elu_by_exp2(x: Tensor, *factors: float) -> Substitute | None:
    """max(x, 2^(min(x, 0) log2 e) − 1), in chunks that stay in the cache."""
    if not _is_plain_elu(x, factors) or x.numel() < _MIN_EXP2_SIZE:
        return None
    chunks = [
        (chunk, _get_scratch()[: len(chunk)])
        for chunk in torch.from_numpy(x.numpy(force=True)).view(-1).split(_CHUNK_SIZE)
    ]
    log2_e, unit = torch.tensor(math.log2(math.e)), torch.tensor(1.0)

    def elu() -> Tensor:
        for chunk, scratch in chunks:
            torch.maximum(chunk, torch.clamp_max(chunk, 0, out=scratch).mul_(log2_e).exp2_().sub_(unit), out=chunk)
        return x

    return elu


@cache
def _get_scratch() -> Tensor:
    with torch.inference_mode(False):
        return torch.empty(_CHUNK_SIZE)


def _select_elu_in_place(x: Tensor, *factors: float) -> Substitute | None:
    if not _is_plain_elu(x, factors):
        return None
    array, zeros = x.numpy(force=True), _get_zeros(x.shape)

    def elu() -> Tensor:
        negative = np.minimum(array, zeros)
        np.maximum(array, np.expm1(negative, out=negative), out=array)
        return x

    return elu


@lru_cache(32)
def _get_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """NumPy compares with an array four times as fast as with a number."""
    return np.zeros(shape, np.float32)


FASTER_ON_AVX2: Substitutes = {"aten::elu_": _select_elu_by_exp2}
FASTER_ON_AVX512: Substitutes = {"aten::elu_": _select_elu_in_place, "aten::asinh": partial(_select_ufunc, np.arcsinh)}
FASTER_THAN_MKL: Substitutes = {
    "aten::mm": _select_product,
    "aten::addmm": _select_product_with_bias,
    "aten::tanh": partial(_select_ufunc, np.tanh),
    **FASTER_ON_AVX512,
}
