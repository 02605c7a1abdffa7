"""Emulates a device like Apple's MPS, for builds of PyTorch that have none.

Its tensors have no address, lack float64, and meet host tensors only in a copy. They call their
device "lazy", which every build can differentiate on.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

OPAQUE = torch.device("lazy", 0)
COPIES = (torch.ops.aten.copy_.default, torch.ops.aten._to_copy.default)


class Opaque(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        assert inner.dtype != torch.float64, "the device has no float64"
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=OPAQUE, **layout
        )
        self.inner = inner
        return self

    def __repr__(self):
        return f"Opaque({self.inner})"

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


def unwrap(value):
    return value.inner if isinstance(value, Opaque) else value


def dispatch(function, args, kwargs):
    tensors = [x for x in tree_flatten((args, kwargs))[0] if torch.is_tensor(x)]
    is_opaque = any(isinstance(x, Opaque) for x in tensors)
    if is_opaque and function not in COPIES:
        assert all(isinstance(x, Opaque) or not x.dim() for x in tensors), (
            f"{function} mixes devices"
        )
    if device := kwargs.get("device"):
        is_opaque = device.type == OPAQUE.type
        kwargs = kwargs | {"device": torch.device("cpu")} if is_opaque else kwargs
    result = function(*tree_map(unwrap, args), **tree_map(unwrap, kwargs))
    if function._schema.is_mutable and result is not None:
        return args[0]
    return tree_map(lambda x: Opaque(x) if is_opaque and torch.is_tensor(x) else x, result)


class OpaqueDevice(TorchDispatchMode):
    """Inside this, tensors can be made on the device, and moved there."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})
