"""The arguments that all of an optimizer's reductions share, and the calls that take them."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from rondel._collectives import Collectives
from rondel._core import Handle
from rondel._process_set import ProcessSet
from rondel._reductions import Compressor
from rondel.torch._compression import compress, is_built_in
from rondel.torch._optimizer.buffer_pool import PooledAdapter
from rondel.torch._tensors import engine_takes_cuda


@dataclass
class Settings:
    name: str
    compression: Compressor
    op: int
    scales: tuple[float, float]
    sparse_as_dense: bool
    process_set: ProcessSet

    def __post_init__(self) -> None:
        self.adapter = PooledAdapter()
        self._collectives = Collectives(self.adapter)
        self._submit = self._collectives.grouped_allreduce_async
        # A user's compressor expects to see each gradient by itself.
        self.uses_buckets = engine_takes_cuda() and is_built_in(self.compression)

    def start(self, name: str, gradients: list[Tensor]) -> Callable[[], list[Tensor]]:
        """Start an allreduce, and return the function that waits for its results."""
        tensors, setting, decompress = compress(self.compression, gradients)
        prescale, postscale = self.scales
        handle = self._submit(
            tensors, None, f"{self.name}/{name}", self.op, prescale, postscale, self.process_set,
            compression=setting,
        )  # fmt: skip
        return handle.wait if tensors is gradients else lambda: decompress(handle.wait())

    def start_in_place(self, name: str, buffer: Tensor) -> Handle[Tensor]:
        _, setting, _ = compress(self.compression, [buffer])
        return self._collectives.allreduce_async_(
            buffer, None, f"{self.name}/{name}", self.op, *self.scales, self.process_set,
            compression=setting,
        )  # fmt: skip
