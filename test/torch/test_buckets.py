"""The optimizer's buckets: when they are sent, and whose memory a gradient is."""

import copy
import functools
import gc
import sys

import pytest
import torch
from events import has_pending_call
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
    train_both,
)

import rondel
import rondel.torch as hvd

pytestmark = pytest.mark.ranks(2)

both_ways = pytest.mark.usefixtures("both_ways")


def gradients_of(model):
    return [x.grad for x in model.parameters()]


def own_loss(model, step):
    return plain_loss(model, step, hvd.rank())


def after_a_step(**options):
    """The first reduction is the one that makes the buckets."""
    model, reference = model_and_reference()
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0), **options)
    plain_step(model, optimizer, lambda step: own_loss(model, step), 0)
    optimizer.zero_grad()
    return model, optimizer, reference


@pytest.mark.usefixtures("as_between_hosts")
def test_gradients_are_reduced_while_backward_runs():
    model, optimizer, _ = after_a_step()
    seen = []

    def hook(_):
        for bucket in (x for x in optimizer._reducer.plan.buckets if x.call):
            bucket.wait()
            seen.extend(x.clone() for x in bucket.views.values())

    hidden = model[:4](batch_of(0, hvd.rank()))
    hidden.grad_fn.next_functions[0][0].register_prehook(hook)
    model[4](hidden).square().sum().backward()
    seen.sort(key=torch.numel)
    assert_close(seen, [model[4].bias.grad, model[4].weight.grad], rtol=0, atol=0)


@both_ways
def test_accumulated_passes_send_nothing():
    model, optimizer, _ = after_a_step(backward_passes_per_step=2)
    if hvd.rank():
        plain_loss(model, 0, 0).backward()
    hvd.barrier()
    assert not any(bucket.call for bucket in optimizer._reducer.plan.buckets)


def test_a_step_takes_three_calls_and_no_python_for_each_gradient():
    def calls_of(layers):
        model = nn.Sequential(*(nn.Linear(4, 4, dtype=torch.float64) for _ in range(layers)))
        optimizer = hvd.DistributedOptimizer(sgd(model), check_replicas=False)
        plain_step(model, optimizer, lambda step: own_loss(model, step), 0)
        optimizer.zero_grad()
        loss, before, events = own_loss(model, 1), rondel.counters().calls, []
        sys.setprofile(lambda _frame, event, _argument: events.append(event))
        loss.backward()
        sys.setprofile(None)
        return rondel.counters().calls - before, events.count("call")

    gc.collect()  # Earlier tests' optimizers would take part.
    few, many = calls_of(2), calls_of(50)
    assert few[0] == many[0] == 3  # These are the flags, the reconciliation and the bucket.
    assert many[1] < few[1] + 20


@both_ways
def test_hooks_see_and_change_this_ranks_own_gradient():
    model, _optimizer, reference = after_a_step()
    own, seen = copy.deepcopy(reference), []

    def hook(_):
        seen.append(model[4].weight.grad.clone())
        model[4].weight.grad.mul_(2)
        model[2].weight.grad = 3 * model[2].weight.grad

    model[0].weight.register_post_accumulate_grad_hook(hook)
    own_loss(model, 1).backward()
    own_loss(own, 1).backward()
    joined(plain_loss, reference, 1).backward()
    reference[4].weight.grad *= 2
    reference[2].weight.grad *= 3
    assert_close(seen, [own[4].weight.grad])
    assert_close(gradients_of(model), gradients_of(reference))


@both_ways
def test_a_parameters_own_hook_may_change_its_gradient_through_data():
    def hook(parameter):
        parameter.grad.data.mul_(2)

    model, optimizer, reference = after_a_step()
    for parameter in (*model.parameters(), *reference.parameters()):
        parameter.register_post_accumulate_grad_hook(hook)
    joined(plain_loss, reference, 1).backward()
    sent = []
    model[0].weight.register_hook(lambda _: sent.append(bool(last_layer.call)))
    last_layer = optimizer._reducer.plan.bucket_at[4]
    for _ in range(2):
        optimizer.zero_grad()
        own_loss(model, 1).backward()
        assert_close(gradients_of(model), gradients_of(reference))
    assert sent == [False, last_layer.overlaps]


KEEPERS = {
    "tensor": lambda x: x,
    "detached": torch.Tensor.detach,
    "data": lambda x: x.data,
    "view": lambda x: x[:],
    "array": torch.Tensor.numpy,
}


