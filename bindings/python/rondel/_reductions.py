"""The reductions, under Horovod's names and numbers, and the compression of their tensors."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, Protocol


class ReduceOp(IntEnum):
    Average = 0
    Sum = 1
    Adasum = 2
    Min = 3
    Max = 4
    Product = 5
    AverageActive = 6  # does not count the ranks that have joined


Average = ReduceOp.Average
Sum = ReduceOp.Sum
Adasum = ReduceOp.Adasum
Min = ReduceOp.Min
Max = ReduceOp.Max
Product = ReduceOp.Product
AverageActive = ReduceOp.AverageActive


class Compression(IntEnum):
    """How float32 travels. The values are those of rondel_compression."""

    none = 0
    fp16 = 1
    bf16 = 2
    int8 = 3


def choose_op(average: bool | None, op: int | None) -> ReduceOp:
    """Return the reduction that Horovod's two arguments ask for."""
    if op is None:
        return Average if average is None or average else Sum
    if average is not None:
        raise ValueError("pass either op or average, not both")
    if op not in tuple(ReduceOp):
        raise ValueError(
            f"op is {op!r}, but must be Average, Sum, Adasum, Min, Max, Product or AverageActive"
        )
    return ReduceOp(op)


class Compressor(Protocol):
    def compress(self, tensor: Any) -> tuple[Any, Any]: ...

    def decompress(self, tensor: Any, context: Any) -> Any: ...


def compress_each(
    compression: Compressor, tensors: Iterable[Any]
) -> tuple[list[Any], Callable[[list[Any]], list[Any]]]:
    """Apply a user's compressor. Return what to send, and a function to decompress results."""
    pairs = [compression.compress(tensor) for tensor in tensors]

    def decompress(results: list[Any]) -> list[Any]:
        return [
            compression.decompress(result, context)
            for result, (_, context) in zip(results, pairs, strict=True)
        ]

    return [tensor for tensor, _ in pairs], decompress
