"""Hook into backward passes, to learn of each gradient's arrival and of the end of the pass.

The hooks themselves are in C, in extension/gradients/hooks.c. They use the watcher by the names of
its attributes, and call its methods only a few times in a pass.
"""

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from rondel import _core
from rondel.torch._compiler import uncompiled
from rondel.torch._streams import current_stream

if TYPE_CHECKING:
    from typing_extensions import Self

_core.bind_torch(
    torch._C._current_graph_task_id,
    getattr(torch._C, "_cuda_getCurrentRawStream", None),
    torch.from_numpy,
    torch.empty_like,
    getattr(torch._C, "_storage_Use_Count", None) if hasattr(Tensor, "_use_count") else None,
)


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
        self._pre_task = -1  # The id of the last run that has called a pre-hook.
        self._in_pass = False
        self.slots: dict[int, _core.Slot] = {}  # These take the gradients of the present pass.
        # Since the last reduction, these indices have got gradients, in this order.
        self.arrived: dict[int, None] = {}
        self.streams: dict[int, torch.cuda.Stream] = {}  # These have produced the slots' ones.
        self.reducer: Callable[[], Any] = lambda: None  # a weak reference

    @classmethod
    def on_pass_end(cls, reached: list["Self"]) -> None:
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
            post_hook = functools.partial(_core.after_gradient, self, index)
            self._hooks[index] = [parameter.register_post_accumulate_grad_hook(post_hook)]
            # swap_tensors() leaves the hooks listed, but only setting the list attaches it again.
            parameter._post_accumulate_grad_hooks = parameter._post_accumulate_grad_hooks
            if with_pre_hook:
                pre_hook = functools.partial(_core.before_gradient, self)
                self._hooks[index].append(parameter.register_hook(pre_hook))
                parameter._backward_hooks = parameter._backward_hooks
            parameter.requires_grad_(trains)

    def unwatch(self, index: int) -> None:
        remove_all(self._hooks.pop(index, []))

    def stop(self) -> None:
        for index in list(self._hooks):
            self.unwatch(index)

    def forget_gradients(self) -> None:
        self.slots, self.arrived, self.streams = {}, {}, {}

    def abandon_pass(self) -> bool:
        """Forget a pass that has raised, and return whether there was one."""
        was_in_pass, self._in_pass = self._in_pass, False
        remove_all(self._outer_hooks)
        return was_in_pass

    def follow_streams(self, gpu: int) -> None:
        """Order the current stream after those that have produced gradients."""
        own = current_stream(gpu)
        for number, stream in self.streams.items():
            if number != own:
                torch.cuda.current_stream(gpu).wait_stream(stream)

    def has_only_current_streams(self) -> bool:
        """Whether the gradients' streams are known, and each is the current one of its GPU."""
        streams = self.streams.items()
        return bool(streams) and all(x == current_stream(y.device_index) for x, y in streams)

    @uncompiled
    def _before_run(self) -> None:
        """This precedes a run's first addition to .grad, and is called by autograd.grad() too."""
        self._pre_task = torch._C._current_graph_task_id()
        if not self._in_pass and (reducer := self.reducer()):
            reducer.before_pass()

    @uncompiled
    def _begin_run(self) -> None:
        """This follows a run's first gradient. With reentrant checkpoints, a pass has many runs."""
        self._in_pass = True
        self._await_end()
        self.slots = reducer.on_run() if (reducer := self.reducer()) else {}

    @uncompiled
    def _on_stream(self, gpu: int) -> None:
        self.streams[current_stream(gpu)] = torch.cuda.current_stream(gpu)

    @uncompiled
    def _on_full(self, index: int) -> None:
        """The gradient at this index was the last that its bucket was missing."""
        if not (reducer := self.reducer()):
            return
        hooks, own = reducer.parameters[index]._post_accumulate_grad_hooks, self._hooks[index][0].id
        if next(reversed(hooks)) == own:
            reducer.exchange.send_early(reducer.plan.bucket_at[index])
        else:
            # A later hook may change the gradient, so the bucket waits for the end of this pass.
            # PyTorch is going through a copy of the hooks, and ignores move_to_end().
            hooks[own] = hooks.pop(own)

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
