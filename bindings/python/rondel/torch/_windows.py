"""Tensors in windows, which are GPU memory that NCCL has registered, and has faster kernels for.

A call on a window fails unless all ranks pass the same one. So the ranks decide together which
window to use, and where any of them can have none, all take PyTorch's ordinary memory.
"""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rondel import _arrays, _core
from rondel._process_set import ProcessSet
from rondel._reductions import Sum
from rondel.torch._streams import current_stream, is_capturing
from rondel.torch._tensors import bytes_at, direct


class Owner:
    """Keeps a window until the next one is made.

    Freeing waits for the GPU and would spoil a capture, so the garbage collector must not do it.
    The engine returns a window's memory no sooner anyway.
    """

    dropped: ClassVar[list[object]] = []

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __del__(self) -> None:
        self.dropped.append(self.capsule)


@dataclass(eq=False)
class Lease:
    """Lives as long as a tensor uses a window, and keeps the window's memory."""

    owner: object


@dataclass(eq=False)
class Window:
    owner: object
    address: int
    size: int
    stream: int  # As in PyTorch's allocator, only work on this stream may reuse it.
    lease: Callable[[], Lease | None] = lambda: None  # a weak reference

    def is_free_for(self, size: int, stream: int) -> bool:
        return size <= self.size < 2 * size and stream == self.stream and self.lease() is None

    def lend(self, size: int, device: torch.device) -> Tensor:
        lease = Lease(self.owner)
        self.lease = weakref.ref(lease)
        return bytes_at(self.address, size, device, lease)


class WindowPool:
    """Reuses a window once no rank has a tensor in it. All members must allocate alike."""

    def __init__(self, name: str, members: ProcessSet) -> None:
        self.name = name
        self.members = members
        self.lock = threading.Lock()
        self.windows: list[Window] = []
        self.is_supported = True  # until a rank finds otherwise

    def allocate(self, size: int, device: torch.device) -> Tensor:
        """Give uninitialized bytes for the current stream. This waits for the peers' hosts."""
        gpu = torch.cuda.current_device() if device.index is None else device.index
        device = torch.device("cuda", gpu)
        # A graph would go on using a window after its tensor had gone.
        if size and self.is_supported and not is_capturing(gpu):
            with self.lock:
                if window := self._choose(size, device):
                    return window.lend(size, device)
        return torch.empty(size, dtype=torch.uint8, device=device)

    def holds(self, tensor: Tensor) -> bool:
        """Whether the tensor starts a window, as those from allocate() may."""
        address = tensor.data_ptr()
        return any(window.address == address for window in self.windows)

    def close(self) -> None:
        """Free each window once its tensors have gone."""
        self.is_supported = False
        self.windows = []

    def _on_all_ranks(self, facts: list[bool]) -> list[bool]:
        """Nothing holds on all ranks while one has joined."""
        counts = _arrays.collectives.allreduce(
            np.array(facts, np.int32), name=self.name, op=Sum, process_set=self.members
        )
        return list(counts == self.members.size())

    def _choose(self, size: int, device: torch.device) -> Window | None:
        stream = current_stream(device.index)
        own = [window.is_free_for(size, stream) for window in self.windows]
        all_are_active, *free = self._on_all_ranks([True, *own])
        if any(free):
            return self.windows[free.index(True)]
        return self._create(size, device) if all_are_active else None

    def _create(self, size: int, device: torch.device) -> Window | None:
        if not self.windows:  # A group has windows only once a call has chosen its path.
            direct.allreduce_(
                torch.zeros(1, device=device), None, self.name, Sum, process_set=self.members
            )
        Owner.dropped.clear()
        try:
            assert self.members.process_set_id is not None
            made = _core.create_window(self.members.process_set_id, size)
            is_supported = made is not None
        except (MemoryError, _core.RondelError):
            made, is_supported = None, True
        self.is_supported, all_have_one = self._on_all_ranks([is_supported, made is not None])
        if not (made and all_have_one):
            return None
        capsule, address = made
        self.windows.append(Window(Owner(capsule), address, size, current_stream(device.index)))
        return self.windows[-1]
