"""Rondel for PyTorch, with the interface of horovod.torch."""

from rondel._basics import *  # noqa: F403
