"""SyncBatchNorm, under Horovod's module name."""

from rondel.torch import SyncBatchNorm as SyncBatchNorm
