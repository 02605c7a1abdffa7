"""Communication hooks for DistributedDataParallel, which send float32 gradients in 16 bits.

torch's compressing hooks convert and divide in passes of their own. With these, the engine does
that as it packs and unpacks.
"""

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from rondel._reductions import Compression
from rondel.torch.distributed._group import ProcessGroupRondel

__all__ = ["bf16_hook", "fp16_hook"]


def bf16_hook(
    process_group: dist.ProcessGroup | None, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Pass this to register_comm_hook(), with the model's group or None for the default one."""
    return _average(process_group or dist.group.WORLD, bucket, Compression.bf16)


def fp16_hook(
    process_group: dist.ProcessGroup | None, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """As bf16_hook(), in float16."""
    return _average(process_group or dist.group.WORLD, bucket, Compression.fp16)


def _average(
    group: dist.ProcessGroup, bucket: dist.GradBucket, compression: Compression
) -> torch.futures.Future[torch.Tensor]:
    buffer = bucket.buffer()
    if not isinstance(group, ProcessGroupRondel) or buffer.device.type in group.others:
        raise ValueError(
            f'this hook needs the backend "rondel" for {buffer.device.type} tensors: with another, '
            "use one of torch's hooks"
        )
    if buffer.is_sparse:
        return allreduce_hook(group, bucket)
    work = group.communicator.average_compressed(buffer, compression)
    return work.get_future().then(lambda future: future.value()[0])
