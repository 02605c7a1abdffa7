"""rondel.tensorflow, with Horovod's behaviour where the two would train differently."""

import rondel.tensorflow
from horovod._keras_optimizer import on_a_copy
from horovod.tensorflow import elastic as elastic
from horovod.tensorflow.compression import Compression as Compression
from horovod.tensorflow.functions import *  # noqa: F403
from horovod.tensorflow.mpi_ops import *  # noqa: F403
from horovod.tensorflow.sync_batch_norm import SyncBatchNormalization as SyncBatchNormalization
from rondel.tensorflow._gradients.replicas import *  # noqa: F403
from rondel.tensorflow._tape import *  # noqa: F403

DistributedOptimizer = on_a_copy(rondel.tensorflow.DistributedOptimizer)
