"""The backend that torch finds behind a group, and that its dispatcher calls from 2.14 on."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.autograd.profiler import record_function

import rondel
from _rondel_hooks.environment import BACKEND_NAME
from rondel.torch import _memory
from rondel.torch._compiler import uncompiled
from rondel.torch._tensors import engine_takes_cuda
from rondel.torch._windows import WindowPool
from rondel.torch.distributed import _process_sets
from rondel.torch.distributed._communicator import Communicator
from rondel.torch.distributed._members import Members
from rondel.torch.distributed._signatures import SIGNATURES, Signature
from rondel.torch.distributed._work import Work

# Older versions of torch cannot call a backend that is written in Python.
IS_DISPATCHED = torch.__version__ >= "2.14"
# In 2.14, DDP asks such a backend whether it allocates, but then cannot call allocate_tensor().
DDP_CAN_ALLOCATE = torch.__version__ >= "2.16"
Base: Any = c10d.Backend if IS_DISPATCHED else object

is_profiling = torch._C._autograd._profiler_enabled


class Latest(threading.local):
    """The Work of this thread's last call. C++ wraps it in one that hides some of its methods."""

    work: Work | None = None
    is_wanted = False


latest = Latest()


class BackendRondel(Base):  # type: ignore[misc]
    is_rondel = True
    supports_splitting = IS_DISPATCHED
    # This makes batch_isend_irecv() give a Work for each call, as with Gloo.
    supports_coalescing = False
    supports_time_estimate = False

    def __init__(self, members: Members) -> None:
        super().__init__(*((members.rank, members.size) * IS_DISPATCHED))
        self.members = members
        self.communicator = Communicator(members)
        self.windows = WindowPool("allocate_tensor", members.process_set)
        self.last_split: tuple[str, BackendRondel] | None = None

    @classmethod
    def create(cls, ranks: list[int], timeout: timedelta) -> "BackendRondel":
        return cls(Members(_process_sets.create(ranks, timeout), ranks, timeout))

    @uncompiled
    def getBackendName(self) -> str:
        return BACKEND_NAME

    name = _get_backend_name = getBackendName

    @property
    def options(self) -> Any:
        return c10d.Backend.Options(BACKEND_NAME, self.members.timeout)

    def split(self, _store: object, ranks: list[int], options: Any) -> "BackendRondel | None":
        """torch may ask once for each kind of device, and all of those share the answer."""
        ranks = list(map(self.members.world_rank, ranks))
        if rondel.rank() not in ranks:
            return None
        if not self.last_split or self.last_split[0] != options.group_name:
            self.last_split = options.group_name, self.create(ranks, options._timeout)
        return self.last_split[1]

    def eager_connect_single_device(self, device: torch.device) -> None:
        """The first call on a GPU connects, so that a group which makes none takes no memory."""

    def supports_tensor_alloc(self, device: torch.device | int) -> bool:
        """Under DDP_DISABLE_COMM_MEM=0, DDP asks with an index, which is -1 for the host."""
        if isinstance(device, int):
            return device < 0 and DDP_CAN_ALLOCATE
        return device.type == "cpu" or (device.type == "cuda" and engine_takes_cuda())

    @uncompiled
    def allocate_tensor(self, size: int, *, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Give shared memory, or on a GPU a window, for which all ranks must ask alike."""
        if device.type == "cpu":
            return _memory.empty(size, dtype=dtype)
        return self.windows.allocate(size * dtype.itemsize, device).view(dtype)

    def set_timeout(self, timeout: timedelta) -> None:
        self.members.timeout = timeout

    _set_default_timeout = set_timeout

    def _get_sequence_number_for_group(self) -> int:
        return self.communicator.collectives

    def _set_sequence_number_for_group(self) -> None:
        """All ranks start from 0."""

    @uncompiled
    def monitored_barrier(self, options: Any, wait_all_ranks: bool = False) -> None:
        self.communicator.monitored_barrier(SIGNATURES["barrier"].in_full([options], {})[0])

    @uncompiled
    def start_coalescing(self) -> None:
        self.communicator.start_coalescing()

    @uncompiled
    def end_coalescing(self) -> Work:
        return self.communicator.end_coalescing()

    _start_coalescing, _end_coalescing = start_coalescing, end_coalescing

    def shutdown(self) -> None:
        self.communicator.close()
        self.windows.close()

    abort = shutdown


def method_for(name: str, signature: Signature) -> Callable[..., Any]:
    call, label = getattr(Communicator, name), f"{BACKEND_NAME}:{name}"

    @uncompiled
    def method(self: BackendRondel, *args: Any, **kwargs: Any) -> Work | None:
        with record_function(label) if is_profiling() else nullcontext():
            work: Work | None = call(self.communicator, *signature.in_full(args, kwargs))
        if latest.is_wanted:
            latest.work = work
        return work

    return method


for name, signature in SIGNATURES.items():
    for alias in (name, *signature.aliases):
        setattr(BackendRondel, alias, method_for(name, signature))
