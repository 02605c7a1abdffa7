"""Horovod's elastic classes for TensorFlow, which can be imported but raise when used."""

from horovod._unsupported import elastic

run = elastic("run")
TensorFlowKerasState = elastic("TensorFlowKerasState")
TensorFlowState = elastic("TensorFlowState")
