"""The calls that carry an optimizer's dense gradients.

Most go in a flat buffer, which one of the engine's plans reduces in place. There are two ways to
use it. A bucket that *overlaps* with the backward pass takes copies of the gradients, since
autograd may still read them or add to them, and is sent as soon as it is full. On one host the
reduction would only take the cores from the pass. There a bucket *adopts* each gradient as it
arrives: the bucket's memory becomes `.grad`, and is reduced after the pass.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rondel import _core
from rondel._adapter import Shape
from rondel.torch._memory import empty
from rondel.torch._optimizer.parameters import gradient_dtype
from rondel.torch._optimizer.settings import Extras, Settings
from rondel.torch._streams import Marker

ALIGNMENT_BYTES = 128  # No block of 8-bit compression then has parts of two gradients.
TINY_BYTES = 4 << 10  # A smaller gradient is adopted only at the end of the pass.
UNCACHED_BYTES = 16 << 20  # Buffers of this size in all leave the cache before they are reduced.
# A kept gradient keeps its whole buffer, so one that is kept this often gets its own memory.
MOST_HOLDS = 2
# Once kept gradients have cost a bucket this many buffers, all of its gradients get their own.
MOST_MOVES = 4
# Once a bucket's gradients have changed this often after it was sent, it waits for the pass to end.
MOST_RESENDS = 3


class Member(NamedTuple):
    """The form that a parameter's gradient has in a flat buffer, alike on all ranks."""

    index: int  # type: ignore[assignment]
    dtype: torch.dtype
    shape: Shape
    strides: Shape

    def nbytes(self) -> int:
        size: int = torch.Size(self.shape).numel() * self.dtype.itemsize
        return size

    def padded_bytes(self) -> int:
        return self.nbytes() + -self.nbytes() % ALIGNMENT_BYTES


def bytes_of(members: Sequence[Member]) -> int:
    return sum(member.padded_bytes() for member in members)


def strides_of(tensor: Tensor, keeps_layout: bool = True) -> Shape:
    memory_format = torch.preserve_format if keeps_layout else torch.contiguous_format
    return tuple(torch.empty_like(tensor, device="meta", memory_format=memory_format).stride())


def set_gradient(parameter: Tensor, result: Tensor) -> None:
    if _core.is_view_of_more(old := parameter.grad):
        old.copy_(result)
    else:
        parameter.grad = result


class Shared(NamedTuple):
    """What all buckets of an optimizer use."""

    settings: Settings
    parameters: list[Tensor]
    slots: dict[int, _core.Slot]  # by a parameter's index
    flat_bytes: int  # of all their buffers


class Bucket:
    """One call. Where a method takes `wanted`, that says by index which gradients take part."""

    def __init__(self, shared: Shared, name: str, indices: list[int], device: torch.device) -> None:
        self.settings, self.parameters, self.all_slots, _ = shared
        self.name = f"{self.settings.name}/{name}"
        self.indices = np.array(indices)
        self.gpu = device.index if device.type == "cuda" else None
        self.overlaps = self.settings.overlaps_on(device)
        self.missing: set[int] = set()  # It is sent early once a pass has emptied this.
        self.slots: list[_core.Slot] = []
        self.call: Callable[[], Any] | None = None  # This waits for the call, if there is one.
        self.extras = Extras()
        self.result: Tensor | None = None  # from the wait until the end of the call
        self.resends = 0

    def expect_gradients(self) -> None:
        if self.resends < MOST_RESENDS:
            self.missing.update(self.indices.tolist())

    def fill(self, wanted: np.ndarray | None) -> None:
        """Take the gradients. With None it takes all, and notes them so as to see changes."""
        raise NotImplementedError

    def start(self) -> None:
        raise NotImplementedError

    def wait(self) -> None:
        raise NotImplementedError

    def store(self, wanted: np.ndarray) -> None:
        """Put the results in `.grad`, and end the call."""
        raise NotImplementedError

    def discard(self) -> None:
        """End any call without its results. It must be over before its memory is used again."""
        if self.call:
            with suppress(_core.RondelError, ValueError):
                self.wait()
            self.clear_residual()  # It has the errors of a result that nobody gets.
            self._end_call()

    def clear_residual(self) -> None:
        if self.extras.residual is not None:
            self.extras.residual.zero_()

    def _end_call(self) -> None:
        self.call = self.result = None
        _core.clear_slots(self.slots)

    def _set_slots(self, slots: list[_core.Slot]) -> None:
        self.slots = slots
        self.all_slots.update(zip(self.indices.tolist(), slots, strict=True))


