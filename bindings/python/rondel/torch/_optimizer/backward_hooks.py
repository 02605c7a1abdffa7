"""Hook into backward passes, to learn of each gradient's arrival and of the end of the pass."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from rondel.torch._compiler import uncompiled


def remove_all(hooks: list[Any]) -> None:
    while hooks:
        hooks.pop().remove()


class BackwardWatcher:
    """Owns the hooks of some parameters. They keep it alive until it stops, or they are gone."""

    instances: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()

    def __init__(self) -> None:
        self.instances.add(self)
        self._hooks: dict[int, list[Any]] = {}  # by index
        self._outer_hooks: list[Any] = []
        self._task = -1  # The id of the autograd run whose end is awaited.
        self._in_pass = False
        self.reducer: Callable[[], Any] = lambda: None  # a weak reference

    @classmethod
    def on_pass_end(cls, reached: list[Self]) -> None:
        """Called at the end of a successful backward(), with the watchers that got a gradient."""
        raise NotImplementedError

    def watch(self, parameter: Tensor, index: int, with_pre_hook: bool) -> None:
        """Add hooks to a parameter, even to a frozen one, since it may be unfrozen later."""
        self.unwatch(index)
        if not (parameter.is_leaf and (parameter.is_floating_point() or parameter.is_complex())):
            return
        with torch._C.DisableTorchFunctionSubclass():  # A lazy parameter refuses most methods.
            trains = parameter.requires_grad
            parameter.requires_grad_(True)
            post_hook, pre_hook = (
                functools.partial(x, index) for x in (self._post_hook, self._pre_hook)
            )
            self._hooks[index] = [parameter.register_post_accumulate_grad_hook(post_hook)]
            # swap_tensors() leaves the hooks listed, but only setting the list attaches it again.
            parameter._post_accumulate_grad_hooks = parameter._post_accumulate_grad_hooks
            if with_pre_hook:
                self._hooks[index].append(parameter.register_hook(pre_hook))
                parameter._backward_hooks = parameter._backward_hooks
            parameter.requires_grad_(trains)

    def unwatch(self, index: int) -> None:
        remove_all(self._hooks.pop(index, []))

    def stop(self) -> None:
        for index in list(self._hooks):
            self.unwatch(index)

    @uncompiled
    def _pre_hook(self, index: int, _gradient: Tensor) -> None:
        """This runs before a gradient is added to .grad, and under torch.autograd.grad() too."""
        if reducer := self.reducer():
            reducer.before_gradient(index)

    @uncompiled
    def _post_hook(self, index: int, _parameter: Tensor) -> None:
        """This runs once a gradient is in .grad. Reentrant checkpoints may repeat it in a pass."""
        self._in_pass = True
        self._await_end()
        if reducer := self.reducer():
            reducer.on_gradient(index)

    def _await_end(self, _gradients: object = None) -> None:
        task = torch._C._current_graph_task_id()
        if task != self._task:
            self._task = task
            torch.autograd.Variable._execution_engine.queue_callback(self._end)

    @uncompiled
    def _end(self) -> None:
        """Handle the end of an autograd run, which for a reentrant checkpoint is a nested one.

        A nested run cannot ask for the end of the outer one, so hooks on the following nodes do
        that.
        """
        if (node := torch._C._current_autograd_node()) is not None:
            following = [after for after, _ in node.next_functions if after is not None]
            self._outer_hooks += [after.register_prehook(self._await_end) for after in following]
            return
        reached = [x for x in list(self.instances) if x._in_pass and x._task == self._task]
        for watcher in reached:
            watcher._in_pass = False
            remove_all(watcher._outer_hooks)
        self.on_pass_end(reached)
