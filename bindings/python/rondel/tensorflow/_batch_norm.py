"""Batch normalisation over the batch of the whole job."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model.save_context import in_save_context

from rondel._placement import is_initialized
from rondel._process_set import ProcessSet, global_process_set
from rondel._reductions import Sum
from rondel.tensorflow._calls.call import Collective, Tensor, id_of, step_call
from rondel.tensorflow._calls.dispatch import run
from rondel.tensorflow._calls.retracing import assumed
from rondel.tensorflow._calls.tracing import Method, outside_name_scopes, patch, unconverted
from rondel.tensorflow._gradients.variable_state import is_shared, training_set

_KERAS_3 = hasattr(tf.keras, "ops")


def _local_moments(inputs: Tensor, axes: Sequence[int], mask: Tensor | None) -> list[Tensor]:
    """Return this rank's count, mean and variance, which are all 0 for an empty batch."""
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
    """Combine all ranks' moments in one call. In float64, E[x^2] - E[x]^2 is precise enough."""
    dtype = mean.dtype
    count, mean, variance = (tf.cast(x, tf.float64) for x in (count, mean, variance))
    sums = count * tf.stack([tf.ones_like(mean), mean, variance + tf.square(mean)])
    set_id = id_of(training_set.get())
    call = step_call(
        Collective.ALLREDUCE, set_id, "SyncBatchNormalization", reduction=Sum, urgent=True
    )
    with outside_name_scopes():
        count, first, second = tf.unstack(run(call, [sums]).tensors[0])
    mean = first / tf.maximum(count, 1)
    variance = tf.maximum(second / tf.maximum(count, 1) - tf.square(mean), 0)
    return [tf.cast(moment, dtype) for moment in (mean, variance)]


def _shared_moments(
    inputs: Tensor, reduction_axes: Sequence[int], keep_dims: bool, mask: Tensor | None = None
) -> list[Tensor]:
    count, mean, variance = _local_moments(inputs, list(reduction_axes), mask)
    moments = [mean, variance]
    if assumed(ProcessSet.included, training_set.get()):
        moments = _job_moments(count, mean, variance)
    return moments if keep_dims else [tf.squeeze(x, list(reduction_axes)) for x in moments]


@unconverted
def _moments(layer: Any, inputs: Tensor, *args: Any, **kwargs: Any) -> list[Tensor]:
    if _KERAS_3:
        return _shared_moments(inputs, layer._reduction_axes, False, *args, **kwargs)
    return _shared_moments(inputs, *args, **kwargs)


@tf.keras.utils.register_keras_serializable("rondel")
class SyncBatchNormalization(tf.keras.layers.BatchNormalization):  # type: ignore[misc]
    """Trains on the mean and variance of all ranks' batches, which may differ in size."""

    _moments = _moments

    def __init__(self, fused: bool | None = False, **kwargs: Any) -> None:
        if fused:
            raise ValueError("SyncBatchNormalization cannot be fused")
        if not _KERAS_3:
            kwargs["fused"] = False
        super().__init__(**kwargs)


def _moments_if_synchronized(original: Method, layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Without this, `synchronized=True` works only under a tf.distribute strategy."""
    shared = layer.synchronized and is_initialized() and is_shared(global_process_set)
    # A SavedModel of Keras's own layers must load without Rondel.
    return (_moments if shared and not in_save_context() else original)(layer, *args, **kwargs)


_BASE = next(x for x in tf.keras.layers.BatchNormalization.__mro__ if "_moments" in vars(x))
patch(_BASE, "_moments", _moments_if_synchronized)
