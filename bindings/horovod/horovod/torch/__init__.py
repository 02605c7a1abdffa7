"""rondel.torch, with Horovod's behaviour where the two would train differently."""

from horovod.torch import elastic as elastic
from horovod.torch.compression import Compression as Compression
from horovod.torch.functions import *  # noqa: F403
from horovod.torch.mpi_ops import *  # noqa: F403
from horovod.torch.optimizer import DistributedOptimizer as DistributedOptimizer
from horovod.torch.sync_batch_norm import SyncBatchNorm as SyncBatchNorm
