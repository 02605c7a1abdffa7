"""Negotiated, fused collectives for data-parallel training, on NumPy arrays."""

from rondel import _arrays, _basics, _core
from rondel._basics import *  # noqa: F403
from rondel._core import Handle
from rondel._objects import allgather_object, broadcast_object
from rondel._reductions import Compression
from rondel._replicas import check_replicas
from rondel._waits import barrier, barrier_async, join, join_async, poll, synchronize

__version__ = _core.VERSION

allreduce = _arrays.reducers.allreduce
allreduce_async = _arrays.reducers.allreduce_async
allreduce_ = _arrays.reducers.allreduce_
allreduce_async_ = _arrays.reducers.allreduce_async_
grouped_allreduce = _arrays.reducers.grouped_allreduce
grouped_allreduce_async = _arrays.reducers.grouped_allreduce_async
grouped_allreduce_ = _arrays.reducers.grouped_allreduce_
grouped_allreduce_async_ = _arrays.reducers.grouped_allreduce_async_
reducescatter = _arrays.reducers.reducescatter
reducescatter_async = _arrays.reducers.reducescatter_async
grouped_reducescatter = _arrays.reducers.grouped_reducescatter
grouped_reducescatter_async = _arrays.reducers.grouped_reducescatter_async
reduce = _arrays.reducers.reduce
reduce_async = _arrays.reducers.reduce_async

broadcast = _arrays.movers.broadcast
broadcast_async = _arrays.movers.broadcast_async
broadcast_ = _arrays.movers.broadcast_
broadcast_async_ = _arrays.movers.broadcast_async_
allgather = _arrays.movers.allgather
allgather_async = _arrays.movers.allgather_async
grouped_allgather = _arrays.movers.grouped_allgather
grouped_allgather_async = _arrays.movers.grouped_allgather_async
gather = _arrays.movers.gather
gather_async = _arrays.movers.gather_async
scatter = _arrays.movers.scatter
scatter_async = _arrays.movers.scatter_async
alltoall = _arrays.movers.alltoall
alltoall_async = _arrays.movers.alltoall_async
send = _arrays.movers.send
send_async = _arrays.movers.send_async
receive = _arrays.movers.receive
receive_async = _arrays.movers.receive_async

__all__ = [
    "Compression",
    "Handle",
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
