"""Starting all ranks from one rank's weights and optimizer state."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map

from rondel._core import RondelError
from rondel._objects import allgather_object, broadcast_object
from rondel._placement import rank
from rondel._process_set import ProcessSet, global_process_set
from rondel.torch._tensors import direct_movers, staged_movers


def by_name(params: Mapping[str, Any] | Iterable[Any]) -> dict[str, Any]:
    entries = params.items() if isinstance(params, Mapping) else params
    pairs = [x if isinstance(x, tuple) else (i, x) for i, x in enumerate(entries)]
    named = {str(name): value for name, value in pairs}
    if len(named) < len(pairs):
        raise ValueError("the parameters' names must differ from each other")
    for name, value in named.items():
        if value is not None and not isinstance(value, Tensor):
            raise ValueError(f"{name} is a {type(value).__name__}: pass it to broadcast_object()")
    return {name: value for name, value in named.items() if value is not None}


def compare_names(names: set[str], root_rank: int, process_set: ProcessSet) -> None:
    """A name that only some ranks have would be waited for without end."""
    roots = broadcast_object(names, root_rank, "parameter names", process_set)
    mine = (rank(), sorted(names ^ roots)[:3])
    for peer, strays in allgather_object(mine, "parameter names", process_set):
        if strays:
            raise RondelError(f"only one of ranks {root_rank} and {peer} has {', '.join(strays)}")


def broadcast_parameters(
    params: Mapping[str, Any] | Iterable[Any],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
) -> None:
    """Overwrite a state_dict(), named_parameters() or parameters() with the root's values."""
    if not isinstance(params, Iterable) or isinstance(params, Tensor | torch.nn.Module):
        raise ValueError(f"params is a {type(params).__name__}: pass a model's state_dict()")
    tensors = by_name(params)
    compare_names(set(tensors), root_rank, process_set)
    handles = [
        direct_movers.broadcast_async_(tensor, root_rank, f"parameters/{name}", process_set)
        for name, tensor in tensors.items()
    ]
    for handle in handles:
        handle.wait()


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
    state = optimizer.state_dict() if is_root else None
    outline = broadcast_object(hollow(state, "meta"), root_rank, "optimizer state", process_set)
    if not is_root:
        state = hollow(outline, "cpu")  # loading moves each to its parameter's device
    for tensor in filter(is_dense, tree_flatten(state)[0]):
        staged_movers.broadcast_(tensor, root_rank, "optimizer state", process_set)
    if not is_root:
        optimizer.load_state_dict(state)
