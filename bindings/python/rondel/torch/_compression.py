"""The built-in compressors for PyTorch's tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rondel import _reductions
from rondel._reductions import Compressor, compress_each


class Narrowing:
    """A compression that the engine does itself. The methods are for users' own compressors."""

    def __init__(self, setting: _reductions.Compression, dtype: torch.dtype | None) -> None:
        self.setting = setting
        self.dtype = dtype

    def __index__(self) -> int:
        return int(self.setting)

    def compress(self, tensor: Tensor) -> tuple[Tensor, Any]:
        narrows = self.dtype is not None and tensor.is_floating_point()
        return tensor.to(self.dtype) if narrows else tensor, tensor.dtype

    def decompress(self, tensor: Tensor, context: Any) -> Tensor:
        return tensor.to(context)


class Compression:
    """With `fp16` and `bf16`, float32 travels in 16 bits, and with `int8` between hosts in 8 bits.

    Other dtypes travel as they are.
    """

    none = Narrowing(_reductions.Compression.none, None)
    fp16 = Narrowing(_reductions.Compression.fp16, torch.float16)
    bf16 = Narrowing(_reductions.Compression.bf16, torch.bfloat16)
    int8 = Narrowing(_reductions.Compression.int8, None)


def is_built_in(compression: Compressor) -> bool:
    return type(compression) is Narrowing or not hasattr(compression, "compress")


def compress(
    compression: Compressor, tensors: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Any, Callable[[list[Tensor]], list[Tensor]]]:
    """Return what to send, the engine's setting, and a function that decompresses the results."""
    if is_built_in(compression):
        return tensors, compression, list
    sent, decompress = compress_each(compression, tensors)
    return sent, Compression.none, decompress
