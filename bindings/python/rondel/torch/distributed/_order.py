"""Order a group's collectives as a CUDA stream orders those of NCCL.

The engine runs its calls side by side, and a result may need copying after its call. So a call
first waits for earlier ones whose memory it needs, and waiting for it finishes all earlier ones.
"""

import functools
import itertools
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

from rondel._core import RondelError
from rondel.torch._streams import PLAIN
from rondel.torch.distributed._members import Members
from rondel.torch.distributed._work import Request, Work

Span = tuple[int, int]


def span_of(tensor: Tensor) -> Span:
    """Return a tensor's range of addresses. If it hides its memory, use the object's address."""
    if type(tensor) not in PLAIN or tensor.layout is not torch.strided or tensor.is_nested:
        return id(tensor), id(tensor) + 1
    begin = tensor.data_ptr()
    if tensor.is_contiguous():
        return begin, begin + tensor.nbytes
    dims = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((extent - 1) * stride for extent, stride in dims)
    return begin, begin + (last + 1) * tensor.element_size()


def overlap(some: list[Span], others: list[Span]) -> bool:
    return any(begin < stop and start < end for begin, end in some for start, stop in others)


class MemoryUse:
    def __init__(self, inputs: Sequence[Tensor], outputs: list[Tensor]) -> None:
        self.inputs = inputs
        self.outputs = outputs

    @functools.cached_property
    def writes(self) -> list[Span]:
        return list(map(span_of, self.outputs))

    @functools.cached_property
    def touches(self) -> list[Span]:
        return [*self.writes, *map(span_of, self.inputs)]

    @functools.cached_property
    def bounds(self) -> Span:
        begins, ends = zip(*self.touches or [(0, 0)], strict=True)
        return min(begins), max(ends)

    def conflicts(self, other: "MemoryUse") -> bool:
        return overlap(self.writes, other.touches) or overlap(self.touches, other.writes)


class CallQueue:
    """A group's pending calls. Callbacks add calls on other threads, so readers copy `pending`."""

    def __init__(self) -> None:
        self.pending: dict[Collective, MemoryUse] = {}  # oldest first
        self.numbers = itertools.count()

    def wait_for_conflicts(self, memory: MemoryUse) -> None:
        """Finish earlier calls on the same memory, and drop the oldest that have succeeded."""
        for work in list(self.pending):
            if not work.has_succeeded():
                break
        if not self.pending:
            return
        # A program may have a call pending for each parameter, so most must be ruled out quickly.
        begin, end = memory.bounds
        for work, theirs in self.pending.copy().items():
            start, stop = theirs.bounds
            if begin < stop and start < end and memory.conflicts(theirs):
                finish_earlier(work, None)

    def finish_before(self, number: float, timeout: timedelta | None) -> None:
        for work in list(self.pending):
            if work.number >= number:
                break
            finish_earlier(work, timeout)


def finish_earlier(work: Work, timeout: timedelta | None) -> None:
    """Finish an earlier call, and raise its error unless the program will see that itself."""
    try:
        work.finish(timeout)
    except Exception as error:
        if not (work.is_observed and work.can_finish()):
            raise RondelError(f"an earlier {work.what} has failed: {error}") from error


class Collective(Work):
    order: CallQueue

    def __init__(
        self,
        what: str,
        requests: Sequence[Request],
        memory: MemoryUse,
        members: Members,
        options: Any,
        queue: CallQueue,
    ) -> None:
        super().__init__(what, requests, memory.outputs, members, options)
        self.order = queue
        self.number = next(queue.numbers)
        queue.pending[self] = memory

    def finish(self, timeout: timedelta | None) -> None:
        try:
            super().finish(timeout)
        except Exception:
            if self.can_finish():
                self.order.pending.pop(self, None)
            raise
        self.order.pending.pop(self, None)

    def has_succeeded(self) -> bool:
        with suppress(Exception):  # A failed call stays pending, so that a wait reports it.
            if self.can_finish():
                super().finish(None)
                self.order.pending.pop(self, None)
                return True
        return False

    def settle(self, timeout: timedelta | None) -> None:
        """Finish the earlier calls too. Calls match by order, so all ranks have made them."""
        super().settle(timeout)
        if self.order.pending:
            self.order.finish_before(self.number, timeout)
