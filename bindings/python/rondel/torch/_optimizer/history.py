"""Track what has been done to an optimizer's gradients since they were reduced or added to.

PyTorch has no hook for a change to `.grad`, so each gradient is compared with a stamp from then.
"""

from enum import IntEnum
from typing import TypeAlias

import torch
from torch import Tensor

from rondel._core import stamp_of, stamps_of
from rondel._placement import rank, size

# A stamp has a tensor's serial number above the 32 bits of its version.
Stamp: TypeAlias = int | None


def is_same_tensor(gradient: Tensor | None, stamp: Stamp) -> bool:
    now = stamp_of(gradient)
    return now is not None and stamp is not None and now >> 32 == stamp >> 32


def is_zero(gradient: Tensor | None) -> bool:
    return gradient is None or not (gradient._values() if gradient.is_sparse else gradient).any()


def norms_of(gradients: list[Tensor]) -> list[Tensor]:
    """The norms stay on their devices, so the host does not wait for them."""
    with torch.no_grad():
        dense = [x._values() if x.is_sparse else x for x in gradients]
        return list(torch._foreach_norm(dense)) if dense else []


class Origin(IntEnum):
    """Whose unreduced gradients a checkpoint has put in `.grad`."""

    NOBODY = 0
    THIS_RANK = 1
    ANOTHER_RANK = 2


class History:
    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        # These are the stamps by index, as the last reduction or update left them.
        self.reduced: list[Stamp] = []
        self.is_applied = False  # An update has followed the last reduction.
        # These are the stamps as the last pass left them, if no reduction followed.
        self.accumulated: list[Stamp] = []
        self.norms: dict[int, Tensor] = {}  # These detect writes to `.data`, which have no version.
        self.was_edited = False  # The gradients were changed between two passes.
        self.restored: list[Stamp] = []
        self.saver: list[int] | None = None  # the rank that saved those, and its job's size

    def forget_passes(self) -> None:
        self.accumulated, self.norms, self.was_edited = [], {}, False
        self.restored, self.saver = [], None

    # ---- Reduced gradients ----

    def note_reduced(self, is_applied: bool) -> None:
        self.reduced, self.is_applied = stamps_of(self.parameters), is_applied
        self.forget_passes()

    def note_clipped(self, indices: list[int]) -> None:
        stamps = stamps_of(self.parameters)
        self.reduced += [None] * (len(stamps) - len(self.reduced))
        for index in indices:
            self.reduced[index] = stamps[index]

    def reduced_stamp(self, index: int) -> Stamp:
        return self.reduced[index] if index < len(self.reduced) else None

    def is_as_reduced(self, index: int) -> bool:
        return stamp_of(self.parameters[index].grad) == self.reduced_stamp(index)

    def is_reduced_tensor(self, index: int) -> bool:
        return is_same_tensor(self.parameters[index].grad, self.reduced_stamp(index))

    def has_reduced_tensor(self) -> bool:
        return any(map(self.is_reduced_tensor, range(len(self.reduced))))

    def leftovers(self) -> list[int]:
        """List the gradients that are still as they were reduced, and not zero."""
        pairs = enumerate(zip(self.reduced, stamps_of(self.parameters), strict=False))
        return [i for i, (x, y) in pairs if x == y and not is_zero(self.parameters[i].grad)]

    def seems_reduced(self, index: int, allows_edits: bool) -> bool:
        """Before the update, a change in place is likely to be clipping, which all ranks do."""
        if allows_edits and not self.is_applied:
            return self.is_reduced_tensor(index)
        return self.is_as_reduced(index)

    # ---- This rank's own gradients ----

    def note_new_pass(self) -> None:
        self.accumulated, self.norms = [], {}

    def note_accumulated(self) -> None:
        gradients = {i: x.grad for i, x in enumerate(self.parameters) if x.grad is not None}
        self.accumulated = stamps_of(self.parameters)
        self.norms = dict(zip(gradients, norms_of(list(gradients.values())), strict=True))

    def has_new_stamps(self) -> bool:
        """Whether a gradient has changed since the last pass, other than by being cleared."""
        if not self.accumulated or (stamps := stamps_of(self.parameters)) == self.accumulated:
            return False
        triples = zip(self.parameters, self.accumulated, stamps, strict=False)
        return not all(is_zero(x.grad) for x, old, new in triples if old not in (None, new))

    def is_any_edited(self) -> bool:
        if self.has_new_stamps():
            return True
        left = {i: x for i in self.norms if (x := self.parameters[i].grad) is not None}
        pairs = zip(left, norms_of(list(left.values())), strict=True)
        return any(now > 0 and now != self.norms[index] for index, now in pairs)

    def note_restored(self, saver: list[int] | None) -> None:
        """Record gradients from a checkpoint. Without a `saver`, they had been reduced."""
        if saver is None:
            self.note_reduced(is_applied=False)
        else:
            self.note_accumulated()
        self.restored, self.saver = stamps_of(self.parameters), saver

    def has_restored(self) -> bool:
        """Whether gradients from a checkpoint are still in use."""
        pairs = zip(self.parameters, self.restored, strict=False)
        return any(is_same_tensor(parameter.grad, stamp) for parameter, stamp in pairs)

    def origin(self) -> Origin:
        if self.saver is None or not self.has_restored():
            return Origin.NOBODY
        return Origin.THIS_RANK if self.saver == [rank(), size()] else Origin.ANOTHER_RANK
