"""Horovod's executor for Ray."""

from horovod.ray._executor import ElasticRayExecutor, RayExecutor
from horovod.ray._worker import BaseHorovodWorker

__all__ = ["BaseHorovodWorker", "ElasticRayExecutor", "RayExecutor"]
