"""Gradients that an optimizer has accumulated, in its checkpoint.

Saving makes no collective call, since often only one rank saves. So unreduced gradients are saved
with their rank, and the first round after loading fails unless every rank has its own.
"""

from typing import Any

import torch

from rondel._placement import is_initialized, rank, size
from rondel.torch._gradients import GradientReducer
from rondel.torch._parameters import parameters_of

KEY = "accumulated_gradients"
VERSION = 1  # of that entry, and of a pickled optimizer


def check_version(version: int) -> None:
    if version > VERSION:
        raise ValueError(
            f"the optimizer was saved in format {version}, but this Rondel reads up to {VERSION}"
        )


def saved_gradients(reducer: GradientReducer) -> dict[str, Any] | None:
    """None unless a step is part of the way through its backward_passes_per_step."""
    history, seat = reducer.history, reducer.seat
    is_restored = history.has_restored()
    if not (seat.passes or is_restored or reducer.unapplied_passes % seat.passes_per_round):
        return None
    gradients = [x.grad for x in parameters_of(reducer.optimizer())]
    if all(x is None for x in gradients):
        return None
    saver = history.saver if is_restored else None
    if saver is None and seat.passes:
        saver = [rank(), size()] if is_initialized() else [-1, 0]
    return {
        "version": VERSION,
        "saver": saver,
        "passes": seat.passes + (reducer.restored_passes if is_restored else 0),  # not yet reduced
        "gradients": [None if x is None else x.detach() for x in gradients],
    }


def restore_gradients(reducer: GradientReducer, saved: dict[str, Any]) -> None:
    check_version(saved["version"])
    parameters = parameters_of(reducer.optimizer())
    with torch.no_grad():
        for parameter, gradient in zip(parameters, saved["gradients"], strict=True):
            parameter.grad = None if gradient is None else gradient.to(parameter, copy=True)
    reducer.history.note_restored(saved["saver"])
    reducer.seat.passes = reducer.unapplied_passes = reducer.rounds = 0
    reducer.restored_passes, reducer.users, reducer.synchronized = saved["passes"], None, False


def without_local_gradients(state: dict[str, Any]) -> dict[str, Any]:
    is_local = KEY in state and state[KEY]["saver"] is not None
    return {key: x for key, x in state.items() if key != KEY} if is_local else state
