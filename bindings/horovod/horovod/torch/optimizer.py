"""PyTorch's DistributedOptimizer, with Horovod's behaviour where the two differ."""

import functools
import inspect
from typing import Any

import rondel.torch
from rondel.torch import Average, AverageActive, Sum
from rondel.torch._optimizer import wrap


@functools.wraps(rondel.torch.DistributedOptimizer, assigned=())
def DistributedOptimizer(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    """As Rondel's, except that sparse gradients stay sparse.

    Horovod leaves the given optimizer plain, so a script may pass it again, with new arguments.
    """
    call = inspect.signature(DistributedOptimizer).bind(optimizer, *args, **kwargs)
    call.apply_defaults()
    # Horovod makes the dense result sparse again. That loses the entries which are 0, and which
    # SparseAdam would have updated, so the gradients are not made dense at all.
    if call.arguments["op"] in (Average, AverageActive, Sum):
        call.arguments["sparse_as_dense"] = False
    return wrap(**call.arguments)
