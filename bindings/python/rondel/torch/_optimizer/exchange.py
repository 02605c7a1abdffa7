"""One reduction of an optimizer's gradients, whichever of them each rank has.

Gradients are sent early, as backward produces them, and never in place: autograd may still read
that memory, or add to it. Then the ranks exchange flags that say what each has and has sent. From
those, all derive the same calls for whatever remains.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rondel import _arrays
from rondel._collectives import Collectives
from rondel._core import RondelError
from rondel._process_set import ProcessSet
from rondel._reductions import Compressor, Max, Sum
from rondel.torch._compression import compress
from rondel.torch._optimizer.buffer_pool import PooledAdapter
from rondel.torch._optimizer.history import History, Origin
from rondel.torch._replicas import checksum, same_on_all_ranks
from rondel.torch._sparse import sparse_allreduce_async, sparse_of


class Summary(NamedTuple):
    """An optimizer's state on one rank. All learn the highest and the lowest of each field."""

    reductions: int  # since the gradients were last used or cleared
    passes: int  # since the last reduction
    updates: int
    checks_replicas: int
    has_graph: int
    is_edited: int  # The gradients were changed before they were reduced.
    adds_to_reduced: int
    origin: int


def check_summaries(highest: Summary, lowest: Summary, name: str, members: ProcessSet) -> None:
    """Raise on all ranks if the reduced gradients would not be those of one process."""
    size = members.size() or 1
    if highest.reductions != lowest.reductions:
        raise RondelError(
            f"ranks have reduced gradients from {1 + lowest.reductions} to "
            f"{1 + highest.reductions} times since the optimizer's last step() or zero_grad(): "
            "all must call backward() as often"
        )
    if highest.origin != lowest.origin or highest.origin == Origin.ANOTHER_RANK:
        raise RondelError(
            "the optimizer was saved between the backward passes of a step, with only one rank's "
            "gradients: let each rank load what it saved itself, call the optimizer's "
            "synchronize() on all ranks before saving, or drop those passes with its zero_grad()"
        )
    if highest.is_edited and size > 1:
        raise RondelError(
            "gradients were changed, as by clipping, while they were still each rank's own, after "
            "fewer passes than backward_passes_per_step or an edit of param_groups: to change the "
            "reduced ones, call the optimizer's synchronize() first"
        )
    if highest.adds_to_reduced and count_active_ranks(name, members) < size:
        raise RondelError(
            "a rank has joined, so each further backward() of a step would shrink the gradients "
            "of those before it: set backward_passes_per_step, or pass op=AverageActive"
        )


def count_active_ranks(name: str, members: ProcessSet) -> int:
    one = np.ones(1, np.int64)
    return int(_arrays.collectives.allreduce_(one, None, name, Sum, process_set=members)[0])


@dataclass
class Settings:
    name: str
    compression: Compressor
    op: int
    scales: tuple[float, float]
    sparse_as_dense: bool
    process_set: ProcessSet

    def __post_init__(self) -> None:
        self.adapter = PooledAdapter()
        self._submit = Collectives(self.adapter).grouped_allreduce_async

    def start(self, name: str, gradients: list[Tensor]) -> Callable[[], list[Tensor]]:
        """Start an allreduce, and return the function that waits for its results."""
        tensors, setting, decompress = compress(self.compression, gradients)
        prescale, postscale = self.scales
        handle = self._submit(
            tensors, None, f"{self.name}/{name}", self.op, prescale, postscale, self.process_set,
            compression=setting,
        )  # fmt: skip
        return handle.wait if tensors is gradients else lambda: decompress(handle.wait())


@dataclass(eq=False)
class Bucket:
    """Parameters whose gradients are sent early in one call."""

    name: str
    indices: list[int] = field(default_factory=list)


# A parameter has four flags: whether its gradient is dense, its sparse dimensions, whether it was
# sent, and whether it has changed since it was sent or last reduced. The ranks take their maximum.
Flags: TypeAlias = Sequence[int]


def no_entries(parameter: Tensor, sparse_dims: int) -> Tensor:
    indices = parameter.new_empty((sparse_dims, 0), dtype=torch.int64)
    values = parameter.new_empty((0, *parameter.shape[sparse_dims:]))
    return sparse_of(indices, values, parameter.shape)


def set_gradient(parameter: Tensor, result: Tensor) -> None:
    """Set `.grad`. A view of a larger buffer is written in place, as its owner may read that."""
    old = parameter.grad
    if old is None or old.is_sparse or old.untyped_storage().nbytes() <= old.nbytes:
        parameter.grad = result
    else:
        old.copy_(result)


