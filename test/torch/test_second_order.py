"""After backward(create_graph=True), derivatives of the gradients are those of one process."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_training import (
    assert_agree,
    joined,
    model_and_reference,
    plain_loss,
    random_tensor,
    sgd,
    train_both,
)

import rondel.torch as hvd

pytestmark = [
    pytest.mark.ranks(2),
    pytest.mark.filterwarnings("ignore:Using backward"),
    pytest.mark.usefixtures("both_ways"),
]


def penalty_of(model):
    return sum(x.grad.to_dense().square().sum() for x in model.parameters() if x.grad is not None)


def hessian_products(model, **options):
    parameters = list(model.parameters())
    vectors = [random_tensor(*x.shape, seed=1) for x in parameters]
    return torch.autograd.grad([x.grad for x in parameters], parameters, vectors, **options)


@pytest.mark.parametrize("parts", [1, 2])
def test_hessian_products(parts):
    model, reference = model_and_reference()
    _optimizers = [hvd.DistributedOptimizer(sgd(x)) for x in [[model], model[::2]][parts - 1]]
    plain_loss(model, 0, hvd.rank()).backward(create_graph=True)
    joined(plain_loss, reference, 0).backward(create_graph=True)
    for _ in range(2):
        products = hessian_products(model, retain_graph=True)
        assert_close(products, hessian_products(reference, retain_graph=True))
    assert_close(products, hvd.broadcast_object(products), rtol=0, atol=0)


def test_third_derivatives():
    def third(model):
        products = hessian_products(model, create_graph=True)
        return torch.autograd.grad(sum(x.square().sum() for x in products), model[0].weight)

    model, reference = model_and_reference()
    _optimizer = hvd.DistributedOptimizer(sgd(model))
    plain_loss(model, 0, hvd.rank()).backward(create_graph=True)
    joined(plain_loss, reference, 0).backward(create_graph=True)
    assert_close(third(model), third(reference))


def one_rank_skips_a_layer(model, step, rank):
    return plain_loss(model if rank else model[4], step, rank)


@pytest.mark.parametrize("loss", [plain_loss, one_rank_skips_a_layer])
@pytest.mark.parametrize("passes", [1, 3])
def test_a_penalty_on_the_gradients(passes, loss):
    def take_step(model, optimizer, loss_at, step):
        optimizer.zero_grad()
        loss_at(step + 9).backward(create_graph=True)
        (latest := loss_at(step)).backward(create_graph=True)
        (latest + penalty_of(model)).backward()
        optimizer.step()

    model, reference = model_and_reference()
    train_both(model, reference, loss, take_step=take_step, backward_passes_per_step=passes)
    assert_agree(model, reference)


def test_a_penalty_on_sparse_gradients():
    def loss(model, rank):
        return model(torch.tensor([rank, 2])).sin().sum()

    model, reference = model_and_reference(lambda: nn.Embedding(4, 2, sparse=True))
    reference.sparse = False
    _optimizer = hvd.DistributedOptimizer(sgd(model))
    loss(model, hvd.rank()).backward(create_graph=True)
    ((loss(reference, 0) + loss(reference, 1)) / 2).backward(create_graph=True)
    assert_close(*(torch.autograd.grad(penalty_of(x), x.weight) for x in (model, reference)))


def test_the_gradients_still_depend_on_other_leaves():
    def slope(model, loss):
        scale = torch.tensor(2.0, requires_grad=True)
        (scale * loss).backward(create_graph=True)
        return torch.autograd.grad(penalty_of(model), scale)[0]

    model, reference = model_and_reference()
    _optimizer = hvd.DistributedOptimizer(sgd(model))
    own = slope(model, plain_loss(model, 0, hvd.rank()))
    assert_close(hvd.allreduce(own), slope(reference, joined(plain_loss, reference, 0)))


def test_a_sum_refuses_to_be_differentiated():
    model, _ = model_and_reference()
    _optimizer = hvd.DistributedOptimizer(sgd(model), op=hvd.Sum)
    plain_loss(model, 0, hvd.rank()).backward(create_graph=True)
    with pytest.raises(RuntimeError, match="reduced by an average"):
        hessian_products(model)
