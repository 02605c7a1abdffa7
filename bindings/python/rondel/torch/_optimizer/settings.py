"""The arguments that all of an optimizer's reductions share, and the calls that take them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rondel._core import ALLREDUCE, NORM_COLUMNS, NORM_DIGITS, submit
from rondel._plans import Plan
from rondel._process_set import ProcessSet, spans_hosts
from rondel._reductions import Compression, Compressor
from rondel.torch._compression import compress, is_built_in
from rondel.torch._residuals import residual_for
from rondel.torch._streams import PLAIN
from rondel.torch._tensors import TensorAdapter, engine_takes_cuda

MEASURABLE = (torch.float32, torch.float16, torch.bfloat16)

adapter = TensorAdapter(keeps_cuda=True)


class Extras(NamedTuple):
    """What a call updates beside its result."""

    norm: Tensor | None = None  # a rondel_norm
    residual: Tensor | None = None  # what 8-bit compression has rounded away so far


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
        # A user's compressor expects to see each gradient by itself.
        self.uses_flat_buckets = is_built_in(self.compression)
        self.spans_hosts = spans_hosts(self.process_set)
        is_int8 = getattr(self.compression, "setting", self.compression) == Compression.int8
        self.has_feedback = self.uses_flat_buckets and is_int8 and self.spans_hosts

    def overlaps_on(self, device: torch.device) -> bool:
        """Whether it pays to send a device's gradients while the backward pass goes on."""
        return self.spans_hosts or device.type != "cpu"

    def start(self, name: str, gradient: Tensor, extras: Extras) -> Callable[[], Tensor]:
        """Start an allreduce, and return the function that waits for its result."""
        (sent,), setting, decompress = compress(self.compression, [gradient])
        options = self._options(setting, extras)
        handle = submit(adapter, ALLREDUCE, sent, None, name, self.process_set, *options)
        return lambda: decompress([handle.wait()])[0]

    def plan_in_place(self, name: str, buffer: Tensor, extras: Extras) -> Plan[Tensor]:
        plan = Plan[Tensor](adapter, name, self.process_set)
        plan._add(ALLREDUCE, buffer, buffer, *self._options(self.compression, extras))
        return plan

    def extras_for(self, tensor: Tensor, last: Extras) -> Extras:
        """Make the extras for a dense tensor's call. They keep the last residual if that fits."""
        if not self.uses_flat_buckets:
            return Extras()
        norm = None
        on_gpu = tensor.is_cuda and engine_takes_cuda()
        if self.needs_norm and on_gpu and tensor.dtype in MEASURABLE and type(tensor) in PLAIN:
            norm = tensor.new_zeros((NORM_DIGITS, NORM_COLUMNS), dtype=torch.int64)
        if not (self.has_feedback and tensor.dtype == torch.float32):
            return Extras(norm)
        device = tensor.device if on_gpu else torch.device("cpu")
        old = last.residual
        if old is not None and (old.numel(), old.device) == (tensor.numel(), device):
            return Extras(norm, old)
        like = torch.empty(tensor.numel(), dtype=tensor.dtype, device=device)
        return Extras(norm, residual_for(like, self.process_set))

    def _options(self, compression: object, extras: Extras) -> tuple[object, ...]:
        norm = None if extras.norm is None else (extras.norm, extras.norm.data_ptr())
        return None, self.op, None, *self.scales, compression, norm, extras.residual
