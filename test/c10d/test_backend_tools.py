"""Tests the tools that watch torch's dispatcher, and tensors that have no data."""

import pytest
import torch
import torch.distributed as dist
from events import wait_until
from torch._subclasses.fake_tensor import FakeTensorMode

import rondel

SIZE = 4
pytestmark = pytest.mark.ranks(SIZE)
IS_DISPATCHED = torch.__version__ >= "2.14"
dispatched = pytest.mark.skipif(not IS_DISPATCHED, reason="this torch calls no backend in Python")


def test_calls_show_in_the_profiler_and_work_as_usual(rank):
    value, received = torch.ones(1), torch.empty(1)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        wait_until(dist.all_reduce(value, async_op=True).is_completed)
        send = dist.isend(value, (rank + 1) % SIZE)
        assert dist.recv(received) == (rank - 1) % SIZE
        send.wait()
        dist.barrier()
    assert received == SIZE
    names = {event.name for event in profile.events()}
    assert {"rondel:allreduce", "rondel:send", "rondel:barrier"} <= names
    assert ("c10d::allreduce_" in names) == IS_DISPATCHED


@dispatched
def test_comm_debug_mode_counts_each_call(rank):
    from torch.distributed import _functional_collectives as functional
    from torch.distributed.tensor.debug import CommDebugMode

    whole = torch.empty(SIZE)
    with CommDebugMode() as mode:
        dist.all_gather_into_tensor(whole, torch.full([1], 1.0 * rank))
        total = functional.all_reduce(whole, "sum", dist.group.WORLD)
    assert total.tolist() == [0, 4, 8, 12]
    assert mode.get_total_counts() == 2


@dispatched
def test_the_groups_hooks_fire(rank):
    seen = []
    dist.group.WORLD.register_pre_hook(7, lambda call: seen.append(call.name))
    dist.all_reduce(torch.ones(1))
    dist.group.WORLD.unregister_pre_hook(7)
    dist.all_reduce(torch.ones(1))
    assert seen == [torch._C._distributed_c10d.HookOpName.ALLREDUCE]


@dispatched
def test_the_check_for_nan(rank, monkeypatch):
    monkeypatch.setenv("TORCH_DIST_NAN_CHECK", "1")
    group = dist.new_group()
    with pytest.raises(RuntimeError, match="NaN"):
        dist.all_reduce(torch.full([1], torch.nan), group=group)


def test_meta_and_fake_tensors_need_no_peer(rank):
    calls = rondel.counters().calls
    if rank == 0:
        dist.all_reduce(torch.ones(2, device="meta"))
        with FakeTensorMode():
            dist.all_gather_into_tensor(torch.empty(SIZE), torch.ones(1))
            dist.broadcast(torch.ones(1), 1)
    assert rondel.counters().calls == calls
