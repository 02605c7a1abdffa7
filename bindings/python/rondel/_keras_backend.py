"""Import the Keras that TensorFlow uses, and refuse one that runs on another backend."""

import importlib
import os
from types import ModuleType

# TensorFlow chooses `tf.keras` by the same rule.
if os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True"):
    import tf_keras as keras
else:
    import keras

__all__ = ["KERAS_3", "keras", "private_module"]

KERAS_3 = hasattr(keras, "ops")

if KERAS_3 and keras.backend.backend() != "tensorflow":
    raise ImportError(
        f'rondel.keras needs the TensorFlow backend, but Keras runs on "{keras.backend.backend()}"'
        ": set KERAS_BACKEND=tensorflow before Keras is imported"
    )


def private_module(name: str) -> ModuleType:
    return importlib.import_module(f"{keras.__name__}.src.{name}")
