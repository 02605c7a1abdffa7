"""Times whole training steps on Rondel and on PyTorch's own NCCL backend, for `./dev gpu-check`.

Run it under mpirun, with a GPU for each rank.
"""

import statistics
import time
from typing import NamedTuple

import gpu_job
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

import rondel.torch as hvd
import rondel.torch.distributed  # noqa: F401


class Workload(NamedTuple):
    width: int
    layers: int
    rows: int  # of each rank's batch
    steps: int  # in one sample
    samples: int


# This has 101 million weights, about as many as bert-base.
FULL = Workload(width=1024, layers=12, rows=4096, steps=12, samples=7)
TINY = Workload(width=4, layers=1, rows=2, steps=1, samples=1)


class Block(nn.Sequential):
    def __init__(self, width):
        layers = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        super().__init__(nn.LayerNorm(width), *layers)

    def forward(self, values):
        return values + super().forward(values)


def network(workload):
    torch.manual_seed(0)
    with torch.device("cuda"):
        return nn.Sequential(*(Block(workload.width) for _ in range(workload.layers)))


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=1e-4)


def by_ddp(model, group):
    return DistributedDataParallel(model, process_group=group), sgd(model)


def by_optimizer(model, _):
    return model, hvd.DistributedOptimizer(sgd(model), model.named_parameters())


def by_fsdp2(model, group):
    mesh = DeviceMesh.from_group(group, "cuda")
    for module in [*model, model]:
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    return model, sgd(model)


def ms_per_step(workload, model, optimizer):
    """Give the time of the slowest rank."""
    batch = torch.randn(workload.rows, workload.width, device="cuda")
    torch.cuda.synchronize()
    hvd.barrier()
    start = time.perf_counter()
    for _ in range(workload.steps):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
    torch.cuda.synchronize()
    return max(hvd.allgather_object(time.perf_counter() - start)) * 1e3 / workload.steps


def verdict(name, ours, theirs):
    median = statistics.median
    result = "met" if median(ours) <= median(theirs) else "MISSED"
    return (
        f"{name}: {median(ours):.2f} ms a step; NCCL takes {median(theirs):.2f} ms "
        f"({min(theirs):.2f} to {max(theirs):.2f}): the target of no slower is {result}"
    )


def compare(workload, nccl):
    """Give a line for each way to train. The two backends take turns, after one to warm up."""
    for name, ours, theirs in [
        ("DDP", by_ddp, by_ddp),
        ("DistributedOptimizer", by_optimizer, by_ddp),
        ("FSDP2", by_fsdp2, by_fsdp2),
    ]:
        trainers = ours(network(workload), dist.group.WORLD), theirs(network(workload), nccl)
        turns = [
            [ms_per_step(workload, *trainer) for trainer in trainers]
            for _ in range(1 + workload.samples)
        ]
        yield verdict(name, *zip(*turns[1:], strict=True))


def main():
    dist.init_process_group("rondel")
    nccl = dist.new_group(backend="nccl", device_id=gpu_job.use_gpu(hvd.local_rank()))
    lines = list(compare(TINY if gpu_job.ON_STANDIN else FULL, nccl))
    if hvd.rank() == 0:
        print(f"{hvd.size()} x {torch.cuda.get_device_name()}, on the {hvd.gpu_path()} path")
        print(*lines, sep="\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
