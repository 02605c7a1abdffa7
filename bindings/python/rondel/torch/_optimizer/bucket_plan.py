"""Agree among the ranks on which CUDA gradients share which flat bucket.

A plan follows what a backward pass has done: it has the parameters that got a dense gradient on
any rank, in the order in which they got it. All of it derives from one allreduce, so it is the same
on all ranks that took part.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rondel import _arrays
from rondel._process_set import ProcessSet
from rondel._reductions import Max
from rondel.torch._optimizer.flat_bucket import FlatBucket, Slot, bytes_of
from rondel.torch._streams import PLAIN
from rondel.torch._windows import WindowPool

BUCKET_BYTES = 25 << 20
NAME_CHARACTERS = 100  # A bucket's name has two parameters' names, and must stay within the limit.
UNSUITED = -1


def is_suited(tensor: Tensor) -> bool:
    """A tensor that would fill a bucket is better sent by itself, with no copy."""
    is_plain = type(tensor) in PLAIN and tensor.layout is torch.strided
    return is_plain and tensor.is_cuda and 0 < tensor.nbytes < BUCKET_BYTES


def form_of(parameter: Tensor) -> Tensor:
    """Return a tensor with the dtype, shape and layout that the reduced gradient will have."""
    gradient = parameter.grad
    return parameter if gradient is None or gradient.is_sparse else gradient


class Vote(NamedTuple):
    """One rank's view of a parameter. The ranks take the maximum of each field."""

    is_used: int
    position: int  # in the backward pass, or -1
    form: int
    inverted_form: int
    layout: int
    inverted_layout: int


def hash_of(value: object) -> int:
    """Unlike hash(), this gives the same for a string in every process."""
    return zlib.crc32(ascii(value).encode())


def strides_of(tensor: Tensor, keeps_layout: bool) -> tuple[int, ...]:
    memory_format = torch.preserve_format if keeps_layout else torch.contiguous_format
    return tuple(torch.empty_like(tensor, device="meta", memory_format=memory_format).stride())


def slots_of(votes: dict[int, Vote], parameters: list[Tensor]) -> list[Slot]:
    """A parameter on which ranks differ gets none. Its own call then says how they differ."""
    slots = []
    # Where no pass shows the order, the last parameter is likely to be the first.
    for index in sorted(votes, key=lambda x: (votes[x].position < 0, votes[x].position, -x)):
        vote, tensor = votes[index], form_of(parameters[index])
        if vote.is_used and UNSUITED != vote.form == ~vote.inverted_form:
            strides = strides_of(tensor, keeps_layout=vote.layout == ~vote.inverted_layout)
            slots.append(Slot(index, tensor.dtype, tuple(tensor.shape), strides))
    return slots


def cut(slots: list[Slot]) -> Iterator[list[Slot]]:
    """Give runs of one dtype, each of which ends once it has reached a bucket's size."""
    runs: defaultdict[torch.dtype, list[Slot]] = defaultdict(list)
    sizes: Counter[torch.dtype] = Counter()
    for slot in slots:
        runs[slot.dtype].append(slot)
        sizes[slot.dtype] += slot.padded_bytes()
        if sizes[slot.dtype] >= BUCKET_BYTES:
            del sizes[slot.dtype]
            yield runs.pop(slot.dtype)
    yield from runs.values()


class BucketPlan:
    def __init__(self, parameters: list[Tensor], names: list[str]) -> None:
        self.parameters = parameters
        self.names = names
        self.id = 0  # Ranks with equal ids have been through the same plans.
        self.buckets: list[FlatBucket] = []
        self.bucket_at: dict[int, FlatBucket] = {}
        self.refused: set[int] = set()  # These were used, but have got no slot.
        self.idle: dict[int, int] = {}  # the reductions since a member's last gradient
        # A member is dropped once it has been idle this long, since its bucket cannot be sent
        # early. This doubles each time, so that one which is used now and then comes to stay.
        self.patience = 2

    def is_outdated(self, indices: list[int], sparse_as_dense: bool) -> bool:
        return self._has_idlers() or not all(
            self._provides_for(x, sparse_as_dense) for x in indices
        )

    def _has_idlers(self) -> bool:
        return any(count >= self.patience for count in self.idle.values())

    def _provides_for(self, index: int, sparse_as_dense: bool) -> bool:
        parameter = self.parameters[index]
        if bucket := self.bucket_at.get(index):
            return bucket.fits(index, form_of(parameter))
        if (gradient := parameter.grad) is None or (gradient.is_sparse and not sparse_as_dense):
            return True
        return index in self.refused or not is_suited(form_of(parameter))

    def note_use(self, used: Collection[int]) -> None:
        self.idle = {x: self.idle.get(x, 0) + 1 for x in self.bucket_at if x not in used}

    def renew(
        self, used: dict[int, bool], order: list[int], last_id: int, name: str, members: ProcessSet
    ) -> None:
        """Make a plan for the parameters in `used`, together with the other ranks."""
        positions = {index: position for position, index in enumerate(order)}
        device = next((x.device for i in used if (x := self.parameters[i]).is_cuda), None)
        own = [self._vote(index, used[index], positions.get(index, -1), device) for index in used]
        agreed = _arrays.collectives.allreduce(
            np.array(own, np.int64), name=name, op=Max, process_set=members
        )
        votes = {index: Vote(*row) for index, row in zip(used, agreed.tolist(), strict=True)}
        if self._has_idlers():
            self.patience *= 2
        self.id, self.buckets, self.bucket_at, self.idle = 0, [], {}, {}  # This frees the memory.
        if runs := list(cut(slots_of(votes, self.parameters))):
            # The pool is new, since a rank that had joined would have other windows in an old one.
            self._allocate(runs, WindowPool(f"{name} window", members), device)
        self.refused = {x for x, vote in votes.items() if vote.is_used and x not in self.bucket_at}
        self.id = 1 + (last_id << 31 | zlib.crc32(agreed.data)) % (2**61 - 1)

    def _vote(self, index: int, is_used: bool, position: int, device: torch.device | None) -> Vote:
        stays = index in self.bucket_at and self.idle.get(index, 0) < self.patience
        tensor = form_of(self.parameters[index])
        form = layout = UNSUITED
        if is_suited(tensor) and tensor.device == device:
            form = hash_of((self.names[index], tensor.dtype, tuple(tensor.shape)))
            layout = hash_of(strides_of(tensor, keeps_layout=True))
        return Vote(is_used or stays, position, form, ~form, layout, ~layout)

    @torch.inference_mode(False)  # type: ignore[untyped-decorator]
    def _allocate(self, runs: list[list[Slot]], pool: WindowPool, device: torch.device) -> None:
        buckets, sizes = [], list(map(bytes_of, runs))
        parts = pool.allocate(sum(sizes), device).split(sizes)
        for number, (slots, memory) in enumerate(zip(runs, parts, strict=True)):
            first, last = (self.names[slots[end].index][:NAME_CHARACTERS] for end in (0, -1))
            buckets.append(FlatBucket(f"#bucket{number} {first} to {last}", slots, memory))
        self.buckets = buckets
        self.bucket_at = {index: bucket for bucket in buckets for index in bucket.views}
