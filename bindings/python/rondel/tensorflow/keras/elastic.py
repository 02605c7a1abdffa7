"""Horovod's other name for `rondel.keras.elastic`."""

from rondel.keras.elastic import *  # noqa: F403
from rondel.keras.elastic import __all__ as __all__
