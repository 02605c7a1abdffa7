"""Batch normalisation over the batch of the whole job."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from rondel._reductions import Sum
from rondel.tensorflow._call import Call, Collective, Tensor
from rondel.tensorflow._dispatch import run
from rondel.tensorflow._tracing import outside_name_scopes, unconverted


def _local_moments(inputs: Tensor, axes: Sequence[int], mask: Tensor | None) -> list[Tensor]:
    """The count, mean and variance, which are all 0 for an empty batch."""
    if mask is None:
        count = tf.reduce_prod(tf.gather(tf.shape(inputs, tf.int64), axes))
    else:
        mask = tf.broadcast_to(tf.cast(mask, tf.bool)[..., None], tf.shape(inputs))
        count = tf.reduce_sum(tf.cast(mask, tf.int64), axes, keepdims=True)

    def average(values: Tensor) -> Tensor:
        counted = values if mask is None else tf.where(mask, values, tf.zeros_like(values))
        total = tf.reduce_sum(counted, axes, keepdims=True)
        return total / tf.cast(tf.maximum(count, 1), total.dtype)

    mean = average(inputs)
    return [count, mean, average(tf.math.squared_difference(inputs, tf.stop_gradient(mean)))]


def _job_moments(count: Tensor, mean: Tensor, variance: Tensor) -> list[Tensor]:
    """In one call. float64 has the digits to spare for taking the squared mean away again."""
    dtype = mean.dtype
    count, mean, variance = (tf.cast(x, tf.float64) for x in (count, mean, variance))
    sums = count * tf.stack([tf.ones_like(mean), mean, variance + tf.square(mean)])
    call = Call(Collective.ALLREDUCE, 0, "SyncBatchNormalization", reduction=Sum, urgent=True)
    with outside_name_scopes():
        count, first, second = tf.unstack(run(call, [sums]).tensors[0])
    mean = first / tf.maximum(count, 1)
    variance = tf.maximum(second / tf.maximum(count, 1) - tf.square(mean), 0)
    return [tf.cast(moment, dtype) for moment in (mean, variance)]


class SyncBatchNormalization(tf.keras.layers.BatchNormalization):  # type: ignore[misc]
    """Trains on the mean and variance of all ranks' batches, which may differ in size."""

    _weighs_batches = True

    def __init__(self, fused: bool | None = False, **kwargs: Any) -> None:
        if fused:
            raise ValueError("SyncBatchNormalization cannot be fused")
        if not _KERAS_3:
            kwargs["fused"] = False
        super().__init__(**kwargs)

    @unconverted
    def _moments(self, inputs: Tensor, *args: Any, **kwargs: Any) -> list[Tensor]:
        if _KERAS_3:
            return self._shared_moments(inputs, self._reduction_axes, False, *args, **kwargs)
        return self._shared_moments(inputs, *args, **kwargs)

    def _shared_moments(
        self,
        inputs: Tensor,
        reduction_axes: Sequence[int],
        keep_dims: bool,
        mask: Tensor | None = None,
    ) -> list[Tensor]:
        count, mean, variance = _local_moments(inputs, list(reduction_axes), mask)
        moments = _job_moments(count if self._weighs_batches else tf.sign(count), mean, variance)
        return moments if keep_dims else [tf.squeeze(x, list(reduction_axes)) for x in moments]


_KERAS_3 = hasattr(tf.keras, "ops")
tf.keras.utils.register_keras_serializable("rondel")(SyncBatchNormalization)
