"""Tests what horovod.torch adds to rondel.torch. differential/ compares it with Horovod."""

import pytest
import torch

import horovod.torch as hvd
from horovod import _basics

pytestmark = pytest.mark.ranks(2)


def weight():
    return torch.nn.Parameter(torch.ones(1))


def test_the_module():
    assert hvd.init is _basics.init
    assert hvd.allreduce(torch.tensor(hvd.rank() + 1.0)).item() == 1.5
    state = hvd.elastic.state.TorchState(epoch=hvd.rank() + 3)
    assert hvd.elastic.run(lambda state: state.epoch)(state) == 3


def test_an_unused_weight_does_not_decay():
    used, unused = weight(), weight()
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([used, unused], 0.5, weight_decay=0.5))
    (used * (hvd.rank() + 1)).backward()
    optimizer.step()
    assert (used.item(), unused.item()) == (0, 1)


def test_broadcasting_state_takes_no_step():
    optimizer = hvd.DistributedOptimizer(torch.optim.AdamW([only := weight()], weight_decay=1))
    hvd.broadcast_optimizer_state(optimizer, 0)
    assert (only.item(), len(optimizer.state)) == (1, 0)


def test_the_given_optimizer_keeps_its_state_defaults_and_scheduler():
    given = torch.optim.SGD([only := weight()], 0.5, momentum=0.5)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(given, 0.5)
    only.backward()
    given.step()
    optimizer = hvd.DistributedOptimizer(given)
    hvd.broadcast_optimizer_state(optimizer, 0)
    scheduler.step()
    optimizer.add_param_group({"params": [weight()]})
    assert optimizer.state[only]["momentum_buffer"].item() == 1
    assert [group["lr"] for group in optimizer.param_groups] == [0.25, 0.5]


def test_an_optimizer_that_is_wrapped_again_reduces_once_with_the_new_arguments():
    given = torch.optim.SGD([only := weight()], 1)
    hvd.DistributedOptimizer(given)
    optimizer = hvd.DistributedOptimizer(given, op=hvd.Sum)
    (only * (hvd.rank() + 1)).backward()
    optimizer.step()
    assert only.item() == -2


def test_a_rebuilt_optimizer_reduces():
    kind = type(hvd.DistributedOptimizer(torch.optim.SGD([weight()], 1), op=hvd.Sum))
    optimizer = kind([only := weight()], lr=2)
    (only * (hvd.rank() + 1)).backward()
    optimizer.step()
    assert only.item() == -5


def test_sparse_as_dense_keeps_the_entries_that_are_zero():
    def trained(wrap):
        table = torch.nn.Embedding.from_pretrained(torch.ones(3, 2), freeze=False, sparse=True)
        optimizer = wrap(torch.optim.SparseAdam(table.parameters(), 0.1))
        for scale in 1, 0:
            optimizer.zero_grad()
            (scale * table(torch.tensor(1))).sum().backward()
            optimizer.step()
        return table.weight

    ours = trained(lambda x: hvd.DistributedOptimizer(x, sparse_as_dense=True))
    torch.testing.assert_close(ours, trained(lambda x: x))
