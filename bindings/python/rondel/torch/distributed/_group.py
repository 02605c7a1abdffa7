"""The process group, with the methods that torch calls from Python and from C++.

Behind it is an ordinary ProcessGroup of torch's, which has a backend for each kind of device. A
call through that group passes torch's dispatcher, which would nearly double the time of a small
one, and which reaches Rondel only from 2.14 on. So a call goes straight to Rondel unless it is for
another backend, has no data, or something is watching the dispatcher.
"""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch._subclasses.fake_tensor import FakeTensor

from _rondel_hooks.environment import BACKEND_NAME
from rondel.torch._compiler import uncompiled
from rondel.torch.distributed._backend import IS_DISPATCHED, BackendRondel, is_profiling, latest
from rondel.torch.distributed._communicator import Communicator
from rondel.torch.distributed._signatures import SIGNATURES, Signature
from rondel.torch.distributed._work import Work

DEVICES = ("cpu", "cuda")
TYPES = dist.ProcessGroup.BackendType

dispatch_modes = torch._C._len_torch_dispatch_stack
# Under this setting, a compiled graph waits for the calls that the dispatcher has registered.
registers_work = getattr(c10d, "_allow_inflight_collective_as_graph_input", bool)


def backends_of(group: dist.ProcessGroup) -> dict[str, Any]:
    return {device.type: group._get_backend(device) for device in group._device_types}


