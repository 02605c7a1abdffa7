from rondel.torch import SyncBatchNorm as SyncBatchNorm
