"""Every way to train ends with the same weights on all ranks as one process would have."""

import warnings

import pytest
import torch
from events import has_pending_call, wait_until
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_training import (
    adamw,
    assert_agree,
    batch_of,
    joined,
    model_and_reference,
    plain_loss,
    plain_step,
    sgd,
    train_both,
)

import rondel.torch as hvd

pytestmark = [pytest.mark.ranks(2), pytest.mark.usefixtures("both_ways")]

FLOAT32 = {"rtol": 1e-4, "atol": 1e-6}


@pytest.mark.parametrize(
    "options", [{}, {"groups": 2}, {"groups": 99}, {"gradient_predivide_factor": 4}], ids=str
)
def test_a_plain_loop(options):
    model, reference = model_and_reference()
    optimizer = train_both(model, reference, **options)
    assert isinstance(optimizer, torch.optim.SGD)
    assert_agree(model, reference)


def fused_sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, fused=True)


@pytest.mark.parametrize("limit", [0.05, 100, float("inf")])
@pytest.mark.parametrize("way", ["plain", "closure", "fused"])
def test_max_grad_norm_clips_as_torch_does(way, limit):
    if way == "fused" and torch.__version__ < "2.4":
        pytest.skip("this PyTorch has no fused optimizer for the CPU")
    model, reference = model_and_reference()
    norms = []

    def take_step(own, optimizer, loss_at, step):
        def closure():
            optimizer.zero_grad()
            loss_at(step).backward()
            if own is reference:
                assert_close(nn.utils.clip_grad_norm_(own.parameters(), limit), norms.pop())

        optimizer.step(closure if way == "closure" else closure())
        assert not hasattr(optimizer, "grad_scale")
        if own is model:
            norms.append(optimizer.grad_norm)

    make = fused_sgd if way == "fused" else sgd
    train_both(model, reference, make=make, take_step=take_step, max_grad_norm=limit)
    assert_agree(model, reference, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("limit", [0, -1, float("nan")])
def test_max_grad_norm_must_be_positive(limit):
    with pytest.raises(ValueError, match="max_grad_norm must be above 0"):
        hvd.DistributedOptimizer(sgd(nn.Linear(1, 1)), max_grad_norm=limit)


def clipping(model, optimizer, loss_at, step):
    model.zero_grad(set_to_none=False)
    loss_at(step).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()


def clipping_as_in_horovod(model, optimizer, loss_at, step):
    if not hasattr(optimizer, "synchronize"):
        clipping(model, optimizer, loss_at, step)
        return
    optimizer.zero_grad()
    loss_at(step).backward()
    optimizer.synchronize()
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    with optimizer.skip_synchronize():
        optimizer.step()


def accumulating(model, optimizer, loss_at, step):
    optimizer.zero_grad()
    for part in range(3):
        loss_at(3 * step + part).backward()
    optimizer.step()


def by_hand(model, optimizer, loss_at, step):
    parameters = list(model.parameters())
    for x, gradient in zip(parameters, torch.autograd.grad(loss_at(step), parameters), strict=True):
        x.grad = gradient
    optimizer.step()


def with_closure(model, optimizer, loss_at, step):
    def closure():
        optimizer.zero_grad()
        loss = loss_at(step)
        loss.backward()
        return loss

    optimizer.step(closure) if step % 2 else optimizer.step(closure=closure)


@pytest.mark.parametrize("step", [clipping, clipping_as_in_horovod, by_hand, with_closure])
def test_kinds_of_step(step):
    model, reference = model_and_reference()
    train_both(model, reference, take_step=step)
    assert_agree(model, reference)


@pytest.mark.parametrize("passes", [1, 2, 3, 4])
def test_accumulation_whatever_the_passes_declared(passes):
    model, reference = model_and_reference()
    train_both(model, reference, take_step=accumulating, backward_passes_per_step=passes)
    assert_agree(model, reference)


def test_a_sum_is_taken_once_and_refuses_a_further_pass():
    model, reference = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model), op=hvd.Sum)
    plain_loss(model, 0, hvd.rank()).backward()
    optimizer.synchronize()
    optimizer.step()
    (2 * joined(plain_loss, reference, 0)).backward()
    assert_close(model[0].weight.grad, reference[0].weight.grad)
    plain_loss(model, 0, 0).backward()
    with pytest.raises(AssertionError, match="backward_passes_per_step"):
        plain_loss(model, 0, 0).backward()


