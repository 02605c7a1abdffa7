"""Rondel's callbacks, under Horovod's module name."""

from rondel.keras.callbacks import *  # noqa: F403
