"""Summarize tensors by a few numbers each, so that ranks can compare them inside a step.

A summary needs no copy of a large tensor, and XLA can compile it. Small tensors of one shape are
stacked and summarized together, since each op of a graph takes a millisecond to trace and optimize.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rondel.tensorflow._calls.call import Tensor
from rondel.tensorflow._calls.dispatch import is_sparse

STATISTICS = ("its norm", "its sum", "a weighted sum of it")

_STACK_ELEMENTS = 2**20


def _weighted(values: Tensor, positions: Tensor) -> Tensor:
    return tf.reduce_sum(values * tf.cos(tf.cast(positions, values.dtype)), 1)


def _statistics(matrices: Tensor, row_numbers: Tensor) -> Tensor:
    """Summarize each matrix. The weighted sum depends on positions, and so detects moved values."""
    rows, columns = tf.reduce_sum(matrices, 2), tf.reduce_sum(matrices, 1)
    column_numbers = tf.range(tf.shape(columns)[1]) * 2 + 1
    weighted = _weighted(rows, row_numbers) + _weighted(columns, column_numbers)
    if matrices.shape[0] == 1:
        squares = 2 * tf.nn.l2_loss(matrices)[None]
    else:
        squares = tf.reduce_sum(tf.square(matrices), [1, 2])
    return tf.cast(tf.stack([tf.sqrt(squares), tf.reduce_sum(rows, 1), weighted], 1), tf.float64)


@functools.cache
def _traced(dtype: Any, is_single: bool) -> Any:
    shape = [1 if is_single else None, None, None]
    signature = [tf.TensorSpec(shape, dtype), tf.TensorSpec([None], tf.int64)]
    return tf.function(_statistics, signature, autograph=False)


def _real(values: Tensor) -> Tensor:
    values = tf.abs(values) if values.dtype.is_complex else values
    return values if values.dtype == tf.float64 else tf.cast(values, tf.float32)


def _sparse_summary(slices: Any) -> Tensor:
    values = _real(tf.convert_to_tensor(slices.values))
    shape = [1, tf.size(slices.indices), tf.reduce_prod(tf.shape(values)[1:])]
    return _traced(values.dtype, True)(tf.reshape(values, shape), tf.cast(slices.indices, tf.int64))


def _summaries(stack: list[Any]) -> Tensor:
    first, is_single = stack[0], len(stack) == 1
    if is_sparse(first):
        return _sparse_summary(first)
    values = _real(first if is_single else tf.stack(stack))
    columns = (first.shape[-1] if first.shape.rank else 1) or 1
    matrices = tf.reshape(values, [len(stack), -1, columns])
    return _traced(values.dtype, is_single)(matrices, tf.range(tf.shape(matrices, tf.int64)[1]))


def _stacks(tensors: list[Any]) -> list[list[int]]:
    """Return the positions of the tensors that are summarized together."""
    stacks: dict[Hashable, list[int]] = defaultdict(list)
    seen: Counter[Hashable] = Counter()
    for position, tensor in enumerate(tensors):
        elements = None if is_sparse(tensor) else tensor.shape.num_elements()
        if not elements or elements > _STACK_ELEMENTS:
            stacks[position].append(position)
        else:
            kind = (tensor.dtype, *tensor.shape)
            stacks[kind, seen[kind] // (_STACK_ELEMENTS // elements)].append(position)
            seen[kind] += 1
    return list(stacks.values())


def summarize(tensors: Sequence[Any]) -> Tensor:
    """Return a row of STATISTICS for each tensor, variable or tf.IndexedSlices."""
    values = [x if is_sparse(x) else tf.convert_to_tensor(x) for x in tensors]
    stacks = _stacks(values)
    rows = tf.concat([_summaries([values[i] for i in stack]) for stack in stacks], 0)
    rows = tf.gather(rows, np.argsort(np.concatenate(stacks)))
    return tf.ensure_shape(rows, [len(values), len(STATISTICS)])
