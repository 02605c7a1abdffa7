"""As horovod.keras, but for the order of DistributedOptimizer's arguments."""

import rondel.keras
from horovod._keras import *  # noqa: F403
from horovod._keras_optimizer import on_a_copy
from horovod.tensorflow.keras import callbacks as callbacks
from horovod.tensorflow.keras import elastic as elastic

DistributedOptimizer = on_a_copy(rondel.keras.DistributedOptimizer)
