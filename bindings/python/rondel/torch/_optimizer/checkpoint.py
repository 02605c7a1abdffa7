"""Save and restore an optimizer's accumulated gradients, and broadcast its state.

Saving makes no collective call, since often only one rank saves. So unreduced gradients are saved
with their rank, and the first reduction after loading fails unless every rank has its own.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map

from rondel._newcomers import is_waiting, root_for
from rondel._objects import broadcast_object
from rondel._placement import is_initialized, rank, size
from rondel._process_set import ProcessSet, global_process_set
from rondel.torch._optimizer.parameters import gradient_dtype, parameters_of
from rondel.torch._optimizer.reducer import GradientReducer
from rondel.torch._tensors import staged

KEY = "accumulated_gradients"
VERSION = 1  # This is the format of that entry, and of a pickled optimizer.


def check_version(version: int) -> None:
    if version > VERSION:
        raise ValueError(
            f"the optimizer was saved in format {version}, but this Rondel reads up to {VERSION}"
        )


def saved_gradients(reducer: GradientReducer) -> dict[str, Any] | None:
    """Return None unless a step is part of the way through its backward_passes_per_step."""
    history, entry = reducer.history, reducer.entry
    is_restored = history.has_restored()
    if not (entry.passes or is_restored or reducer.unapplied_passes % entry.passes_per_step):
        return None
    gradients = [x.grad for x in parameters_of(reducer.optimizer())]
    if all(x is None for x in gradients):
        return None
    saver = history.saver if is_restored else None
    if saver is None and entry.passes:
        saver = [rank(), size()] if is_initialized() else [-1, 0]
    return {
        "version": VERSION,
        "saver": saver,
        "passes": entry.passes + (reducer.restored_passes if is_restored else 0),  # not yet reduced
        # The reduction may overwrite the gradients' own memory.
        "gradients": [None if x is None else x.detach().clone() for x in gradients],
    }


def restore_gradients(reducer: GradientReducer, saved: dict[str, Any]) -> None:
    check_version(saved["version"])
    parameters = parameters_of(reducer.optimizer())
    with torch.no_grad():
        for parameter, gradient in zip(parameters, saved["gradients"], strict=True):
            form = parameter.device, gradient_dtype(parameter)
            parameter.grad = None if gradient is None else gradient.to(*form, copy=True)
    note_restored(reducer, saved["saver"], saved["passes"])


def note_restored(reducer: GradientReducer, saver: list[int] | None, passes: int) -> None:
    reducer.history.note_restored(saver)
    reducer.entry.arrived.clear()
    reducer.entry.passes = reducer.unapplied_passes = reducer.reductions = 0
    reducer.restored_passes, reducer.users, reducer.synchronized = passes, None, False


def share_accumulated(reducer: GradientReducer) -> None:
    """Reduce the gradients of a step that is under way, and have state_dict() include them."""
    passes = reducer.entry.passes
    if not (passes or reducer.unapplied_passes):
        return
    if passes and not reducer.averages:
        raise ValueError(
            "the optimizer is between the backward passes of a step, which only an average lets "
            "the ranks share: commit after step()"
        )
    if passes:
        reducer.synchronize()
    note_restored(reducer, None, passes)


def forget_gradients(optimizer: Any) -> None:
    """Clear the gradients and the count of passes, with no collective call."""
    for parameter in parameters_of(optimizer):
        parameter.grad = None
    if isinstance(reducer := getattr(optimizer, "_reducer", None), GradientReducer):
        note_restored(reducer, None, 0)
        reducer.history.forget_passes()


def without_local_gradients(state: dict[str, Any]) -> dict[str, Any]:
    is_local = KEY in state and state[KEY]["saver"] is not None
    return {key: x for key, x in state.items() if key != KEY} if is_local else state


def is_dense(value: object) -> bool:
    return type(value) is Tensor and value.layout is torch.strided  # type: ignore[attr-defined]


def unfilled(state: Any, device: str) -> Any:
    """Copy a state, with uninitialized tensors in place of its dense ones."""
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
    if is_waiting():
        return
    root_rank = root_for(root_rank, process_set)
    is_root = rank() == root_rank
    state = without_local_gradients(optimizer.state_dict()) if is_root else None
    layout = broadcast_object(unfilled(state, "meta"), root_rank, "optimizer state", process_set)
    if not is_root:
        state = unfilled(layout, "cpu")  # Loading moves each tensor to its parameter's device.
    for tensor in filter(is_dense, tree_flatten(state)[0]):
        staged.broadcast_(tensor, root_rank, "optimizer state", process_set)
    if not is_root:
        optimizer.load_state_dict(state)
