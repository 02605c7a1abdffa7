"""These can be imported, and raise when they are used."""

from horovod._unsupported import elastic

run = elastic("run")
CommitStateCallback = elastic("CommitStateCallback")
KerasState = elastic("KerasState")
UpdateBatchStateCallback = elastic("UpdateBatchStateCallback")
UpdateEpochStateCallback = elastic("UpdateEpochStateCallback")