def test_lbfgs_searches_alike_on_all_ranks():
    def lbfgs(model):
        return torch.optim.LBFGS(model.parameters(), max_iter=2, line_search_fn="strong_wolfe")

    model, reference = model_and_reference()
    train_both(model, reference, make=lbfgs, take_step=with_closure)
    assert_agree(model, reference, rtol=1e-6, atol=1e-8)


def branching(model, step, rank):
    """The middle layer is used by both ranks, then by one, by none, and by the other."""
    hidden = model[0](batch_of(step, rank))
    if rank in [(0, 1), (0,), (), (1,)][step]:
        hidden = model[2](hidden)
    return model[4](hidden).square().mean()


@pytest.mark.parametrize("groups", [None, 1, 2])
def test_unused_parameters_do_not_decay(groups):
    model, reference = model_and_reference()
    train_both(model, reference, branching, adamw, groups=groups)
    assert_agree(model, reference)


def test_a_rank_with_no_pass_steps_as_the_others_do():
    """The steps clip their gradients, and the third is skipped."""

    def take_step(model, optimizer, loss, step):
        optimizer.zero_grad()
        if loss is not None:
            loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        if step != 2 or norm == 0:
            optimizer.step()

    model, reference = model_and_reference()
    optimizer, reference_optimizer = hvd.DistributedOptimizer(sgd(model)), sgd(reference)
    for step in range(4):
        loss = plain_loss(model, step, 0) if hvd.rank() == step % 2 else None
        take_step(model, optimizer, loss, step)
        take_step(reference, reference_optimizer, plain_loss(reference, step, 0) / 2, step)
    assert_agree(model, reference)


def test_ranks_that_make_more_passes_than_others_are_told():
    model, _ = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model))
    plain_loss(model, 0, 0).backward()
    if hvd.rank():
        optimizer.step()
    with pytest.raises(hvd.HorovodInternalError, match=r"call backward\(\) as often"):
        plain_loss(model, 0, 0).backward()


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("reentrant", [True, False])
def test_nested_checkpoints_that_share_a_layer(reentrant, passes):
    def saved(function, x):
        return checkpoint(function, x, use_reentrant=reentrant)

    def loss(model, step, rank):
        hidden = saved(model[:2], batch_of(step, rank).requires_grad_())
        for _ in range(rank + 1):
            hidden = saved(model[2:4], hidden)
        return saved(lambda x: saved(model[2:], x), hidden).square().mean()

    def take_step(model, optimizer, loss_at, step):
        optimizer.zero_grad()
        for part in range(passes):
            loss_at(3 * step + part).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()

    model, reference = model_and_reference()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The inner checkpoint warns.
        train_both(model, reference, loss, take_step=take_step, backward_passes_per_step=passes)
    assert_agree(model, reference)


def test_a_gradient_whose_memory_backward_still_reads():
    def make():
        return nn.ParameterList([torch.randn(4), torch.randn(4)])

    def loss(model, step, rank):
        early = model[0] * batch_of(step, rank, [1, 4])
        early.register_hook(lambda _: wait_until(lambda: not has_pending_call()))
        return (early + model[1].unsqueeze(0)).square().sum()

    model, reference = model_and_reference(make)
    train_both(model, reference, loss)
    assert_agree(model, reference)


def test_results_reuse_memory_unless_it_is_kept():
    model, reference = model_and_reference(lambda: nn.Linear(4, 4096, bias=False))
    optimizer, addresses, kept = hvd.DistributedOptimizer(sgd(model)), [], []
    for step in range(4):
        optimizer.zero_grad()
        kept.append(torch.empty_like(model.weight))  # This would take freed memory.
        plain_loss(model, step, hvd.rank()).backward()
        addresses.append(model.weight.grad.data_ptr())
        if step == 1:
            view = model.weight.grad[1:]
    assert addresses[0] == addresses[1] != addresses[2] == addresses[3]
    joined(plain_loss, reference, 1).backward()
    assert_close(view, reference.weight.grad[1:])


