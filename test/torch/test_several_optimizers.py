"""Tests optimizers that run side by side, share parameters, or are dropped."""

import gc
import json
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_training import (
    assert_agree,
    batch_of,
    joined,
    model_and_reference,
    plain_loss,
    plain_step,
    sgd,
)

import rondel.torch as hvd

pytestmark = [pytest.mark.ranks(2), pytest.mark.usefixtures("both_ways")]


def heads():
    return nn.ModuleList([nn.Linear(4, 2), nn.Linear(4, 2)])


def both_heads(model, step, rank):
    return sum(plain_loss(head, step, rank) for head in model)


def step_all(model, optimizers, loss, clips=True):
    for optimizer in optimizers:
        optimizer.zero_grad()
    if torch.is_tensor(loss):
        loss.backward()
    if clips:
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    for optimizer in optimizers:
        optimizer.step()


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_two_optimizers_whose_gradients_come_in_either_order():
    def loss(model, step, rank):
        first, second = (model[0], model[2]) if rank else (model[2], model[0])
        return second(first(batch_of(step, rank))).square().mean()

    model, reference = model_and_reference()
    optimizers = [hvd.DistributedOptimizer(sgd(x), x.named_parameters()) for x in model[:3:2]]
    loss(model, 0, hvd.rank()).backward()
    for optimizer in optimizers:
        optimizer.step()
    plain_step(reference, sgd(reference), lambda _: joined(loss, reference, 0), 0)
    assert_agree(model, reference)


def test_optimizers_that_share_parameters_reduce_once_and_go_when_dropped():
    model, reference = model_and_reference()
    older, newer = (hvd.DistributedOptimizer(sgd(model), op=hvd.Sum) for _ in range(2))
    (2 * joined(plain_loss, reference, 0)).backward()
    for _ in range(2):
        older.zero_grad()
        plain_loss(model, 0, hvd.rank()).backward()
        assert_close(model[0].weight.grad, reference[0].weight.grad)
        newer = None  # noqa: F841
    reducer = weakref.ref(older._reducer)
    del older
    gc.collect()
    assert reducer() is None
    assert not model[0].weight._post_accumulate_grad_hooks


@pytest.mark.ranks(2, 3)
def test_passes_that_reach_other_optimizers_on_each_rank():
    reached = [("01", "0", "1"), ("0", "1", "1"), ("1", "01", ""), ("", "01", "0"), ("0", "0", "0")]

    def loss(model, step, rank):
        return sum(plain_loss(model[int(head)], step, rank) for head in reached[step][rank])

    model, reference = model_and_reference(heads)
    optimizers, plain = [hvd.DistributedOptimizer(sgd(x)) for x in model], list(map(sgd, reference))
    for step in range(len(reached)):
        step_all(model, optimizers, loss(model, step, hvd.rank()))
        step_all(reference, plain, joined(loss, reference, step))
    assert_agree(model, reference)


@pytest.mark.ranks(3)
def test_a_pass_that_misses_the_optimizer_of_a_smaller_set():
    pair = hvd.add_process_set([0, 1])
    model, reference = model_and_reference(heads)
    optimizers = [
        hvd.DistributedOptimizer(sgd(model[0]), process_set=pair),
        hvd.DistributedOptimizer(sgd(model[1])),
    ]
    loss = plain_loss(model[1], 0, hvd.rank()) if hvd.rank() else both_heads(model, 0, 0)
    step_all(model, optimizers, loss, clips=False)
    loss = joined(plain_loss, reference[1], 0) + plain_loss(reference[0], 0, 0) / 2 * (
        hvd.rank() < 2
    )
    step_all(reference, [sgd(reference)], loss, clips=False)
    hvd.remove_process_set(pair)
    assert_close(model.state_dict(), reference.state_dict())