@both_ways
@pytest.mark.parametrize("keep", KEEPERS.values(), ids=KEEPERS)
def test_kept_gradients_stay_as_they_are_and_keep_few_buffers(keep):
    model, optimizer, reference = after_a_step()
    kept, expected, buffers = [], [], []
    for step in range(6):
        optimizer.zero_grad()
        reference.zero_grad()
        own_loss(model, step).backward()
        joined(plain_loss, reference, step).backward()
        assert_close(gradients_of(model), gradients_of(reference))
        kept.append(keep(model[2].bias.grad))
        expected.append(reference[2].bias.grad)
        buffers.append(optimizer._reducer.plan.bucket_at[3].buffer)
    assert_close(list(map(torch.as_tensor, kept)), expected)
    assert len(set(map(id, buffers))) == 3


def test_keeping_another_gradient_in_each_step_keeps_few_buffers():
    weights = [nn.Parameter(torch.zeros(3)) for _ in range(10)]
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(weights, lr=0))
    kept, buffers = [], []
    for step, weight in enumerate(weights):
        optimizer.zero_grad()
        (sum(weights) * (step + 2 * hvd.rank())).sum().backward()
        kept.append(weight.grad)
        buffers.append(optimizer._reducer.plan.buckets[0].buffer)
    assert [x.tolist() for x in kept] == [[step + 1] * 3 for step in range(10)]
    assert len(set(map(id, buffers))) == 5


@both_ways
def test_a_gradient_has_a_storage_of_its_own_and_may_be_given_to_another_parameter():
    model, optimizer, _ = after_a_step(op=hvd.Sum)
    own_loss(model, 1).backward()
    optimizer.step()
    assert all(x.untyped_storage().nbytes() == x.nbytes for x in gradients_of(model))
    others = model[4].weight.grad.clone()
    model[0].bias.grad = model[2].bias.grad.fill_(hvd.rank() + 1)
    model[2].weight.grad.data = torch.full((4, 4), hvd.rank() + 2, dtype=torch.float64)
    optimizer.step()
    assert model[0].bias.grad.tolist() == model[2].bias.grad.tolist() == [3] * 4
    assert model[2].weight.grad.tolist() == [[5] * 4] * 4
    assert model[4].weight.grad.equal(others)


EDITS = {
    "transposed": torch.Tensor.t_,
    "shortened": lambda x: x.resize_(1, 4),
    "retyped": lambda x: setattr(x, "data", x.view(torch.complex64)),
    "differentiable": torch.Tensor.requires_grad_,
}


@both_ways
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_change_to_a_gradients_form_does_not_reach_the_next_step(edit):
    model, optimizer, reference = after_a_step()
    own_loss(model, 1).backward()
    edit(model[2].weight.grad)
    optimizer.zero_grad()
    own_loss(model, 2).backward()
    joined(plain_loss, reference, 2).backward()
    assert_close(gradients_of(model), gradients_of(reference), check_stride=True)
    assert not model[2].weight.grad.requires_grad


@both_ways
def test_gradients_of_many_dtypes():
    dtypes = torch.bfloat16, torch.float16, torch.float32, torch.complex64
    weights = [nn.Parameter(torch.ones(x, dtype=y)) for y in dtypes for x in ((), (0,), (2, 3))]
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(weights, lr=0))
    for step in range(3):
        optimizer.zero_grad()
        gradients = [torch.full_like(x, step + 2 * hvd.rank()) for x in weights]
        torch.autograd.backward(weights, gradients)
        assert_close([x.grad for x in weights], [torch.full_like(x, step + 1) for x in weights])


@both_ways
@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="PyTorch has no grad_dtype")
def test_a_gradient_with_a_dtype_of_its_own_may_be_missing_on_one_rank_and_be_saved():
    always, sometimes = (nn.Parameter(torch.zeros(20, dtype=torch.bfloat16)) for _ in range(2))
    sometimes.grad_dtype = torch.float32
    plain = torch.optim.SGD([always, sometimes], lr=0)
    optimizer = hvd.DistributedOptimizer(plain, backward_passes_per_step=2)
    for users in 2, 1, 2:
        optimizer.zero_grad()
        for _ in range(2):
            optimizer.load_state_dict(optimizer.state_dict())
            (always + sometimes if hvd.rank() < users else always).sum().backward()
        assert_close(sometimes.grad, torch.full((20,), float(users)))