class Exchange:
    def __init__(self, settings: Settings, history: History, names: list[str]) -> None:
        self.settings = settings
        self.history = history
        self.parameters = history.parameters
        self.names = names
        self.calls: dict[Bucket, Callable[[], list[Tensor]]] = {}
        self.sent: dict[int, tuple[Tensor, int]] = {}  # a gradient, and its version then
        self.arrived: dict[Bucket, set[int]] = {}
        self.flags: dict[int, Flags] = {}

    def send_if_ready(self, bucket: Bucket, index: int) -> None:
        """Send the bucket if this was the last of its gradients."""
        gradient = self.parameters[index].grad
        if gradient is None or bucket in self.calls:
            return
        if len(bucket.indices) == 1 and not gradient.is_sparse:  # This is the usual case.
            self.calls[bucket] = self.settings.start(bucket.name, [gradient])
            self.sent[index] = gradient, gradient._version
        elif self._is_dense(gradient):
            arrived = self.arrived.setdefault(bucket, set())
            arrived.add(index)
            if len(arrived) == len(bucket.indices):
                self.calls[bucket] = self._start(bucket)
                for member in bucket.indices:
                    if (gradient := self.parameters[member].grad) is not None:
                        self.sent[member] = gradient, gradient._version

    def names_sent(self) -> list[str]:
        return [f"{self.settings.name}/{bucket.name}" for bucket in self.calls]

    def compare(self, indices: list[int], own: Summary) -> tuple[Summary, Summary]:
        """Exchange the flags, and return the highest and the lowest of the ranks' summaries."""
        flags = (self._flags_of(index, own.passes) for index in indices)
        numbers = np.fromiter(chain(*flags, own, (-x for x in own)), np.int64)
        settings = self.settings
        _arrays.collectives.allreduce_(
            numbers, None, settings.name, Max, process_set=settings.process_set
        )
        rows, summaries = numbers[: -2 * len(own)], numbers[-2 * len(own) :].tolist()
        self.flags = dict(zip(indices, rows.reshape(len(indices), -1).tolist(), strict=True))
        return Summary(*summaries[: len(own)]), Summary(*(-x for x in summaries[len(own) :]))

    def finish(self, buckets: dict[int, Bucket]) -> dict[int, Tensor]:
        """Return the results by index, except where no rank has anything to reduce."""
        unchanged = []
        for index, (dense, sparse_dims, sent, changed) in self.flags.items():
            if sent and buckets[index] not in self.calls:
                self.calls[buckets[index]] = self._start(buckets[index])
            elif (dense or sparse_dims) and not (sent or changed):
                unchanged.append(index)
        for index in self._already_reduced(unchanged):
            del self.flags[index]
        early: dict[int, Tensor] = {}
        for bucket, wait in self.calls.items():
            early.update(zip(bucket.indices, wait(), strict=True))
        results, rest = {}, {}
        for index, (dense, sparse_dims, _, changed) in self.flags.items():
            if dense and not changed and index in early:
                results[index] = early[index]
            elif dense:
                rest[index] = self.settings.start(self.names[index], [self._dense_gradient(index)])
            elif sparse_dims:
                rest[index] = self._start_sparse(index, sparse_dims)
        for index, wait in rest.items():
            (results[index],) = wait()
        return results

    def _is_dense(self, gradient: Tensor) -> bool:
        return self.settings.sparse_as_dense or not gradient.is_sparse

    def _flags_of(self, index: int, passes: int) -> Flags:
        gradient, sent = self.parameters[index].grad, self.sent.get(index)
        dense = gradient is not None and self._is_dense(gradient)
        sparse_dims = 0 if dense or gradient is None else gradient.sparse_dim()
        if sent is None:
            changed = gradient is not None and not self.history.seems_reduced(index, not passes)
            return dense, sparse_dims, False, changed
        return dense, sparse_dims, True, gradient is not sent[0] or sent[0]._version != sent[1]

    def _already_reduced(self, indices: list[int]) -> list[int]:
        """Find the gradients that all ranks have alike. Stamps would miss writes to `.data`."""
        if not indices:
            return []
        gradients = (self.parameters[index].grad for index in indices)
        checksums = [-1 if x is None else checksum(x) for x in gradients]
        same = same_on_all_ranks(checksums, self.settings.name, self.settings.process_set)
        return [index for index, is_same in zip(indices, same, strict=True) if is_same]

    def _dense_gradient(self, index: int) -> Tensor:
        gradient = self.parameters[index].grad
        if gradient is None:
            return torch.zeros_like(self.parameters[index])
        return gradient.to_dense() if gradient.is_sparse else gradient

    def _start(self, bucket: Bucket) -> Callable[[], list[Tensor]]:
        return self.settings.start(bucket.name, list(map(self._dense_gradient, bucket.indices)))

    def _start_sparse(self, index: int, sparse_dims: int) -> Callable[[], list[Tensor]]:
        settings, parameter = self.settings, self.parameters[index]
        gradient = no_entries(parameter, sparse_dims) if parameter.grad is None else parameter.grad
        name = f"{settings.name}/{self.names[index]}"
        wait = sparse_allreduce_async(gradient, name, settings.op, settings.process_set)
        return lambda: [wait()]