def test_a_pass_that_fails_before_one_optimizer_fails_on_all():
    model, reference = model_and_reference()
    optimizers = [hvd.DistributedOptimizer(sgd(x)) for x in (model[:2], model[2:])]
    hook = model[2].weight.register_hook(lambda gradient: gradient * (1 / hvd.rank()))
    with pytest.raises((ZeroDivisionError, hvd.HorovodInternalError), match=r"zero|on rank 0"):
        plain_loss(model, 9, hvd.rank()).backward()
    hook.remove()
    step_all(model, optimizers, plain_loss(model, 0, hvd.rank()))
    step_all(reference, [sgd(reference)], joined(plain_loss, reference, 0))
    assert_agree(model, reference)


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("op", [hvd.Average, hvd.Sum])
def test_an_optimizer_steps_with_what_a_newer_one_has_yet_to_reduce(op, by_hand):
    def train(model, optimizers, loss_at):
        for step, users in enumerate(["0", "0", "1", "01", "10", "0"]):
            if by_hand:
                parameters = list(model.parameters())
                gradients = torch.autograd.grad(loss_at(step), parameters)
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.grad = gradient
            else:
                optimizers[0].zero_grad()
                loss_at(step).backward()
            for user in users:
                optimizers[int(user)].step()

    model, reference = model_and_reference()
    older = hvd.DistributedOptimizer(sgd(model), op=op)
    newer = hvd.DistributedOptimizer(sgd(model[2:]), op=op, backward_passes_per_step=2)
    scale = 2 if op == hvd.Sum else 1
    train(model, [older, newer], lambda step: plain_loss(model, step, hvd.rank()))
    train(
        reference,
        [sgd(reference), sgd(reference[2:])],
        lambda step: scale * joined(plain_loss, reference, step),
    )
    assert_agree(model, reference)


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("beside", ["nothing", "another", "an older one"])
def test_an_optimizer_that_only_one_rank_has_collected(beside):
    model, reference = model_and_reference(heads)
    part = {"nothing": None, "another": model[0], "an older one": model}[beside]
    optimizers = [hvd.DistributedOptimizer(sgd(part))] if part else []
    dropped = hvd.DistributedOptimizer(sgd(model[1]))
    dropped.cycle = dropped
    del dropped
    if hvd.rank():
        gc.collect()
    step_all(model, optimizers, both_heads(model, 0, hvd.rank()), clips=False)
    if part:
        reference_part = reference if part is model else reference[0]
        plain_step(reference, sgd(reference_part), lambda _: joined(both_heads, reference, 0), 0)
    assert_agree(model, reference)
    assert len(model[1].weight._post_accumulate_grad_hooks) == (part is model)


def test_an_optimizer_that_another_rank_has_dropped_refuses_to_step():
    model, _ = model_and_reference(heads)
    optimizers = [hvd.DistributedOptimizer(sgd(x)) for x in model]
    if hvd.rank():
        optimizers.pop()
        gc.collect()
    both_heads(model, 0, hvd.rank()).backward()
    optimizers[0].step()
    for kept in optimizers[1:]:
        with pytest.raises(hvd.HorovodInternalError, match="another rank has dropped"):
            kept.step()
    assert_agree(model, model)


def test_a_step_of_two_optimizers_is_marked_once(shared_path):
    model, _ = model_and_reference(heads)
    optimizers = [hvd.DistributedOptimizer(sgd(x)) for x in model]
    for step in range(43):
        if step == 40:  # This takes the step count over from earlier tests' optimizers.
            hvd.start_timeline(shared_path / "trace.json")
        step_all(model, optimizers, both_heads(model, step, hvd.rank()))
    hvd.stop_timeline()
    if hvd.rank() == 0:
        trace = json.loads((shared_path / "trace.json").read_text())
        events = trace["traceEvents"] if isinstance(trace, dict) else trace
        assert sorted(x["pid"] for x in events if x.get("cat") == "step") == [0, 0, 0, 1, 1, 1]