class SingleGradient(Bucket):
    """A gradient that no flat buffer can take. It is reduced out of place."""

    def __init__(self, shared: Shared, name: str, index: int) -> None:
        self.parameter = shared.parameters[index]
        super().__init__(shared, name, [index], self.parameter.device)
        self._set_slots([_core.Slot(index, self.missing, self.gpu)])

    def fill(self, wanted: np.ndarray | None) -> None:
        if wanted is None:
            self.slots[0].note_sent(self.parameter.grad)

    def start(self) -> None:
        gradient = self.parameter.grad
        if gradient is None:
            gradient = torch.zeros_like(self.parameter, dtype=gradient_dtype(self.parameter))
        dense = gradient.to_dense() if gradient.is_sparse else gradient
        self.extras = self.settings.extras_for(dense, self.extras)
        self.call = self.settings.start(self.name, dense, self.extras)

    def wait(self) -> None:
        assert self.call
        self.result = self.call()

    def store(self, wanted: np.ndarray) -> None:
        set_gradient(self.parameter, self.result)
        self._end_call()


class FlatBucket(Bucket):
    """On a GPU the buffer may be a window, which all ranks must keep, so results are copied out."""

    def __init__(
        self, shared: Shared, name: str, members: Sequence[Member], memory: Tensor
    ) -> None:
        """`memory` has the bytes that the members need."""
        super().__init__(shared, name, [member.index for member in members], memory.device)
        self.members = members
        # Where PyTorch has several threads, it is left to share a large copy among them.
        self.bypasses_cache = shared.flat_bytes >= UNCACHED_BYTES and torch.get_num_threads() == 1
        self.holds: Counter[int] = Counter()  # how often the user has kept each gradient
        self.moves = 0
        self.last_use: Marker | None = None
        self.idle_residuals: list[tuple[Tensor, Tensor]] = []  # each with a copy of its values
        self._place(memory)
        self._mark_use()

    def _place(self, memory: Tensor) -> None:
        self.buffer = memory.zero_().view(self.members[0].dtype)
        self.extras = self.settings.extras_for(self.buffer, self.extras)
        self.plan = self.settings.plan_in_place(self.name, self.buffer, self.extras)
        self.views: dict[int, Tensor] = {}  # by a parameter's index
        offset = self.buffer.storage_offset()
        for member in self.members:
            self.views[member.index] = self.buffer.as_strided(member.shape, member.strides, offset)
            offset += member.padded_bytes() // self.buffer.element_size()
        self._set_slots([self._slot_of(*pair) for pair in self.views.items()])

    def _slot_of(self, index: int, view: Tensor) -> _core.Slot:
        parameter, array = self.parameters[index], None
        lends = view.is_cpu and self.holds[index] < MOST_HOLDS and self.moves < MOST_MOVES
        if lends and view.stride() == strides_of(parameter):
            array = (view.view(torch.int16) if view.dtype == torch.bfloat16 else view).numpy()
        flags = not self.overlaps, view.nbytes < TINY_BYTES, self.bypasses_cache
        return _core.Slot(index, self.missing, self.gpu, view, parameter, array, *flags)

    def fill(self, wanted: np.ndarray | None) -> None:
        if held := _core.find_held(self.slots, self.parameters, wanted)[0]:
            self.holds.update(held)
            self.moves += 1
            self._place(empty(self.buffer.nbytes, dtype=torch.uint8))
        if self.last_use:
            self.last_use.wait()
        views, gradients, blanks = _core.list_inputs(self.slots, self.parameters, wanted)
        if zeroed := blanks if self.extras.norm is None else [*blanks, self.extras.norm]:
            torch._foreach_zero_(zeroed)
        if views:
            torch._foreach_copy_(views, gradients)
        self.idle_residuals = [(x, x.clone()) for x in self._idle_residuals(wanted)]

    def _idle_residuals(self, wanted: np.ndarray | None) -> Iterator[Tensor]:
        """The call would deliver these parts of the residual to gradients that do not take part."""
        if self.extras.residual is not None and wanted is not None:
            for index in self.indices[~wanted[self.indices]].tolist():
                view = self.views[index]
                start = view.storage_offset() - self.buffer.storage_offset()
                yield self.extras.residual.narrow(0, start, view.numel())

    def start(self) -> None:
        self.call = self.plan.start().wait

    def wait(self) -> None:
        assert self.call
        self.call()
        self.result = self.buffer
        while self.idle_residuals:
            residual, values = self.idle_residuals.pop()
            residual.copy_(values)

    def store(self, wanted: np.ndarray) -> None:
        targets, views, _ = _core.list_outputs(self.slots, self.parameters, wanted)
        if targets:
            torch._foreach_copy_(targets, views)
        self._end_call()

    def _end_call(self) -> None:
        super()._end_call()
        self._mark_use()

    def _mark_use(self) -> None:
        """Make the next fill(), on whichever stream, follow the current stream's work so far."""
        if self.gpu is not None:
            self.last_use = Marker(self.gpu)
