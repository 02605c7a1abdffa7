"""Time one library's calls from PyTorch, and check its results. Run it under mpirun.

It prints one JSON object for each workload and round.
"""

import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Union

import torch
import torch.distributed as dist
from gradient_sets import SETS
from timer import Timer, parse_options
from torch import Tensor

SIZES = [8, 4 << 10, 64 << 10, 1 << 20, 16 << 20]
BUCKET_ELEMENTS = 25 * 2**20 // 4  # as in DistributedDataParallel
SMALL_CALLS = 20  # A step makes this many small calls, which hides its own overhead.


class NamedGradients:
    """Rondel and Horovod make one asynchronous call for each gradient."""

    def __init__(self, hvd: ModuleType, model: str) -> None:
        self.hvd = hvd
        self.tensors = [torch.empty(size) for size in SETS[model]]
        self.names = [f"{model}.{i}" for i in range(len(self.tensors))]

    def each(self, call: Callable[..., object]) -> list[Tensor]:
        handles = [call(x, name=self.names[i]) for i, x in enumerate(self.tensors)]
        return [self.hvd.synchronize(handle) for handle in handles]

    def in_place(self) -> list[Tensor]:
        return self.each(self.hvd.allreduce_async_)

    def copied(self) -> list[Tensor]:
        return self.each(self.hvd.allreduce_async)


class Buckets:
    """Gloo makes one asynchronous call for each bucket of gradients, or for a copy of it."""

    def __init__(self, model: str) -> None:
        sizes: list[list[int]] = [[]]
        for size in SETS[model]:
            if sum(sizes[-1]) >= BUCKET_ELEMENTS:
                sizes.append([])
            sizes[-1].append(size)
        self.ranks = dist.get_world_size()
        self.buckets = [torch.empty(sum(x)) for x in sizes]
        self.tensors = [x for i, bucket in enumerate(self.buckets) for x in bucket.split(sizes[i])]
        self.copies = [torch.empty_like(bucket) for bucket in self.buckets]

    def in_place(self) -> list[Tensor]:
        for work in [dist.all_reduce(x.div_(self.ranks), async_op=True) for x in self.buckets]:
            work.wait()
        return self.tensors

    def copied(self) -> list[Tensor]:
        works = [
            dist.all_reduce(torch.div(bucket, self.ranks, out=self.copies[i]), async_op=True)
            for i, bucket in enumerate(self.buckets)
        ]
        for i, work in enumerate(works):
            work.wait()
            self.buckets[i].copy_(self.copies[i])
        return self.tensors


class HorovodStyle:
    def __init__(self, library: str) -> None:
        self.hvd = importlib.import_module(f"{library}.torch")
        self.hvd.init()
        self.rank, self.size = self.hvd.rank(), self.hvd.size()

    def maximum(self, value: float) -> float:
        tensor = torch.tensor([value], dtype=torch.float64)
        return self.hvd.allreduce_(tensor, name="maximum", op=self.hvd.Max).item()

    def sum(self, tensor: Tensor) -> None:
        self.hvd.allreduce_(tensor, name="sum", op=self.hvd.Sum)

    def gradients(self, model: str) -> NamedGradients:
        return NamedGradients(self.hvd, model)


class Gloo:
    def __init__(self, store: str) -> None:
        self.rank, self.size = (int(os.environ[f"OMPI_COMM_WORLD_{x}"]) for x in ("RANK", "SIZE"))
        dist.init_process_group("gloo", f"file://{store}", rank=self.rank, world_size=self.size)

    def maximum(self, value: float) -> float:
        tensor = torch.tensor([value], dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.item()

    def sum(self, tensor: Tensor) -> None:
        dist.all_reduce(tensor)

    def gradients(self, model: str) -> Buckets:
        return Buckets(model)


Job = Union[HorovodStyle, Gloo]


def time_size(job: Job, timer: Timer, size: int) -> None:
    tensor = torch.ones(size // 4)
    job.sum(tensor)
    if tensor.sub_(job.size).any():
        sys.exit(f"the sum of {size} bytes is wrong on rank {job.rank}")
    calls = SMALL_CALLS if size <= 64 << 10 else 1
    timer.report(str(size), {"us": lambda: [job.sum(tensor) for _ in range(calls)]}, calls)


def time_gradients(job: Job, timer: Timer, model: str) -> None:
    gradients = job.gradients(model)
    pattern = (torch.arange(max(SETS[model]), dtype=torch.int32) % 251).float()
    ways = {"in place": gradients.in_place}
    if model == "resnet50":
        ways["new tensors"] = gradients.copied
    for way, average in ways.items():
        for tensor in gradients.tensors:
            torch.add(pattern[: len(tensor)], 2 * job.rank - (job.size - 1), out=tensor)
        if not all(torch.equal(x, pattern[: len(x)]) for x in average()):
            sys.exit(f"{model}, {way}: an average is wrong on rank {job.rank}")
        timer.report(f"{model}, {way}", {"us": average})


def main() -> None:
    options = parse_options(__doc__, ["rondel", "gloo", "horovod"], list(SETS))
    job = Gloo(options.store) if options.library == "gloo" else HorovodStyle(options.library)
    timer = Timer(job.maximum, job.rank, options)
    for _ in timer.rounds():
        for size in SIZES:
            time_size(job, timer, size)
        for model in options.workloads:
            time_gradients(job, timer, model)
    if options.library == "gloo":
        # In torch 2.1, ending the group deadlocks on the GIL if a worker is yet to free a tensor.
        os._exit(0)


if __name__ == "__main__":
    main()
