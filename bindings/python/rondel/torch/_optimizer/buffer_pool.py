"""Outputs in memory that has been used before.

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


class RecyclingAdapter(TensorAdapter):
    """A block returns only once no tensor uses it, so a result that the user keeps is safe."""

    def __init__(self) -> None:
        super().__init__(keeps_cuda=True)
        self.spare: dict[int, deque[memoryview]] = {}  # by size

    def expect(self, tensor: Tensor) -> None:
        """Keep up to one more spare block of this size."""
        if tensor.nbytes >= SMALLEST_BYTES:
            count = self.spare.get(tensor.nbytes, deque(maxlen=0)).maxlen or 0
            self.spare[tensor.nbytes] = deque(maxlen=count + 1)

    def empty(self, like: Tensor, shape: Shape | None) -> tuple[Tensor, int]:  # type: ignore[override]
        spare = self.spare.get(like.nbytes)
        if spare is None or shape is not None or not like.is_cpu:
            return super().empty(like, shape)
        block = spare.pop() if spare else new_block(like.nbytes)
        loan = block[:]
        weakref.finalize(loan, give_back, weakref.ref(spare), block).atexit = False
        tensor = self.wrap(loan, like, like.shape)
        return tensor, tensor.data_ptr()


def new_block(size: int) -> memoryview:
    return memoryview(torch.empty(size, dtype=torch.uint8, device="cpu").numpy())


def give_back(reference: weakref.ref[deque[memoryview]], block: memoryview) -> None:
    if (spare := reference()) is not None:
        spare.append(block)
