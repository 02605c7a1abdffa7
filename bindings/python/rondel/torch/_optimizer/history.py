"""What has been done to an optimizer's gradients since they were last reduced or added to.

PyTorch has no hook for a change to `.grad`, so each gradient is compared with a stamp from then.
"""

import itertools
from enum import IntEnum
from typing import TypeAlias

import torch
from torch import Tensor

from rondel._placement import rank, size

# A tensor's serial number and its version.
Stamp: TypeAlias = tuple[int, int] | None

serials = itertools.count()


def stamp_of(gradient: Tensor | None) -> Stamp:
    """An id() is reused, a reference holds memory, and a weak one makes swap_tensors() fail."""
    if gradient is None:
        return None
    return gradient.__dict__.setdefault("_rondel_serial", next(serials)), gradient._version


def is_same_tensor(gradient: Tensor | None, stamp: Stamp) -> bool:
    now = stamp_of(gradient)
    return now is not None and stamp is not None and now[0] == stamp[0]


def is_zero(gradient: Tensor | None) -> bool:
    return gradient is None or not (gradient._values() if gradient.is_sparse else gradient).any()


def norms_of(gradients: list[Tensor]) -> list[Tensor]:
    """They stay on their devices, so the host does not wait."""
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
        self.reduced: dict[int, Stamp] = {}  # by place, as a round or an update has left them
        self.is_applied = False  # an update has followed the last round
        self.accumulated: dict[int, Stamp] = {}  # as a pass has left them, if no round followed
        self.norms: dict[int, Tensor] = {}  # of those, since a write through `.data` has no version
        self.was_edited = False  # between two such passes
        self.restored: dict[int, Stamp] = {}
        self.saver: list[int] | None = None  # the rank that saved those, and its job's size

    def stamps(self) -> dict[int, Stamp]:
        return {place: stamp_of(x.grad) for place, x in enumerate(self.parameters)}

    def forget_passes(self) -> None:
        self.accumulated, self.norms, self.was_edited = {}, {}, False
        self.restored, self.saver = {}, None

    # ---- Reduced gradients ----

    def note_reduced(self, is_applied: bool) -> None:
        self.reduced, self.is_applied = self.stamps(), is_applied
        self.forget_passes()

    def is_as_reduced(self, place: int) -> bool:
        return stamp_of(self.parameters[place].grad) == self.reduced.get(place)

    def is_reduced_tensor(self, place: int) -> bool:
        return is_same_tensor(self.parameters[place].grad, self.reduced.get(place))

    def seems_reduced(self, place: int, allows_edits: bool) -> bool:
        """Before the update, a change in place is likely to be clipping, alike on all ranks."""
        if allows_edits and not self.is_applied:
            return self.is_reduced_tensor(place)
        return self.is_as_reduced(place)

    # ---- This rank's own gradients ----

    def note_accumulated(self) -> None:
        gradients = {i: x.grad for i, x in enumerate(self.parameters) if x.grad is not None}
        self.accumulated = {place: stamp_of(x) for place, x in gradients.items()}
        self.norms = dict(zip(gradients, norms_of(list(gradients.values())), strict=True))

    def is_edited(self, place: int) -> bool:
        """Since the last pass. Clearing does not count."""
        stamp, gradient = self.accumulated.get(place), self.parameters[place].grad
        return stamp is not None and stamp != stamp_of(gradient) and not is_zero(gradient)

    def is_any_edited(self) -> bool:
        if any(map(self.is_edited, self.accumulated)):
            return True
        left = {i: x for i in self.accumulated if (x := self.parameters[i].grad) is not None}
        pairs = zip(left, norms_of(list(left.values())), strict=True)
        return any(now > 0 and now != self.norms[place] for place, now in pairs)

    def note_restored(self, saver: list[int] | None) -> None:
        """With no saver, the gradients had been reduced."""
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
