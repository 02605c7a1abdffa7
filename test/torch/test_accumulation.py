"""Tests clipping, saving and reducing gradients that backward() has not reduced."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_ as imported_early
from torch.testing import assert_close
from torch_training import (
    assert_agree,
    joined,
    model_and_reference,
    plain_loss,
    reloaded,
    sgd,
    train_both,
)

import rondel.torch as hvd

pytestmark = [pytest.mark.ranks(2), pytest.mark.usefixtures("both_ways")]


def set_by_hand(model, loss):
    parameters = list(model.parameters())
    for x, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        x.grad = gradient


def gradients_of(model):
    return [x.grad for x in model.parameters()]


def own_loss(model, step):
    return plain_loss(model, step, hvd.rank())


# ---- Clipping ----

CLIPS = {
    "norm": lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.01),
    "imported": lambda model: imported_early(parameters=model.parameters(), max_norm=0.01),
    "value": lambda model: nn.utils.clip_grad_value_(model.parameters(), 0.01),
}


@pytest.mark.parametrize("way", ["too few passes", "by hand", "after each pass"])
@pytest.mark.parametrize("clip", CLIPS.values(), ids=CLIPS)
def test_torchs_clipping_sees_reduced_gradients(clip, way):
    def take_step(model, optimizer, loss_at, step):
        model.zero_grad()
        for part in range(3 if way == "after each pass" else 1):
            loss = loss_at(3 * step + part)
            set_by_hand(model, loss) if way == "by hand" else loss.backward()
            clip(model)
        optimizer.step()

    model, reference = model_and_reference()
    train_both(model, reference, take_step=take_step, backward_passes_per_step=3)
    assert_agree(model, reference)


def test_one_rank_alone_may_measure_the_norm_after_a_step():
    def take_step(model, optimizer, loss_at, step):
        optimizer.zero_grad()
        loss_at(step).backward()
        optimizer.step()
        for _ in range(2 * hvd.rank()):
            nn.utils.clip_grad_norm_(model.parameters(), float("inf"))

    model, reference = model_and_reference()
    train_both(model, reference, take_step=take_step, backward_passes_per_step=2)
    assert_agree(model, reference)


EDITS = {
    "in place": lambda x: x.grad.clamp_(-0.01, 0.01),
    "through data": lambda x: x.grad.data.clamp_(-0.01, 0.01),
    "replaced": lambda x: setattr(x, "grad", x.grad.clamp(-0.01, 0.01)),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_other_changes_before_the_reduction_stop_the_step_on_all_ranks(edit):
    model, reference = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model), backward_passes_per_step=2)
    own_loss(model, 0).backward()
    if hvd.rank():
        edit(model[4].weight)
    with pytest.raises(hvd.HorovodInternalError, match=r"synchronize\(\) first"):
        optimizer.step()
    assert_agree(model, reference)


def test_a_change_between_passes_stops_the_last_unless_it_clears():
    model, _ = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model), backward_passes_per_step=2)
    own_loss(model, 0).backward()
    model.zero_grad(set_to_none=False)
    own_loss(model, 1).backward()
    optimizer.zero_grad()
    own_loss(model, 0).backward()
    EDITS["in place"](model[0].weight)
    with pytest.raises(hvd.HorovodInternalError, match=r"synchronize\(\) first"):
        own_loss(model, 1).backward()


# ---- Reducing once ----


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_sum_is_not_taken_again(by_hand):
    def scale(model):
        for gradient in gradients_of(model):
            gradient.mul_(0.5)

    model, reference = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model), op=hvd.Sum)
    set_by_hand(model, own_loss(model, 0)) if by_hand else own_loss(model, 0).backward()
    for _ in range(2):
        optimizer.synchronize()
    scale(model)
    optimizer.synchronize()
    for _ in range(2):
        optimizer.step()
    joined(plain_loss, reference, 0).backward()
    assert_close(gradients_of(model), gradients_of(reference))


def test_gradients_written_through_data_are_reduced_in_every_step():
    weight = nn.Parameter(torch.zeros(2))
    weight.grad = torch.zeros(2)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], lr=1), op=hvd.Sum)
    for _ in range(3):
        weight.grad.data.fill_(hvd.rank() + 1)
        optimizer.step()
    assert weight.tolist() == [-9, -9]


def test_a_sum_that_was_added_to_the_last_steps_is_not_applied():
    model, _ = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model), op=hvd.Sum)
    for step in range(2):
        own_loss(model, step).backward()
        optimizer.step()
        for gradient in gradients_of(model) if step == 0 else ():
            gradient.data.zero_()
    own_loss(model, 2).backward()
    with pytest.raises(AssertionError, match="reduced them twice"):
        optimizer.step()


def test_a_further_pass_while_a_rank_has_joined_is_refused():
    model, _ = model_and_reference()
    _optimizer = hvd.DistributedOptimizer(sgd(model))
    if hvd.rank():
        own_loss(model, 0).backward()
        model.zero_grad()
        own_loss(model, 1).backward()
        with pytest.raises(hvd.HorovodInternalError, match="AverageActive"):
            own_loss(model, 2).backward()
    hvd.join()


# ---- Saving ----


def after_one_of_three_passes():
    model, reference = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model), backward_passes_per_step=3)
    own_loss(model, 0).backward()
    return model, optimizer, reference


def resumed(model, state):
    model = copy.deepcopy(model)
    optimizer = hvd.DistributedOptimizer(sgd(model), backward_passes_per_step=3)
    if state:
        optimizer.load_state_dict(reloaded(state, weights_only=True))
    return model, optimizer


def assert_step_has_passes(model, optimizer, reference, passes):
    for step in passes:
        if step:
            own_loss(model, step).backward()
        joined(plain_loss, reference, step).backward()
    optimizer.step()
    sgd(reference).step()
    assert_agree(model, reference)


@pytest.mark.parametrize("route", ["state_dict", "pickle", "deepcopy"])
def test_each_rank_gets_its_accumulated_passes_back(route):
    model, optimizer, reference = after_one_of_three_passes()
    for _ in range(2):
        if route == "state_dict":
            model, optimizer = resumed(model, optimizer.state_dict())
        else:
            model, optimizer = (reloaded if route == "pickle" else copy.deepcopy)(
                (model, optimizer)
            )
    assert_step_has_passes(model, optimizer, reference, range(3))


@pytest.mark.parametrize("loaders", [[0], [0, 1]], ids=str)
def test_passes_that_were_synchronized_are_in_one_ranks_checkpoint(loaders):
    model, optimizer, reference = after_one_of_three_passes()
    optimizer.synchronize()
    state = hvd.broadcast_object(optimizer.state_dict())
    model, optimizer = resumed(model, hvd.rank() in loaders and state)
    hvd.broadcast_optimizer_state(optimizer, 0)
    assert_step_has_passes(model, optimizer, reference, range(3))


@pytest.mark.parametrize("clears", [None, "model", "optimizer"])
@pytest.mark.parametrize("loaders", [[0], [0, 1]], ids=str)
def test_one_ranks_own_passes_stop_the_step_unless_they_are_dropped(loaders, clears):
    model, optimizer, reference = after_one_of_three_passes()
    state = hvd.broadcast_object(optimizer.state_dict())
    model, optimizer = resumed(model, hvd.rank() in loaders and state)
    hvd.broadcast_optimizer_state(optimizer, 0)
    if clears:
        (model if clears == "model" else optimizer).zero_grad()
        assert_step_has_passes(model, optimizer, reference, range(1, 4))
    else:
        own_loss(model, 1).backward()
        with pytest.raises(hvd.HorovodInternalError, match="saved between the backward passes"):
            optimizer.step()


def test_a_step_that_was_skipped_does_not_count_in_a_later_checkpoint():
    model, reference = model_and_reference()
    optimizer = hvd.DistributedOptimizer(sgd(model), backward_passes_per_step=3, op=hvd.Sum)
    for step in range(3):
        own_loss(model, step).backward()
    optimizer.synchronize()
    model.zero_grad()
    own_loss(model, 0).backward()
    model, optimizer = reloaded((model, optimizer))
    for step in 1, 2:
        own_loss(model, step).backward()
    sum(2 * joined(plain_loss, reference, step) for step in range(3)).backward()
    assert_close(gradients_of(model), gradients_of(reference))


def test_a_checkpoint_between_steps_has_no_gradients():
    model, optimizer, _ = after_one_of_three_passes()
    optimizer.step()
    assert optimizer.state_dict().keys() == sgd(model).state_dict().keys()
