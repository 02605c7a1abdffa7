"""The collectives, with horovod.torch's arguments.

Autograd records those that block and give a new tensor. `root_rank` is a rank of the whole job.
"""

from collections.abc import Iterable
from typing import Any, SupportsIndex

from torch import Tensor

from rondel import _collectives, _plans
from rondel._core import Handle
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Average, Compressor
from rondel.torch._autograd import (
    Allgather,
    Allreduce,
    Alltoall,
    Broadcast,
    Reducescatter,
    equal_splits,
)
from rondel.torch._compiler import uncompiled
from rondel.torch._compression import Compression, compress
from rondel.torch._tensors import TensorAdapter, direct, resizable

__all__ = [
    "Plan", "allgather", "allgather_async", "allreduce", "allreduce_", "allreduce_async",
    "allreduce_async_", "alltoall", "alltoall_async", "barrier", "broadcast", "broadcast_",
    "broadcast_async", "broadcast_async_", "grouped_allgather", "grouped_allgather_async",
    "grouped_allreduce", "grouped_allreduce_", "grouped_allreduce_async",
    "grouped_allreduce_async_", "grouped_reducescatter", "grouped_reducescatter_async", "join",
    "poll", "reducescatter", "reducescatter_async", "synchronize",
]  # fmt: skip

allreduce_ = uncompiled(direct.allreduce_)
allreduce_async = uncompiled(direct.allreduce_async)
allreduce_async_ = uncompiled(direct.allreduce_async_)
grouped_allreduce_ = uncompiled(direct.grouped_allreduce_)
grouped_allreduce_async = uncompiled(direct.grouped_allreduce_async)
grouped_allreduce_async_ = uncompiled(direct.grouped_allreduce_async_)
reducescatter_async = uncompiled(direct.reducescatter_async)
grouped_reducescatter_async = uncompiled(direct.grouped_reducescatter_async)
broadcast_ = uncompiled(direct.broadcast_)
broadcast_async = uncompiled(direct.broadcast_async)
broadcast_async_ = uncompiled(direct.broadcast_async_)
allgather_async = uncompiled(resizable.allgather_async)
grouped_allgather_async = uncompiled(resizable.grouped_allgather_async)
barrier = uncompiled(_collectives.barrier)
join = uncompiled(_collectives.join)
poll = uncompiled(_collectives.poll)
synchronize = uncompiled(_collectives.synchronize)


class Plan(_plans.Plan[Tensor]):
    """Calls on tensors that are described once, and then made together by run() or start()."""

    def __init__(
        self, name: str | None = None, process_set: ProcessSet = global_process_set
    ) -> None:
        super().__init__(TensorAdapter(keeps_cuda=True), name, process_set)

    run = uncompiled(_plans.Plan.run)
    start = uncompiled(_plans.Plan.start)


@uncompiled
def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """Reduce across the ranks, by default to the average. All get the same bits."""
    sent, setting, decompress = compress(compression, [tensor])
    call = Allreduce(name, process_set, op, average, (prescale_factor, postscale_factor), setting)
    return decompress(call(sent))[0]


@uncompiled
def grouped_allreduce(
    tensors: Iterable[Tensor],
    average: bool | None = None,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """As allreduce(), on a list that completes together."""
    sent, setting, decompress = compress(compression, list(tensors))
    call = Allreduce(name, process_set, op, average, (prescale_factor, postscale_factor), setting)
    return decompress(call(sent))


def reducescatter(
    tensor: Tensor,
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """As allreduce(), but each rank gets its share of the rows."""
    scales = (prescale_factor, postscale_factor)
    return grouped_reducescatter([tensor], name, compression, op, process_set, *scales)[0]


@uncompiled
def grouped_reducescatter(
    tensors: Iterable[Tensor],
    name: str | None = None,
    compression: Compressor = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    sent, setting, decompress = compress(compression, list(tensors))
    call = Reducescatter(name, process_set, op, (prescale_factor, postscale_factor), setting)
    return decompress(call(sent))


@uncompiled
def allgather(
    tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """Join all ranks' rows in rank order. Their number may differ, and a scalar is one."""
    return Allgather(name, process_set)([tensor])[0]


@uncompiled
def grouped_allgather(
    tensors: Iterable[Tensor], name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Tensor]:
    return Allgather(name, process_set)(list(tensors))


@uncompiled
def broadcast(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """Give every rank the root's tensor. The others pass one of its shape and dtype."""
    return Broadcast(name, process_set, root_rank)([tensor])[0]


@uncompiled
def alltoall(
    tensor: Tensor,
    splits: Iterable[SupportsIndex] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Send each rank equal rows, or `splits[rank]`, which also gives the splits received."""
    rows = equal_splits(tensor, process_set) if splits is None else splits
    call = Alltoall(name, process_set, rows)
    (result,) = call([tensor])
    return result if splits is None else (result, call.received)


@uncompiled
def alltoall_async(
    tensor: Tensor,
    splits: Iterable[SupportsIndex] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Handle[tuple[Tensor, Tensor]]:
    """The result has the splits received, even if none were passed."""
    rows = equal_splits(tensor, process_set) if splits is None else splits
    return resizable.alltoall_async(tensor, rows, name, process_set)
