"""Horovod's elastic classes for PyTorch, which can be imported but raise when they are used."""

from horovod._unsupported import elastic

run = elastic("run")
ElasticSampler = elastic("ElasticSampler")
TorchState = elastic("TorchState")
