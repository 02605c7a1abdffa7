"""TorchState and ElasticSampler in ordinary jobs, and optimizers across shutdown() and init()."""

import copy
import random
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_training import adamw, assert_agree, joined, layers, model_and_reference, plain_loss, sgd

import rondel.torch as hvd
from rondel.elastic import _run
from rondel.elastic._commits import Job
from rondel.torch.elastic._handlers import GradScaler

pytestmark = pytest.mark.ranks(2)


class Average:
    """It keeps the tensor that it loads, as some libraries' moving averages do."""

    def __init__(self):
        self.value = torch.zeros(2)

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def full_state(make=layers):
    model = make().double()
    optimizer = hvd.DistributedOptimizer(adamw(model), check_replicas=False)
    return hvd.elastic.TorchState(
        model, optimizer, scheduler=torch.optim.lr_scheduler.StepLR(optimizer, 1), losses=[],
        average=Average(), scale=nn.Parameter(torch.rand(())), last=torch.zeros(()), step=0,
    )  # fmt: skip


def take_step(state):
    state.optimizer.zero_grad()
    state.last = plain_loss(state.model, state.step, hvd.rank())
    state.last.backward()
    state.optimizer.step()
    state.scheduler.step()
    state.losses.append(state.last.item())
    state.average.value += 1
    state.scale.data += 1
    state.step += 1


def contents(state):
    optimizer = state.optimizer.state_dict()
    return copy.deepcopy(
        [
            state.model.state_dict(), optimizer["state"], optimizer["param_groups"][0]["lr"],
            state.scheduler.last_epoch, state.losses, state.average.value, state.scale.detach(),
            state.last.detach(), state.step,
        ]
    )  # fmt: skip


def assert_same(one, other):
    assert_close(one, other, rtol=0, atol=0)


def test_everything_is_rolled_back_and_copies_are_reused():
    state, addresses = full_state(), set()
    scale = state.scale
    for _ in range(4):
        take_step(state)
        state.commit()
        addresses.add(state._last["handlers"]["model"]["state"]["0.weight"].data_ptr())
    committed = contents(state)
    for _ in range(2):
        take_step(state)
        state.model.eval()
        state.restore()
        assert_same(contents(state), committed)
    assert state.scale is scale and state.model.training
    assert all(x.grad is None for x in state.model.parameters())
    assert len(addresses) == 2


def test_a_save_that_fails_half_way_leaves_the_last_commit(monkeypatch):
    state = full_state()
    for _ in range(2):
        take_step(state)
        state.commit()
    committed = contents(state)
    take_step(state)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Average, "state_dict", lambda _: 1 / 0)
        state.commit()
    state.restore()
    assert_same(contents(state), committed)


def test_a_sync_gives_everything_to_a_rank_that_has_not_trained():
    trained = full_state()
    take_step(trained)
    expected = hvd.broadcast_object(contents(trained))
    state = [trained, full_state()][hvd.rank()]
    state.sync()
    state.restore()
    assert_same(contents(state), expected)


@pytest.mark.filterwarnings("ignore:Lazy modules")
def test_a_sync_fills_a_lazy_module_and_a_transposed_tensor():
    model, own = nn.LazyLinear(2), torch.arange(6.0).view(2, 3).t() + hvd.rank()
    if hvd.rank() == 0:
        model(torch.ones(3))
    state = hvd.elastic.TorchState(model, own=own)
    state.sync()
    assert_same(model.weight.detach(), hvd.broadcast(model.weight.detach(), 0))
    assert_same(state.own, torch.arange(6.0).view(2, 3).t())


def test_a_scaler_forgets_a_step_that_was_cut():
    scaler = GradScaler(enabled=False)
    state = hvd.elastic.TorchState(scaler=scaler)
    scaler._per_optimizer_states = {1: "unscaled"}
    state.restore()
    assert not scaler._per_optimizer_states


def test_an_assigned_model_is_saved():
    state = hvd.elastic.TorchState(step=0)
    for model in (layers(), layers()):
        weights = copy.deepcopy(model.state_dict())
        state.model, state.step = model, 1
        nn.init.zeros_(model[0].weight)
        state.model = model
        state.restore()
        assert (state.model, state.step) == (model, 0)
        assert_same(model.state_dict(), weights)


