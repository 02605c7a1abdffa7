"""Tests that the buckets of DDP and the buffers of FSDP2 lie in shared memory."""

import copy
import gc
import io
import platform
import resource
import weakref

import numpy as np
import pytest
import torch
import torch.distributed as dist
from joined_batch import batches, loss_of, train, weights
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import rondel
from rondel.torch import _memory

SIZE = 4
WIDTH = 1 << 14
GRADIENT_BYTES = 4 * 8 * WIDTH
pytestmark = pytest.mark.ranks(SIZE)


def network():
    """Each layer is too large for the path of small calls, which copies."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, WIDTH, False), nn.Tanh(), nn.Linear(WIDTH, 3, False))


def shares(rank):
    return batches()[:, rank::SIZE] / 100


def zero_copy_bytes_of_a_step(model, rank):
    model.zero_grad()
    before = rondel.counters().zero_copy_bytes
    loss_of(model, shares(rank)[0]).backward()
    return rondel.counters().zero_copy_bytes - before


def gradients(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def in_ordinary_memory(wrap, rank, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_memory, "empty", torch.empty)
        model = train(wrap(network()), shares(rank))
        assert zero_copy_bytes_of_a_step(model, rank) == 0
        return weights(model)


@pytest.fixture
def shared_bytes(monkeypatch):
    """Give a function that counts the bytes of shared memory that torch's tensors hold."""
    allocate, blocks = _memory.allocate, []

    def tracked(*arguments):
        block = np.frombuffer(allocate(*arguments), np.uint8)
        blocks.append(weakref.ref(block))
        return block

    def count():
        gc.collect()
        return sum(block().nbytes for block in blocks if block() is not None)

    monkeypatch.setattr(_memory, "allocate", tracked)
    return count


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bucket_cap_mb": 0.1, "gradient_as_bucket_view": True},
        {"static_graph": True},
        {"find_unused_parameters": True},
    ],
    ids=["plain", "views", "static_graph", "find_unused"],
)
def test_ddps_buckets(rank, options, shared_bytes, monkeypatch):
    def wrap(model):
        return DistributedDataParallel(model, **options)

    model = train(wrap(network()), shares(rank))
    assert zero_copy_bytes_of_a_step(model, rank) == GRADIENT_BYTES
    assert weights(model).equal(in_ordinary_memory(wrap, rank, monkeypatch))
    assert shared_bytes() == GRADIENT_BYTES
    del model
    assert shared_bytes() == 0


def test_ddp_may_ask_the_backend_for_its_buckets(rank, shared_bytes, monkeypatch):
    monkeypatch.setenv("DDP_DISABLE_COMM_MEM", "0")
    model = DistributedDataParallel(network())
    assert shared_bytes() == GRADIENT_BYTES * (torch.__version__ >= "2.16")
    assert zero_copy_bytes_of_a_step(train(model, shares(rank)), rank) == GRADIENT_BYTES
    assert shared_bytes() == GRADIENT_BYTES


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="this is about glibc's heap")
def test_memory_that_is_freed_under_ddp_is_reused_without_faults(rank):
    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        blocks = [bytearray(b"x") * (8 << 20) for _ in range(5)]
        del blocks
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    DistributedDataParallel(network())
    assert min(faults() for _ in range(5)) < 100


def test_gradients_in_shared_buckets_survive_copies_and_workers(rank):
    model = train(DistributedDataParallel(network(), gradient_as_bucket_view=True), shares(rank))
    expected = gradients(model)

    def overwrite(_):
        seen = gradients(model).equal(expected)
        model.zero_grad(set_to_none=False)
        model.zero_grad()
        return seen

    workers = DataLoader([0], num_workers=1, collate_fn=overwrite, multiprocessing_context="fork")
    assert list(workers) == [True]
    file, gradient = io.BytesIO(), model.module[0].weight.grad
    torch.save(gradient, file)
    file.seek(0)
    for other in (torch.load(file), copy.deepcopy(gradient)):
        assert other.equal(gradient)
        other.zero_()
    twin = train(copy.deepcopy(model), shares(rank))
    assert zero_copy_bytes_of_a_step(twin, rank) == GRADIENT_BYTES
    assert gradients(model).equal(expected)


@pytest.mark.skipif(torch.__version__ < "2.9", reason="this torch has no allocator class in FSDP2")
@pytest.mark.parametrize("asks_backend", [False, True])
def test_fsdp2s_buffers(rank, asks_backend, shared_bytes, monkeypatch):
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    def wrap(model):
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=DeviceMesh.from_group(dist.group.WORLD, "cpu"))
            if asks_backend:
                module.set_allocate_memory_from_process_group_for_comm(True)
        return model

    model = train(wrap(network()), shares(rank))
    held = shared_bytes()
    # A rank passes its shards in both passes, and then whole gradients. One row is padding.
    whole = GRADIENT_BYTES + 4 * WIDTH
    assert zero_copy_bytes_of_a_step(model, rank) == 2 * whole // SIZE + whole
    assert shared_bytes() == held
    assert weights(model).equal(in_ordinary_memory(wrap, rank, monkeypatch))
