"""These can be imported, and raise when they are used."""

from horovod._absent import elastic

run = elastic("run")
ElasticSampler = elastic("ElasticSampler")
TorchState = elastic("TorchState")
