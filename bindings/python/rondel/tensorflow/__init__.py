"""Rondel for TensorFlow, with the interface of horovod.tensorflow."""

from rondel._basics import *  # noqa: F403
from rondel.tensorflow import elastic as elastic
from rondel.tensorflow._batch_norm import SyncBatchNormalization as SyncBatchNormalization
from rondel.tensorflow._calls.queries import *  # noqa: F403
from rondel.tensorflow._calls.retracing import *  # noqa: F403
from rondel.tensorflow._calls.same_order import *  # noqa: F403
from rondel.tensorflow._collectives import *  # noqa: F403
from rondel.tensorflow._compression import Compression as Compression
from rondel.tensorflow._gradients.replicas import *  # noqa: F403
from rondel.tensorflow._optimizer import DistributedOptimizer as DistributedOptimizer
from rondel.tensorflow._tape import *  # noqa: F403
from rondel.tensorflow._variables import *  # noqa: F403
