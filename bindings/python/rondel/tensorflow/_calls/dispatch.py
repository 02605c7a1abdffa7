"""Run a call as a custom op or under XLA, and reduce sparse and compressed tensors."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import tensorflow as tf

from rondel._reductions import Adasum, Average, Compressor, Sum, compress_each
from rondel.tensorflow._calls import kernels, xla
from rondel.tensorflow._calls.call import Call, Collective, Results, Tensor
from rondel.tensorflow._calls.queries import Query, query
from rondel.tensorflow._calls.tracing import in_xla, unconverted
from rondel.tensorflow._compression import Narrowing


def on_device(device: str) -> AbstractContextManager[Any]:
    placement: AbstractContextManager[Any] = tf.device(device) if device else nullcontext()
    return placement


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, tf.Tensor) else tf.convert_to_tensor(value)


@unconverted
def run(call: Call, tensors: Sequence[Any] = ()) -> Results:
    runner = xla.run if in_xla() else kernels.run
    if not tensors and call.collective.moves:
        # An op needs an input, and a peer whose list is not empty must get a mismatch.
        runner(call, [tf.zeros([0], tf.float16 if call.reduction == Adasum else tf.int8)])
        return Results([])
    return runner(call, [as_tensor(tensor) for tensor in tensors])


def scales_of(prescale: Any, postscale: Any) -> Tensor:
    scales = (prescale, postscale)
    if not any(tf.is_tensor(scale) for scale in scales):
        return float(prescale), float(postscale)
    return tf.stack(
        [tf.cast(tf.convert_to_tensor(x, dtype_hint=tf.float64), tf.float64) for x in scales]
    )


def reduce_dense(call: Call, tensors: Sequence[Any], compression: Compressor) -> list[Tensor]:
    if type(compression) is Narrowing:
        return run(replace(call, compression=compression.setting), tensors).tensors
    sent, decompress = compress_each(compression, map(as_tensor, tensors))
    return decompress(run(call, sent).tensors)


def divide_by_size(gradient: Any, process_set_id: int) -> Any:
    size = tf.cast(query(Query.SIZE, process_set_id), gradient.dtype)
    return map_values(
        lambda x: tf.truncatediv(x, size) if x.dtype.is_integer else x / size, gradient
    )


def _integer_average(slices: Any, process_set_id: int) -> Any:
    """Sum each row before dividing it. Quotients and remainders apart cannot overflow."""
    dtype = slices.values.dtype
    values = tf.cast(slices.values, tf.uint64 if dtype == tf.uint64 else tf.int64)
    size = tf.cast(query(Query.SIZE, process_set_id), values.dtype)
    rows, positions = tf.unique(slices.indices)
    quotients, remainders = (
        tf.math.unsorted_segment_sum(part, positions, tf.size(rows))
        for part in (values // size, values % size)
    )
    floor = quotients + remainders // size
    average = floor + tf.cast((floor < 0) & (remainders % size > 0), floor.dtype)
    return tf.IndexedSlices(tf.cast(average, dtype), rows, slices.dense_shape)


def check_sparse_reduction(call: Call) -> None:
    if call.reduction not in (Sum, Average):
        raise NotImplementedError(
            f"tf.IndexedSlices can be summed or averaged, but {call.reduction.name} needs a dense "
            "tensor: use tf.convert_to_tensor, or sparse_as_dense=True"
        )


def reduction_of_gathered(call: Call, slices: Any) -> Any:
    """Finish a sparse reduction. All ranks' slices together already represent their sum."""
    if call.reduction == Sum:
        return slices
    if slices.values.dtype.is_integer:
        return _integer_average(slices, call.process_set_id)
    return divide_by_size(slices, call.process_set_id)


def reduce_sparse(call: Call, slices: Sequence[Any]) -> list[Any]:
    if slices:
        check_sparse_reduction(call)
    gather = Call(Collective.ALLGATHER, call.process_set_id, call.name, call.ignore_name_scope)
    gather = replace(gather, may_run_alone=call.may_run_alone)
    parts = run(gather, [part for one in slices for part in (one.values, one.indices)]).tensors
    return [
        reduction_of_gathered(call, tf.IndexedSlices(values, indices, one.dense_shape))
        for one, values, indices in zip(slices, parts[::2], parts[1::2], strict=True)
    ]


def is_sparse(value: Any) -> bool:
    return isinstance(value, tf.IndexedSlices)


def map_values(function: Callable[[Tensor], Tensor], gradient: Any) -> Any:
    """Apply a function to a dense gradient, or to the values of a sparse one."""
    if not is_sparse(gradient):
        return function(gradient)
    return tf.IndexedSlices(function(gradient.values), gradient.indices, gradient.dense_shape)


def stays_sparse(value: Any) -> bool:
    """Under XLA, allreduce() makes a tensor dense, since shapes are fixed at compile time."""
    return is_sparse(value) and not in_xla()
