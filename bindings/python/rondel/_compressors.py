"""Compressors that users write, in any framework."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol


class Compressor(Protocol):
    def compress(self, tensor: Any) -> tuple[Any, Any]: ...

    def decompress(self, tensor: Any, context: Any) -> Any: ...


def compress_each(
    compression: Compressor, tensors: Iterable[Any]
) -> tuple[list[Any], Callable[[list[Any]], list[Any]]]:
    """What to send, and a function that decompresses the results."""
    pairs = [compression.compress(tensor) for tensor in tensors]

    def decompress(results: list[Any]) -> list[Any]:
        return [
            compression.decompress(result, context)
            for result, (_, context) in zip(results, pairs, strict=True)
        ]

    return [tensor for tensor, _ in pairs], decompress
