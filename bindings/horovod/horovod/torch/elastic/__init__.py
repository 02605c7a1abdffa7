"""Horovod's elastic training for PyTorch."""

from horovod.torch.elastic import sampler as sampler
from horovod.torch.elastic import state as state
from rondel.torch.elastic import *  # noqa: F403
