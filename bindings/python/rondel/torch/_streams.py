"""Keep results right on every CUDA stream that reads them.

PyTorch's allocator hands a freed block straight back to the stream that allocated it. So whatever
another stream uses is marked with record_stream(), which puts that off until the use has run.
"""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor

PLAIN = (Tensor, torch.nn.Parameter)


def current_stream(gpu: int) -> int:
    """This takes a tenth of the time of torch.cuda.current_stream()."""
    stream: int = torch._C._cuda_getCurrentRawStream(gpu)
    return stream


def is_capturing(gpu: int) -> bool:
    with torch.cuda.device(gpu):
        return bool(torch.cuda.is_current_stream_capturing())


def has_own_memory(tensor: Tensor) -> bool:
    """A subclass that handles its own dispatch may only wrap other tensors."""
    return bool(type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__)


def use_on_current_stream(tensors: Iterable[object]) -> None:
    stream_of = functools.cache(torch.cuda.current_stream)
    for tensor in tensors:
        if isinstance(tensor, Tensor) and tensor.is_cuda and has_own_memory(tensor):
            for part in (tensor._indices(), tensor._values()) if tensor.is_sparse else (tensor,):
                part.record_stream(stream_of(tensor.get_device()))


class Marker:
    """A point in a GPU's current stream.

    CUDA forbids querying an event during a capture, and waiting for one across a capture's bounds.
    Neither is needed, since PyTorch drains the GPU before a capture, and captured work has not run.
    """

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu
        self.stream = current_stream(gpu)
        self.is_captured = is_capturing(gpu)
        self.event = torch.cuda.current_stream(gpu).record_event()

    def wait(self) -> None:
        """Order the current stream after the point."""
        if current_stream(self.gpu) != self.stream and is_capturing(self.gpu) == self.is_captured:
            torch.cuda.current_stream(self.gpu).wait_event(self.event)

    def is_reached(self) -> bool:
        if self.is_captured or is_capturing(self.gpu):
            return True
        return bool(self.event.query())


class CallStreams:
    """The Streams of one call, as rondel._adapter describes them."""

    __slots__ = ("copied", "gpu", "is_ordered", "stream")

    def __init__(self, like: Tensor, stream: int, is_ordered: bool) -> None:
        self.is_ordered = is_ordered
        self.gpu = like.get_device()
        self.stream = stream
        self.copied: Marker | None = None

    def begin_wait(self) -> int:
        waiter = current_stream(self.gpu)
        if waiter != self.stream:
            self._follow_capture()
        return waiter

    def _follow_capture(self) -> None:
        """A captured call runs on its own stream, and the engine orders no other after it."""
        if self.stream and is_capturing(self.gpu):
            with torch.cuda.stream(torch.cuda.ExternalStream(self.stream, self.gpu)):
                marker = Marker(self.gpu)
            marker.wait()

    def release(self, tensors: list[Tensor], has_copied: bool) -> None:
        if has_copied:
            self.copied = Marker(self.gpu)
        # A tensor may have been allocated on a third stream. As with NCCL, torch.distributed leaves
        # that to its callers, since FSDP orders its streams so as to reuse memory at once.
        if not self.is_ordered or current_stream(self.gpu) != self.stream:
            use_on_current_stream(tensors)

    def share(self, result: object) -> None:
        if self.copied:
            self.copied.wait()
        if self.copied or current_stream(self.gpu) != self.stream:
            use_on_current_stream(result if isinstance(result, list | tuple) else [result])

    def is_done(self) -> bool:
        return self.copied is None or self.copied.is_reached()
