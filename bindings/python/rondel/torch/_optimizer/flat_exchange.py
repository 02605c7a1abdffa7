"""The part of one reduction that goes through flat buckets.

A bucket is sent as soon as a backward pass has produced all its gradients. Whichever buckets any
rank has sent or needs are sent by the others after the pass, with zeros for what they lack.
"""

from collections.abc import Collection
from contextlib import suppress
from enum import IntEnum

import torch
from torch import Tensor

from rondel._core import Handle, RondelError
from rondel.torch._optimizer.agreement import match_calls
from rondel.torch._optimizer.bucket_plan import BucketPlan, form_of, is_suited
from rondel.torch._optimizer.flat_bucket import Arrivals, FlatBucket
from rondel.torch._optimizer.settings import Settings
from rondel.torch._streams import current_stream


class Sent(IntEnum):
    """How a rank has sent a gradient during the pass. All ranks act on the highest."""

    NOT = 0
    IN_BUCKET = 1
    BEFORE_A_CHANGE = 2  # It was in a bucket, which must be sent again.
    ALONE = 3


def is_view_of_more(gradient: Tensor | None) -> bool:
    """A view of a larger buffer must be written in place, as its owner may read that."""
    if gradient is None or gradient.is_sparse:
        return False
    return bool(gradient.untyped_storage().nbytes() > gradient.nbytes)


class FlatExchange:
    def __init__(self, settings: Settings, plan: BucketPlan) -> None:
        self.settings = settings
        self.plan = plan
        self.parameters = plan.parameters
        self.taken: dict[int, int] = {}  # each gradient's stream, in the order of their arrival
        self.arrivals: dict[FlatBucket, Arrivals] = {}
        self.calls: dict[FlatBucket, Handle[Tensor]] = {}
        self.sent: dict[int, tuple[Tensor, int]] = {}  # a gradient, and its version then

    def take(self, index: int) -> bool:
        """Return False if the gradient is none for a bucket. Send its bucket if that is full."""
        gradient = form_of(self.parameters[index])
        if not is_suited(gradient):
            return False
        stream = self.taken[index] = current_stream(gradient.get_device())
        bucket = self.plan.bucket_at.get(index)
        if bucket and bucket not in self.calls and bucket.fits(index, gradient):
            if (arrivals := self.arrivals.get(bucket)) is None:
                arrivals = self.arrivals[bucket] = Arrivals(bucket.gpu)
            arrivals.add(index, stream)
            if len(arrivals.indices) == len(bucket.views):
                arrivals.wait()
                self._start(bucket)
        return True

    def state_of(self, index: int) -> Sent:
        if self.plan.bucket_at.get(index) not in self.calls:
            return Sent.NOT
        gradient, (sent, version) = self.parameters[index].grad, self.sent.get(index, (None, 0))
        is_same = gradient is sent and (sent is None or sent._version == version)
        return Sent.IN_BUCKET if is_same else Sent.BEFORE_A_CHANGE

    def names_sent(self) -> list[str]:
        return [f"{self.settings.name}/{bucket.name}" for bucket in self.calls]

    def renew_plan(self, used: dict[int, bool], last_id: int) -> None:
        """Discard what was sent, since ranks may have followed different plans, and make one."""
        settings = self.settings
        match_calls(set(self.names_sent()), settings.process_set)
        while self.calls:
            with suppress(RondelError):
                self.calls.popitem()[1].wait()
        self.arrivals.clear()
        self.plan.renew(used, list(self.taken), last_id, settings.name, settings.process_set)

    def send_rest(self, states: dict[int, int]) -> None:
        """Send the buckets that have any of these gradients, given the ranks' highest states."""
        changed = []
        for bucket in self.plan.buckets:
            found = {states[index] for index in bucket.views if index in states}
            if found and bucket not in self.calls:
                self._start(bucket)
            if Sent.BEFORE_A_CHANGE in found:
                changed.append(bucket)
        for bucket in changed:
            self.calls[bucket].wait()
            self._start(bucket)

    def wait(self) -> None:
        """Wait for every call even after an error, or a buffer could be refilled while in use."""
        errors = []
        for bucket, handle in self.calls.items():
            try:
                handle.wait()
            except (RondelError, ValueError) as error:
                errors.append(error)
            bucket.mark_use()
        if errors:
            raise errors[0]

    def from_other_streams(self, indices: Collection[int]) -> list[int]:
        """List those of the buckets' gradients that may not belong to the current stream."""
        stream = current_stream(self.plan.buckets[0].gpu) if indices else None
        return [index for index in indices if self.taken.get(index) != stream]

    def store(self, indices: Collection[int]) -> None:
        """Put these results in `.grad`. Going by buckets frees the old gradients as it goes."""
        self.sent.clear()
        for bucket in self.calls:
            targets = {index: self._target(index) for index in bucket.views if index in indices}
            bucket.copy_out(targets)
            for index, target in targets.items():
                self.parameters[index].grad = target

    def _target(self, index: int) -> Tensor:
        parameter = self.parameters[index]
        if is_view_of_more(parameter.grad):
            return parameter.grad
        return torch.empty_like(form_of(parameter))

    def _start(self, bucket: FlatBucket) -> None:
        gradients = {i: x for i in bucket.views if (x := self.parameters[i].grad) is not None}
        bucket.fill(gradients)
        self.calls[bucket] = self.settings.start_in_place(bucket.name, bucket.buffer)
        self.sent.update((index, (x, x._version)) for index, x in gradients.items())
