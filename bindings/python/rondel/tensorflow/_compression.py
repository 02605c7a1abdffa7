"""How tensors travel in a reduction."""

from typing import Any, Protocol

import tensorflow as tf

from rondel import _reductions
from rondel.tensorflow._call import Tensor


class Compressor(Protocol):
    def compress(self, tensor: Tensor) -> tuple[Tensor, Any]: ...

    def decompress(self, tensor: Tensor, context: Any) -> Tensor: ...


class Narrowing:
    """The engine does this itself as it copies. The methods serve compressors that build on it."""

    def __init__(self, dtype: Any, setting: _reductions.Compression) -> None:
        self.dtype = dtype
        self.setting = setting

    def compress(self, tensor: Tensor) -> tuple[Tensor, Any]:
        if self.dtype is None or not tensor.dtype.is_floating:
            return tensor, None
        return tf.cast(tensor, self.dtype), tensor.dtype

    def decompress(self, tensor: Tensor, context: Any) -> Tensor:
        return tensor if context is None else tf.cast(tensor, context)


class Compression:
    """`fp16` and `bf16` send float32 tensors in 16 bits, and leave other dtypes alone."""

    none = Narrowing(None, _reductions.Compression.none)
    fp16 = Narrowing(tf.float16, _reductions.Compression.fp16)
    bf16 = Narrowing(tf.bfloat16, _reductions.Compression.bf16)