def test_gradients_stay_in_a_flat_buffer():
    model, reference = model_and_reference(lambda: nn.Linear(4, 1))
    flat = torch.zeros(5, dtype=torch.float64)
    model.weight.grad, model.bias.grad = flat[:4].view(1, 4), flat[4:]
    _optimizer = hvd.DistributedOptimizer(sgd(model))
    plain_loss(model, 0, hvd.rank()).backward()
    joined(plain_loss, reference, 0).backward()
    assert_close(flat, torch.cat([reference.weight.grad[0], reference.bias.grad]))


@pytest.mark.parametrize("clears", ["model", "optimizer"])
def test_training_goes_on_after_a_pass_that_failed(clears):
    def take_step(model, optimizer, loss_at, step):
        hook = model[0].weight.register_hook(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            loss_at(9).backward()
        hook.remove()
        (model if clears == "model" else optimizer).zero_grad()
        loss_at(step).backward()
        optimizer.step()

    model, reference = model_and_reference()
    train_both(model, reference, take_step=take_step)
    assert_agree(model, reference)


def test_a_pass_that_fails_on_one_rank_fails_on_all():
    model, reference = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model))
    hook = model[0].weight.register_hook(lambda gradient: gradient * (1 / hvd.rank()))
    expected = (hvd.HorovodInternalError, "failed on rank 0")
    kind, text = expected if hvd.rank() else (ZeroDivisionError, "zero")
    with pytest.raises(kind, match=text):
        plain_loss(model, 9, hvd.rank()).backward()
    hook.remove()
    optimizer.zero_grad()
    plain_loss(model, 0, hvd.rank()).backward()
    optimizer.step()
    plain_step(
        reference,
        sgd(reference),
        lambda _: (plain_loss(reference, 0, 0) + plain_loss(reference, 0, 1)) / 2,
        0,
    )
    assert_agree(model, reference)


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="it needs a GPU before torch 2.3")
@pytest.mark.parametrize(("passes", "clips"), [(1, True), (2, True), (2, False)])
def test_grad_scaler_skips_on_all_ranks_when_one_overflows(passes, clips):
    def loss(model, step, rank):
        return plain_loss(model, step, rank) * (1e38 if (step, rank) == (1, 1) else 1)

    def take_step(model, optimizer, loss_at, step):
        scaler = scalers[model]
        optimizer.zero_grad()
        scaler.scale(loss_at(step)).backward()
        if clips:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()

    model, reference = model_and_reference(dtype=torch.float32)
    scalers = {x: torch.amp.GradScaler("cpu", init_scale=1024) for x in (model, reference)}
    train_both(model, reference, loss, take_step=take_step, backward_passes_per_step=passes)
    assert scalers[model].get_scale() == 512
    assert_agree(model, reference, **FLOAT32)


def test_compressed_gradients_are_rounded():
    model, reference = model_and_reference(dtype=torch.float32)
    train_both(model, reference, compression=hvd.Compression.fp16)
    assert torch.equal(model[0].weight.grad, model[0].weight.grad.half().float())
    assert_agree(model, reference, rtol=1e-2, atol=1e-3)


def test_channels_last():
    def loss(model, step, rank):
        return model(batch_of(step, rank, [2, 3, 4, 4])).square().mean()

    model, reference = model_and_reference(
        lambda: nn.Conv2d(3, 2, 2).to(memory_format=torch.channels_last)
    )
    train_both(model, reference, loss)
    assert model.weight.grad.is_contiguous(memory_format=torch.channels_last)
    assert_agree(model, reference)


@pytest.mark.parametrize("as_dense", [False, True])
def test_sparse_gradients_that_a_rank_lacks_or_has_dense(as_dense):
    def loss(model, step, rank):
        if (step, rank) == (1, 0):
            return model[1].bias.sum()
        tied = model[0].weight.square().sum() if (step, rank) == (2, 1) else 0
        return model(torch.tensor([step, rank, 5])).square().mean() + tied

    def make(model):
        return torch.optim.SGD(model.parameters(), lr=0.1)

    model, reference = model_and_reference(
        lambda: nn.Sequential(nn.Embedding(6, 4, sparse=True), nn.Linear(4, 1))
    )
    train_both(model, reference, loss, make, sparse_as_dense=as_dense)
    assert model[0].weight.grad.is_sparse != as_dense
    assert_agree(model, reference)


