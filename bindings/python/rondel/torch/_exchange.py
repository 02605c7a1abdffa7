"""One round of reducing a model's gradients, whichever of them each rank has.

Gradients are sent early, as backward gives them, and never in place: autograd may still be reading
that memory, or add to it. Then the ranks compare a ledger of what each has and has sent, and all
work out from it the same calls for whatever remains.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeAlias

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

    def __post_init__(self) -> None:
        self.adapter = RecyclingAdapter()
        self._submit = Reducers(self.adapter).grouped_allreduce_async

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
# whether it was sent, and whether it has changed since. The ranks' maximum says what holds on any.
Entry: TypeAlias = Sequence[int]


class Stamp:
    """Tells whether a gradient has been replaced, or changed in place."""

    __slots__ = ("gradient", "version")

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
        gradient = self.parameters[place].grad
        if gradient is None or bucket in self.calls:
            return
        if len(bucket.places) == 1 and not gradient.is_sparse:  # nearly always
            self.calls[bucket] = self.settings.start(bucket.name, [gradient])
            self.sent[place] = Stamp(gradient)
        elif self._is_dense(gradient):
            arrived = self.arrived.setdefault(bucket, set())
            arrived.add(place)
            if len(arrived) == len(bucket.places):
                self.calls[bucket] = self._start(bucket)
                self.sent.update((x, Stamp(self.parameters[x].grad)) for x in bucket.places)

    def names_sent(self) -> list[str]:
        return [f"{self.settings.name}/{bucket.name}" for bucket in self.calls]

    def finish(
        self, buckets: dict[int, Bucket], earlier_rounds: int, passes: int
    ) -> dict[int, Tensor]:
        """Gives the reduced gradients at these places, but for those that no rank has."""
        ledger = self._compare(list(buckets), earlier_rounds, passes)
        for place, (_, _, sent, _) in ledger.items():
            if sent and buckets[place] not in self.calls:
                self.calls[buckets[place]] = self._start(buckets[place])
        early: dict[int, Tensor] = {}
        for bucket, wait in self.calls.items():
            early.update(zip(bucket.places, wait(), strict=True))
        results, rest = {}, {}
        for place, (dense, sparse_dims, _, stale) in ledger.items():
            if dense and not stale and place in early:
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

    def _entry(self, place: int) -> Entry:
        gradient, stamp = self.parameters[place].grad, self.sent.get(place)
        dense = gradient is not None and self._is_dense(gradient)
        sparse_dims = 0 if dense or gradient is None else gradient.sparse_dim()
        if stamp is None:
            return dense, sparse_dims, False, False
        return dense, sparse_dims, True, not stamp.fits(gradient)

    def _compare(self, places: list[int], earlier_rounds: int, passes: int) -> dict[int, Entry]:
        settings = self.settings
        lines = chain(map(self._entry, places), [(earlier_rounds, -earlier_rounds, passes, 0)])
        own = np.fromiter(chain.from_iterable(lines), np.int64).reshape(len(places) + 1, -1)
        *entries, (most, minus_fewest, self.most_passes, _) = _arrays.reducers.allreduce_(
            own, None, settings.name, Max, process_set=settings.process_set
        ).tolist()
        if most != -minus_fewest:
            raise RondelError(
                f"ranks have reduced gradients from {1 - minus_fewest} to {1 + most} times since "
                "the optimizer's last step() or zero_grad(): all must call backward() as often"
            )
        return dict(zip(places, entries, strict=True))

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
