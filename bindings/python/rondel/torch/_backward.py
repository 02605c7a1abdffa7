"""Following backward passes: each gradient as it arrives, and the end of the pass."""

import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from rondel.torch._compiler import uncompiled


def remove_all(hooks: list[Any]) -> None:
    while hooks:
        hooks.pop().remove()


class BackwardWatcher:
    """Its hooks do not keep it alive, and go when it does."""

    # In the order of their making, which unlike that of their gradients is the same on all ranks.
    everyone: ClassVar[weakref.WeakValueDictionary[int, "BackwardWatcher"]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self) -> None:
        self.everyone[max(self.everyone, default=0) + 1] = self
        self._hooks: list[Any] = []
        self._relays: list[Any] = []
        self._task = -1  # the run of autograd's engine whose end is awaited
        self._in_pass = False
        weakref.finalize(self, remove_all, self._hooks)

    def on_gradient(self, place: int) -> None:
        """Reentrant checkpoints can have this called more than once in a pass."""
        raise NotImplementedError

    def on_pass_end(self) -> None:
        """Called inside backward(), if it has given any gradient and has not failed."""
        raise NotImplementedError

    def watch(self, parameter: Tensor, place: int) -> None:
        """A frozen parameter is watched too, since it may thaw."""
        if not (parameter.is_leaf and (parameter.is_floating_point() or parameter.is_complex())):
            return
        trains = parameter.requires_grad
        parameter.requires_grad_(True)
        self._hooks.append(parameter.register_post_accumulate_grad_hook(hook_for(self, place)))
        parameter.requires_grad_(trains)

    def _arrive(self, place: int) -> None:
        self._in_pass = True
        self._await_end()
        self.on_gradient(place)

    def _await_end(self, _gradients: object = None) -> None:
        task = torch._C._current_graph_task_id()
        if task != self._task:
            self._task = task
            torch.autograd.Variable._execution_engine.queue_callback(self._end)

    @uncompiled
    def _end(self) -> None:
        """A reentrant checkpoint runs the engine again, inside one node of the outer run.

        Only that outer run can be asked for its end, so the nodes that follow there do it.
        """
        if (node := torch._C._current_autograd_node()) is not None:
            following = [after for after, _ in node.next_functions if after is not None]
            self._relays += [after.register_prehook(self._await_end) for after in following]
            return
        for watcher in list(self.everyone.values()):
            if watcher._in_pass and watcher._task == self._task:
                watcher._in_pass = False
                remove_all(watcher._relays)
                watcher.on_pass_end()


def hook_for(watcher: BackwardWatcher, place: int) -> Callable[[Tensor], None]:
    reference = weakref.ref(watcher)

    @uncompiled
    def hook(_parameter: Tensor) -> None:
        if (alive := reference()) is not None:
            alive._arrive(place)

    return hook
