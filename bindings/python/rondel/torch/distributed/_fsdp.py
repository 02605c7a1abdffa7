"""Adapt the classes through which FSDP2 allocates and reduces its buffers, from torch 2.9 on."""

import functools
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import rondel
from rondel.torch import _memory

MODULE = "torch.distributed.fsdp._fully_shard._fsdp_collectives"


def share_host_buffers(default_allocator: Any) -> None:
    """FSDP2 asks the backend for memory only if the script tells it to, module by module."""
    original = default_allocator.allocate

    @functools.wraps(original)
    def allocate(self: Any, size: Sequence[int], *, dtype: torch.dtype, device: Any) -> Tensor:
        # Tools that trace a model, or count its memory, must see an operator of torch's.
        is_traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack()
        if is_traced or torch.device(device).type != "cpu" or not rondel.is_initialized():
            return original(self, size, dtype=dtype, device=device)
        return _memory.empty(size, dtype=dtype)

    default_allocator.allocate = allocate


def move_gradients_out_of_windows(reduce_scatter: Any) -> None:
    """FSDP2 makes the gradients views of the output, and a call needs windows on all ranks or none.

    Ranks need not treat a gradient alike. For example, full_tensor() pads only the short shards.
    """
    original = reduce_scatter.__call__

    @functools.wraps(original)
    def call(self: Any, output_tensor: Tensor, *args: Any, **kwargs: Any) -> dist.Work | None:
        work = original(self, output_tensor, *args, **kwargs)
        backend = self._group._get_backend(output_tensor.device)
        if not work and hasattr(backend, "is_rondel") and backend.windows.holds(output_tensor):
            output_tensor.set_(output_tensor.clone())
        return work

    reduce_scatter.__call__ = call


@functools.cache
def adapt(module: ModuleType) -> None:
    if hasattr(module, "DefaultAllocMixin"):
        share_host_buffers(module.DefaultAllocMixin)
        move_gradients_out_of_windows(module.ProcessGroupAllocReduceScatter)


def adapt_if_imported() -> None:
    """Importing FSDP2 takes a second, so that is left to the programs that use it."""
    if module := sys.modules.get(MODULE):
        adapt(module)
