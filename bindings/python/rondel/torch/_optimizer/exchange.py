"""One round of reducing a model's gradients, whichever of them each rank has.

Gradients are sent early, as backward gives them, and never in place: autograd may still be reading
that memory, or add to it. Then the ranks compare a ledger of what each has and has sent, and all
work out from it the same calls for whatever remains.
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
from rondel.torch._optimizer.buffer_pool import RecyclingAdapter
from rondel.torch._optimizer.history import History, Origin
from rondel.torch._replicas import checksum, same_on_all_ranks
from rondel.torch._sparse import sparse_allreduce_async, sparse_of


class Summary(NamedTuple):
    """The ledger's last line, of which each rank learns the highest and the lowest."""

    rounds: int  # since the gradients were last used or cleared
    passes: int  # since the last round
    updates: int
    checks_replicas: int
    has_graph: int
    is_edited: int  # while the gradients were this rank's own
    adds_to_reduced: int
    origin: int


def check_summaries(highest: Summary, lowest: Summary, name: str, members: ProcessSet) -> None:
    """Raise on all ranks if the round's results would not be those of one process."""
    size = members.size() or 1
    if highest.rounds != lowest.rounds:
        raise RondelError(
            f"ranks have reduced gradients from {1 + lowest.rounds} to {1 + highest.rounds} times "
            "since the optimizer's last step() or zero_grad(): all must call backward() as often"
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
        self.adapter = RecyclingAdapter()
        self._submit = Collectives(self.adapter).grouped_allreduce_async

    def start(self, name: str, gradients: list[Tensor]) -> Callable[[], list[Tensor]]:
        """Gives the function that waits for the results."""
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
    places: list[int] = field(default_factory=list)


# A parameter's line in the ledger: whether its gradient is dense, or else its sparse dimensions,
# whether it was sent, and whether it has changed since it was sent or, if not sent, last reduced.
# The ranks' maximum says what holds on any.
Entry: TypeAlias = Sequence[int]


def no_entries(parameter: Tensor, sparse_dims: int) -> Tensor:
    indices = parameter.new_empty((sparse_dims, 0), dtype=torch.int64)
    values = parameter.new_empty((0, *parameter.shape[sparse_dims:]))
    return sparse_of(indices, values, parameter.shape)


def deliver(parameter: Tensor, result: Tensor) -> None:
    """A gradient that lies in a larger buffer stays there, since its owner may read the buffer."""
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
        self.ledger: dict[int, Entry] = {}

    def offer(self, bucket: Bucket, place: int) -> None:
        """Send the bucket if this was the last of its gradients."""
        gradient = self.parameters[place].grad
        if gradient is None or bucket in self.calls:
            return
        if len(bucket.places) == 1 and not gradient.is_sparse:  # nearly always
            self.calls[bucket] = self.settings.start(bucket.name, [gradient])
            self.sent[place] = gradient, gradient._version
        elif self._is_dense(gradient):
            arrived = self.arrived.setdefault(bucket, set())
            arrived.add(place)
            if len(arrived) == len(bucket.places):
                self.calls[bucket] = self._start(bucket)
                for member in bucket.places:
                    if (gradient := self.parameters[member].grad) is not None:
                        self.sent[member] = gradient, gradient._version

    def names_sent(self) -> list[str]:
        return [f"{self.settings.name}/{bucket.name}" for bucket in self.calls]

    def compare(self, places: list[int], own: Summary) -> tuple[Summary, Summary]:
        """Exchange the ledgers, and give the highest and the lowest of the ranks' summaries."""
        entries = (self._entry(place, own.passes) for place in places)
        numbers = np.fromiter(chain(*entries, own, (-x for x in own)), np.int64)
        settings = self.settings
        _arrays.collectives.allreduce_(
            numbers, None, settings.name, Max, process_set=settings.process_set
        )
        lines, summaries = numbers[: -2 * len(own)], numbers[-2 * len(own) :].tolist()
        self.ledger = dict(zip(places, lines.reshape(len(places), -1).tolist(), strict=True))
        return Summary(*summaries[: len(own)]), Summary(*(-x for x in summaries[len(own) :]))

    def finish(self, buckets: dict[int, Bucket]) -> dict[int, Tensor]:
        """Gives the results at these places, except where no rank has anything to reduce."""
        unchanged = []
        for place, (dense, sparse_dims, sent, changed) in self.ledger.items():
            if sent and buckets[place] not in self.calls:
                self.calls[buckets[place]] = self._start(buckets[place])
            elif (dense or sparse_dims) and not (sent or changed):
                unchanged.append(place)
        for place in self._already_reduced(unchanged):
            del self.ledger[place]
        early: dict[int, Tensor] = {}
        for bucket, wait in self.calls.items():
            early.update(zip(bucket.places, wait(), strict=True))
        results, rest = {}, {}
        for place, (dense, sparse_dims, _, changed) in self.ledger.items():
            if dense and not changed and place in early:
                results[place] = early[place]
            elif dense:
                rest[place] = self.settings.start(self.names[place], [self._dense_gradient(place)])
            elif sparse_dims:
                rest[place] = self._start_sparse(place, sparse_dims)
        for place, wait in rest.items():
            (results[place],) = wait()
        return results

    def _is_dense(self, gradient: Tensor) -> bool:
        return self.settings.sparse_as_dense or not gradient.is_sparse

    def _entry(self, place: int, passes: int) -> Entry:
        gradient, sent = self.parameters[place].grad, self.sent.get(place)
        dense = gradient is not None and self._is_dense(gradient)
        sparse_dims = 0 if dense or gradient is None else gradient.sparse_dim()
        if sent is None:
            changed = gradient is not None and not self.history.seems_reduced(place, not passes)
            return dense, sparse_dims, False, changed
        return dense, sparse_dims, True, gradient is not sent[0] or sent[0]._version != sent[1]

    def _already_reduced(self, places: list[int]) -> list[int]:
        """Stamps cannot prove it, since a write through `.data` leaves no trace. Checksums can."""
        if not places:
            return []
        gradients = (self.parameters[place].grad for place in places)
        checksums = [-1 if x is None else checksum(x) for x in gradients]
        same = same_on_all_ranks(checksums, self.settings.name, self.settings.process_set)
        return [place for place, is_same in zip(places, same, strict=True) if is_same]

    def _dense_gradient(self, place: int) -> Tensor:
        gradient = self.parameters[place].grad
        if gradient is None:
            return torch.zeros_like(self.parameters[place])
        return gradient.to_dense() if gradient.is_sparse else gradient

    def _start(self, bucket: Bucket) -> Callable[[], list[Tensor]]:
        return self.settings.start(bucket.name, list(map(self._dense_gradient, bucket.places)))

    def _start_sparse(self, place: int, sparse_dims: int) -> Callable[[], list[Tensor]]:
        settings, parameter = self.settings, self.parameters[place]
        gradient = no_entries(parameter, sparse_dims) if parameter.grad is None else parameter.grad
        name = f"{settings.name}/{self.names[place]}"
        wait = sparse_allreduce_async(gradient, name, settings.op, settings.process_set)
        return lambda: [wait()]
