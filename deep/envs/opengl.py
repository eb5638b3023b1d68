"""Process-wide setup that must precede the first use of OpenGL."""

import ctypes
import os
from contextlib import suppress
from importlib import import_module

_EGL_CUDA_DEVICE_NV = 0x323A
_MAX_EGL_DEVICES = 64


def prepare_opengl() -> None:
    """Import triton first: torch's CUDA builds load it lazily, and its LLVM crashes if Mesa's is already loaded."""
    with suppress(ImportError):
        import_module("triton")


def select_egl_device(cuda_index: int) -> None:
    """Make MuJoCo render on the GPU `cuda:<cuda_index>`, unless MUJOCO_EGL_DEVICE_ID is set or EGL has no such GPU.

    EGL and CUDA enumerate devices in different orders, so the driver is asked for each EGL device's CUDA index.
    """
    prepare_opengl()
    with suppress(OSError):  # without libEGL, the first frame reports what to install
        cuda_indices = _query_cuda_indices()
        if cuda_index in cuda_indices:
            os.environ.setdefault("MUJOCO_EGL_DEVICE_ID", str(cuda_indices.index(cuda_index)))


def _query_cuda_indices() -> list[int | None]:
    """Return the CUDA index of each EGL device, or None for a device without one."""
    pointer = ctypes.c_void_p
    get_address = ctypes.CDLL("libEGL.so.1").eglGetProcAddress
    get_address.restype = pointer
    list_address, query_address = get_address(b"eglQueryDevicesEXT"), get_address(b"eglQueryDeviceAttribEXT")
    if not (list_address and query_address):
        return []
    list_devices = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_int, pointer, pointer)(list_address)
    query_device = ctypes.CFUNCTYPE(ctypes.c_uint, pointer, ctypes.c_int, pointer)(query_address)
    devices, count, index = (pointer * _MAX_EGL_DEVICES)(), ctypes.c_int(), ctypes.c_ssize_t()
    list_devices(_MAX_EGL_DEVICES, devices, ctypes.byref(count))
    return [
        index.value if query_device(device, _EGL_CUDA_DEVICE_NV, ctypes.byref(index)) else None
        for device in devices[: count.value]
    ]
