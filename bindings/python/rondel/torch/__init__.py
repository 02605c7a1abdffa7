"""Rondel for PyTorch, with the interface of horovod.torch."""

from rondel._basics import *  # noqa: F403
from rondel._objects import allgather_object as allgather_object
from rondel._objects import broadcast_object as broadcast_object
from rondel.torch import elastic as elastic
from rondel.torch._batch_norm import SyncBatchNorm as SyncBatchNorm
from rondel.torch._broadcast import broadcast_parameters as broadcast_parameters
from rondel.torch._collectives import *  # noqa: F403
from rondel.torch._compression import Compression as Compression
from rondel.torch._memory import empty as empty
from rondel.torch._optimizer import DistributedOptimizer as DistributedOptimizer
from rondel.torch._optimizer.checkpoint import (
    broadcast_optimizer_state as broadcast_optimizer_state,
)
from rondel.torch._replicas import check_replicas as check_replicas
from rondel.torch._sparse import sparse_allreduce_async as sparse_allreduce_async
