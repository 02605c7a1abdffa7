"""Horovod's other name for horovod.keras.elastic."""

from horovod.keras.elastic import *  # noqa: F403
