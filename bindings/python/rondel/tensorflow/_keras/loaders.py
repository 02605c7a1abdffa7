"""Stop the data loaders of a `fit` that raises.

Keras leaves their threads and processes running, so each generation would add to them.
"""

import functools
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from rondel._keras_backend import KERAS_3, keras, private_module
from rondel.tensorflow._calls.tracing import Method, patch

_loaders: WeakSet[Any] = WeakSet()
_iterators: WeakSet[Any] = WeakSet()


def _noted_in(started: WeakSet[Any]) -> Method:
    def hook(original: Method, item: Any, *args: Any, **kwargs: Any) -> Any:
        started.add(item)
        return original(item, *args, **kwargs)

    return hook


def _fit(original: Method, model: Any, *args: Any, **kwargs: Any) -> Any:
    """A loader may start in a thread of tf.data, so those of `fit` are known as the new ones."""
    earlier = {*_loaders, *_iterators}
    try:
        return original(model, *args, **kwargs)
    except Exception:
        for loader in set(_loaders) - earlier:
            with suppress(Exception):  # It raises what its batches have raised.
                if loader.is_running():
                    loader.stop()
        # This cycle would keep tf.data's buffers until a full garbage collection.
        for iterator in set(_iterators) - earlier:
            iterator._epoch_iterator = iterator._current_iterator = None
        raise


@functools.cache
def stop_with_fit() -> None:
    if KERAS_3:
        kind = private_module("trainers.data_adapters.py_dataset_adapter").PyDatasetEnqueuer
        iterator = private_module("trainers.epoch_iterator").EpochIterator
        patch(iterator, "__init__", _noted_in(_iterators))
    else:
        kind = keras.utils.SequenceEnqueuer
    patch(kind, "start", _noted_in(_loaders))
    patch(keras.Model, "fit", _fit)
