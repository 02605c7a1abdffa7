"""Between hosts, the optimizer's later steps deliver what 8 bits have rounded away."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rondel.torch as hvd

pytestmark = pytest.mark.ranks(2)

STEPS = 16

# The first element of each block of 32 sets a scale on which the others round to zero.
GRADIENT = torch.tensor([100] + [0.25] * 31).repeat(3, 1)
ROUNDED = 2 * GRADIENT.floor()


between_hosts = pytest.mark.usefixtures("host_per_rank")


class Subclass(torch.Tensor):
    """No bucket takes a gradient of this class."""


def zeros():
    return nn.Parameter(torch.zeros_like(GRADIENT))


def optimizer_for(*weights):
    plain = torch.optim.SGD(weights, lr=1)
    return hvd.DistributedOptimizer(plain, compression=hvd.Compression.int8, op=hvd.Sum)


def take_step(optimizer, *weights):
    """Return the first weight's reduced gradient."""
    optimizer.zero_grad()
    sum((x * GRADIENT).sum() for x in weights).backward()
    optimizer.step()
    return weights[0].grad.clone()


def assert_delivered(weight, steps=STEPS, roundings=1):
    """What is still in the residuals is at most half a unit of each rounding."""
    assert_close(-weight.detach(), 2 * steps * GRADIENT, rtol=0, atol=2 * roundings)
    assert weight.equal(hvd.broadcast(weight.detach(), 0))


def test_one_host_is_exact_and_keeps_no_residual():
    optimizer = optimizer_for(weight := zeros())
    assert take_step(optimizer, weight).equal(2 * GRADIENT)
    assert [x.extras.residual for x in optimizer._reducer.plan.buckets] == [None]


@between_hosts
def test_errors_are_fed_back_and_gradients_share_no_block():
    large, weight = nn.Parameter(torch.zeros(1)), zeros()
    double = nn.Parameter(torch.zeros_like(GRADIENT, dtype=torch.float64))
    optimizer = optimizer_for(large, weight, double)
    for step in range(STEPS):
        optimizer.zero_grad()
        (1e6 * large + (weight * GRADIENT).sum() + (double * GRADIENT).sum()).backward()
        assert step > 0 or weight.grad.equal(ROUNDED)
        assert double.grad.equal(2 * GRADIENT.double())
        optimizer.step()
    assert_delivered(weight)


@between_hosts
def test_a_gradient_with_a_call_of_its_own_has_a_residual():
    optimizer = optimizer_for(weight := zeros())
    for _ in range(STEPS):
        optimizer.zero_grad()
        weight.grad = GRADIENT.clone().as_subclass(Subclass)
        optimizer.step()
    assert not hasattr(optimizer._reducer.plan.buckets[0], "buffer")
    assert_delivered(weight)


@between_hosts
def test_a_parameter_keeps_its_errors_through_a_step_that_does_not_use_it():
    optimizer = optimizer_for(always := zeros(), sometimes := zeros())
    for _ in range(STEPS):
        take_step(optimizer, always, sometimes)
        take_step(optimizer, always)
    assert_delivered(always, 2 * STEPS)
    assert_delivered(sometimes)


@between_hosts
def test_new_buckets_lose_only_the_errors_that_were_left():
    optimizer = optimizer_for(weight := zeros(), later := zeros())
    for _ in range(STEPS + 1):
        take_step(optimizer, weight)
    for _ in range(STEPS):
        take_step(optimizer, weight, later)
    assert_delivered(weight, 2 * STEPS + 1, roundings=2)
    assert_delivered(later)


@between_hosts
@pytest.mark.parametrize("culprit", ["float32", "float64", "complex64", "sparse"])
def test_an_overflow_reaches_all_ranks_and_clears_the_residuals(culprit):
    dtype = torch.float32 if culprit == "sparse" else getattr(torch, culprit)
    table = nn.Parameter(torch.zeros(2, 2, dtype=dtype))
    optimizer = optimizer_for(weight := zeros(), table)

    def reduced(factor=1.0):
        optimizer.zero_grad()
        row = table.gather(0, torch.tensor([[0, 0]]), sparse_grad=culprit == "sparse")
        ((weight * GRADIENT).sum() + factor * row.sum().real).backward()
        return weight.grad.clone()

    first = [reduced() for _ in range(5)]
    assert not first[0].equal(first[2])
    reduced(torch.inf if hvd.rank() else 1.0)
    assert not table.grad.to_dense()[0].isfinite().any()
    assert_close([reduced() for _ in range(5)], first, rtol=0, atol=0)


@between_hosts
def test_large_gradients_in_float16_are_no_overflow():
    half = nn.Parameter(torch.zeros(4, dtype=torch.float16))
    optimizer = optimizer_for(weight := zeros(), half)
    for _ in range(STEPS):
        optimizer.zero_grad()
        weight.grad, half.grad = GRADIENT.clone(), torch.full_like(half, 20_000)
        optimizer.step()
        half.data.zero_()
    assert_delivered(weight)


@between_hosts
def test_a_checkpoint_has_no_residuals_and_loading_it_clears_them():
    optimizer = optimizer_for(weight := zeros())
    first = [take_step(optimizer, weight) for _ in range(5)]
    state = optimizer.state_dict()
    assert state == torch.optim.SGD.state_dict(optimizer)
    optimizer.load_state_dict(state)
    assert_close([take_step(optimizer, weight) for _ in range(5)], first, rtol=0, atol=0)
