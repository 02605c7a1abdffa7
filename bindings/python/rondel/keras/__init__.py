"""Data-parallel training with Keras 3 or Keras 2 on TensorFlow, under Horovod's names."""

# The backend is checked first: with another one, TensorFlow may not be there to import.
from rondel import _basics, _keras_backend  # noqa: F401
from rondel._basics import *  # noqa: F403
from rondel.keras import callbacks, elastic
from rondel.keras._values import (
    allgather,
    allreduce,
    broadcast,
    broadcast_global_variables,
    reducescatter,
)
from rondel.tensorflow import Compression, check_replicas
from rondel.tensorflow._calls.retracing import *  # noqa: F403
from rondel.tensorflow._keras.optimizer import (
    DistributedOptimizer,
    LocalOptimizer,
    PartialDistributedOptimizer,
    load_model,
)

__all__ = [
    "Compression",
    "DistributedOptimizer",
    "LocalOptimizer",
    "PartialDistributedOptimizer",
    "allgather",
    "allreduce",
    "broadcast",
    "broadcast_global_variables",
    "callbacks",
    "check_replicas",
    "elastic",
    "load_model",
    "reducescatter",
]
__all__ += _basics.__all__
