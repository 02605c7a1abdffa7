"""A pool of host buffers for the outputs of reductions.

The C library gives large blocks back to the system, and faulting their pages in again takes longer
than the reduction that fills them. Other devices have caching allocators of their own.
"""

import weakref
from collections import deque

import torch
from torch import Tensor

from rondel._adapter import Shape
from rondel.torch._tensors import TensorAdapter

SMALLEST_BYTES = 64 << 10


class PooledAdapter(TensorAdapter):
    """A block returns to the pool only once no tensor uses it, so the user may keep a result."""

    def __init__(self) -> None:
        super().__init__(keeps_cuda=True)
        self.free: dict[int, deque[memoryview]] = {}  # by size

    def expect(self, tensor: Tensor) -> None:
        """Let the pool keep one more free block of this tensor's size."""
        if tensor.nbytes >= SMALLEST_BYTES:
            count = self.free.get(tensor.nbytes, deque(maxlen=0)).maxlen or 0
            self.free[tensor.nbytes] = deque(maxlen=count + 1)

    def empty(self, like: Tensor, shape: Shape | None) -> tuple[Tensor, int]:  # type: ignore[override]
        free = self.free.get(like.nbytes)
        if free is None or shape is not None or not like.is_cpu:
            return super().empty(like, shape)
        block = free.pop() if free else new_block(like.nbytes)
        view = block[:]
        weakref.finalize(view, return_to_pool, weakref.ref(free), block).atexit = False
        tensor = self.wrap(view, like, like.shape)
        return tensor, tensor.data_ptr()


def new_block(size: int) -> memoryview:
    return memoryview(torch.empty(size, dtype=torch.uint8, device="cpu").numpy())


def return_to_pool(reference: weakref.ref[deque[memoryview]], block: memoryview) -> None:
    if (free := reference()) is not None:
        free.append(block)
