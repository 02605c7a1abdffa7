"""Communication hooks for DistributedDataParallel, which send float32 gradients in 16 or 8 bits.

torch's compressing hooks convert and divide in passes of their own. With these, the engine does
that as it packs and unpacks.
"""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from rondel._process_set import ProcessSet, spans_hosts
from rondel._reductions import Compression
from rondel.torch._residuals import clear_after_overflow, residual_for, sum_of
from rondel.torch.distributed._group import ProcessGroupRondel

__all__ = ["Int8State", "bf16_hook", "fp16_hook", "int8_hook"]


def bf16_hook(
    process_group: dist.ProcessGroup | None, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Pass this to register_comm_hook(), with the model's group or None for the default one."""
    return _average(_checked(process_group, bucket), bucket, Compression.bf16)


def fp16_hook(
    process_group: dist.ProcessGroup | None, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """As bf16_hook(), in float16."""
    return _average(_checked(process_group, bucket), bucket, Compression.fp16)


class _Place(NamedTuple):
    """Where a parameter's errors are."""

    layout: tuple[int, ...]  # the ids of its bucket's parameters
    residual: Tensor  # its bucket's
    part: Tensor


class Int8State:
    """The residuals that int8_hook() keeps for one model. A copy starts without them."""

    def __init__(self, process_group: dist.ProcessGroup | None = None) -> None:
        self.process_group = process_group
        self._places: dict[int, _Place] = {}  # by the parameter's id
        self._sums: list[Tensor] = []  # of each bucket that this step has reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return Int8State, (self.process_group,)

    def _begin_step(self) -> None:
        residuals = {id(place.residual): place.residual for place in self._places.values()}
        clear_after_overflow(residuals.values(), self._sums)
        self._sums = []

    def _residual_of(self, bucket: dist.GradBucket, process_set: ProcessSet) -> Tensor | None:
        """DDP rebuilds its buckets after the first step. Earlier errors then join the gradients."""
        parameters, buffer = bucket.parameters(), bucket.buffer()
        layout = tuple(map(id, parameters))
        if (known := self._places.get(layout[0])) and known.layout == layout:
            return known.residual
        if (residual := residual_for(buffer, process_set)) is None:
            return None
        # DDP may lay complex gradients out as pairs of floats.
        sizes = [x.numel() * (2 if x.is_complex() else 1) for x in parameters]
        for key, gradient, part in zip(
            layout, buffer.split(sizes), residual.split(sizes), strict=True
        ):
            if key in self._places:
                gradient.add_(self._places[key].part)
            self._places[key] = _Place(layout, residual, part)
        return residual

    def _note_result(self, future: torch.futures.Future[Tensor]) -> Tensor:
        self._sums.append(sum_of(future.value()))
        return future.value()


def int8_hook(state: Int8State, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Send gradients between hosts in 8 bits, and add each step's errors to the next step."""
    if not isinstance(state, Int8State):
        raise TypeError(
            f"int8_hook keeps its errors in an Int8State, but got {state!r}: call "
            "register_comm_hook(Int8State(process_group), int8_hook)"
        )
    group = _checked(state.process_group, bucket)
    if bucket.index() == 0:
        state._begin_step()
    members = group.communicator.members.process_set
    future = _average(group, bucket, Compression.int8, state._residual_of(bucket, members))
    return future.then(state._note_result) if spans_hosts(members) else future


def _checked(group: dist.ProcessGroup | None, bucket: dist.GradBucket) -> ProcessGroupRondel:
    group, device = group or dist.group.WORLD, bucket.buffer().device.type
    if not isinstance(group, ProcessGroupRondel) or device in group.others:
        raise ValueError(
            f'this hook needs the backend "rondel" for {device} tensors: with another, '
            "use one of torch's hooks"
        )
    return group


def _average(
    group: ProcessGroupRondel,
    bucket: dist.GradBucket,
    compression: Compression,
    residual: Tensor | None = None,
) -> torch.futures.Future[torch.Tensor]:
    buffer = bucket.buffer()
    if buffer.is_sparse:
        return allreduce_hook(group, bucket)
    work = group.communicator.average_compressed(buffer, compression, residual)
    return work.get_future().then(lambda future: future.value()[0])
