"""An optimizer's check, at intervals, that the ranks hold the same weights.

Checksums are compared during a reduction, which all ranks are sure to reach. If they differ, the
weights are compared, but only at the update: a rank may have perturbed its own for the pass.
"""

import zlib
from collections import deque
from collections.abc import Sequence
from enum import IntEnum
from itertools import takewhile

import torch
from torch import Tensor

from rondel import _replicas
from rondel._process_set import ProcessSet
from rondel.torch._optimizer.exchange import Summary
from rondel.torch._optimizer.settings import Settings
from rondel.torch._replicas import checksum, dense_values, replica_of, same_on_all_ranks, word_sums
from rondel.torch._streams import PLAIN, Marker


class Urgency(IntEnum):
    """Whether a check is due. All ranks act on the highest."""

    NONE = 0
    SOON = 1  # It may wait for a later reduction, if the checksums have to come from a GPU.
    NOW = 2


class Checksum:
    """The checksum of some tensors as they are at this point of the stream. It never waits."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.gpu = next((x.get_device() for x in tensors if x.is_cuda), None)
        on_gpu = [x for x in tensors if self._is_on_gpu(x)]
        self.of_others = [checksum(x) for x in tensors if not self._is_on_gpu(x)]
        self.sums = torch.empty(0, device="cpu")
        self.copied = None
        if on_gpu:
            sums = torch.cat([word_sums(dense_values(x)).int() for x in on_gpu])
            self.sums = sums.to("cpu", non_blocking=True)
            self.copied = Marker(sums.get_device())

    def _is_on_gpu(self, tensor: Tensor) -> bool:
        is_plain = tensor.is_cuda and type(tensor) in PLAIN and tensor.layout is torch.strided
        return bool(is_plain and tensor.get_device() == self.gpu and tensor.numel())

    def has_arrived(self) -> bool:
        return self.copied is None or self.copied.is_reached()

    def value(self) -> int:
        if self.copied and not self.copied.is_reached():
            self.copied.event.synchronize()
        return hash((*self.of_others, zlib.crc32(self.sums.numpy())))


def elements_of(gradient: Tensor | None) -> int:
    if gradient is None:
        return 0
    return int((gradient._values() if gradient.is_sparse else gradient).numel())


class WeightCheck:
    def __init__(self, is_enabled: bool) -> None:
        self.is_enabled = is_enabled
        self.updates = 0
        self.period = _replicas.PERIOD
        self.is_requested = False  # A check is due early, since something was replaced.
        self.checked_at = 0
        self.started: deque[Checksum] = deque()  # These have yet to be compared.
        self.mismatched: Sequence[tuple[str, Tensor]] = ()

    def urgency(self, parameters: list[Tensor]) -> Urgency:
        if not (self.is_enabled and self.updates):
            return Urgency.NONE
        if self.is_requested:
            return Urgency.NOW
        if self.checked_at == self.updates or not _replicas.is_due(self.updates, self.period):
            return Urgency.NONE
        # The first check finds the usual mistake, and even a run of two steps should see it.
        may_wait = self.updates > 1 and any(x.is_cuda for x in parameters)
        return Urgency.SOON if may_wait else Urgency.NOW

    def progress(self) -> tuple[int, int]:
        """Count the checksums that have been started, and those of them that have arrived."""
        return len(self.started), len(list(takewhile(Checksum.has_arrived, self.started)))

    def take_part(self, highest: Summary, lowest: Summary) -> bool:
        """Catch up with the other ranks' updates, and return whether there is more to do."""
        self.updates = highest.updates
        has_work = highest.checks_replicas or lowest.checksums_arrived
        return bool(has_work or has_missed_a_step(highest, lowest))

    def compare_checksums(
        self,
        weights: list[tuple[str, Tensor]],
        highest: Summary,
        lowest: Summary,
        settings: Settings,
    ) -> None:
        count = lowest.checksums_arrived
        is_urgent = highest.checks_replicas == Urgency.NOW or has_missed_a_step(highest, lowest)
        if is_urgent:
            self.started.clear()
            count = 1
        if is_urgent or highest.checks_replicas:
            self._start([x for _, x in weights if not torch.nn.parameter.is_lazy(x)])
        if count:
            values = [self.started.popleft().value() for _ in range(count)]
            same = same_on_all_ranks(values, settings.name, settings.process_set)
            self.mismatched = () if all(same) else weights

    def _start(self, tensors: list[Tensor]) -> None:
        self.is_requested, self.checked_at = False, self.updates
        self.started.append(Checksum(tensors))
        self.period = _replicas.period_for(
            sum(x.numel() for x in tensors), sum(elements_of(x.grad) for x in tensors)
        )

    def before_update(self, name: str, process_set: ProcessSet) -> None:
        weights, self.mismatched = self.mismatched, ()
        self.is_requested = True  # If the caller catches the error, the next step checks again.
        _replicas.compare([replica_of(*x) for x in weights], name, process_set, self.updates)
        self.is_requested = False


def has_missed_a_step(highest: Summary, lowest: Summary) -> bool:
    """Whether some rank has, as after a join."""
    return (highest.updates, highest.checksums_started) != (
        lowest.updates,
        lowest.checksums_started,
    )
