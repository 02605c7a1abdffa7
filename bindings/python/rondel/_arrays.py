"""The adapter for NumPy arrays, and for whatever NumPy can view or convert."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rondel import _core, _dlpack
from rondel._adapter import Description, Shape
from rondel._movers import Movers
from rondel._reducers import Reducers

Array: TypeAlias = NDArray[Any]

# Filled as dtypes turn up, since bfloat16 exists only once ml_dtypes is imported.
codes: dict[np.dtype[Any], int] = {}


def as_array(tensor: object, writes: bool) -> Array:
    """A view of the tensor's own memory or, if it has none and is only read, a conversion."""
    if isinstance(tensor, np.ndarray | np.generic):
        if isinstance(tensor, np.ma.MaskedArray):
            raise TypeError("a masked array would lose its mask: pass its filled() form")
        if isinstance(tensor, np.ndarray) or not writes:
            return np.asarray(tensor)
    elif isinstance(tensor, _dlpack.SupportsDLPack):
        return _dlpack.view_of(tensor)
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
        return np.ndarray(shape, like.dtype, block)

    @staticmethod
    def assign(out: object, result: Array) -> None:
        as_array(out, writes=True)[...] = result

    @staticmethod
    def restore(result: Array, tensor: object) -> Array:
        return result

    @staticmethod
    def counts(splits: Shape) -> Array:
        return np.array(splits, np.int64)


reducers = Reducers[object, Array](ArrayAdapter())
movers = Movers[object, Array](ArrayAdapter())
