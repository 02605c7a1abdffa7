"""Data-parallel training with Keras 3 or Keras 2 on TensorFlow, under Horovod's names."""

from rondel import _basics
from rondel._basics import *  # noqa: F403

# _backend is first: with another backend, TensorFlow may not be there to import.
from rondel.keras import _backend, _patches, callbacks  # noqa: F401
from rondel.keras._optimizer import (
    DistributedOptimizer,
    LocalOptimizer,
    PartialDistributedOptimizer,
    load_model,
)
from rondel.keras._values import (
    allgather,
    allreduce,
    broadcast,
    broadcast_global_variables,
    reducescatter,
)
from rondel.tensorflow import Compression, check_replicas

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
    "load_model",
    "reducescatter",
]
__all__ += _basics.__all__

_patches.install()
