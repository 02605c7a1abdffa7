"""Adasum in PyTorch. These cases take any number of ranks that is a power of two."""

import torch
from recording import record

import horovod.torch as hvd

hvd.init()


def values(count, dtype=torch.float32, step=0):
    angles = torch.arange(1, count + 1, dtype=torch.float64) * (hvd.rank() + 1) + step
    return (angles.sin() + 0.5 * hvd.rank()).to(dtype)


def case_allreduce():
    dtypes = torch.float32, torch.float64
    return [hvd.allreduce(values(n, x), op=hvd.Adasum) for n in (1, 7, 5000) for x in dtypes]


def case_grouped_allreduce_with_zeros():
    tensors = [values(9), values(40) * (hvd.rank() % 2), values(5) * 0, values(33)]
    return hvd.grouped_allreduce(tensors, op=hvd.Adasum)


def case_scales():
    return hvd.allreduce(values(9), op=hvd.Adasum, prescale_factor=0.5, postscale_factor=3)


def case_gradient():
    own = values(6).requires_grad_()
    hvd.allreduce(own, op=hvd.Adasum).backward(values(6, step=1))
    return own.grad


def case_optimizer():
    weights = {f"of {count}": torch.ones(count, requires_grad=True) for count in (4, 9)}
    # With the usual eps, first steps could cancel and leave rounding errors to decide the factors.
    plain = torch.optim.Adam(weights.values(), 0.1, eps=1)
    optimizer = hvd.DistributedOptimizer(plain, weights.items(), op=hvd.Adasum)
    for step in range(4):
        optimizer.zero_grad()
        sum((x - values(len(x), step=step)).square().sum() for x in weights.values()).backward()
        optimizer.step()
    return weights


record(globals(), hvd)
