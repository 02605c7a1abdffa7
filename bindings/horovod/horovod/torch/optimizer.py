"""DistributedOptimizer."""

import functools
import inspect
import warnings
from typing import Any

import torch
from torch import Tensor

import rondel.torch

# One refuses dense gradients, and the other cannot step without a closure.
TAKE_NO_ZEROS = (torch.optim.SparseAdam, torch.optim.LBFGS)


def trainable(optimizer: Any) -> list[Tensor]:
    return [x for group in optimizer.param_groups for x in group["params"] if x.requires_grad]


class Finisher:
    """Leaves the reduced gradients in the forms that Horovod does."""

    def __init__(self, parameters: list[Tensor], zeros: bool, sparse_as_dense: bool) -> None:
        self.never_absent = parameters if zeros else []
        self.sparse: dict[int, Tensor] = {}
        for parameter in parameters if sparse_as_dense else ():
            parameter.register_hook(functools.partial(self.note_layout, parameter))

    def note_layout(self, parameter: Tensor, gradient: Tensor) -> None:
        if gradient.is_sparse:
            self.sparse[id(parameter)] = parameter

    def __call__(self, *_: object) -> None:
        for parameter in self.never_absent:
            if parameter.grad is None:  # with zeros, momentum and weight decay go on
                parameter.grad = torch.zeros_like(parameter)
        for parameter in self.sparse.values():
            if parameter.grad is not None and not parameter.grad.is_sparse:
                parameter.grad = parameter.grad.to_sparse()


class Finishing:
    """Goes in front of Rondel's class."""

    _finish: Finisher

    def synchronize(self) -> None:
        super().synchronize()  # type: ignore[misc]
        self._finish()


@functools.cache
def finishing_class(base: type) -> type:
    return type(base.__name__, (Finishing, base), {})


def remade(optimizer: Any) -> Any:
    """It shares the groups, and so the learning rate that an earlier scheduler sets."""
    if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(optimizer, Finishing):
        return optimizer  # Rondel says what is wrong
    new = type(optimizer)(optimizer.param_groups)
    if optimizer.state and not new.state:
        warnings.warn(
            "as in Horovod, DistributedOptimizer starts without the given optimizer's state: "
            "call load_state_dict() on the one that it returns",
            stacklevel=3,
        )
    return new


@functools.wraps(rondel.torch.DistributedOptimizer, assigned=())
def DistributedOptimizer(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    """A new optimizer of the same kind and groups, for which an absent gradient is zeros."""
    new = rondel.torch.DistributedOptimizer(remade(optimizer), *args, **kwargs)
    call = inspect.signature(DistributedOptimizer).bind(new, *args, **kwargs)
    call.apply_defaults()
    parameters = trainable(new) if call.arguments["process_set"].included() else []
    zeros = not isinstance(new, TAKE_NO_ZEROS)
    new._finish = Finisher(parameters, zeros, call.arguments["sparse_as_dense"])
    new.register_step_pre_hook(new._finish)
    new.__class__ = finishing_class(new.__class__)
    return new
