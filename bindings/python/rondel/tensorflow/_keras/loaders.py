"""Stop the data loaders of a `fit` that raises.

Keras leaves their threads and processes running, so each generation would add to them.
"""

import functools
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from rondel._keras_backend import KERAS_3, keras, private_module
from rondel.tensorflow._calls.tracing import Method, patch

_running: WeakSet[Any] = WeakSet()


def _start(original: Method, loader: Any, *args: Any, **kwargs: Any) -> Any:
    _running.add(loader)
    return original(loader, *args, **kwargs)


def _fit(original: Method, model: Any, *args: Any, **kwargs: Any) -> Any:
    """A loader may start in a thread of tf.data, so those of `fit` are known as the new ones."""
    earlier = set(_running)
    try:
        return original(model, *args, **kwargs)
    except Exception:
        for loader in set(_running) - earlier:
            with suppress(Exception):  # It raises what its batches have raised.
                if loader.is_running():
                    loader.stop()
        raise


@functools.cache
def stop_with_fit() -> None:
    if KERAS_3:
        kind = private_module("trainers.data_adapters.py_dataset_adapter").PyDatasetEnqueuer
    else:
        kind = keras.utils.SequenceEnqueuer
    patch(kind, "start", _start)
    patch(keras.Model, "fit", _fit)
