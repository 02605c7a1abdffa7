"""Horovod's other name for `rondel.keras`."""

from rondel.keras import *  # noqa: F403
from rondel.keras import __all__ as __all__