def test_parameters_that_thaw_or_are_added_later():
    def make(model):
        model[0].requires_grad_(False)
        return torch.optim.SGD(model[:3].parameters(), lr=0.1)

    def take_step(model, optimizer, loss_at, step):
        if step == 0:
            optimizer.add_param_group({"params": model[4].parameters()})
        model[0].requires_grad_(step > 1)
        clipping(model, optimizer, loss_at, step)

    model, reference = model_and_reference()
    train_both(model, reference, make=make, take_step=take_step)
    assert_agree(model, reference)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scheduler_first", [False, True])
def test_schedulers_and_step_hooks(scheduler_first):
    model, reference = model_and_reference()
    optimizer, hooked = sgd(model), []
    optimizer.register_step_post_hook(lambda *_: hooked.append(1))
    if not scheduler_first:
        hvd.DistributedOptimizer(optimizer)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    if scheduler_first:
        hvd.DistributedOptimizer(optimizer)
    optimizer.load_state_dict(optimizer.state_dict())
    by_hand(model, optimizer, lambda _: plain_loss(model, 0, hvd.rank()), 0)
    scheduler.step()
    by_hand(reference, sgd(reference), lambda _: joined(plain_loss, reference, 0), 0)
    assert (optimizer.param_groups[0]["lr"], hooked) == (0.05, [1])
    assert_agree(model, reference)


@pytest.mark.parametrize(("op", "share"), [(hvd.Average, 0.5), (hvd.AverageActive, 1)])
def test_a_rank_runs_out_of_data_and_joins(op, share):
    model, reference = model_and_reference()
    optimizer, reference_optimizer = hvd.DistributedOptimizer(sgd(model), op=op), sgd(reference)
    for step in range(1 + hvd.rank()):
        plain_step(model, optimizer, lambda step: plain_loss(model, step, hvd.rank()), step)
    last = hvd.join()
    hvd.broadcast_parameters(model.state_dict(), last)
    hvd.broadcast_optimizer_state(optimizer, last)
    plain_step(reference, reference_optimizer, lambda _: joined(plain_loss, reference, 0), 0)
    plain_step(reference, reference_optimizer, lambda _: share * plain_loss(reference, 1, 1), 1)
    plain_step(model, optimizer, lambda _: plain_loss(model, 2, hvd.rank()), 2)
    plain_step(reference, reference_optimizer, lambda _: joined(plain_loss, reference, 2), 2)
    assert_agree(model, reference)


@pytest.mark.parametrize(("op", "mean"), [(hvd.Average, 0.5), (hvd.AverageActive, 1)])
def test_sparse_gradients_while_a_rank_has_joined(op, mean):
    model = nn.Embedding(3, 1, sparse=True)
    optimizer = hvd.DistributedOptimizer(sgd(model), op=op)
    model(torch.tensor(hvd.rank())).sum().backward()
    assert model.weight.grad.to_dense().flatten().tolist() == [0.5, 0.5, 0]
    if hvd.rank():
        optimizer.zero_grad()
        model(torch.tensor(2)).sum().backward()
        assert model.weight.grad.to_dense().flatten().tolist() == [0, 0, mean]
    hvd.join()


def test_ranks_outside_the_process_set_train_alone():
    alone = hvd.add_process_set([1])
    model, reference = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model), process_set=alone)
    plain_step(model, optimizer, lambda _: plain_loss(model, 0, hvd.rank()), 0)
    plain_step(reference, sgd(reference), lambda _: plain_loss(reference, 0, hvd.rank()), 0)
    hvd.remove_process_set(alone)
    assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"named_parameters": []}, "lacks the optimizer's parameters"),
        ({"named_parameters": [("a", 1), ("a", 2)]}, "repeats these names: a"),
        ({"named_parameters": [1]}, "must be pairs"),
        ({"backward_passes_per_step": 0}, "must be a positive integer"),
        ({"op": hvd.Sum, "gradient_predivide_factor": 2}, "needs op=Average"),
        ({"groups": -1}, "non-negative"),
        ({"process_set": hvd.ProcessSet([0])}, "has not been added"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        hvd.DistributedOptimizer(sgd(nn.Linear(1, 1)), **options)


def test_it_is_not_wrapped_twice():
    optimizer = hvd.DistributedOptimizer(sgd(nn.Linear(1, 1)))
    with pytest.raises(ValueError, match="already"):
        hvd.DistributedOptimizer(optimizer)
