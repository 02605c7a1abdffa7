"""Add up the gradients of several backward passes on one rank, for `backward_passes_per_step`."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from rondel.tensorflow._calls.assertions import fail, run_if
from rondel.tensorflow._calls.call import Tensor
from rondel.tensorflow._calls.dispatch import is_sparse, map_values
from rondel.tensorflow._calls.hidden_variables import clear_for_each_engine, hidden_zeros
from rondel.tensorflow._calls.tracing import in_xla
from rondel.tensorflow._gradients.xla_sparse import OVER_CAPACITY, most_rows_seen, with_unused_rows

_LEAST_XLA_ELEMENTS = 2**16


def _zeros(name: str, shape: Any, dtype: Any, *, grows: bool = False) -> Any:
    """Make an accumulator. It differs between ranks, so it is neither saved nor broadcast."""
    variable = hidden_zeros(name, shape, dtype, grows=grows)
    with tf.init_scope():
        if not tf.executing_eagerly():
            tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.LOCAL_VARIABLES, variable)
    return variable


def _padded(rows: Tensor, count: Any) -> Tensor:
    missing = tf.maximum(count - tf.shape(rows)[0], 0)
    return tf.pad(rows, [[0, missing], *[[0, 0]] * (rows.shape.rank - 1)])


class _Rows:
    """Accumulates one variable's sparse gradients. Repeated rows stay apart, as in one batch."""

    def __init__(self, variable: Any, passes: int) -> None:
        self._variable = variable
        self._passes = passes
        self._values = _zeros("gradient_rows", [0, *variable.shape[1:]], variable.dtype, grows=True)
        self._indices = _zeros("gradient_indices", [0], tf.int64, grows=True)
        self._count = _zeros("gradient_row_count", [], tf.int64)

    def _reserve(self, slices: Any) -> None:
        """Grow the buffers while tracing, with a margin, since XLA cannot resize a variable."""
        table_rows, *row_shape = self._variable.shape
        least = max(table_rows, _LEAST_XLA_ELEMENTS // max(math.prod(row_shape), 1))
        rows = max(most_rows_seen(slices, self._variable) * self._passes, least)
        with tf.init_scope():
            for buffer in self._values, self._indices:
                buffer.assign(_padded(buffer.read_value(), rows))

    def add(self, slices: Any, is_first: Tensor) -> Any:
        start = tf.where(is_first, 0, tf.cast(self._count, tf.int32))
        end = start + tf.shape(slices.indices)[0]
        if in_xla():
            self._reserve(slices)
            capacity = tf.shape(self._indices)[0]
            run_if(end > capacity, lambda: fail(OVER_CAPACITY, tf.stack([end, capacity])))
        positions = (start + tf.range(tf.shape(slices.indices)[0]))[:, None]

        def append(buffer: Any, rows: Tensor) -> Tensor:
            old = buffer.read_value() if in_xla() else _padded(buffer.read_value(), end)
            new = tf.tensor_scatter_nd_update(old, positions, tf.cast(rows, buffer.dtype))
            with tf.control_dependencies([self._count.assign(tf.cast(end, tf.int64))]):
                return tf.identity(buffer.assign(new))

        values, indices = append(self._values, slices.values), append(self._indices, slices.indices)
        if not in_xla():
            return tf.IndexedSlices(values[:end], indices[:end], slices.dense_shape)
        used = tf.range(tf.shape(indices)[0]) < end
        values = tf.where(
            tf.reshape(used, [-1] + [1] * (values.shape.rank - 1)),
            values,
            tf.zeros([], values.dtype),
        )
        return with_unused_rows(
            values, tf.where(used, indices, -tf.ones([], tf.int64)), slices.dense_shape
        )


class _Sum:
    def __init__(self, variable: Any) -> None:
        self._sum = _zeros("gradient_sum", variable.shape, tf.as_dtype(variable.dtype).base_dtype)

    def add(self, gradient: Any, is_first: Tensor) -> Tensor:
        earlier = tf.where(is_first, tf.zeros([], self._sum.dtype), self._sum)
        total = earlier + tf.convert_to_tensor(gradient)
        with tf.control_dependencies([self._sum.assign(total)]):
            return tf.identity(total)


class Accumulator:
    """Accumulates the gradients of one list of variables."""

    def __init__(self, variables: Sequence[Any], per_step: int, sparse_as_dense: bool) -> None:
        self._variables = variables
        self._per_step = per_step
        self._sparse_as_dense = sparse_as_dense
        self._count = _zeros("passes", [], tf.int64)
        clear_for_each_engine(self._count)
        # An entry is None until its variable has had a gradient.
        self._sums: list[_Sum | _Rows | None] = [None] * len(variables)

    def pending(self) -> int:
        """Return how many passes have not been applied. Call this eagerly."""
        return int(self._count) % self._per_step

    def add(self, gradients: Sequence[Any]) -> tuple[list[Any], Tensor]:
        """Add one pass. Return the sums so far, and whether it is the last pass of a step."""
        position = (self._count.assign_add(1) - 1) % self._per_step
        is_first = tf.equal(position, 0)
        totals = [self._add_one(i, gradient, is_first) for i, gradient in enumerate(gradients)]
        return totals, tf.equal(position, self._per_step - 1)

    def _add_one(self, position: int, gradient: Any, is_first: Tensor) -> Any:
        variable, total = self._variables[position], self._sums[position]
        if total is None:
            if gradient is None:
                return None
            sparse = is_sparse(gradient) and not self._sparse_as_dense
            total = self._sums[position] = (
                _Rows(variable, self._per_step) if sparse else _Sum(variable)
            )
        if isinstance(total, _Rows) and not is_sparse(gradient):
            no_rows = tf.zeros([0, *variable.shape[1:]], variable.dtype)
            gradient = _slices_of(no_rows if gradient is None else gradient, variable)
        elif gradient is None:
            gradient = tf.zeros(variable.shape, variable.dtype)
        return total.add(gradient, is_first)


def _slices_of(first_rows: Tensor, variable: Any) -> Any:
    indices = tf.range(tf.shape(first_rows)[0])
    return tf.IndexedSlices(first_rows, indices, tf.constant(list(variable.shape)))


def divided(gradients: Sequence[Any], divisor: int) -> list[Any]:
    if divisor == 1:
        return list(gradients)
    return [None if x is None else map_values(lambda y: y / divisor, x) for x in gradients]
