"""Track what has been done to an optimizer's gradients since they were reduced or added to.

PyTorch has no hook for a change to `.grad`, so each gradient is compared with a stamp from then.
"""

import itertools
from enum import IntEnum
from typing import TypeAlias

import torch
from torch import Tensor

from rondel._placement import rank, size

# A stamp is a tensor's serial number and its version.
Stamp: TypeAlias = tuple[int, int] | None

serials = itertools.count()


def stamp_of(gradient: Tensor | None) -> Stamp:
    """Use a serial: ids are reused, a reference holds memory, and a weak one breaks swapping."""
    if gradient is None:
        return None
    return gradient.__dict__.setdefault("_rondel_serial", next(serials)), gradient._version


def is_same_tensor(gradient: Tensor | None, stamp: Stamp) -> bool:
    now = stamp_of(gradient)
    return now is not None and stamp is not None and now[0] == stamp[0]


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
        self.reduced: dict[int, Stamp] = {}
        self.is_applied = False  # An update has followed the last reduction.
        # These are the stamps as the last pass left them, if no reduction followed.
        self.accumulated: dict[int, Stamp] = {}
        self.norms: dict[int, Tensor] = {}  # These detect writes to `.data`, which have no version.
        self.was_edited = False  # The gradients were changed between two passes.
        self.restored: dict[int, Stamp] = {}
        self.saver: list[int] | None = None  # the rank that saved those, and its job's size

    def stamps(self) -> dict[int, Stamp]:
        return {index: stamp_of(x.grad) for index, x in enumerate(self.parameters)}

    def forget_passes(self) -> None:
        self.accumulated, self.norms, self.was_edited = {}, {}, False
        self.restored, self.saver = {}, None

    # ---- Reduced gradients ----

    def note_reduced(self, is_applied: bool) -> None:
        self.reduced, self.is_applied = self.stamps(), is_applied
        self.forget_passes()

    def is_as_reduced(self, index: int) -> bool:
        return stamp_of(self.parameters[index].grad) == self.reduced.get(index)

    def is_reduced_tensor(self, index: int) -> bool:
        return is_same_tensor(self.parameters[index].grad, self.reduced.get(index))

    def seems_reduced(self, index: int, allows_edits: bool) -> bool:
        """Before the update, a change in place is likely to be clipping, which all ranks do."""
        if allows_edits and not self.is_applied:
            return self.is_reduced_tensor(index)
        return self.is_as_reduced(index)

    # ---- This rank's own gradients ----

    def note_accumulated(self) -> None:
        gradients = {i: x.grad for i, x in enumerate(self.parameters) if x.grad is not None}
        self.accumulated = {index: stamp_of(x) for index, x in gradients.items()}
        self.norms = dict(zip(gradients, norms_of(list(gradients.values())), strict=True))

    def is_edited(self, index: int) -> bool:
        """Whether the gradient has changed since the last pass, other than by being cleared."""
        stamp, gradient = self.accumulated.get(index), self.parameters[index].grad
        return stamp is not None and stamp != stamp_of(gradient) and not is_zero(gradient)

    def is_any_edited(self) -> bool:
        if any(map(self.is_edited, self.accumulated)):
            return True
        left = {i: x for i in self.accumulated if (x := self.parameters[i].grad) is not None}
        pairs = zip(left, norms_of(list(left.values())), strict=True)
        return any(now > 0 and now != self.norms[index] for index, now in pairs)

    def note_restored(self, saver: list[int] | None) -> None:
        """Record gradients from a checkpoint. Without a `saver`, they had been reduced."""
        if saver is None:
            self.note_reduced(is_applied=False)
        else:
            self.note_accumulated()
        self.restored, self.saver = self.stamps(), saver

    def has_restored(self) -> bool:
        """Whether gradients from a checkpoint are still in use."""
        return any(is_same_tensor(self.parameters[i].grad, x) for i, x in self.restored.items())

    def origin(self) -> Origin:
        if self.saver is None or not self.has_restored():
            return Origin.NOBODY
        return Origin.THIS_RANK if self.saver == [rank(), size()] else Origin.ANOTHER_RANK
