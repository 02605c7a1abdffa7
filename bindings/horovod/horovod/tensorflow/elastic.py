"""These can be imported, and raise when they are used."""

from horovod._unsupported import elastic

run = elastic("run")
TensorFlowKerasState = elastic("TensorFlowKerasState")
TensorFlowState = elastic("TensorFlowState")
