"""An optimizer stays distributed when it is copied, reloaded or rebuilt, or its parameters change.

The steps clip by hand, so they are right only if backward() itself has reduced the gradients.
"""

import copy
import gc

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
    reloaded,
    sgd,
)

import rondel.torch as hvd

pytestmark = [pytest.mark.ranks(2), pytest.mark.usefixtures("both_ways")]


def take_step(model, optimizer, loss):
    model.zero_grad()
    loss.backward()
    for parameter in model.parameters():
        parameter.grad.clamp_(-0.02, 0.02)
    optimizer.step()


def train_across(change, dtype=torch.float64, first_step=1, **options):
    """`change` takes and gives a model and its optimizer."""
    model, reference = model_and_reference(dtype=dtype)
    optimizer = hvd.DistributedOptimizer(sgd(model), model.named_parameters(), **options)
    reference_optimizer = sgd(reference)
    for step in range(4):
        if step == first_step:
            model, optimizer = change(model, optimizer)
            reference, reference_optimizer = change(reference, reference_optimizer)
        scale = 2 if options.get("op") == hvd.Sum else 1
        take_step(model, optimizer, plain_loss(model, step, hvd.rank()))
        take_step(reference, reference_optimizer, scale * joined(plain_loss, reference, step))
    assert_agree(model, reference, rtol=1e-5, atol=1e-7)


def through_a_scheduler(model, optimizer):
    model, scheduler = reloaded((model, torch.optim.lr_scheduler.StepLR(optimizer, 1)))
    return model, scheduler.optimizer


def by_state_dict(model, optimizer):
    optimizer.load_state_dict(reloaded(optimizer.state_dict()))
    return model, optimizer


ROUTES = {
    "deepcopy": lambda *both: copy.deepcopy(both),
    "copy": lambda model, optimizer: (model, copy.copy(optimizer)),
    "pickle": lambda *both: reloaded(both),
    "twice": lambda *both: reloaded(copy.deepcopy(both)),
    "scheduler": through_a_scheduler,
    "state_dict": by_state_dict,
    "rebuilt": lambda model, optimizer: (model, type(optimizer)(model.parameters(), lr=0.05)),
}


@pytest.mark.parametrize("options", [{}, {"op": hvd.Sum, "groups": 2}], ids=["average", "sum"])
@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_a_copy_reduces_as_the_original(route, options):
    train_across(route, **options)


def test_one_rank_alone_may_keep_copies():
    kept = []

    def keep(model, optimizer):
        if hvd.rank():
            kept.extend(ROUTES[x](model, optimizer) for x in ("deepcopy", "copy", "pickle"))
        return copy.deepcopy((model, optimizer))

    train_across(keep)


def test_a_copy_finds_its_process_set_again():
    alone = hvd.add_process_set([1])
    model, reference = model_and_reference()
    saved = model, hvd.DistributedOptimizer(sgd(model), process_set=alone)
    hvd.remove_process_set(alone)
    model, optimizer = reloaded(saved)
    with pytest.raises(ValueError, match=r"among ranks \[1\]: pass those to add_process_set"):
        optimizer.step()
    alone = hvd.add_process_set([1])
    take_step(model, optimizer, plain_loss(model, 0, hvd.rank()))
    take_step(reference, sgd(reference), plain_loss(reference, 0, hvd.rank()))
    hvd.remove_process_set(alone)
    assert_close(model.state_dict(), reference.state_dict())


def test_a_later_format_is_refused(monkeypatch):
    make, arguments, state = hvd.DistributedOptimizer(sgd(nn.Linear(1, 1))).__reduce_ex__(2)
    monkeypatch.setitem(state["rondel"], "version", 99)
    with pytest.raises(ValueError, match="format 99"):
        make(*arguments).__setstate__(state)


def converted(model, optimizer):
    optimizer.state.clear()
    return model.double(), optimizer


def assigned(model, optimizer):
    model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    optimizer.param_groups[0]["params"] = list(model.parameters())
    optimizer.state.clear()
    optimizer.zero_grad()
    return model, optimizer


def with_a_new_head(model, optimizer):
    model[4] = copy.deepcopy(model[4])
    optimizer.param_groups[0]["params"][-2:] = model[4].parameters()
    return model, optimizer


def with_another_group(model, optimizer):
    model[0] = copy.deepcopy(model[0])
    optimizer.param_groups.append(optimizer.defaults | {"params": list(model[0].parameters())})
    return model, optimizer


@pytest.mark.parametrize("groups", [None, 2])
@pytest.mark.parametrize("change", [converted, assigned, with_a_new_head, with_another_group])
def test_parameters_that_change_after_wrapping(change, groups):
    train_across(change, torch.float32, groups=groups)


@pytest.mark.skipif(not hasattr(torch.utils, "swap_tensors"), reason="this torch cannot swap")
@pytest.mark.parametrize("first_step", [0, 1])
def test_parameters_that_are_swapped(first_step):
    def swapped(model, optimizer):
        torch.__future__.set_swap_module_params_on_conversion(True)
        try:
            converted(model, optimizer)
            model.load_state_dict(copy.deepcopy(model.state_dict()))
        finally:
            torch.__future__.set_swap_module_params_on_conversion(False)
        return model, optimizer

    train_across(swapped, torch.float32, first_step)


def test_an_edit_of_param_groups_that_only_step_notices_stops_it_after_clipping():
    model, _ = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model))
    model = copy.deepcopy(model)
    optimizer.param_groups[0]["params"] = list(model.parameters())
    with pytest.raises(hvd.HorovodInternalError, match="an edit of param_groups"):
        take_step(model, optimizer, plain_loss(model, 0, hvd.rank()))


def test_a_rebuilt_optimizer_replaces_one_that_only_one_rank_has_collected():
    model, reference = model_and_reference()
    old = hvd.DistributedOptimizer(sgd(model))
    optimizer, old.cycle = type(old)(model.parameters(), lr=0.1), old
    gc.disable()
    del old
    if hvd.rank():
        gc.collect()
    take_step(model, optimizer, plain_loss(model, 0, hvd.rank()))
    gc.enable()
    take_step(reference, sgd(reference), joined(plain_loss, reference, 0))
    assert_agree(model, reference)


def test_a_parameter_that_was_taken_out_is_no_longer_reduced():
    model, _ = model_and_reference(lambda: nn.Linear(4, 1))
    optimizer = hvd.DistributedOptimizer(sgd(model))
    optimizer.param_groups[0]["params"].pop()
    for step in range(2):
        take_step(model, optimizer, plain_loss(model, step, hvd.rank()))
    model.zero_grad()
    (hvd.rank() * (model.weight.sum() + model.bias.sum())).backward()
    assert (model.weight.grad[0, 0].item(), model.bias.grad.item()) == (0.5, hvd.rank())


@pytest.mark.filterwarnings("ignore:Lazy")
def test_a_lazy_module_is_wrapped_before_its_first_pass():
    model = nn.LazyLinear(2, dtype=torch.float64)
    optimizer = hvd.DistributedOptimizer(sgd(model), model.named_parameters())
    model(batch_of(0, 0))
    hvd.broadcast_parameters(model.state_dict(), 0)
    reference = copy.deepcopy(model)
    take_step(model, optimizer, plain_loss(model, 0, hvd.rank()))
    take_step(reference, sgd(reference), joined(plain_loss, reference, 0))
    assert_agree(model, reference)