def test_a_users_handler_is_used(tmp_path):
    class SetHandler(hvd.elastic.StateHandler):
        def save(self):
            self.saved = set(self.value)

        def restore(self):
            self.value &= self.saved

        def sync(self):
            self.value |= hvd.broadcast_object(self.value)

    registry = hvd.elastic.get_handler_registry()
    hvd.elastic.set_handler_registry([*registry, (set, SetHandler)])
    state = hvd.elastic.TorchState(seen=(seen := {hvd.rank()}))
    hvd.elastic.set_handler_registry(registry)
    state.sync()
    seen.add(7)
    state.restore()
    assert seen == {0, hvd.rank()}
    with pytest.raises(TypeError, match="a folder would lack seen"):
        state.use_folder(tmp_path)


@hvd.elastic.run
def train_to(state, steps):
    while state.step < steps:
        take_step(state)
        state.commit()
    return hvd.broadcast_object(contents(state))


def resume(state, folder, steps):
    Job.call = _run.Calls.skips_to = 0  # This is as in a new process.
    _run.Calls.holds_state = False
    state.use_folder(folder)
    return train_to(state, steps)


def test_format_1_is_read(shared_path):
    """PyTorch 2.1 wrote the file, after two steps on two ranks."""
    if hvd.rank() == 0:
        shutil.copy(Path(__file__).with_name("commits") / "commit-0-1-2", shared_path)
    torch.manual_seed(0)
    expected = resume(full_state(), shared_path / "new", 3)
    assert_close(resume(full_state(), shared_path, 3), expected, rtol=1e-5, atol=1e-6)


def test_a_folder_resumes_this_model_and_refuses_another(shared_path):
    assert_same(resume(full_state(), shared_path, 2), resume(full_state(), shared_path, 0))
    other = full_state(lambda: layers()[:4].append(nn.Linear(4, 3)))
    with pytest.raises(hvd.RondelError, match=r"its 4.weight has the shape \[2, 4\], but in this"):
        resume(other, shared_path, 0)


def test_the_sampler_deals_what_is_left_in_horovods_order():
    order = list(range(9))
    random.Random(5 + 2).shuffle(order)
    sampler = hvd.elastic.ElasticSampler(range(9), seed=5)
    state = hvd.elastic.TorchState(sampler=sampler)
    sampler.set_epoch(2)
    padded = [*order, order[0]]
    assert (list(sampler), len(sampler)) == (padded[hvd.rank() :: 2], 5)
    for done in (4, 8, 12):
        sampler.record_batch(0, 2)
        state.commit()
        state.restore()
        sampler.set_epoch(2)  # A script may start the epoch's loop in this way.
        assert list(sampler) == padded[done + hvd.rank() :: 2]
    sampler.set_epoch(2)  # It may also end it so.
    assert sampler.state_dict() == {"epoch": 2, "processed_num": 0}


def test_only_an_average_can_be_committed_between_passes(tmp_path):
    model = layers().double()
    optimizer = hvd.DistributedOptimizer(sgd(model), backward_passes_per_step=2, op=hvd.Sum)
    state = hvd.elastic.TorchState(model, optimizer)
    state.use_folder(tmp_path)

    @hvd.elastic.run
    def train(state):
        plain_loss(model, 0, hvd.rank()).backward()
        state.commit()

    with pytest.raises(ValueError, match="commit after step"):
        train(state)


@pytest.mark.parametrize("cut", ["between passes", "in a pass", "after a step"])
def test_an_optimizer_goes_on_in_the_next_engine(cut, both_ways):
    model, reference = model_and_reference()
    optimizer, expected = (
        hvd.DistributedOptimizer(sgd(model), backward_passes_per_step=2),
        sgd(reference),
    )
    for step in (0, 2, 4):
        for part in (step, step + 1):
            plain_loss(model, part, hvd.rank()).backward()
            joined(plain_loss, reference, part).backward()
        for each in (optimizer, expected):
            each.step()
            each.zero_grad()
        if cut != "after a step":
            plain_loss(model, 9, hvd.rank()).backward()
        if cut == "in a pass":
            hidden = model[0](torch.ones(4).double())
            hidden.register_hook(lambda _: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                model[1:](hidden).sum().backward()
        hvd.barrier()
        hvd.shutdown()
        hvd.init()
    assert_agree(model, reference)
