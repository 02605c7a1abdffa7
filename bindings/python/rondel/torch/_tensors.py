"""The adapter for PyTorch's tensors.

The engine works on a tensor's own memory if that holds its values in row-major order. Any other
tensor is copied first, so ranks need not agree on layouts.
"""

import weakref
from collections.abc import Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import ClassVar

import torch
from torch import Tensor

from rondel import _core
from rondel._adapter import Description, Shape
from rondel._collectives import Collectives
from rondel._features import warn_of_staging
from rondel.torch._streams import PLAIN, CallStreams, current_stream

STRIDED = torch.strided
BUMPS_LISTS = torch.__version__ >= "2.6"

CODES = {getattr(torch, name): code for name, code in _core.DTYPES.items() if hasattr(torch, name)}


def check(tensor: object, writes: bool) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"expected a torch.Tensor, not a {type(tensor).__name__}")
    if tensor.is_nested:
        raise ValueError("a nested tensor has no one shape: pass its unbind() as a list")
    if tensor.layout is not STRIDED:
        raise ValueError(f"the layout is {tensor.layout}: pass the tensor's to_dense()")
    if tensor.is_quantized:
        raise ValueError("a quantized tensor would lose its scale: pass its dequantize()")
    if tensor.is_meta:
        raise ValueError("a tensor on the meta device has no values")
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    if writes and tensor.numel() and any(extent > 1 and not stride for extent, stride in steps):
        raise ValueError("an expanded tensor cannot take a result: pass its clone()")


def dense_copy(tensor: Tensor, device: torch.device | str) -> Tensor:
    """copy_() resolves strides, the conjugate and negative bits, and a subclass's own storage."""
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
    try:
        copy.copy_(tensor.detach())
    except Exception as error:
        if type(tensor) in PLAIN:
            raise
        raise TypeError(
            f"a {type(tensor).__name__} cannot be copied to a plain tensor: pass the one inside it"
        ) from error
    return copy


def bytes_at(address: int, size: int, device: torch.device, owner: object = None) -> Tensor:
    """View device memory that is not PyTorch's. The view keeps the memory's owner alive."""
    interface = {"version": 2, "data": (address, False), "typestr": "|u1", "shape": (size,)}
    memory = SimpleNamespace(__cuda_array_interface__=interface, owner=owner)
    return torch.as_tensor(memory, device=device)


def engine_takes_cuda() -> bool:
    """ROCm builds of PyTorch call their devices CUDA too, but the engine cannot use those."""
    return _core.WITH_CUDA and not torch.version.hip


def explain_staging() -> None:
    if torch.version.hip:
        warn_of_staging("this PyTorch is built for ROCm, and Rondel supports only NVIDIA's GPUs")
    elif not _core.WITH_CUDA:
        warn_of_staging()


def bump_version(tensor: Tensor) -> None:
    """Make autograd refuse a backward pass that needs the tensor's old values."""
    if BUMPS_LISTS:  # This takes a third of the time, and skips inference tensors by itself.
        torch._C._increment_version((tensor,))
    elif not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)


class UnversionedWrites:
    """The CUDA storages that calls have written since this was made, without a new version."""

    instances: ClassVar[weakref.WeakSet["UnversionedWrites"]] = weakref.WeakSet()

    def __init__(self) -> None:
        self.addresses: set[int] = set()
        self.instances.add(self)

    @classmethod
    def note(cls, tensor: Tensor) -> None:
        for writes in list(cls.instances):
            writes.addresses.add(tensor.untyped_storage().data_ptr())

    def __contains__(self, tensor: Tensor) -> bool:
        if not self.addresses or tensor.layout is not STRIDED:
            return False
        return tensor.untyped_storage().data_ptr() in self.addresses


