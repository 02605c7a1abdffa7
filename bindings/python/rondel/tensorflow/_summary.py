"""Three figures that tell whether ranks hold the same tensor, and that need no copy of it."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from rondel.tensorflow._call import Tensor

FIGURES = ("its norm", "its sum", "a weighted sum of it")


def _weighted(values: Tensor, positions: Tensor) -> Tensor:
    return tf.reduce_sum(values * tf.cos(tf.cast(positions, values.dtype)))


def _figures(matrix: Tensor, row_numbers: Tensor) -> Tensor:
    """The weights depend on the row and the column, so that values which have moved are seen."""
    rows, columns = tf.reduce_sum(matrix, 1), tf.reduce_sum(matrix, 0)
    weighted = _weighted(rows, row_numbers) + _weighted(columns, tf.range(tf.size(columns)) * 2 + 1)
    figures = [tf.sqrt(2 * tf.nn.l2_loss(matrix)), tf.reduce_sum(rows), weighted]
    return tf.cast(tf.stack(figures), tf.float64)


@functools.cache
def _traced(dtype: Any) -> Any:
    """One trace serves all weights, of which a model has hundreds."""
    signature = [tf.TensorSpec([None, None], dtype), tf.TensorSpec([None], tf.int64)]
    return tf.function(_figures, signature, autograph=False)


def _summary(tensor: Any) -> Tensor:
    is_sparse = isinstance(tensor, tf.IndexedSlices)
    values = tf.convert_to_tensor(tensor.values if is_sparse else tensor)
    values = tf.abs(values) if values.dtype.is_complex else values
    values = values if values.dtype == tf.float64 else tf.cast(values, tf.float32)
    if is_sparse:
        matrix = tf.reshape(values, [tf.size(tensor.indices), tf.reduce_prod(tf.shape(values)[1:])])
        return _traced(matrix.dtype)(matrix, tf.cast(tensor.indices, tf.int64))
    matrix = tf.reshape(values, [-1, (values.shape[-1] if values.shape.rank else 1) or 1])
    return _traced(matrix.dtype)(matrix, tf.range(tf.shape(matrix, tf.int64)[0]))


def summarize(tensors: Sequence[Any]) -> Tensor:
    """A row of FIGURES for each tensor, variable or tf.IndexedSlices."""
    return tf.stack([_summary(tensor) for tensor in tensors])
