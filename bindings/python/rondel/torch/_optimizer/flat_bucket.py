"""A buffer on the GPU that carries many gradients in one call, which the engine need not pack.

Gradients are copied in and out, and never become views of it. So a user may keep a gradient, and
the buffer is the same one on all ranks in every step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rondel._adapter import Shape
from rondel.torch._streams import PLAIN, Marker, current_stream

ALIGNMENT_BYTES = 16  # Copies are fastest at such addresses.


class Slot(NamedTuple):
    """The form that a parameter's gradient has in a bucket, alike on all ranks."""

    index: int  # type: ignore[assignment]
    dtype: torch.dtype
    shape: Shape
    strides: Shape

    def padded_bytes(self) -> int:
        size: int = torch.Size(self.shape).numel() * self.dtype.itemsize
        return size + -size % ALIGNMENT_BYTES


def bytes_of(slots: Sequence[Slot]) -> int:
    return sum(slot.padded_bytes() for slot in slots)


class FlatBucket:
    def __init__(self, name: str, slots: Sequence[Slot], memory: Tensor) -> None:
        """`memory` has the bytes that the slots need."""
        self.name = name
        self.buffer = memory.zero_().view(slots[0].dtype)
        self.gpu = memory.get_device()
        self.mark_use()
        self.views: dict[int, Tensor] = {}  # by a parameter's index
        offset = self.buffer.storage_offset()
        for slot in slots:
            self.views[slot.index] = self.buffer.as_strided(slot.shape, slot.strides, offset)
            offset += slot.padded_bytes() // self.buffer.element_size()

    def fits(self, index: int, gradient: Tensor) -> bool:
        view = self.views[index]
        same_type = gradient.dtype == view.dtype and gradient.shape == view.shape
        return bool(same_type and type(gradient) in PLAIN and gradient.get_device() == self.gpu)

    def fill(self, gradients: dict[int, Tensor]) -> None:
        """Copy gradients in on the current stream. The others count as zeros."""
        self.last_use.wait()
        if len(gradients) < len(self.views):
            self.buffer.zero_()
        if gradients:
            dense = [x.to_dense() if x.is_sparse else x for x in gradients.values()]
            torch._foreach_copy_([self.views[index] for index in gradients], dense)

    def copy_out(self, targets: dict[int, Tensor]) -> None:
        if targets:
            torch._foreach_copy_(list(targets.values()), [self.views[index] for index in targets])
            self.mark_use()

    def mark_use(self) -> None:
        """Make the next fill(), on whichever stream, follow the current stream's work so far."""
        self.last_use = Marker(self.gpu)


class Arrivals:
    """The gradients of a bucket that a backward pass has produced, and the streams that did so."""

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self.indices: set[int] = set()
        self.streams: dict[int, torch.cuda.Stream] = {}

    def add(self, index: int, stream: int) -> None:
        """Note a gradient of the current stream, which is `stream`."""
        self.indices.add(index)
        if stream not in self.streams:
            self.streams[stream] = torch.cuda.current_stream(self.gpu)

    def wait(self) -> None:
        """Order the current stream after all of them."""
        own = current_stream(self.gpu)
        for number, stream in self.streams.items():
            if number != own:
                torch.cuda.current_stream(self.gpu).wait_stream(stream)
