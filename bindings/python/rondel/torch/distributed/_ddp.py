"""Adapt the two places where DDP's C++ code needs what a Work in Python cannot give."""

import functools
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future
from torch.nn.parallel import DistributedDataParallel

from rondel.torch.distributed._group import ProcessGroupRondel
from rondel.torch.distributed._work import Work


def adapt_join() -> None:
    """The reducer keeps the Work that counts the active ranks, but not its Python object."""
    original = dist.Reducer._set_forward_pass_work_handle

    def set_work(reducer: dist.Reducer, work: dist.Work, *args: Any, **kwargs: Any) -> None:
        if isinstance(work, Work):
            work = _create_work_from_future(work.get_future())
        original(reducer, work, *args, **kwargs)

    dist.Reducer._set_forward_pass_work_handle = set_work


def adapt_builtin_hooks() -> None:
    """The built-in hook for float16 needs a future of a type that Python cannot make.

    torch has the same hook in Python.
    """
    original = DistributedDataParallel._register_builtin_comm_hook

    @functools.wraps(original)
    def register(model: DistributedDataParallel, comm_hook_type: Any) -> None:
        compresses = comm_hook_type == dist.BuiltinCommHookType.FP16_COMPRESS
        if compresses and isinstance(model.process_group, ProcessGroupRondel):
            from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

            model.register_comm_hook(model.process_group, default_hooks.fp16_compress_hook)
        else:
            original(model, comm_hook_type)

    DistributedDataParallel._register_builtin_comm_hook = register


@functools.cache
def adapt() -> None:
    adapt_join()
    adapt_builtin_hooks()
