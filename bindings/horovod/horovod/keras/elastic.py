"""Rondel's elastic training for Keras, under Horovod's module name."""

from rondel.keras.elastic import *  # noqa: F403
from rondel.keras.elastic import __all__ as __all__
from rondel.tensorflow.elastic import TensorFlowKerasState as TensorFlowKerasState
