"""The built-in compressors for TensorFlow's tensors."""

from typing import Any

import tensorflow as tf

from rondel import _reductions


class Narrowing:
    """A compression that the engine does itself. The methods are for users' own compressors."""

    def __init__(self, setting: _reductions.Compression, dtype: Any) -> None:
        self.setting = setting
        self.dtype = dtype

    def compress(self, tensor: Any) -> tuple[Any, Any]:
        if self.dtype is None or not tensor.dtype.is_floating:
            return tensor, None
        return tf.cast(tensor, self.dtype), tensor.dtype

    def decompress(self, tensor: Any, context: Any) -> Any:
        return tensor if context is None else tf.cast(tensor, context)


class Compression:
    """`fp16` and `bf16` send float32 in 16 bits, and `int8` sends it between hosts in 8 bits.

    They leave other dtypes alone.
    """

    none = Narrowing(_reductions.Compression.none, None)
    fp16 = Narrowing(_reductions.Compression.fp16, tf.float16)
    bf16 = Narrowing(_reductions.Compression.bf16, tf.bfloat16)
    int8 = Narrowing(_reductions.Compression.int8, None)
