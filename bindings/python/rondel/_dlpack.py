"""A NumPy view of a DLPack tensor in host memory, bfloat16 included."""

import importlib
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from rondel import _core

HOST_DEVICES = (1, 3, 11)  # the CPU, and memory pinned by CUDA and by ROCm
TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}


@runtime_checkable
class SupportsDLPack(Protocol):
    def __dlpack__(self, /, *, stream: None = None) -> object: ...


@dataclass
class Lender:
    """The base of the view, which keeps the capsule and so the memory."""

    capsule: object
    __array_interface__: dict[str, object]


def capsule_of(tensor: SupportsDLPack) -> object:
    try:
        return tensor.__dlpack__(max_version=(1, 0))  # type: ignore[call-arg]
    except TypeError:
        return tensor.__dlpack__()


def dtype_of(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    name = TYPE_NAMES.get(code, "").format(bits)
    if lanes != 1 or name not in _core.DTYPES:
        raise ValueError(
            f"the DLPack type (code {code}, {bits} bits, {lanes} lanes) is not supported; "
            f"these are: {', '.join(_core.DTYPES)}"
        )
    if name == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")  # teaches NumPy the name
        except ImportError:
            raise ValueError("NumPy holds bfloat16 only after pip install ml_dtypes") from None
    return np.dtype(name)


def view_of(tensor: SupportsDLPack) -> NDArray[Any]:
    capsule = capsule_of(tensor)
    address, shape, strides, type_fields, device, writable = _core.read_dlpack(capsule)
    if device not in HOST_DEVICES:
        raise ValueError(
            f"the tensor is on a device (of DLPack type {device}), and this module takes host "
            "memory: copy it there, or use Rondel's module for its framework"
        )
    dtype = dtype_of(*type_fields)
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (address, not writable),
        "typestr": f"|V{dtype.itemsize}",
        "shape": shape,
        "strides": tuple(stride * dtype.itemsize for stride in strides) or None,
    }
    return np.asarray(Lender(capsule, interface)).view(dtype)
