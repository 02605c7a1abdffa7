"""Data-parallel training with Keras 3 or Keras 2 on TensorFlow, under Horovod's names."""

from rondel import _basics
from rondel._basics import *  # noqa: F403

# _backend is first: with another backend, TensorFlow may not be there to import.
from rondel.keras import _backend, callbacks  # noqa: F401
from rondel.keras._optimizer import DistributedOptimizer, PartialDistributedOptimizer, load_model
from rondel.keras._values import (
    allgather,
    allreduce,
    broadcast,
    broadcast_global_variables,
    reducescatter,
)
from rondel.tensorflow import Compression

__all__ = [
    "Compression",
    "DistributedOptimizer",
    "PartialDistributedOptimizer",
    "allgather",
    "allreduce",
    "broadcast",
    "broadcast_global_variables",
    "callbacks",
    "load_model",
    "reducescatter",
]
__all__ += _basics.__all__
