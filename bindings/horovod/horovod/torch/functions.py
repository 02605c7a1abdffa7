"""The calls on models, optimizers and objects, with Horovod's arguments."""

from typing import Any

import torch

import rondel.torch
from rondel.torch import allgather_object, broadcast_object, broadcast_parameters, check_replicas

__all__ = [
    "allgather_object",
    "broadcast_object",
    "broadcast_optimizer_state",
    "broadcast_parameters",
    "check_replicas",
]


def broadcast_optimizer_state(
    optimizer: Any, root_rank: int, model: torch.nn.Module | None = None
) -> None:
    """Load the root's state and settings on the other ranks."""
    rondel.torch.broadcast_optimizer_state(optimizer, root_rank)