class ProcessGroupRondel(dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, inner: dist.ProcessGroup, backend: BackendRondel, name: str) -> None:
        """Rondel serves every device for which `inner` has no other backend."""
        store = [inner.get_group_store()] if IS_DISPATCHED else []
        super().__init__(*store, backend.members.rank, backend.members.size)
        self.inner = inner
        self.backend = backend
        self.communicator = backend.communicator
        self.others = {kind: x for kind, x in backends_of(inner).items() if x is not backend}
        self.has_hooks = False
        self.label = name
        self.description = "undefined"
        if device := getattr(inner, "bound_device_id", None):
            self.bound_device_id = device
        if IS_DISPATCHED:
            self.register_backends()
            self.attach_debug_hooks()

    def register_backends(self) -> None:
        """C++ looks for backends in whichever of the two groups it is given."""
        for kind in DEVICES:
            if kind not in self.others:
                for group in (self.inner, self):
                    group._register_backend(torch.device(kind), TYPES.CUSTOM, self.backend)
        for kind, other in self.others.items():
            if (known := dist.Backend.backend_type_map.get(other.name())) not in (
                None,
                TYPES.CUSTOM,
            ):
                self._register_backend(torch.device(kind), known, other)
        self._set_default_backend(TYPES.CUSTOM)

    def attach_debug_hooks(self) -> None:
        """torch attaches these to this group, but they fire only in the one behind it."""
        if os.environ.get("TORCH_DIST_NAN_CHECK") == "1":
            c10d.NanCheckHook.attach(self.inner)
            self.has_hooks = True

    def __repr__(self) -> str:
        return f"ProcessGroupRondel(name={self.label!r}, ranks={self.backend.members.ranks})"

    # ---- Names and backends ----

    @uncompiled
    def getBackendName(self) -> str:
        return BACKEND_NAME

    @uncompiled
    def getGroupName(self) -> str:
        return self.label

    def setGroupName(self, name: str) -> None:
        self.label = name
        if IS_DISPATCHED:
            self.inner._set_group_name(name)

    @uncompiled
    def getGroupDesc(self) -> str:
        return self.description

    def setGroupDesc(self, description: str) -> None:
        self.description = description
        if IS_DISPATCHED:
            self.inner._set_group_desc(description)

    name = _get_backend_name = getBackendName
    _set_group_name = setGroupName
    _set_group_desc = setGroupDesc
    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(kind) for kind in dict.fromkeys([*DEVICES, *self.others])]

    @uncompiled
    def _get_backend(self, device: torch.device) -> Any:
        return self.others.get(device.type, self.backend)

    get_backend = _get_backend

    def _get_sequence_number_for_group(self) -> int:
        return self.backend._get_sequence_number_for_group()

    def register_pre_hook(self, hook_id: int, hook: Callable[..., None]) -> None:
        self.inner.register_pre_hook(hook_id, hook)
        self.has_hooks = True

    def register_post_hook(self, hook_id: int, hook: Callable[..., None]) -> None:
        self.inner.register_post_hook(hook_id, hook)
        self.has_hooks = True

    def unregister_pre_hook(self, hook_id: int) -> None:
        self.inner.unregister_pre_hook(hook_id)

    def unregister_post_hook(self, hook_id: int) -> None:
        self.inner.unregister_post_hook(hook_id)

    # ---- The group's life ----

    def split_group(self, *args: Any, **kwargs: Any) -> dist.ProcessGroup | None:
        child = self.inner.split_group(*args, **kwargs)
        for backend in backends_of(child).values() if child else ():
            if isinstance(backend, BackendRondel):
                group = ProcessGroupRondel(child, backend, child.group_name)
                group.description = child.group_desc
                return group
        return child

    def set_timeout(self, timeout: timedelta) -> None:
        for backend in (self.backend, *self.others.values()):
            backend.set_timeout(timeout)

    def shutdown(self) -> None:
        for backend in (self.backend, *self.others.values()):
            backend.shutdown()

    def abort(self) -> None:
        for backend in (self.backend, *self.others.values()):
            backend.abort()

    # ---- Calls. The methods of those in SIGNATURES are added below. ----

    @uncompiled
    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        backend = self._get_backend(torch.device("cpu"))
        backend.monitored_barrier(timeout or self.backend.members.timeout, wait_all_ranks)

    @uncompiled
    def start_coalescing(self, device: torch.device) -> None:
        self._get_backend(device)._start_coalescing()

    @uncompiled
    def end_coalescing(self, device: torch.device) -> Any:
        return self._get_backend(device)._end_coalescing()

    _start_coalescing, _end_coalescing = start_coalescing, end_coalescing

    def route(self, name: str, alias: str, args: tuple[Any, ...]) -> Any:
        """Make a call that may be for another backend, or be watched, or have no data."""
        tensor = first_tensor(args)
        alias = alias if hasattr(self.inner, alias) else name
        device = args[-1].device if name == "barrier" else getattr(tensor, "device", None)
        if (device.type if device else "cpu") in self.others:
            return getattr(self.inner, alias)(*args)
        has_data = tensor is None or not (tensor.is_meta or isinstance(tensor, FakeTensor))
        is_watched = self.has_hooks or is_profiling() or dispatch_modes() or registers_work()
        if IS_DISPATCHED and (not has_data or (is_watched and self.dispatcher_takes(tensor))):
            return self.dispatch(alias, args)
        if not has_data:
            return Work(name, (), [], self.backend.members)
        return getattr(self.backend, name)(*args)

    @staticmethod
    def dispatcher_takes(tensor: Tensor | None) -> bool:
        return tensor is None or tensor.is_cpu or (tensor.is_cuda and not tensor.is_sparse)

    def dispatch(self, name: str, args: tuple[Any, ...]) -> Any:
        latest.is_wanted = not registers_work()
        try:
            wrapped = getattr(self.inner, name)(*args)
            return latest.work or wrapped
        finally:
            latest.is_wanted, latest.work = False, None


def first_tensor(values: Any) -> Tensor | None:
    for value in values:
        tensor = first_tensor(value) if isinstance(value, list) else value
        if isinstance(tensor, Tensor):
            return tensor
    return None


def method_for(name: str, alias: str, signature: Signature) -> Callable[..., Any]:
    call = getattr(Communicator, name)
    count = len(signature.depths) + signature.numbers + bool(signature.options)
    last_type = signature.options or int

    @uncompiled
    def method(self: ProcessGroupRondel, *args: Any, **kwargs: Any) -> Any:
        if "opts" in kwargs and len(kwargs) == 1:
            args, kwargs = (*args, kwargs["opts"]), {}
        if kwargs or len(args) != count or type(args[-1]) is not last_type:
            args = signature.in_full(args, kwargs)
        tensor = args[0]
        while type(tensor) is list and tensor:
            tensor = tensor[0]
        is_plain = (type(tensor) is Tensor and not tensor.is_meta) or not signature.depths
        is_watched = self.has_hooks or is_profiling() or dispatch_modes() or registers_work()
        if is_plain and not (is_watched or self.others):
            return call(self.communicator, *args)
        return self.route(name, alias, args)

    return method


for name, signature in SIGNATURES.items():
    for alias in (name, *signature.aliases):
        setattr(ProcessGroupRondel, alias, method_for(name, alias, signature))
