"""Gradient compression, under Horovod's module name."""

from rondel._reductions import Compressor as Compressor
from rondel.tensorflow import Compression as Compression
