"""Negotiated, fused collectives for data-parallel training, on NumPy arrays."""

from rondel import _core
from rondel._basics import *  # noqa: F403

__version__ = _core.VERSION
