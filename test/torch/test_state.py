"""Tests broadcasting weights and optimizer state."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_training import adamw, model_and_reference, plain_loss, plain_step, sgd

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
        (torch.ones(2), "state_dict"),
        ({"epoch": 1}, "epoch is a int"),
        ([("a", None)] * 2, "differ"),
    ],
)
def test_what_cannot_be_overwritten_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        hvd.broadcast_parameters(params, 0)


class Odd(nn.Linear):
    """Each of its entries differs by seed, and the sparse ones in their number of elements."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        super().__init__(2, 2)
        self.recipe = {"seed": seed}
        self.register_buffer("mask", torch.randn(3, 1, 2).expand(3, 4, 2))
        self.register_buffer("edges", torch.eye(3)[: seed + 1].T.mm(torch.ones(seed + 1, 3)))
        self.register_buffer("rows", self.edges.to_sparse_csr())
        self.edges = self.edges.to_sparse()

    def get_extra_state(self):
        return dict(self.recipe)

    def set_extra_state(self, state):
        self.recipe = state


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("root", [0, 1])
@pytest.mark.parametrize("view", [lambda x: x, nn.Module.state_dict], ids=["module", "state_dict"])
def test_expanded_and_sparse_buffers_and_extra_state_reach_the_module(view, root):
    model, roots = (nn.Sequential(Odd(seed)) for seed in (hvd.rank(), root))
    unaffected = nn.Sequential(Odd(2))
    hvd.broadcast_parameters(view(model), root)
    assert (model[0].recipe, unaffected[0].recipe) == ({"seed": root}, {"seed": 2})
    for name in "weight", "mask", "edges", "rows":
        assert getattr(model[0], name).to_dense().equal(getattr(roots[0], name).to_dense())


def test_a_dictionary_of_no_module_takes_the_roots_entries():
    edges = torch.eye(2)[: hvd.rank() + 1].sum(0).to_sparse()
    state = {"edges": edges, "_extra_state": hvd.rank()}
    hvd.broadcast_parameters(state, 1)
    assert (edges.to_dense().tolist(), state["_extra_state"]) == ([1, 1], 1)


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_model_becomes_the_roots():
    model, roots = (
        torch.ao.quantization.quantize_dynamic(seeded(seed).eval()) for seed in (hvd.rank(), 1)
    )
    hvd.broadcast_parameters(model.state_dict(), 1)
    assert model(torch.ones(2, 3)).equal(roots(torch.ones(2, 3)))


@pytest.mark.filterwarnings("ignore:Lazy")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(2, device="meta"), "odd cannot be broadcast on rank 1: .* meta"),
        (lambda: nn.LazyLinear(2).bias, "odd cannot be broadcast on rank 1: a lazy module"),
        (lambda: torch.ones(1).expand(2), "odd is expanded on rank 1"),
    ],
)
def test_an_entry_that_one_rank_cannot_take_is_named_on_all(make, message):
    with pytest.raises(ValueError, match=message):
        hvd.broadcast_parameters({"odd": make() if hvd.rank() else torch.arange(2.0)}, 0)


def test_extra_state_that_cannot_be_pickled_is_named_on_all():
    with pytest.raises(ValueError, match=r"a\._extra_state cannot be broadcast"):
        hvd.broadcast_parameters({"a._extra_state": (x for x in "")}, 0)


@pytest.mark.parametrize("make", [sgd, adamw])
@pytest.mark.parametrize("trained", [0, 1])
def test_optimizer_state_becomes_the_roots_whoever_has_any(make, trained):
    model, reference = model_and_reference()
    optimizer, roots = make(model), make(reference)
    if hvd.rank() == trained:
        plain_step(model, optimizer, lambda _: plain_loss(model, 0, 0), 0)
    if trained == 1:
        plain_step(reference, roots, lambda _: plain_loss(reference, 0, 0), 0)
    optimizer.param_groups[0]["lr"] = hvd.rank() + 1
    hvd.broadcast_optimizer_state(optimizer, 1)
    assert optimizer.param_groups[0]["lr"] == 2
    assert_close(optimizer.state_dict()["state"], roots.state_dict()["state"], rtol=0, atol=0)
