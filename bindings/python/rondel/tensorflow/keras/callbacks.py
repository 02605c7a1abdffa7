"""Horovod's other name for `rondel.keras.callbacks`."""

from rondel.keras.callbacks import *  # noqa: F403
from rondel.keras.callbacks import __all__ as __all__
