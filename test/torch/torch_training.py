"""Trains a model on each rank, and a reference copy on all ranks' batches as one process would."""

import copy
import io

import torch
from torch import nn
from torch.testing import assert_close

import rondel.torch as hvd


def random_tensor(*shape, seed, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def layers():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2))


def model_and_reference(make=layers, dtype=torch.float64):
    torch.manual_seed(hvd.rank())
    model = make().to(dtype)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    return model, copy.deepcopy(model)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)


def batch_of(step, rank, shape=(3, 4), dtype=torch.float64):
    return random_tensor(*shape, seed=100 * step + rank, dtype=dtype)


def plain_loss(model, step, rank):
    dtype = next(model.parameters()).dtype
    return model(batch_of(step, rank, dtype=dtype)).square().mean()


def joined(loss, model, step):
    """Give the loss of the joined batch."""
    return sum(loss(model, step, rank) for rank in range(hvd.size())) / hvd.size()


def plain_step(model, optimizer, loss_at, step):
    optimizer.zero_grad()
    loss_at(step).backward()
    optimizer.step()


def reloaded(value, weights_only=False):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=weights_only)


def assert_agree(model, reference, **tolerances):
    """Check that all ranks have the same bits, and the reference's values within rounding."""
    tolerances = tolerances or {"rtol": 1e-9, "atol": 1e-11}
    assert_close(model.state_dict(), reference.state_dict(), **tolerances)
    assert_close(hvd.broadcast_object(model.state_dict()), model.state_dict(), rtol=0, atol=0)


def train_both(model, reference, loss=plain_loss, make=sgd, take_step=plain_step, **options):
    optimizer = hvd.DistributedOptimizer(make(model), model.named_parameters(), **options)
    reference_optimizer = make(reference)
    before = copy.deepcopy(reference.state_dict())
    for step in range(4):
        take_step(model, optimizer, lambda step: loss(model, step, hvd.rank()), step)
        take_step(reference, reference_optimizer, lambda step: joined(loss, reference, step), step)
    assert not all(torch.equal(before[name], x) for name, x in reference.state_dict().items())
    return optimizer
