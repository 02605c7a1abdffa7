"""The arguments that all of an optimizer's reductions share, and the calls that take them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rondel._core import ALLREDUCE, GROUPED, NORM_COLUMNS, NORM_DIGITS, Handle, submit
from rondel._process_set import ProcessSet
from rondel._reductions import Compressor
from rondel.torch._compression import compress, is_built_in
from rondel.torch._optimizer.buffer_pool import PooledAdapter
from rondel.torch._streams import PLAIN
from rondel.torch._tensors import engine_takes_cuda

MEASURABLE = (torch.float32, torch.float16, torch.bfloat16)


@dataclass
class Settings:
    name: str
    compression: Compressor
    op: int
    scales: tuple[float, float]
    sparse_as_dense: bool
    process_set: ProcessSet
    needs_norm: bool

    def __post_init__(self) -> None:
        self.adapter = PooledAdapter()
        self.norms: dict[str, Tensor] = {}  # the rondel_norm of the last call with each name
        # A user's compressor expects to see each gradient by itself.
        self.uses_buckets = engine_takes_cuda() and is_built_in(self.compression)

    def start(self, name: str, gradients: list[Tensor]) -> Callable[[], list[Tensor]]:
        """Start an allreduce, and return the function that waits for its results."""
        tensors, setting, decompress = compress(self.compression, gradients)
        handle = submit(
            self.adapter, ALLREDUCE | GROUPED, tensors, None, f"{self.name}/{name}",
            self.process_set, None, self.op, None, *self.scales, setting,
            self._new_norm(name, tensors) if self.needs_norm else None,
        )  # fmt: skip
        return handle.wait if tensors is gradients else lambda: decompress(handle.wait())

    def start_in_place(self, name: str, buffer: Tensor) -> Handle[Tensor]:
        _, setting, _ = compress(self.compression, [buffer])
        return submit(
            self.adapter, ALLREDUCE, buffer, buffer, f"{self.name}/{name}",
            self.process_set, None, self.op, None, *self.scales, setting,
            self._new_norm(name, [buffer]) if self.needs_norm else None,
        )  # fmt: skip

    def _new_norm(self, name: str, tensors: Sequence[Tensor]) -> tuple[Tensor, int] | None:
        self.norms.pop(name, None)
        measurable = (x.is_cuda and x.dtype in MEASURABLE and type(x) in PLAIN for x in tensors)
        if not (self.uses_buckets and tensors and all(measurable)):
            return None
        norm = tensors[0].new_zeros((NORM_DIGITS, NORM_COLUMNS), dtype=torch.int64)
        self.norms[name] = norm
        return norm, norm.data_ptr()
