"""Wrappers for the parts of PyTorch that concern a distributed optimizer, and have no hook."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from rondel.torch._compiler import uncompiled
from rondel.torch._optimizer.agreement import Phase, run_reductions
from rondel.torch._optimizer.clipping import found_overflow, take_divisor
from rondel.torch._optimizer.reducer import GradientReducer

Function = Callable[..., Any]


def scaling_after_reduction(method: Function, ends_step: bool) -> Function:
    """Make GradScaler see reduced gradients, or only some ranks would skip a step."""

    @functools.wraps(method)
    def wrapped(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        reducer = getattr(optimizer, "_reducer", None)
        if not (isinstance(reducer, GradientReducer) and scaler.is_enabled()):
            return method(scaler, optimizer, *args, **kwargs)
        if not (reducer.synchronized or optimizer._skips_synchronize):
            optimizer.synchronize()
        sets_norm = ends_step and reducer.options.max_grad_norm is not None
        if sets_norm:
            optimizer.grad_norm = None
        result = method(scaler, optimizer, *args, **kwargs)
        for source in reducer.sources():  # Unscaling changes the gradients, but not their versions.
            source.measurements = []
        if sets_norm and optimizer.grad_norm is None:  # The scaler has not called step().
            take_divisor(optimizer)
        if ends_step:  # A step that the scaler has skipped has ended too.
            reducer.synchronized, reducer.unapplied_passes = False, 0
        return result

    return wrapped


def checking_by_norm(check: Function) -> Function:
    """Spare GradScaler the pass in which it looks for overflow before a fused optimizer's step."""

    @functools.wraps(check)
    def wrapped(scaler: Any, optimizer: Any) -> Any:
        is_ours = isinstance(getattr(optimizer, "_reducer", None), GradientReducer)
        if not is_ours or (found := found_overflow(optimizer)) is None:
            return check(scaler, optimizer)
        state = scaler._per_optimizer_states[id(optimizer)]
        state["found_inf_per_device"] = {found.device: found}
        return state["found_inf_per_device"]

    return wrapped


@contextmanager
def reduced_for_clipping(parameters: list[Tensor]) -> Iterator[None]:
    clipped = {}
    for reducer in sorted(GradientReducer.instances, key=lambda x: x.entry.serial):
        reducer.refresh()
        if not reducer.is_ready_to_clip():
            by_id = reducer.table.indices
            clipped[reducer] = [by_id[id(x)] for x in parameters if id(x) in by_id]
    due = [x for x, indices in clipped.items() if x.has_local_gradients(indices)]
    run_reductions([x.entry for x in due], Phase.IN_TIME)
    yield
    for reducer, indices in clipped.items():
        reducer.after_clipping(indices, reducer in due)


def clipping_after_reduction(clip: Function) -> Function:
    @uncompiled
    def run(parameters: Tensor | Iterable[Tensor], *args: Any, **kwargs: Any) -> Any:
        listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        with reduced_for_clipping(listed):
            # An empty generator is passed on as it is, so that PyTorch warns of it.
            return clip(listed or parameters, *args, **kwargs)

    return functools.update_wrapper(run, clip, updated=())


@uncompiled
def refuse_second_reduction(model: DistributedDataParallel) -> None:
    ids = {id(x) for x in model._module_parameters if x.requires_grad}
    is_shared = any(not ids.isdisjoint(x.table.indices) for x in GradientReducer.instances)
    if is_shared and model.process_group.size() > 1:
        raise RuntimeError(
            "DistributedDataParallel and a DistributedOptimizer would both reduce these "
            "gradients: use only one of them"
        )


def reducing_alone(forward: Function) -> Function:
    @functools.wraps(forward)
    def wrapped(model: DistributedDataParallel, /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled():
            refuse_second_reduction(model)
        return forward(model, *args, **kwargs)

    return wrapped


def keeping_hooks(swap: Function) -> Function:
    @functools.wraps(swap)
    def wrapped(t1: Tensor, t2: Tensor) -> None:
        swap(t1, t2)
        for reducer in list(GradientReducer.instances):
            indices = reducer.table.indices
            reducer.watch(indices[id(x)] for x in (t1, t2) if id(x) in indices)

    return wrapped


def replace_everywhere(functions: Iterable[Function], wrap: Callable[[Function], Function]) -> None:
    """Wrap functions in every module that has them, also where they were imported by name."""
    wrappers = {id(function): wrap(function) for function in functions}
    for module in list(sys.modules.values()):
        if issubclass(type(module), type(sys)):
            # vars() would load a lazy module.
            namespace = object.__getattribute__(module, "__dict__")
            for name in [name for name, x in list(namespace.items()) if id(x) in wrappers]:
                namespace[name] = wrappers[id(namespace[name])]


@functools.cache
def patch_torch() -> None:
    scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
    scaler.unscale_ = scaling_after_reduction(scaler.unscale_, ends_step=False)
    scaler.step = scaling_after_reduction(scaler.step, ends_step=True)
    if hasattr(scaler, "_check_inf_per_device"):
        scaler._check_inf_per_device = checking_by_norm(scaler._check_inf_per_device)
    utils = torch.nn.utils
    replace_everywhere([utils.clip_grad_norm_, utils.clip_grad_value_], clipping_after_reduction)
    if hasattr(torch.utils, "swap_tensors"):
        replace_everywhere([torch.utils.swap_tensors], keeping_hooks)
    DistributedDataParallel.forward = reducing_alone(DistributedDataParallel.forward)