class TensorAdapter:
    def __init__(
        self, keeps_cuda: bool, bumps_versions: bool = True, ordered: bool = False
    ) -> None:
        self.keeps_cuda = keeps_cuda
        self.bumps_versions = bumps_versions
        self.ordered = ordered

    def streams(self, like: Tensor, stream: int) -> CallStreams:
        return CallStreams(like, stream, self.ordered)

    def describe(self, tensor: Tensor, writes: bool) -> Description[Tensor]:
        if writes and self.bumps_versions and isinstance(tensor, Tensor):
            bump_version(tensor)
        as_it_is = (
            type(tensor) in PLAIN
            and tensor.layout is STRIDED
            and tensor.dtype in CODES
            and tensor.is_contiguous()
            and not (tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        )
        if as_it_is and tensor.is_cpu:
            return tensor, tensor.data_ptr(), CODES[tensor.dtype], tensor.shape, None
        if not (as_it_is and tensor.is_cuda):
            check(tensor, writes)
        if tensor.is_cuda and self.keeps_cuda and engine_takes_cuda():
            owner = tensor if as_it_is else dense_copy(tensor, tensor.device)
            stream = current_stream(owner.get_device())
            if writes and not self.bumps_versions and UnversionedWrites.instances:
                UnversionedWrites.note(owner)
        else:
            if tensor.is_cuda:
                explain_staging()
            owner, stream = dense_copy(tensor, "cpu"), None
        code = CODES.get(owner.dtype, -owner.element_size())
        return owner, owner.data_ptr(), code, owner.shape, stream

    @staticmethod
    def fingerprint(tensors: Sequence[Tensor]) -> object:
        """Setting `.data`, or resize_(), gives the same tensor other memory."""
        is_cuda = tensors and tensors[0].is_cuda
        return (
            list(map(Tensor.data_ptr, tensors)),
            [x.is_contiguous() and not (x.is_conj() or x.is_neg()) for x in tensors],
            list(map(attrgetter("shape", "dtype"), tensors)),
            current_stream(tensors[0].get_device()) if is_cuda else None,
        )

    def note_writes(self, tensors: Sequence[Tensor]) -> None:
        if self.bumps_versions:
            for tensor in tensors:
                bump_version(tensor)
        elif UnversionedWrites.instances:
            for tensor in tensors:
                UnversionedWrites.note(tensor)

    @staticmethod
    def empty(like: Tensor, shape: Shape | None) -> tuple[Tensor, int]:
        tensor = torch.empty_like(like) if shape is None else like.new_empty(shape)
        return tensor, tensor.data_ptr()

    @staticmethod
    def wrap(block: memoryview, like: Tensor, shape: Shape) -> Tensor:
        if 0 in shape:
            return like.new_empty(shape)
        # view() would not do: autograd forbids changing a view that a custom function returned.
        return torch.frombuffer(block, dtype=like.dtype).resize_(shape)

    @staticmethod
    def copy_from(address: int, like: Tensor, shape: Shape) -> Tensor:
        tensor = like.new_empty(shape)
        if tensor.numel():
            source = bytes_at(address, tensor.nbytes, like.device)
            tensor.view(-1).view(torch.uint8).copy_(source)
        return tensor

    @staticmethod
    def assign(out: Tensor, result: Tensor) -> None:
        with torch.inference_mode(out.is_inference()):
            out.detach().copy_(result.view(out.shape))

    @staticmethod
    def restore(result: Tensor, tensor: Tensor) -> Tensor:
        """Give the result the input's class and device, and its memory format if shapes match."""
        same_shape = result.shape == tensor.shape
        output = torch.empty_like(tensor) if same_shape else tensor.new_empty(result.shape)
        if type(output) is Tensor and output.device == result.device and output.is_contiguous():
            return result
        return output.copy_(result)

    @staticmethod
    def counts(splits: Shape) -> Tensor:
        return torch.tensor(splits, dtype=torch.int32, device="cpu")


class ResizableAdapter(TensorAdapter):
    """Copies host results that the user gets, since a storage on a buffer cannot be resized."""

    @staticmethod
    def wrap(block: memoryview, like: Tensor, shape: Shape) -> Tensor:
        return TensorAdapter.wrap(block, like, shape).clone()


direct = Collectives[Tensor, Tensor](TensorAdapter(keeps_cuda=True))
staged = Collectives[Tensor, Tensor](TensorAdapter(keeps_cuda=False))
resizable = Collectives[Tensor, Tensor](ResizableAdapter(keeps_cuda=True))
