"""rondel.torch and its backend on the device in argv[1], under mpirun.

On a GPU each input is made behind a long kernel on a stream of its own, and freed at once.
"""

import sys
from contextlib import nullcontext

import torch
import torch.distributed as dist

import rondel.torch as hvd
import rondel.torch.distributed  # noqa: F401

COUNT = 3 << 16

hvd.init()
rank, size = hvd.rank(), hvd.size()
total = size * (size + 1) / 2
on_gpu = sys.argv[1] == "cuda"
device = torch.device("cuda", hvd.suggest_gpu()) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)


def late(value, count=COUNT, dtype=torch.float32):
    tensor = torch.zeros(count, dtype=dtype, device=device)
    if on_gpu:
        torch.cuda._sleep(20_000_000)
    return tensor.add_(value)


def check(tensor, *runs):
    expected = torch.tensor(runs, dtype=tensor.dtype).repeat_interleave(len(tensor) // len(runs))
    assert tensor.device == device, tensor.device
    assert torch.equal(tensor.cpu(), expected), (tensor, runs)


def collectives():
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.int64):
        check(hvd.allreduce(late(rank + 1, dtype=dtype), op=hvd.Sum), total)
    check(hvd.allreduce_(late(rank + 1)[1::3], op=hvd.Max), size)
    check(hvd.allreduce(late(rank + 1), op=hvd.Sum, compression=hvd.Compression.fp16), total)
    check(hvd.broadcast(late(rank + 1), size - 1), size)
    check(hvd.reducescatter(late(rank + 1, size * COUNT), op=hvd.Sum), total)
    check(hvd.allgather(late(rank)), *range(size))


def inputs_outlive_their_names():
    handles = [hvd.allreduce_async(late(rank + 1), op=hvd.Sum) for _ in range(4)]
    overwriters = [torch.full((COUNT,), -1.0, device=device) for _ in range(8)]
    for handle in handles:
        check(hvd.synchronize(handle), total)
    check(overwriters[0], -1)


def backend():
    dist.init_process_group("rondel")
    whole, part = late(0, size * COUNT), late(0)
    dist.all_gather_into_tensor(whole, late(rank))
    check(whole, *range(size))
    dist.reduce_scatter_tensor(part, whole)
    check(part, rank * size)
    dist.all_to_all_single(whole, late(rank + 1, size * COUNT))
    check(whole, *range(1, size + 1))
    send = dist.isend(late(rank), (rank + 1) % size)
    dist.recv(part, (rank - 1) % size)
    send.wait()
    check(part, (rank - 1) % size)


def training_and_joining():
    model = torch.nn.Linear(64, 64).to(device)
    hvd.broadcast_parameters(model.state_dict(), 0)
    before = model.weight.detach().clone()
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.1))
    for _ in range(3):
        optimizer.zero_grad()
        model(late(rank + 1, 64)).square().mean().backward()
        optimizer.step()
    copies = hvd.allgather(model.weight.detach()[None])
    assert all(torch.equal(copy, copies[0]) for copy in copies)
    assert not torch.equal(copies[0], before)
    if rank == 0:
        check(hvd.allreduce(late(5), op=hvd.Min), 5)
    hvd.join()


with torch.cuda.stream(torch.cuda.Stream()) if on_gpu else nullcontext():
    collectives()
    inputs_outlive_their_names()
    backend()
    training_and_joining()
assert bool(hvd.gpu_path()) == on_gpu
print(f"rank {rank} passed on {device}, path {hvd.gpu_path()}")
