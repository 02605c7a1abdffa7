"""One round of reducing a model's gradients, whichever of them each rank has.

Gradients are sent early, as backward gives them, and never in place: autograd may still be reading
that memory, or add to it. Then the ranks compare a ledger of what each has and has sent, and all
work out from it the same calls for whatever remains.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rondel import _arrays
from rondel._compressors import Compressor
from rondel._core import RondelError
from rondel._process_set import ProcessSet
from rondel._reducers import Reducers
from rondel._reductions import Max
from rondel.torch._compression import compress
from rondel.torch._recycling import RecyclingAdapter
from rondel.torch._sparse import sparse_allreduce_async, sparse_of


@dataclass
class Settings:
    name: str
    compression: Compressor
    op: int
    scales: tuple[float, float]
    sparse_as_dense: bool
    process_set: ProcessSet
    adapter: RecyclingAdapter = field(default_factory=RecyclingAdapter)


@dataclass(eq=False)
class Bucket:
    """Parameters whose gradients are sent early in one call."""

    name: str
    places: list[int] = field(default_factory=list)


class Entry(NamedTuple):
    """A parameter's line in the ledger. The ranks' maximum says what holds on any of them."""

    dense: int
    sparse_dims: int
    sent: int
    stale: int  # the gradient has changed since it was sent


class Stamp:
    """Tells whether a gradient has been replaced, or changed in place."""

    def __init__(self, gradient: Tensor | None) -> None:
        self.gradient = None if gradient is None else weakref.ref(gradient)
        self.version = None if gradient is None else gradient._version

    def fits(self, gradient: Tensor | None) -> bool:
        if gradient is None or self.gradient is None:
            return gradient is self.gradient
        return bool(gradient._version == self.version) and gradient is self.gradient()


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
    def __init__(self, settings: Settings, parameters: list[Tensor], names: list[str]) -> None:
        self.settings = settings
        self.parameters = parameters
        self.names = names
        self.calls: dict[Bucket, Callable[[], list[Tensor]]] = {}
        self.sent: dict[int, Stamp] = {}
        self.arrived: dict[Bucket, set[int]] = {}
        self.most_passes = 0  # of any rank, once the ledgers have been compared

    def offer(self, bucket: Bucket, place: int) -> None:
        """Send the bucket if this was the last of its gradients."""
        if bucket in self.calls or not self._is_dense(self.parameters[place].grad):
            return
        arrived = self.arrived.setdefault(bucket, set())
        arrived.add(place)
        if len(arrived) == len(bucket.places):
            self.calls[bucket] = self._start(bucket.name, bucket.places)
            for member in bucket.places:
                self.sent[member] = Stamp(self.parameters[member].grad)

    def names_sent(self) -> list[str]:
        return [f"{self.settings.name}/{bucket.name}" for bucket in self.calls]

    def finish(
        self, buckets: dict[int, Bucket], earlier_rounds: int, passes: int
    ) -> dict[int, Tensor]:
        """Gives the reduced gradients at these places, but for those that no rank has."""
        ledger = self._compare(list(buckets), earlier_rounds, passes)
        for place, bucket in buckets.items():
            if ledger[place].sent and bucket not in self.calls:
                self.calls[bucket] = self._start(bucket.name, bucket.places)
        results = {
            place: result
            for bucket, wait in self.calls.items()
            for place, result in zip(bucket.places, wait(), strict=True)
            if place in ledger and ledger[place].dense and not ledger[place].stale
        }
        rest = {
            place: self._start_alone(place, entry)
            for place, entry in ledger.items()
            if place not in results and (entry.dense or entry.sparse_dims)
        }
        results.update((place, wait()) for place, wait in rest.items())
        return results

    def _is_dense(self, gradient: Tensor | None) -> bool:
        return gradient is not None and (self.settings.sparse_as_dense or not gradient.is_sparse)

    def _entry(self, place: int) -> Entry:
        gradient = self.parameters[place].grad
        dense = self._is_dense(gradient)
        sparse_dims = 0 if dense or gradient is None else gradient.sparse_dim()
        if place not in self.sent:
            return Entry(dense, sparse_dims, False, False)
        return Entry(dense, sparse_dims, True, not self.sent[place].fits(gradient))

    def _compare(self, places: list[int], earlier_rounds: int, passes: int) -> dict[int, Entry]:
        settings = self.settings
        lines = [*map(self._entry, places), (earlier_rounds, -earlier_rounds, passes, 0)]
        *entries, (most, minus_fewest, self.most_passes, _) = _arrays.reducers.allreduce_(
            np.array(lines, np.int64), None, settings.name, Max, process_set=settings.process_set
        ).tolist()
        if most != -minus_fewest:
            raise RondelError(
                f"ranks have reduced gradients from {1 - minus_fewest} to {1 + most} times since "
                "the optimizer's last step() or zero_grad(): all must call backward() as often"
            )
        return dict(zip(places, map(Entry._make, entries), strict=True))

    def _dense_gradient(self, place: int) -> Tensor:
        parameter = self.parameters[place]
        if parameter.grad is None:
            return torch.zeros_like(parameter)
        return parameter.grad.to_dense() if parameter.grad.is_sparse else parameter.grad

    def _start(self, name: str, places: list[int]) -> Callable[[], list[Tensor]]:
        settings = self.settings
        gradients = [self._dense_gradient(place) for place in places]
        tensors, setting, decompress = compress(settings.compression, gradients)
        options = (settings.op, *settings.scales, settings.process_set)
        handle = Reducers(settings.adapter).grouped_allreduce_async(
            tensors, None, f"{settings.name}/{name}", *options, compression=setting
        )
        return lambda: decompress(handle.wait())

    def _start_alone(self, place: int, entry: Entry) -> Callable[[], Tensor]:
        settings, parameter, name = self.settings, self.parameters[place], self.names[place]
        if entry.dense:
            wait = self._start(name, [place])
            return lambda: wait()[0]
        absent = parameter.grad is None
        gradient = no_entries(parameter, entry.sparse_dims) if absent else parameter.grad
        name = f"{settings.name}/{name}"
        return sparse_allreduce_async(gradient, name, settings.op, settings.process_set)
