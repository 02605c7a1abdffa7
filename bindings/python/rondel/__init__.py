"""Negotiated, fused collectives for data-parallel training, on NumPy arrays."""

from rondel import _arrays, _basics, _core, elastic
from rondel._arrays import Plan
from rondel._basics import *  # noqa: F403
from rondel._collectives import barrier, barrier_async, join, join_async, poll, synchronize
from rondel._core import Handle
from rondel._memory import empty
from rondel._objects import allgather_object, broadcast_object
from rondel._reductions import Compression
from rondel._replicas import check_replicas

__version__ = _core.VERSION

allreduce = _arrays.collectives.allreduce
allreduce_async = _arrays.collectives.allreduce_async
allreduce_ = _arrays.collectives.allreduce_
allreduce_async_ = _arrays.collectives.allreduce_async_
grouped_allreduce = _arrays.collectives.grouped_allreduce
grouped_allreduce_async = _arrays.collectives.grouped_allreduce_async
grouped_allreduce_ = _arrays.collectives.grouped_allreduce_
grouped_allreduce_async_ = _arrays.collectives.grouped_allreduce_async_
reducescatter = _arrays.collectives.reducescatter
reducescatter_async = _arrays.collectives.reducescatter_async
grouped_reducescatter = _arrays.collectives.grouped_reducescatter
grouped_reducescatter_async = _arrays.collectives.grouped_reducescatter_async
reduce = _arrays.collectives.reduce
reduce_async = _arrays.collectives.reduce_async

broadcast = _arrays.collectives.broadcast
broadcast_async = _arrays.collectives.broadcast_async
broadcast_ = _arrays.collectives.broadcast_
broadcast_async_ = _arrays.collectives.broadcast_async_
allgather = _arrays.collectives.allgather
allgather_async = _arrays.collectives.allgather_async
grouped_allgather = _arrays.collectives.grouped_allgather
grouped_allgather_async = _arrays.collectives.grouped_allgather_async
gather = _arrays.collectives.gather
gather_async = _arrays.collectives.gather_async
scatter = _arrays.collectives.scatter
scatter_async = _arrays.collectives.scatter_async
alltoall = _arrays.collectives.alltoall
alltoall_async = _arrays.collectives.alltoall_async
send = _arrays.collectives.send
send_async = _arrays.collectives.send_async
receive = _arrays.collectives.receive
receive_async = _arrays.collectives.receive_async

__all__ = [
    "Compression",
    "Handle",
    "Plan",
    "allgather",
    "allgather_async",
    "allgather_object",
    "allreduce",
    "allreduce_",
    "allreduce_async",
    "allreduce_async_",
    "alltoall",
    "alltoall_async",
    "barrier",
    "barrier_async",
    "broadcast",
    "broadcast_",
    "broadcast_async",
    "broadcast_async_",
    "broadcast_object",
    "check_replicas",
    "elastic",
    "empty",
    "gather",
    "gather_async",
    "grouped_allgather",
    "grouped_allgather_async",
    "grouped_allreduce",
    "grouped_allreduce_",
    "grouped_allreduce_async",
    "grouped_allreduce_async_",
    "grouped_reducescatter",
    "grouped_reducescatter_async",
    "join",
    "join_async",
    "poll",
    "receive",
    "receive_async",
    "reduce",
    "reduce_async",
    "reducescatter",
    "reducescatter_async",
    "scatter",
    "scatter_async",
    "send",
    "send_async",
    "synchronize",
]
__all__ += _basics.__all__
