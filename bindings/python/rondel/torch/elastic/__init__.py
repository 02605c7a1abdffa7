"""Elastic training for PyTorch, with the interface of horovod.torch.elastic."""

from rondel.elastic import HostsUpdatedInterrupt, ObjectState, State, run
from rondel.torch.elastic._handlers import (
    ModelStateHandler,
    OptimizerStateHandler,
    SamplerStateHandler,
    StateHandler,
    get_handler_registry,
    set_handler_registry,
)
from rondel.torch.elastic._sampler import ElasticSampler
from rondel.torch.elastic._state import TorchState

__all__ = [
    "ElasticSampler",
    "HostsUpdatedInterrupt",
    "ModelStateHandler",
    "ObjectState",
    "OptimizerStateHandler",
    "SamplerStateHandler",
    "State",
    "StateHandler",
    "TorchState",
    "get_handler_registry",
    "run",
    "set_handler_registry",
]
