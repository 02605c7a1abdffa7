"""Defines a small training run, which must match one process on the joined batch."""

import os

import torch
from torch import nn

ROWS = 8  # A joined batch has this many rows.
STEPS = 3


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(5, 12), nn.Tanh(), nn.Linear(12, 3))


def batches():
    """Give the inputs and targets of each step, side by side."""
    return torch.randn(STEPS, ROWS, 8, generator=torch.Generator().manual_seed(1))


def loss_of(model, batch):
    return nn.functional.mse_loss(model(batch[:, :5]), batch[:, 5:])


def optimizer_for(model, kind=torch.optim.SGD, **options):
    """Use SGD, because Adam would hide a wrong scale of the gradients."""
    return kind(model.parameters(), lr=0.1, momentum=0.9, **options)


def train(model, shares, optimizer=None, loss=loss_of):
    optimizer = optimizer or optimizer_for(model)
    for batch in shares:
        optimizer.zero_grad()
        loss(model, batch).backward()
        optimizer.step()
    return model


def weights(model):
    whole = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
    return torch.cat([part.detach().flatten() for part in whole])


def check(ranks_weights, expected=None):
    for theirs in ranks_weights:
        assert theirs.equal(ranks_weights[0])
    expected = weights(train(network(), batches())) if expected is None else expected
    torch.testing.assert_close(ranks_weights[0], expected, rtol=0, atol=1e-6)


def save(model, rank=None):
    """Save this rank's weights in the job's folder."""
    torch.save(weights(model), f"weights-{os.environ['RANK'] if rank is None else rank}.pt")


def saved(folder, size):
    return [torch.load(folder / f"weights-{rank}.pt") for rank in range(size)]
