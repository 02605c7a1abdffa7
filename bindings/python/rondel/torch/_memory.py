"""Tensors in memory that the ranks of a host share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondel._memory import allocate, shape_of


def empty(
    *size: int | Iterable[int],
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = "cpu",
    requires_grad: bool = False,
) -> Tensor:
    """Return an uninitialized tensor that collectives on one host use where it lies, with no copy.

    It involves no other rank. Its storage cannot grow. On a GPU, and where memory cannot be shared,
    the tensor is an ordinary one.
    """
    extents: Any = size[0] if len(size) == 1 else size
    shape = shape_of(extents)
    dtype = torch.get_default_dtype() if dtype is None else dtype
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")
    place = torch.empty(0).device if device is None else torch.device(device)
    if 0 in shape or place.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=place, requires_grad=requires_grad)
    # Unlike view(), resize_() gives a tensor that autograd does not treat as a view.
    tensor = torch.frombuffer(allocate(shape, dtype.itemsize), dtype=dtype).resize_(shape)
    return tensor.requires_grad_() if requires_grad else tensor


def keep_freed_memory() -> None:
    """Have glibc keep what a backward pass frees, and not fault it in again in the next one.

    Gradients that are copied to buckets leave the heap empty, and glibc then returns it to the
    system. But once a program has freed a block of up to 32 MiB, glibc keeps twice that size,
    unless the user has tuned it. This block is never touched, so it takes no memory.
    """
    np.empty(31 << 20, np.uint8)
