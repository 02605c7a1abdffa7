"""Horovod's elastic classes, which can be imported but raise when they are used."""

from horovod._unsupported import elastic

run_fn = elastic("run_fn")
ObjectState = elastic("ObjectState")
State = elastic("State")
