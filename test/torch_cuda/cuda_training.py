"""The ways to train in parallel on GPUs, and one process on the CPU that they must agree with."""

import functools
import itertools
import random

import torch
import torch.distributed as dist
from gpu_job import delay_stream
from setups import SIZE
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import rondel.torch as hvd

ROWS = 2  # of a batch, for each rank
# DDP itself waits for the GPU in its first 11 steps, to time them.
DDP_WARM_UP = 12

mesh_numbers = itertools.count()


def network(width=8, layers=3, bias=True, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        *(nn.Sequential(nn.Linear(width, width, bias=bias), nn.Tanh()) for _ in range(layers))
    )


def batches(steps, width=8):
    """Give a batch for each step and rank."""
    return torch.randn(steps, SIZE, ROWS, width, generator=torch.Generator().manual_seed(1))


def sgd(model):
    """Adam would hide a wrong scale of the gradients."""
    return torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)


def take_step(model, optimizer, batch):
    optimizer.zero_grad()
    (model(batch).float() - 1).square().mean().backward()
    optimizer.step()


def with_delays(model, seed):
    """Make the GPU late by random times in both passes, and differently on each rank."""
    draws = random.Random(SIZE * seed + dist.get_rank())

    def delay(*_):
        delay_stream(draws.choice([0, 0, 300, 4000]))

    def after_forward(_module, _inputs, output):
        delay()
        output.register_hook(delay)

    for layer in model:
        layer.register_forward_hook(after_forward)
    return model


def by_ddp(model, hook=None, state=None, **options):
    model = DistributedDataParallel(model.cuda(), **options)
    if hook:
        model.register_comm_hook(state, hook)
    return model, sgd(model)


@functools.lru_cache(maxsize=2)
def mesh_of(_default_group, copies):
    """DTensor remembers the groups of any equal mesh, so each mesh gets names of its own."""
    extents = (copies, SIZE // copies) if copies > 1 else (SIZE,)
    names = tuple(f"dimension{next(mesh_numbers)}" for _ in extents)
    return init_device_mesh("cuda", extents, mesh_dim_names=names)


def by_fsdp2(model, copies=1, **options):
    """With several copies this is HSDP, whose groups across copies span the pretended hosts."""
    shard = functools.partial(fully_shard, mesh=mesh_of(dist.group.WORLD, copies), **options)
    for layer in model.cuda():
        shard(layer)
    return shard(model), sgd(model)


def by_optimizer(model, **options):
    hvd.broadcast_parameters(model.cuda().state_dict(), 0)
    return model, hvd.DistributedOptimizer(sgd(model), model.named_parameters(), **options)


def weights(model):
    whole = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
    return torch.cat([part.detach().flatten() for part in whole]).cpu()


def check_against_one_process(model, alone, all_batches, tolerance=1e-5):
    """Train `alone` on the joined batches. All ranks must have its weights, and the same bits."""
    before, optimizer = weights(alone), sgd(alone)
    for batch in all_batches:
        take_step(alone, optimizer, batch.flatten(0, 1))
    assert (weights(alone) - before).abs().max() > 10 * tolerance
    own = weights(model)
    torch.testing.assert_close(own, weights(alone), rtol=0, atol=tolerance)
    assert torch.equal(hvd.broadcast(own, 0), own)
