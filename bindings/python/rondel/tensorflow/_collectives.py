"""The collectives on tensors. Each works eagerly, in a graph and, with limits, under XLA.

In a graph, ranks match calls by name scope and `name`, or else by the name of the first tensor.
Eagerly they match them by `name`, or else in order. `root_rank` is a rank of the whole job.
"""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from rondel import _objects
from rondel._newcomers import root_for
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Average, Compressor, choose_op
from rondel.tensorflow._calls.call import Call, Collective, Tensor, id_of
from rondel.tensorflow._calls.dispatch import (
    on_device,
    reduce_dense,
    reduce_sparse,
    run,
    scales_of,
    stays_sparse,
)
from rondel.tensorflow._calls.host import on_host
from rondel.tensorflow._calls.retracing import assumed
from rondel.tensorflow._calls.tracing import in_session_graph, unconverted
from rondel.tensorflow._compression import Compression
from rondel.tensorflow._gradients.variable_state import mark_reduced

__all__ = [
    "allgather",
    "allgather_object",
    "allreduce",
    "alltoall",
    "barrier",
    "broadcast",
    "broadcast_object",
    "broadcast_object_fn",
    "gather",
    "grouped_allgather",
    "grouped_allreduce",
    "grouped_reducescatter",
    "join",
    "reduce",
    "reducescatter",
    "scatter",
]


def _rooted(
    collective: Collective,
    root_rank: int,
    name: str | None,
    ignore_name_scope: bool,
    process_set: ProcessSet,
) -> Call:
    root_rank = operator.index(root_rank)
    return Call(collective, id_of(process_set), name, ignore_name_scope, root_rank=root_rank)


@unconverted
def allreduce(
    tensor: Any,
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    op: int | None = None,
    prescale_factor: Any = 1.0,
    postscale_factor: Any = 1.0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
) -> Any:
    """Reduce a tensor across ranks, by default to its average. tf.IndexedSlices stay sparse."""
    options = (average, device_dense, device_sparse, compression, op)
    scales = (prescale_factor, postscale_factor)
    return grouped_allreduce([tensor], *options, *scales, process_set, ignore_name_scope, name)[0]


@unconverted
def grouped_allreduce(
    tensors: Iterable[Any],
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    op: int | None = None,
    prescale_factor: Any = 1.0,
    postscale_factor: Any = 1.0,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    name: str | None = None,
) -> list[Any]:
    """As allreduce(), on a list that may mix dtypes and travels as one call."""
    tensors = list(tensors)
    call = Call(Collective.ALLREDUCE, id_of(process_set), name, ignore_name_scope)
    scales = scales_of(prescale_factor, postscale_factor)
    call = replace(call, reduction=choose_op(average, op), scales=scales)
    kinds = [stays_sparse(tensor) for tensor in tensors]
    if any(kinds) and (tf.is_tensor(scales) or scales != (1, 1)):
        raise NotImplementedError("tf.IndexedSlices take no prescale_factor or postscale_factor")
    with on_device(device_dense):
        dense = iter(reduce_dense(call, [x for x in tensors if not stays_sparse(x)], compression))
    with on_device(device_sparse):
        sparse = iter(
            reduce_sparse(call, [x for x in tensors if stays_sparse(x)]) if any(kinds) else ()
        )
    return mark_reduced([next(sparse if kind else dense) for kind in kinds], call.process_set_id)


