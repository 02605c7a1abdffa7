"""Agree among the ranks on which gradients share which bucket.

A plan follows what a backward pass has done: it has the parameters that got a dense gradient on
any rank, in the order in which they got it. All of it derives from one allreduce, so it is the same
on all ranks that took part.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rondel import _arrays, _core
from rondel._reductions import Max
from rondel.torch._memory import empty, keep_freed_memory
from rondel.torch._optimizer.buckets import (
    Bucket,
    FlatBucket,
    Member,
    Shared,
    SingleGradient,
    bytes_of,
    strides_of,
)
from rondel.torch._optimizer.parameters import ParameterTable
from rondel.torch._optimizer.settings import Settings
from rondel.torch._streams import PLAIN
from rondel.torch._tensors import CODES, engine_takes_cuda
from rondel.torch._windows import WindowPool

BUCKET_BYTES = 25 << 20
# Between hosts, the last bucket's transfer cannot overlap with the pass, so that must be short.
NETWORK_BUCKET_BYTES = 1 << 20
NAME_CHARACTERS = 100  # A bucket's name has two parameters' names, and must stay within the limit.
UNSUITED = -1


def form_of(parameter: Tensor) -> Tensor:
    """Return a tensor with the dtype, shape and device that the reduced gradient will have."""
    gradient = parameter.grad
    return parameter if gradient is None or gradient.is_sparse else gradient


def is_suited(parameter: Tensor, gpu: torch.device | None) -> bool:
    """On a GPU, a gradient that would fill a bucket is better sent by itself, with no copy."""
    tensor = form_of(parameter)
    is_plain = type(parameter) in PLAIN if tensor is parameter else type(tensor) is Tensor
    if not (is_plain and tensor.layout is torch.strided and tensor.dtype in CODES):
        return False
    if tensor.is_cpu:
        return bool(tensor.nbytes > 0)
    return engine_takes_cuda() and tensor.device == gpu and 0 < tensor.nbytes < BUCKET_BYTES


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


class BucketPlan:
    def __init__(self, settings: Settings, table: ParameterTable) -> None:
        self.settings = settings
        self.table = table
        self.parameters = table.parameters
        # A member is dropped once it has been idle this long, since its bucket cannot be sent
        # early. This doubles each time, so that one which is used now and then comes to stay.
        self.patience = 2
        self.clear()

    def clear(self) -> None:
        self.id = 0  # Ranks with equal ids have been through the same plans.
        self.slots: dict[int, _core.Slot] = {}
        self._set_buckets([])

    def _set_buckets(self, buckets: list[Bucket]) -> None:
        self.buckets = buckets
        self.overlapping = [bucket for bucket in buckets if bucket.overlaps]
        self.bucket_at = {index: x for x in buckets for index in x.indices.tolist()}
        self.members = np.array(list(self.bucket_at), np.intp)
        self.idle = np.zeros_like(self.members)  # the reductions since each one's last gradient

    def note_use(self, used: np.ndarray) -> None:
        self.idle = (self.idle + 1) * ~used[self.members]

    def has_idlers(self) -> bool:
        return bool(self.idle.max(initial=0) >= self.patience)

    def has_all(self, wanted: np.ndarray) -> bool:
        return bool(np.count_nonzero(wanted[self.members]) == np.count_nonzero(wanted))

    def renew(self, indices: list[int], used: np.ndarray, order: list[int], last_id: int) -> None:
        """Make a plan for the parameters at `indices`, together with the other ranks."""
        settings, positions = self.settings, {index: at for at, index in enumerate(order)}
        gpu = next((x.device for i in indices if (x := self.parameters[i]).is_cuda), None)
        stays = set(self.members[self.idle < self.patience].tolist())
        own = [self._vote(x, used[x] or x in stays, positions.get(x, -1), gpu) for x in indices]
        agreed = _arrays.collectives.allreduce(
            np.array(own, np.int64), name=settings.name, op=Max, process_set=settings.process_set
        )
        if self.has_idlers():
            self.patience *= 2
        self.clear()  # This frees the memory.
        votes = {index: Vote(*row) for index, row in zip(indices, agreed.tolist(), strict=True)}
        self._set_buckets(self._buckets_for(votes, gpu))
        self.id = 1 + (last_id << 31 | zlib.crc32(agreed.data)) % (2**61 - 1)

    def _vote(self, index: int, is_used: bool, position: int, gpu: torch.device | None) -> Vote:
        form = layout = UNSUITED
        if self.settings.uses_flat_buckets and is_suited(self.parameters[index], gpu):
            shape = tuple(form_of(self.parameters[index]).shape)
            form = hash_of((self.table.names[index], self._kind_of(index), shape))
            layout = hash_of(strides_of(self.parameters[index]))
        return Vote(is_used, position, form, ~form, layout, ~layout)

    def _kind_of(self, index: int) -> tuple[bool, torch.dtype, int | None]:
        """Only gradients of one kind share a bucket."""
        tensor = form_of(self.parameters[index])
        return tensor.is_cuda, tensor.dtype, self.table.groups_at[index]

    def _buckets_for(self, votes: dict[int, Vote], gpu: torch.device | None) -> list[Bucket]:
        """A parameter on which ranks differ gets a call of its own, which then says how they do."""
        members, alone = [], []
        # Where no pass shows the order, the last parameter is likely to be the first.
        for index in sorted(votes, key=lambda x: (votes[x].position < 0, votes[x].position, -x)):
            vote, parameter = votes[index], self.parameters[index]
            if vote.is_used and UNSUITED != vote.form == ~vote.inverted_form:
                strides = strides_of(parameter, keeps_layout=vote.layout == ~vote.inverted_layout)
                form = form_of(parameter)
                members.append(Member(index, form.dtype, tuple(form.shape), strides))
            elif vote.is_used:
                alone.append(index)
        shared = Shared(self.settings, self.parameters, self.slots, bytes_of(members))
        singles: list[Bucket] = [SingleGradient(shared, self.table.names[x], x) for x in alone]
        runs = list(self._cut(members))
        pairs = enumerate(zip(runs, self._memory_for(runs, gpu), strict=True))
        return [FlatBucket(shared, self._name(i, run), run, x) for i, (run, x) in pairs] + singles

    def _cut(self, members: list[Member]) -> Iterator[list[Member]]:
        """Give runs of one kind. Each ends at a bucket's size, or with its group."""
        runs: defaultdict[object, list[Member]] = defaultdict(list)
        sizes: Counter[object] = Counter()
        for member in members:
            is_cuda, _, group = kind = self._kind_of(member.index)
            is_short = self.settings.spans_hosts and not is_cuda
            runs[kind].append(member)
            sizes[kind] += member.nbytes()
            if group is None and sizes[kind] >= (
                NETWORK_BUCKET_BYTES if is_short else BUCKET_BYTES
            ):
                del sizes[kind]
                yield runs.pop(kind)
        yield from runs.values()

    def _memory_for(self, runs: list[list[Member]], gpu: torch.device | None) -> Iterator[Tensor]:
        on_gpu = [self._kind_of(run[0].index)[0] for run in runs]
        parts: Iterator[Tensor] = iter(())
        if sizes := [bytes_of(run) for run, is_cuda in zip(runs, on_gpu, strict=True) if is_cuda]:
            # The pool is new, since a rank that had joined would have other windows in an old one.
            pool = WindowPool(f"{self.settings.name} window", self.settings.process_set)
            parts = iter(pool.allocate(sum(sizes), gpu).split(sizes))
        if not all(on_gpu):
            keep_freed_memory()
        for run, is_cuda in zip(runs, on_gpu, strict=True):
            yield next(parts) if is_cuda else empty(bytes_of(run), dtype=torch.uint8)

    def _name(self, number: int, run: list[Member]) -> str:
        first, last = (self.table.names[run[end].index][:NAME_CHARACTERS] for end in (0, -1))
        return f"#bucket{number} {first} to {last}"
