"""Start an epoch of `fit` at a later batch, for which Keras has no argument."""

import functools
import itertools
from collections import deque
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from rondel._keras_backend import KERAS_3, keras, private_module
from rondel.tensorflow._calls.tracing import Method, patch

# The next epoch that starts takes this, and sets it back to 0.
first_batch = ContextVar("first_batch", default=0)


def _take_first_batch() -> int:
    first = first_batch.get()
    first_batch.set(0)
    return first


def _discard(data: Any, batches: int) -> None:
    deque(itertools.islice(data, batches), maxlen=0)


def _steps_of_keras_3(original: Method, epochs: Any) -> Iterator[Any]:
    """Data that has no known end, and that `steps_per_epoch` divides, has no place to skip to."""
    first, stride = _take_first_batch(), epochs.steps_per_execution
    is_stream = epochs.steps_per_epoch and not epochs.data_adapter.num_batches
    for item in original(epochs):
        if item[0] + stride > first:
            yield item
        elif not is_stream:
            _discard(item[-1], stride)


def _epochs_of_keras_2(original: Method, handler: Any) -> Iterator[Any]:
    for epoch, data in original(handler):
        handler._rondel_data = data
        yield epoch, data


def _steps_of_keras_2(original: Method, handler: Any) -> Iterator[int]:
    """Keras 2 raises after an epoch without a step, so the last batch that is known stays."""
    if not (first := _take_first_batch()):
        yield from original(handler)
        return
    first = min(first, (handler.inferred_steps or first) - 1)
    length = handler._adapter.get_size()
    if length is None and isinstance(dataset := handler._adapter.get_dataset(), tf.data.Dataset):
        length = max(int(dataset.cardinality()), 0)
    is_stream = handler._steps_per_epoch and not length
    for step in original(handler):
        stride = handler.step_increment + 1
        if step + stride > first:
            yield step
        elif not is_stream:
            _discard(handler._rondel_data, stride)


@functools.cache
def install() -> None:
    if KERAS_3:
        iterator = private_module("trainers.epoch_iterator").EpochIterator
        if not hasattr(iterator, "_enumerate_iterator"):
            raise NotImplementedError(
                f"Keras {keras.__version__} cannot resume within an epoch: install a newer one"
            )
        patch(iterator, "_enumerate_iterator", _steps_of_keras_3)
    else:
        handler = private_module("engine.data_adapter").DataHandler
        patch(handler, "enumerate_epochs", _epochs_of_keras_2)
        patch(handler, "steps", _steps_of_keras_2)
