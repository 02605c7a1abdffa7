"""Put DDP's buckets in shared memory, and give its C++ code what a Work in Python cannot."""

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any
from weakref import WeakSet

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import TorchDispatchMode

from rondel.torch import _memory
from rondel.torch._compiler import uncompiled
from rondel.torch.distributed._group import ProcessGroupRondel
from rondel.torch.distributed._work import Work


class SharedBuckets(TorchDispatchMode):  # type: ignore[misc]
    """Gives shared memory to the reducer, whose only flat tensors of floats are its buckets.

    The reducer can ask a backend in Python for memory only from 2.16 on, and only under a variable
    that would also change the buckets of NCCL's groups.
    """

    def __torch_dispatch__(
        self, operator: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operator is torch.ops.aten.empty.memory_format and len(args[0]) == 1:
            dtype, device = kwargs.get("dtype"), kwargs.get("device")
            is_float = dtype and (dtype.is_floating_point or dtype.is_complex)
            if is_float and device and device.type == "cpu":
                return _memory.empty(args[0], dtype=dtype)
        return operator(*args, **kwargs)


def reduces_on_host(model: DistributedDataParallel) -> bool:
    group = model.process_group
    is_rondel = isinstance(group, ProcessGroupRondel) and "cpu" not in group.others
    return is_rondel and model.device_type == "cpu"


def adapt_buckets() -> None:
    """Most reducers use their first buckets for one step, and then rebuild them once."""
    build, rebuild = DistributedDataParallel._ddp_init_helper, dist.Reducer._rebuild_buckets
    to_rebuild: WeakSet[dist.Reducer] = WeakSet()

    @functools.wraps(build)
    def build_buckets(model: DistributedDataParallel, *args: Any, **kwargs: Any) -> None:
        shares = reduces_on_host(model)
        is_final = model.find_unused_parameters and not model.static_graph
        if shares:
            _memory.keep_freed_memory()
        with SharedBuckets() if shares and is_final else nullcontext():
            build(model, *args, **kwargs)
        if shares and not is_final:
            to_rebuild.add(model.reducer)

    @uncompiled
    def rebuild_buckets(reducer: dist.Reducer) -> bool:
        if reducer not in to_rebuild:
            return bool(rebuild(reducer))
        with SharedBuckets():
            has_rebuilt = bool(rebuild(reducer))
        if has_rebuilt:
            to_rebuild.remove(reducer)
        return has_rebuilt

    DistributedDataParallel._ddp_init_helper = build_buckets
    dist.Reducer._rebuild_buckets = rebuild_buckets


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
    adapt_buckets()
    adapt_join()
    adapt_builtin_hooks()
