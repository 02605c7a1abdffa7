"""Weights that differ between ranks stop the job, with one message on all."""

import pytest
import torch
from torch import nn
from torch_training import assert_agree, model_and_reference, plain_loss, plain_step, sgd

import rondel.torch as hvd
from rondel.torch._optimizer import weight_check

pytestmark = pytest.mark.ranks(2)


def train(model, optimizer, steps):
    for step in range(steps):
        plain_step(model, optimizer, lambda step: plain_loss(model, step, hvd.rank()), step)


def differs(text):
    return pytest.raises(hvd.HorovodInternalError, match=text)


VIEWS = {
    "module": (lambda x: x, "2.bias"),
    "state_dict": (nn.Module.state_dict, "2.bias"),
    "pairs": (nn.Module.named_parameters, "2.bias"),
    "list": (lambda x: list(x.parameters()), "tensor 3"),
    "tensor": (lambda x: x[2].bias, "tensor"),
}


@pytest.mark.parametrize(("view", "name"), VIEWS.values(), ids=VIEWS)
def test_the_call_names_the_tensor_and_the_ranks(view, name):
    model, _ = model_and_reference()
    hvd.check_replicas(view(model))
    model[2].bias.data[1] = hvd.rank()
    with differs(rf'"{name}" differs between ranks: element \[1\] is 0.0 on rank 0; 1.0 on rank 1'):
        hvd.check_replicas(view(model))


FORMS = {
    "bfloat16": lambda x: x.bfloat16(),
    "float16": lambda x: x.half(),
    "bool": lambda x: x > 0,
    "int64": lambda x: x.long(),
    "conjugate": lambda x: (x * 1j).conj(),
    "sparse": lambda x: x.to_sparse(),
    "strided": lambda x: x.T.contiguous().T if hvd.rank() else x,
    "column": lambda x: x[:, 1],
    "scalar": lambda x: x[0, 1],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_signs_and_the_order_of_rows_count_in_every_form(form):
    values = torch.arange(4096.0).view(64, 64) - 2000
    hvd.check_replicas([form(values), torch.ones(0)])
    for other in -values, values.flip(0):
        with differs("differs between ranks"):
            hvd.check_replicas(form(other if hvd.rank() else values))


def test_rounding_and_a_modules_statistics_do_not_count():
    ones = torch.ones(3)
    hvd.check_replicas(ones.nextafter(ones + hvd.rank()))
    norm = nn.BatchNorm1d(1)
    norm(torch.arange(2.0)[:, None] + hvd.rank())
    hvd.check_replicas(norm)
    with differs("running_mean"):
        hvd.check_replicas(norm.state_dict())


def test_a_missing_broadcast_stops_the_second_step_before_its_update():
    torch.manual_seed(hvd.rank())
    model = nn.Linear(4, 1)
    optimizer = hvd.DistributedOptimizer(sgd(model), model.named_parameters())
    train(model, optimizer, 1)
    before = model.weight.detach().clone()
    for _ in range(2):
        with differs(r'"weight" differs between ranks after step 1: .* on rank 1. .* broadcast'):
            train(model, optimizer, 1)
    assert model.weight.equal(before)
    hvd.broadcast_parameters(model.state_dict(), 0)
    train(model, optimizer, 2)
    assert_agree(model, model)


def test_a_learning_rate_that_differs_later_is_found():
    model, _ = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model))
    train(model, optimizer, 5)
    optimizer.param_groups[0]["lr"] *= 1 + hvd.rank()
    with differs("after step 8: .* learning rate"):
        train(model, optimizer, 4)


def test_ranks_may_differ_on_purpose():
    torch.manual_seed(hvd.rank())
    model = nn.Linear(4, 1)
    train(model, hvd.DistributedOptimizer(sgd(model), check_replicas=False), 3)
    with differs("weight"):
        hvd.check_replicas(model)


def test_weights_that_are_perturbed_only_for_the_pass_do_not_count():
    model, _ = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model))
    for step in range(3):
        before = model[0].weight.data.clone()
        model[0].weight.data += hvd.rank()
        plain_loss(model, step, hvd.rank()).backward()
        model[0].weight.data = before
        optimizer.step()
    assert_agree(model, model)


def test_a_checkpoint_that_one_rank_loads_is_found_at_once():
    model, first = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model))
    train(model, optimizer, 5)
    if hvd.rank():
        model.load_state_dict(first.state_dict())
        optimizer.load_state_dict(optimizer.state_dict())
    with differs("after step 5"):
        train(model, optimizer, 1)


def test_a_joined_rank_is_left_alone_until_it_trains_again():
    model, _ = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model))
    train(model, optimizer, 3 + 3 * hvd.rank())
    hvd.join()
    with differs("after step 6: .* join"):
        train(model, optimizer, 1)


@pytest.mark.ranks(3)
def test_ranks_outside_the_set_are_left_alone():
    pair = hvd.add_process_set([0, 1])
    model, _ = model_and_reference()
    train(model, hvd.DistributedOptimizer(sgd(model), process_set=pair), 3)
    hvd.check_replicas(model, process_set=pair)
    with differs("on ranks 0-1; .* on rank 2"):
        hvd.check_replicas(model)
    hvd.remove_process_set(pair)


def test_checks_become_rare(monkeypatch):
    weight, checked = nn.Parameter(torch.zeros(1)), []
    monkeypatch.setattr(weight_check, "checksum", lambda x: checked.append(x.item()) or 0)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], lr=1))
    for _ in range(800):
        optimizer.zero_grad()
        (-weight).backward()
        optimizer.step()
    assert checked == [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 768]
