"""Arrays in memory that the ranks of a host share."""

import math
import operator
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rondel import _core
from rondel._adapter import Shape


def shape_of(extents: SupportsIndex | Iterable[SupportsIndex]) -> Shape:
    is_one = not isinstance(extents, Iterable) or getattr(extents, "ndim", None) == 0
    listed: Any = [extents] if is_one else extents
    shape = tuple(map(operator.index, listed))
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {shape} has a negative extent")
    return shape


def allocate(shape: Shape, element_bytes: int) -> memoryview:
    size = math.prod(shape) * element_bytes
    if size > sys.maxsize:
        raise MemoryError(f"the shape {shape} needs {size} bytes")
    return _core.allocate(size)


def empty(shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike = float) -> NDArray[Any]:
    """Return an uninitialized array that collectives on one host use where it lies, with no copy.

    It involves no other rank. Where memory cannot be shared, the array is an ordinary one.
    """
    shape, dtype = shape_of(shape), np.dtype(dtype)
    if dtype.hasobject:
        raise ValueError(f"the dtype {dtype} holds Python objects, which ranks cannot share")
    if dtype.itemsize == 0:
        return np.empty(shape, dtype)
    array: NDArray[Any] = np.ndarray(shape, dtype, allocate(shape, dtype.itemsize))
    return array