@pytest.mark.parametrize("threads", [1, 2])
def test_large_gradients_are_reduced_where_they_lie(threads, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    weights = [nn.Parameter(torch.zeros(x)) for x in (3, 1025, 2**15 + 1, 2**22 + 3)]
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(weights, lr=0), check_replicas=False)
    for step in range(3):
        optimizer.zero_grad()
        before = rondel.counters().zero_copy_bytes
        ramps = [torch.arange(len(x)) + float(step) for x in weights]
        torch.autograd.backward(weights, [x + 2 * hvd.rank() for x in ramps])
        assert all(x.grad.equal(ramp + 1) for x, ramp in zip(weights, ramps, strict=True))
        assert rondel.counters().zero_copy_bytes - before >= sum(x.nbytes for x in weights)


@both_ways
def test_memory_formats_that_change_and_differ_between_ranks():
    def loss(model, step, rank):
        return model(batch_of(step, rank, [2, 3, 4, 4])).square().mean()

    def take_step(own, optimizer, loss_at, step):
        if own is model and step == 1 + hvd.rank():
            model.to(memory_format=torch.channels_last)
        plain_step(own, optimizer, loss_at, step)
        assert own.weight.grad.stride() == own.weight.stride()

    model, reference = model_and_reference(lambda: nn.Conv2d(3, 2, 2))
    train_both(model, reference, loss, take_step=take_step)
    assert_agree(model, reference)


@both_ways
@pytest.mark.parametrize("passes", [1, 2])
def test_a_step_in_inference_mode_may_be_the_one_that_reduces(passes):
    """With one pass for each step, rank 1 makes none. With two, both make too few."""
    weight = nn.Parameter(torch.zeros(20))
    plain = torch.optim.SGD([weight], lr=1)
    optimizer = hvd.DistributedOptimizer(plain, backward_passes_per_step=passes)
    for step in range(3):
        optimizer.zero_grad(set_to_none=step < 2)
        if hvd.rank() < passes:
            weight.sum().backward()
        with torch.inference_mode():
            optimizer.step()
    assert weight.tolist() == [-1.5 * passes] * 20


def test_a_shape_that_differs_between_ranks_is_named():
    odd = nn.Parameter(torch.ones((2, 3) if hvd.rank() else (3, 2)))
    _optimizer = hvd.DistributedOptimizer(torch.optim.SGD([odd], 0.1), [("odd", odd)])
    with pytest.raises(hvd.HorovodInternalError, match=r"optimizer\d+/odd.*shape"):
        odd.sum().backward()


@both_ways
def test_a_rank_that_has_joined_misses_a_change_of_the_buckets():
    model, optimizer, reference = after_a_step()
    for step in range(4 * hvd.rank()):
        plain_step(model, optimizer, lambda step: own_loss(model[2:], step), step)
    hvd.join()
    optimizer.zero_grad()
    own_loss(model, 1).backward()
    joined(plain_loss, reference, 1).backward()
    assert_close(gradients_of(model), gradients_of(reference))


@pytest.mark.usefixtures("as_between_hosts")
def test_buckets_of_an_optimizer_that_one_rank_has_collected_are_refused():
    model, optimizer, _ = after_a_step()
    optimizer.cycle = optimizer
    gc.disable()
    del optimizer
    if hvd.rank():
        gc.collect()
    own_loss(model, 1).backward()
    gc.enable()
    assert not model[0].weight._post_accumulate_grad_hooks
    assert not has_pending_call()


@pytest.mark.ranks(2, seconds=600)
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_step_with_a_collective_in_it(backend, monkeypatch):
    def take_step(batch):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1e6)
        optimizer.step()
        return hvd.allreduce(loss.detach()) + hvd.allreduce_(loss.detach().clone())

    model, reference = model_and_reference(dtype=torch.float32)
    # With momentum, PyTorch 2.1 cannot compile even its own step().
    optimizer, reference_optimizer = (
        torch.optim.SGD(x.parameters(), lr=0.1) for x in (model, reference)
    )
    hvd.DistributedOptimizer(optimizer)
    # The compiler of PyTorch 2.1 would turn off the step hooks of later tests.
    monkeypatch.setattr(torch.optim.SGD, "step", torch.optim.SGD.step)
    compiled = torch.compile(take_step, backend=backend)
    for step in range(3):
        loss = compiled(batch_of(step, hvd.rank(), dtype=torch.float32))
        assert_close(loss, 2 * joined(plain_loss, reference, step))
        plain_step(
            reference, reference_optimizer, lambda step: joined(plain_loss, reference, step), step
        )
    assert_agree(model, reference, rtol=1e-4, atol=1e-6)
