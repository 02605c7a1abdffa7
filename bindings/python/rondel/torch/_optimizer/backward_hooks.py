"""Following backward passes: each gradient as it arrives, and the end of the pass."""

import functools
import weakref
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from rondel.torch._compiler import uncompiled


def remove_all(hooks: list[Any]) -> None:
    while hooks:
        hooks.pop().remove()


class BackwardWatcher:
    """Its hooks keep it alive for as long as the parameters live, or until it stops."""

    everyone: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()

    def __init__(self) -> None:
        self.everyone.add(self)
        self._hooks: dict[int, list[Any]] = {}  # by place
        self._relays: list[Any] = []
        self._task = -1  # the run of autograd's engine whose end is awaited
        self._in_pass = False

    def before_gradient(self, place: int) -> None:
        """Called before a gradient is added to .grad, and under torch.autograd.grad() too."""
        raise NotImplementedError

    def on_gradient(self, place: int) -> None:
        """Reentrant checkpoints can have this called more than once in a pass."""
        raise NotImplementedError

    @classmethod
    def on_pass_end(cls, reached: list[Self]) -> None:
        """Called inside a backward() that has not failed, with all that it gave a gradient."""
        raise NotImplementedError

    def watch(self, parameter: Tensor, place: int, before_too: bool) -> None:
        """A frozen parameter is watched too, since it may thaw."""
        self.unwatch(place)
        if not (parameter.is_leaf and (parameter.is_floating_point() or parameter.is_complex())):
            return
        with torch._C.DisableTorchFunctionSubclass():  # a lazy parameter refuses most methods
            trains = parameter.requires_grad
            parameter.requires_grad_(True)
            arrive, approach = (functools.partial(x, place) for x in (self._arrive, self._approach))
            self._hooks[place] = [parameter.register_post_accumulate_grad_hook(arrive)]
            # swap_tensors() leaves the hooks listed, but only setting the list attaches it again.
            parameter._post_accumulate_grad_hooks = parameter._post_accumulate_grad_hooks
            if before_too:
                self._hooks[place].append(parameter.register_hook(approach))
                parameter._backward_hooks = parameter._backward_hooks
            parameter.requires_grad_(trains)

    def unwatch(self, place: int) -> None:
        remove_all(self._hooks.pop(place, []))

    def stop(self) -> None:
        for place in list(self._hooks):
            self.unwatch(place)

    @uncompiled
    def _approach(self, place: int, _gradient: Tensor) -> None:
        self.before_gradient(place)

    @uncompiled
    def _arrive(self, place: int, _parameter: Tensor) -> None:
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
        reached = [x for x in list(self.everyone) if x._in_pass and x._task == self._task]
        for watcher in reached:
            watcher._in_pass = False
            remove_all(watcher._relays)
        self.on_pass_end(reached)
