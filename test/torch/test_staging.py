"""Tensors on a device whose memory the engine cannot reach go by way of the host."""

import pytest
import torch
import torch.distributed as dist
from opaque_device import OPAQUE, Opaque, OpaqueDevice
from torch import nn
from torch.testing import assert_close
from torch_training import batch_of, model_and_reference, sgd

import rondel.torch as hvd
import rondel.torch.distributed  # noqa: F401

pytestmark = pytest.mark.ranks(2)


@pytest.fixture(autouse=True)
def opaque_device():
    with OpaqueDevice():
        yield


def own():
    return Opaque(torch.tensor([[1.0, 2.0], [3.0, 4.0]]).T * (hvd.rank() + 1))


def values(tensor):
    assert tensor.device == OPAQUE
    return tensor.cpu().tolist()


def test_results_arrive_on_the_device():
    rank = hvd.rank()
    assert values(hvd.allreduce(own(), op=hvd.Sum)) == [[3, 9], [6, 12]]
    assert values(hvd.broadcast(own(), 1)) == [[2, 6], [4, 8]]
    assert values(hvd.allgather(own())) == [[1, 3], [2, 4], [2, 6], [4, 8]]
    assert values(hvd.reducescatter(own(), op=hvd.Sum)) == [[[3, 9]], [[6, 12]]][rank]
    assert values(hvd.alltoall(own())) == [[[1, 3], [2, 6]], [[2, 4], [4, 8]]][rank]
    tensors = [own(), own()]
    hvd.grouped_allreduce_(tensors, op=hvd.Max)
    assert list(map(values, tensors)) == [[[2, 6], [4, 8]]] * 2


def test_the_backend():
    dist.init_process_group("rondel")
    total, parts, whole, received = own(), [own(), own()], Opaque(torch.zeros(4, 2)), own()
    dist.all_reduce(total, async_op=True)
    dist.all_gather_into_tensor(whole, total)
    dist.all_gather(parts, own())
    dist.recv(received, 0) if hvd.rank() else dist.send(own(), 1)
    dist.destroy_process_group()
    assert values(whole) == [[3, 9], [6, 12]] * 2
    assert list(map(values, parts)) == [[[1, 3], [2, 4]], [[2, 6], [4, 8]]]
    assert values(received) == [[1, 3], [2, 4]]


def test_training_with_batch_norm():
    def batch(step, rank):
        return batch_of(step, rank, dtype=torch.float32)

    def make(norm):
        return nn.Sequential(nn.Linear(4, 3), norm(3), nn.Tanh(), nn.Linear(3, 2))

    reference, _ = model_and_reference(lambda: make(nn.BatchNorm1d), torch.float32)
    model = make(hvd.SyncBatchNorm)
    if hvd.rank() == 0:
        model.load_state_dict(reference.state_dict())
    model.load_state_dict({name: Opaque(x) for name, x in model.state_dict().items()}, assign=True)
    hvd.broadcast_parameters(model.state_dict(), 0)
    optimizer, plain = hvd.DistributedOptimizer(sgd(model)), sgd(reference)
    for step in range(3):
        optimizer.zero_grad()
        model(batch(step, hvd.rank()).to(OPAQUE)).square().mean().backward()
        optimizer.step()
        hvd.broadcast_optimizer_state(optimizer, 0)
        plain.zero_grad()
        reference(torch.cat([batch(step, 0), batch(step, 1)])).square().mean().backward()
        plain.step()
    assert all(x.grad.device == OPAQUE for x in model.parameters())
    assert_close({name: x.cpu() for name, x in model.state_dict().items()}, reference.state_dict())
