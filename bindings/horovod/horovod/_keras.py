"""What horovod.keras and horovod.tensorflow.keras share."""

import functools
from typing import Any

import rondel.keras
from horovod._basics import *  # noqa: F403
from horovod._keras_optimizer import behave_as_horovod, on_a_copy
from rondel.keras import Compression as Compression
from rondel.keras import LocalOptimizer as LocalOptimizer
from rondel.keras import check_replicas as check_replicas
from rondel.keras._values import allgather as allgather
from rondel.keras._values import allreduce as allreduce
from rondel.keras._values import broadcast as broadcast
from rondel.keras._values import broadcast_global_variables as broadcast_global_variables
from rondel.keras._values import reducescatter as reducescatter
from rondel.tensorflow._calls.retracing import *  # noqa: F403
from rondel.tensorflow._keras.compat import optimizers_of

PartialDistributedOptimizer = on_a_copy(rondel.keras.PartialDistributedOptimizer)


@functools.wraps(rondel.keras.load_model, assigned=("__doc__",))
def load_model(*args: Any, **kwargs: Any) -> Any:
    model = rondel.keras.load_model(*args, **kwargs)
    for optimizer in optimizers_of(model):
        behave_as_horovod(optimizer)
    return model
