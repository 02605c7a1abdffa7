"""Starting all ranks from one rank's optimizer state."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map

from rondel._objects import broadcast_object
from rondel._placement import rank
from rondel._process_set import ProcessSet, global_process_set
from rondel.torch._saving import without_local_gradients
from rondel.torch._tensors import staged_movers


def is_dense(value: object) -> bool:
    return type(value) is Tensor and value.layout is torch.strided  # type: ignore[attr-defined]


def hollow(state: Any, device: str) -> Any:
    """With new, unfilled tensors in place of the dense ones."""
    return tree_map(lambda x: torch.empty_like(x, device=device) if is_dense(x) else x, state)


def broadcast_optimizer_state(
    optimizer: torch.optim.Optimizer,
    root_rank: int,
    model: torch.nn.Module | None = None,
    process_set: ProcessSet = global_process_set,
) -> None:
    """Load the root's state and settings on the other ranks, which need have no state yet.

    Nothing takes a trial step, so Horovod's `model` is not needed.
    """
    is_root = rank() == root_rank
    state = without_local_gradients(optimizer.state_dict()) if is_root else None
    outline = broadcast_object(hollow(state, "meta"), root_rank, "optimizer state", process_set)
    if not is_root:
        state = hollow(outline, "cpu")  # loading moves each to its parameter's device
    for tensor in filter(is_dense, tree_flatten(state)[0]):
        staged_movers.broadcast_(tensor, root_rank, "optimizer state", process_set)
    if not is_root:
        optimizer.load_state_dict(state)
