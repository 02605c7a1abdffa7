"""The adapter for NumPy arrays, and for whatever NumPy or DLPack can view or convert."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from rondel import _core, _plans
from rondel._adapter import Description, Shape
from rondel._collectives import Collectives
from rondel._process_set import ProcessSet, global_process_set

HOST_DEVICES = (1, 3, 11)  # the CPU, and memory pinned by CUDA and by ROCm
TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}


@runtime_checkable
class SupportsDLPack(Protocol):
    def __dlpack__(self, /, *, stream: None = None) -> object: ...


@dataclass
class CapsuleOwner:
    """The base of a NumPy view, which keeps the DLPack capsule and so the memory alive."""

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
            importlib.import_module("ml_dtypes")  # This registers the dtype with NumPy.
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
    return np.asarray(CapsuleOwner(capsule, interface)).view(dtype)


Array: TypeAlias = NDArray[Any]

# This fills as dtypes are first seen, since bfloat16 exists only once ml_dtypes is imported.
codes: dict[np.dtype[Any], int] = {}


def as_array(tensor: object, writes: bool) -> Array:
    """Return a view of the tensor's memory. One that has none and is only read is converted."""
    if isinstance(tensor, np.ndarray | np.generic):
        if isinstance(tensor, np.ma.MaskedArray):
            raise TypeError("a masked array would lose its mask: pass its filled() form")
        if isinstance(tensor, np.ndarray) or not writes:
            return np.asarray(tensor)
    elif isinstance(tensor, SupportsDLPack):
        return view_of(tensor)
    try:
        buffer = memoryview(tensor)  # type: ignore[arg-type]
    except TypeError:
        if not writes:
            return np.asarray(tensor)
        raise TypeError(
            f"a {type(tensor).__name__} cannot take a result: pass a NumPy array, or another "
            "object that has the buffer or DLPack protocol"
        ) from None
    return np.asarray(buffer)


def code_of(dtype: np.dtype[Any]) -> int:
    if dtype.name in _core.DTYPES:
        return codes.setdefault(dtype, _core.DTYPES[dtype.name])
    if dtype.hasobject or dtype.itemsize == 0:
        raise ValueError(
            f"the dtype {dtype} is not supported; these are: {', '.join(_core.DTYPES)}. Others of "
            "fixed size can be moved, and broadcast_object() and allgather_object() take objects"
        )
    return -dtype.itemsize


class ArrayAdapter:
    @staticmethod
    def describe(tensor: object, writes: bool) -> Description[Array]:
        array = tensor if type(tensor) is np.ndarray else as_array(tensor, writes)
        flags = array.flags
        if writes and not flags.writeable:
            raise ValueError("the array is read-only, and cannot take a result")
        code = codes.get(array.dtype)
        if code is None:
            if not array.dtype.isnative:
                array = array.astype(array.dtype.newbyteorder("="))
            code = code_of(array.dtype)
        if not flags.c_contiguous:
            array = np.ascontiguousarray(array)
        return array, None, code, None, None

    @staticmethod
    def empty(like: Array, shape: Shape | None) -> tuple[Array, None]:
        return np.empty(like.shape if shape is None else shape, like.dtype), None

    @staticmethod
    def wrap(block: memoryview, like: Array, shape: Shape) -> Array:
        array: Array = np.ndarray(shape, like.dtype, block)
        return array

    @staticmethod
    def assign(out: object, result: Array) -> None:
        as_array(out, writes=True)[...] = result

    @staticmethod
    def restore(result: Array, tensor: object) -> Array:
        return result

    @staticmethod
    def counts(splits: Shape) -> Array:
        return np.array(splits, np.int64)

    @staticmethod
    def fingerprint(tensors: Sequence[object]) -> object:
        """An array cannot change its memory while a plan refers to it."""
        return list(map(attrgetter("shape", "strides", "dtype", "flags.writeable"), tensors))

    @staticmethod
    def note_writes(tensors: Sequence[object]) -> None:
        pass


collectives = Collectives[object, Array](ArrayAdapter())


class Plan(_plans.Plan[object]):
    """Calls on arrays that are described once, and then made together by run() or start()."""

    def __init__(
        self, name: str | None = None, process_set: ProcessSet = global_process_set
    ) -> None:
        super().__init__(ArrayAdapter(), name, process_set)
