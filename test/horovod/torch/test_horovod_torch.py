"""Where horovod.torch adds to rondel.torch. differential/ has these beside Horovod."""

import pytest
import torch

import horovod.torch as hvd
from horovod import _start

pytestmark = pytest.mark.ranks(2)


def weight():
    return torch.nn.Parameter(torch.ones(1))


def test_the_module():
    assert hvd.init is _start.init
    assert hvd.allreduce(torch.tensor(hvd.rank() + 1.0)).item() == 1.5
    with pytest.raises(NotImplementedError, match="Adasum"):
        hvd.DistributedOptimizer(torch.optim.SGD([weight()], 1), op=hvd.Adasum)
    with pytest.raises(NotImplementedError, match="elastic"):
        hvd.elastic.run(print)


def test_an_unused_weight_decays():
    used, unused = weight(), weight()
    given = torch.optim.SGD([used, unused], 0.5, weight_decay=0.5)
    optimizer = hvd.DistributedOptimizer(given)
    (used * (hvd.rank() + 1)).backward()
    optimizer.step()
    assert (used.item(), unused.item()) == (0, 0.75)
    assert type(given) is torch.optim.SGD and isinstance(optimizer, torch.optim.SGD)
    optimizer.zero_grad()
    optimizer.synchronize()
    assert unused.grad.item() == 0
    with pytest.raises(ValueError, match="already"):
        hvd.DistributedOptimizer(optimizer)


def test_state_is_made_by_a_step_unless_the_root_has_some():
    optimizer = hvd.DistributedOptimizer(torch.optim.Adam([only := weight()]))
    hvd.broadcast_optimizer_state(optimizer, 0)
    assert optimizer.state[only]["step"] == 1
    optimizer.step()
    if hvd.rank() == 1:
        optimizer.state.clear()
    hvd.broadcast_optimizer_state(optimizer, 0)
    assert optimizer.state[only]["step"] == 2


def test_state_that_is_left_behind_is_warned_of():
    given = torch.optim.Adam([only := weight()])
    only.backward()
    given.step()
    with pytest.warns(UserWarning, match="starts without the given optimizer's state"):
        assert not hvd.DistributedOptimizer(given).state
    assert given.state
