"""rondel.torch, with Horovod's behaviour where the two would train differently."""

from horovod.torch import elastic as elastic
from horovod.torch.functions import *  # noqa: F403
from horovod.torch.mpi_ops import *  # noqa: F403
from horovod.torch.optimizer import DistributedOptimizer as DistributedOptimizer
from rondel.torch import Compression as Compression
from rondel.torch import SyncBatchNorm as SyncBatchNorm
