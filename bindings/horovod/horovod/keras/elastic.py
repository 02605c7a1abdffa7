"""Horovod's elastic classes for Keras, which can be imported but raise when they are used."""

from horovod._unsupported import elastic

run = elastic("run")
CommitStateCallback = elastic("CommitStateCallback")
KerasState = elastic("KerasState")
UpdateBatchStateCallback = elastic("UpdateBatchStateCallback")
UpdateEpochStateCallback = elastic("UpdateEpochStateCallback")
