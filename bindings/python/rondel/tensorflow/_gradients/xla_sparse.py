"""Gather a sparse gradient's rows under XLA, which fixes shapes before ranks can compare theirs.

Optimizers clip and square each use of a row separately, so a dense sum would train another model.
The rows travel in chunks, into a buffer with spare capacity. The unused part holds rows of zeros
with an index that is in use, which change nothing.
"""

import math
from dataclasses import replace
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from rondel._reductions import Max
from rondel.tensorflow._calls.assertions import fail, run_if
from rondel.tensorflow._calls.call import Call, Collective, Tensor, step_call
from rondel.tensorflow._calls.dispatch import run
from rondel.tensorflow._calls.queries import Query, fixed_answer
from rondel.tensorflow._gradients.variable_state import state_of

_LEAST_CHUNK_ELEMENTS, _MOST_CHUNK_ELEMENTS = 2**14, 2**20
_LEAST_CAPACITY_ELEMENTS = 2**18

OVER_CAPACITY = (
    "a sparse gradient has {} rows, and XLA was compiled with room for {}. Give all batches the "
    "same size, or turn jit_compile off, or pass sparse_as_dense=True"
)


def _ceil_div(dividend: Any, divisor: int) -> Any:
    return (dividend + divisor - 1) // divisor


def most_rows_seen(slices: Any, variable: Any) -> int:
    """Remember the most rows, since a short last batch is traced with an unknown size."""
    record = state_of(variable)
    record.most_rows = max(record.most_rows, slices.indices.shape[0] or 0)
    return record.most_rows


def with_unused_rows(values: Tensor, indices: Tensor, dense_shape: Any) -> Any:
    """Make slices in which the rows of zeros, marked by index -1, get an index that is in use."""
    used = tf.maximum(tf.reduce_max(indices), 0)
    return tf.IndexedSlices(values, tf.where(indices < 0, used, indices), dense_shape)


def _gather_chunks(
    call: Call, part: Tensor, fill: int, chunk: int, used: Tensor, capacity: Tensor
) -> Tensor:
    """Gather `used` chunks from each rank, into a buffer for `capacity` chunks from each."""
    size, rest = fixed_answer(Query.SIZE, call.process_set_id), part.shape[1:].as_list()
    origin = [0] * len(rest)

    def filler(rows: Tensor) -> Tensor:
        return tf.fill([rows, *rest], tf.constant(fill, part.dtype))

    own = tf.concat([part, filler(capacity * chunk - tf.shape(part)[0])], 0)

    def gather_one(number: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        piece = tf.ensure_shape(
            tf.slice(own, [number * chunk, *origin], [chunk, *rest]), [chunk, *rest]
        )
        [pieces] = run(call, [piece]).tensors
        start = [number * chunk * size, *origin]
        return number + 1, gen_xla_ops.xla_dynamic_update_slice(rows, pieces, start)

    start = (0, filler(capacity * chunk * size))
    return tf.while_loop(lambda number, _: number < used, gather_one, start)[1]


def gather_rows(call: Call, slices: Any, variable: Any) -> Any:
    """Return the slices of all ranks together."""
    table_rows, *row_shape = variable.shape
    width = max(math.prod(row_shape), 1)
    share = _ceil_div(table_rows, fixed_answer(Query.SIZE, call.process_set_id))
    chunk = max(_LEAST_CHUNK_ELEMENTS // width, min(share, _MOST_CHUNK_ELEMENTS // width), 1)
    values = tf.ensure_shape(slices.values, [None, *row_shape])
    indices = tf.cast(tf.ensure_shape(slices.indices, [None]), tf.int64)
    own = tf.shape(indices)[0]
    least = max(share, most_rows_seen(slices, variable), _LEAST_CAPACITY_ELEMENTS // width, 1)
    capacity = _ceil_div(tf.maximum(2 * own, least), chunk)

    name, set_id = call.name, call.process_set_id
    counting = step_call(Collective.ALLREDUCE, set_id, f"{name}/rows", reduction=Max)
    most, limit = tf.unstack(
        run(counting, [tf.stack([own, -capacity * chunk])]).tensors[0] * [1, -1]
    )
    run_if(most > limit, lambda: fail(OVER_CAPACITY, tf.stack([most, limit])))

    gathering = step_call(Collective.ALLGATHER, set_id, "")
    used = _ceil_div(most, chunk)
    values = _gather_chunks(
        replace(gathering, name=f"{name}/values"), values, 0, chunk, used, capacity
    )
    indices = _gather_chunks(
        replace(gathering, name=f"{name}/indices"), indices, -1, chunk, used, capacity
    )
    return with_unused_rows(values, tf.cast(indices, slices.indices.dtype), slices.dense_shape)
