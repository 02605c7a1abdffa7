"""The collectives, under Horovod's module name."""

from horovod._basics import *  # noqa: F403
from rondel.torch import sparse_allreduce_async as sparse_allreduce_async
from rondel.torch._collectives import *  # noqa: F403
