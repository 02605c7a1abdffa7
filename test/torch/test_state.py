"""Broadcasting weights and optimizer state."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_twins import adamw, plain_loss, plain_step, sgd, twins

import rondel.torch as hvd

pytestmark = pytest.mark.ranks(2)


def seeded(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    for _ in range(seed + 1):
        model(torch.randn(4, 3))
    return model


@pytest.mark.parametrize("view", ["state_dict", "named_parameters", "parameters"])
def test_parameters_become_the_roots(view):
    model, roots = seeded(hvd.rank()), seeded(1)
    hvd.broadcast_parameters(getattr(model, view)(), root_rank=1)
    assert_close(list(model.parameters()), list(roots.parameters()), rtol=0, atol=0)
    if view == "state_dict":
        assert_close(model.state_dict(), roots.state_dict(), rtol=0, atol=0)


def test_a_name_that_only_one_rank_has_fails_on_all():
    with pytest.raises(hvd.HorovodInternalError, match="only one of ranks 0 and 1 has w0, w1"):
        hvd.broadcast_parameters({f"w{hvd.rank()}": torch.ones(1)}, 0)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (nn.Identity(), "state_dict"),
        ({"epoch": 1}, "epoch is a int"),
        ([("a", None)] * 2, "differ"),
    ],
)
def test_what_cannot_be_overwritten_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        hvd.broadcast_parameters(params, 0)


@pytest.mark.parametrize("make", [sgd, adamw])
@pytest.mark.parametrize("trained", [0, 1])
def test_optimizer_state_becomes_the_roots_whoever_has_any(make, trained):
    model, twin = twins()
    optimizer, roots = make(model), make(twin)
    if hvd.rank() == trained:
        plain_step(model, optimizer, lambda _: plain_loss(model, 0, 0), 0)
    if trained == 1:
        plain_step(twin, roots, lambda _: plain_loss(twin, 0, 0), 0)
    optimizer.param_groups[0]["lr"] = hvd.rank() + 1
    hvd.broadcast_optimizer_state(optimizer, 1)
    assert optimizer.param_groups[0]["lr"] == 2
    assert_close(optimizer.state_dict()["state"], roots.state_dict()["state"], rtol=0, atol=0)
