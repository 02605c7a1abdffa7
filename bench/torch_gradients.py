"""Time one library at averaging PyTorch tensors. Run it under mpirun.

Prints four medians: a blocking allreduce of 4 KiB in microseconds, and in milliseconds ResNet-50's
gradients averaged in place, by way of other memory, and by the library's optimizer. A step lasts as
long as its slowest rank's.
"""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from gradient_sets import resnet50
from torch import Tensor

BUCKET_ELEMENTS = 25 * 2**20 // 4  # as in DistributedDataParallel
SMALL_CALLS = 20  # in a step, so that reading the clock does not count


class Named:
    """Rondel or Horovod: an asynchronous call for each gradient."""

    def __init__(self, library: str) -> None:
        self.hvd = importlib.import_module(f"{library}.torch")
        self.hvd.init()
        self.rank, self.size = self.hvd.rank(), self.hvd.size()
        self.gradients = [torch.empty(size) for size in resnet50()]
        self.names = [f"gradient{i}" for i in range(len(self.gradients))]
        self.parameters = [torch.empty_like(x, requires_grad=True) for x in self.gradients]
        self.optimizer = self.hvd.DistributedOptimizer(torch.optim.SGD(self.parameters, lr=0))

    def maximum(self, tensor: Tensor) -> None:
        self.hvd.allreduce_(tensor, op=self.hvd.Max)

    def small(self, tensor: Tensor) -> None:
        self.hvd.allreduce_(tensor, name="small", op=self.hvd.Sum)

    def each(self, call: Callable[..., object]) -> list[Tensor]:
        handles = [call(x, name=self.names[i]) for i, x in enumerate(self.gradients)]
        return [self.hvd.synchronize(handle) for handle in handles]

    def in_place(self) -> list[Tensor]:
        return self.each(self.hvd.allreduce_async_)

    def copied(self) -> list[Tensor]:
        return self.each(self.hvd.allreduce_async)

    def optimized(self) -> list[Tensor]:
        for i, parameter in enumerate(self.parameters):
            parameter.grad = self.gradients[i]
        self.optimizer.synchronize()
        return [parameter.grad for parameter in self.parameters]


class Gloo:
    """An asynchronous call for each bucket, in which the gradients lie or to which they go."""

    def __init__(self, store: str) -> None:
        self.rank, self.size = (int(os.environ[f"OMPI_COMM_WORLD_{x}"]) for x in ("RANK", "SIZE"))
        dist.init_process_group("gloo", f"file://{store}", rank=self.rank, world_size=self.size)
        sizes: list[list[int]] = [[]]
        for size in resnet50():
            if sum(sizes[-1]) >= BUCKET_ELEMENTS:
                sizes.append([])
            sizes[-1].append(size)
        self.buckets = [torch.empty(sum(x)) for x in sizes]
        self.members = [bucket.split(sizes[i]) for i, bucket in enumerate(self.buckets)]
        self.gradients = [x for members in self.members for x in members]
        self.stages = [torch.empty_like(bucket) for bucket in self.buckets]

    def maximum(self, tensor: Tensor) -> None:
        dist.all_reduce(tensor, dist.ReduceOp.MAX)

    def small(self, tensor: Tensor) -> None:
        dist.all_reduce(tensor)

    def in_place(self) -> list[Tensor]:
        for work in [dist.all_reduce(x.div_(self.size), async_op=True) for x in self.buckets]:
            work.wait()
        return self.gradients

    def copied(self) -> list[Tensor]:
        works = [
            dist.all_reduce(torch.div(bucket, self.size, out=self.stages[i]), async_op=True)
            for i, bucket in enumerate(self.buckets)
        ]
        for i, work in enumerate(works):
            work.wait()
            self.buckets[i].copy_(self.stages[i])
        return self.gradients

    optimized = copied  # as DistributedDataParallel does by default


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("library", choices=["rondel", "gloo", "horovod"])
parser.add_argument("--steps", type=int, default=15, help="after 3 that are not counted")
parser.add_argument("--store", help="for Gloo: the absolute path of a file that does not exist")
options = parser.parse_args()
if options.steps < 1 or (options.library == "gloo" and not options.store):
    parser.error("--steps must be 1 or more, and Gloo needs --store")

job = Gloo(options.store) if options.library == "gloo" else Named(options.library)


def median_seconds(step: Callable[[], object]) -> float:
    seconds = torch.empty(3 + options.steps, dtype=torch.float64)
    for i in range(len(seconds)):
        job.maximum(torch.zeros(1))  # start together
        begin = time.perf_counter()
        step()
        seconds[i] = time.perf_counter() - begin
    job.maximum(seconds)
    return seconds[3:].median().item()


def pattern(like: Tensor, offset: float) -> Tensor:
    return torch.arange(len(like)) % 251 + offset


def check(average: Callable[[], list[Tensor]]) -> None:
    for gradient in job.gradients:
        gradient.copy_(pattern(gradient, job.rank))
    for i, result in enumerate(average()):
        if not torch.allclose(result, pattern(result, (job.size - 1) / 2)):
            sys.exit(f"gradient {i} is wrong on rank {job.rank}")


ways = [job.in_place, job.copied, job.optimized]
for way in ways:
    check(way)
zeros = torch.zeros(1024)
small = median_seconds(lambda: [job.small(zeros) for _ in range(SMALL_CALLS)]) / SMALL_CALLS
sets = [median_seconds(way) for way in ways]
if job.rank == 0:
    print(f"{small * 1e6:.1f}", *(f"{seconds * 1e3:.1f}" for seconds in sets))
if options.library == "gloo":
    dist.destroy_process_group()
