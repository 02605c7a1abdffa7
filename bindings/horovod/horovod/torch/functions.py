"""Starting all ranks from one rank's state."""

from contextlib import nullcontext
from typing import Any

import torch

import rondel.torch
from horovod.torch.optimizer import trainable
from rondel.torch import allgather_object, broadcast_object, broadcast_parameters

__all__ = [
    "allgather_object",
    "broadcast_object",
    "broadcast_optimizer_state",
    "broadcast_parameters",
]


def step_on_zeros(optimizer: Any) -> None:
    """Horovod creates an optimizer's state so. It counts as a step, and weights decay in it."""
    is_sparse = isinstance(optimizer, torch.optim.SparseAdam)
    for parameter in trainable(optimizer):
        zeros = torch.zeros_like(parameter)
        parameter.grad = zeros.to_sparse() if is_sparse else zeros
    with getattr(optimizer, "skip_synchronize", nullcontext)():
        optimizer.step()


def broadcast_optimizer_state(
    optimizer: Any, root_rank: int, model: torch.nn.Module | None = None
) -> None:
    """Load the root's state and settings on the other ranks. If it has none, all make some."""
    rondel.torch.broadcast_optimizer_state(optimizer, root_rank)
    if not optimizer.state and not isinstance(optimizer, torch.optim.LBFGS):
        step_on_zeros(optimizer)
