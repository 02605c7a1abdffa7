"""Rondel's elastic training for TensorFlow, under Horovod's module name."""

from rondel.tensorflow.elastic import *  # noqa: F403
from rondel.tensorflow.elastic import __all__ as __all__
