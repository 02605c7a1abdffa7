"""Gradient compression, under Horovod's module name."""

from rondel._reductions import Compressor as Compressor
from rondel.torch import Compression as Compression