@unconverted
def allgather(
    tensor: Any,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """Join all ranks' tensors along the first axis, on which they may differ."""
    return grouped_allgather([tensor], name, ignore_name_scope, process_set)[0]


@unconverted
def grouped_allgather(
    tensors: Iterable[Any],
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    call = Call(Collective.ALLGATHER, id_of(process_set), name, ignore_name_scope)
    return run(call, list(tensors)).tensors


@unconverted
def broadcast(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """Give the root's tensor. All ranks pass one of the same shape and dtype."""
    root_rank = assumed(root_for, operator.index(root_rank), process_set)
    call = _rooted(Collective.BROADCAST, root_rank, name, ignore_name_scope, process_set)
    return run(call, [tensor]).tensors[0]


@unconverted
def alltoall(
    tensor: Any,
    splits: Any = None,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Send `splits[i]` rows to rank i, and give the rows received and their splits.

    Without splits, every rank gets as many rows, and only the tensor is returned.
    """
    call = Call(Collective.ALLTOALL, id_of(process_set), name, ignore_name_scope)
    if splits is None:
        return run(call, [tensor]).tensors[0]
    with on_host():
        splits = tf.convert_to_tensor(splits, dtype_hint=tf.int64)
        if not splits.dtype.is_integer:
            raise TypeError(f"splits must be integers, not {splits.dtype.name}")
        splits = tf.cast(splits, tf.int64)
    results = run(replace(call, splits=splits), [tensor])
    with on_host():
        return results.tensors[0], tf.cast(tf.squeeze(results.rows, 0), tf.int32)


@unconverted
def reducescatter(
    tensor: Any,
    device_dense: str = "",
    compression: Compressor = Compression.none,
    op: int = Average,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
    ignore_name_scope: bool = False,
    prescale_factor: Any = 1.0,
    postscale_factor: Any = 1.0,
) -> Tensor:
    """Reduce, and keep this rank's share of the rows. Low ranks get those that are left over."""
    options = (device_dense, compression, op, process_set, prescale_factor, postscale_factor)
    return grouped_reducescatter([tensor], *options, name, ignore_name_scope)[0]


@unconverted
def grouped_reducescatter(
    tensors: Iterable[Any],
    device_dense: str = "",
    compression: Compressor = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: Any = 1.0,
    postscale_factor: Any = 1.0,
    name: str | None = None,
    ignore_name_scope: bool = False,
) -> list[Tensor]:
    call = Call(Collective.REDUCESCATTER, id_of(process_set), name, ignore_name_scope)
    scales = scales_of(prescale_factor, postscale_factor)
    call = replace(call, reduction=choose_op(None, op), scales=scales)
    with on_device(device_dense):
        return reduce_dense(call, list(tensors), compression)


@unconverted
def reduce(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    *,
    op: int = Average,
    prescale_factor: Any = 1.0,
    postscale_factor: Any = 1.0,
    compression: Compressor = Compression.none,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """As allreduce(), but all ranks except the root get zeros."""
    call = _rooted(Collective.REDUCE, root_rank, name, ignore_name_scope, process_set)
    scales = scales_of(prescale_factor, postscale_factor)
    call = replace(call, reduction=choose_op(None, op), scales=scales)
    return reduce_dense(call, [tensor], compression)[0]


@unconverted
def gather(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    *,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """As allgather(), but all ranks except the root get a tensor with no rows."""
    call = _rooted(Collective.GATHER, root_rank, name, ignore_name_scope, process_set)
    return run(call, [tensor]).tensors[0]


@unconverted
def scatter(
    tensor: Any,
    root_rank: int,
    name: str | None = None,
    *,
    ignore_name_scope: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """Share out the root's rows. The others pass a tensor of its shape and dtype."""
    call = _rooted(Collective.SCATTER, root_rank, name, ignore_name_scope, process_set)
    return run(call, [tensor]).tensors[0]


@unconverted
def barrier(process_set: ProcessSet = global_process_set) -> Any:
    """Wait for all ranks. In a TensorFlow 1 graph, give the op."""
    results = run(Call(Collective.BARRIER, id_of(process_set)))
    return results.tensors[0] if in_session_graph() else None


@unconverted
def join() -> Tensor:
    """Let the other ranks go on without this one until all have joined, and give the last."""
    return run(Call(Collective.JOIN, 0)).tensors[0]


# Objects travel at once and outside TensorFlow, so Horovod's `session` is not needed.


@unconverted
def broadcast_object(
    obj: Any,
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    return _objects.broadcast_object(obj, root_rank, name, process_set)


def broadcast_object_fn(
    root_rank: int = 0,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Callable[[Any], Any]:
    return lambda obj: broadcast_object(obj, root_rank, session, name, process_set)


@unconverted
def allgather_object(
    obj: Any,
    session: Any = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> list[Any]:
    return _objects.allgather_object(obj, name, process_set)
