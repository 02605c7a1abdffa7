"""The order of a group's collectives, which with NCCL is that of a stream.

The engine runs its calls side by side, and a result may need copying after its call. So a call
first waits for earlier ones whose memory it needs, and waiting for it finishes all earlier ones.
"""

import functools
import itertools
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

import torch
from torch import Tensor

from rondel._core import RondelError
from rondel.torch._tensors import PLAIN
from rondel.torch.distributed._work import Step, Work

Span = tuple[int, int]


def span_of(tensor: Tensor) -> Span:
    """The addresses between which it lies. If it hides its memory, those of the object."""
    if type(tensor) not in PLAIN or tensor.layout is not torch.strided or tensor.is_nested:
        return id(tensor), id(tensor) + 1
    begin = tensor.data_ptr()
    if tensor.is_contiguous():
        return begin, begin + tensor.nbytes
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((extent - 1) * stride for extent, stride in steps)
    return begin, begin + (last + 1) * tensor.element_size()


def overlap(some: list[Span], others: list[Span]) -> bool:
    return any(begin < stop and start < end for begin, end in some for start, stop in others)


class Footprint:
    def __init__(self, inputs: Sequence[Tensor], outputs: list[Tensor]) -> None:
        self.inputs = inputs
        self.outputs = outputs

    @functools.cached_property
    def writes(self) -> list[Span]:
        return list(map(span_of, self.outputs))

    @functools.cached_property
    def touches(self) -> list[Span]:
        return [*self.writes, *map(span_of, self.inputs)]

    def clashes(self, other: "Footprint") -> bool:
        return overlap(self.writes, other.touches) or overlap(self.touches, other.writes)


class Stream:
    """Callbacks make calls on other threads, so `pending` is read only by copying it."""

    def __init__(self) -> None:
        self.pending: dict[Collective, Footprint] = {}  # oldest first
        self.numbers = itertools.count()

    def make_way(self, footprint: Footprint) -> None:
        """Also lets go of the oldest calls that have succeeded, in case nobody waits for them."""
        oldest = True
        for work, theirs in self.pending.copy().items():
            oldest = oldest and work.has_succeeded()
            if not oldest and footprint.clashes(theirs):
                finish_unasked(work, None)

    def before(self, last: "Collective") -> list["Collective"]:
        return [work for work in list(self.pending) if work.number < last.number]


def finish_unasked(work: Work, timeout: timedelta | None) -> None:
    """A failure that nobody may hear of otherwise is raised here."""
    try:
        work.finish(timeout)
    except Exception as error:
        if not (work.is_heeded and work.is_done()):
            raise RondelError(f"an earlier {work.what} has failed: {error}") from error


class Collective(Work):
    def __init__(
        self,
        what: str,
        steps: Sequence[Step],
        footprint: Footprint,
        peers: Sequence[int],
        timeout: timedelta,
        *,
        stream: Stream,
    ) -> None:
        super().__init__(what, steps, footprint.outputs, peers, timeout)
        self.stream = stream
        self.number = next(stream.numbers)
        stream.pending[self] = footprint

    def finish(self, timeout: timedelta | None) -> None:
        try:
            super().finish(timeout)
        except Exception:
            if self.is_done():
                self.stream.pending.pop(self, None)
            raise
        self.stream.pending.pop(self, None)

    def has_succeeded(self) -> bool:
        with suppress(Exception):  # it stays pending, so that a wait reports it
            if self.is_done():
                super().finish(None)
                self.stream.pending.pop(self, None)
                return True
        return False

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Calls match by their order, so once this is done all ranks have made the earlier ones."""
        super().wait(timeout)
        for work in self.stream.before(self):
            finish_unasked(work, timeout)
        return True
