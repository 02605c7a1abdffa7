"""Tests groups, stores, and the arguments of init_process_group()."""

import os
import socket

import pytest
import torch
import torch.distributed as dist

import rondel
from rondel.torch.distributed import _process_sets, _store

pytestmark = pytest.mark.ranks(4)


# Gloo's thread needs the GIL to free a tensor, and torch 2.1 holds that while it destroys a group.
kept_tensors = []


def total(rank, group):
    value = torch.tensor(rank)
    kept_tensors.append(value)
    dist.all_reduce(value, group=group)
    return value.item()


def test_roots_and_peers_in_a_group(rank):
    group = dist.new_group([3, 1])
    if rank not in (1, 3):
        return
    assert dist.get_rank(group) == rank // 2
    value = torch.tensor([rank])
    dist.broadcast(value, 3, group)
    assert value == 3
    if rank == 3:
        dist.send(torch.tensor([7]), 1, group)
    else:
        assert dist.recv(value, group=group) == 3
        assert value == 7


def test_groups_of_the_same_ranks_keep_their_own_order(rank):
    groups = [dist.group.WORLD, dist.new_group(), dist.new_group()]
    values = [torch.tensor(index) for index in range(3)]
    order = [(rank + step) % 3 for step in range(3)]
    for work in [dist.all_reduce(values[i], group=groups[i], async_op=True) for i in order]:
        work.wait()
    assert values == [0, 4, 8]


def test_only_members_make_a_group(rank):
    if rank >= 2:
        assert total(rank, dist.new_group([2, 3], use_local_synchronization=True)) == 5


def test_horovods_sets_still_agree_on_their_ids(rank):
    dist.new_group([0, 1])
    pair = rondel.add_process_set([0, 1])
    assert len(set(rondel.allgather_object(pair.process_set_id))) == 1
    assert rondel.remove_process_set(pair)


def test_a_group_outlasts_the_first_to_destroy_it(rank):
    group = dist.new_group([0, 1, 2])
    if rank == 2:
        dist.destroy_process_group(group)
    dist.new_group()  # This frees the groups that all members have destroyed.
    dist.barrier()
    value = torch.tensor([rank])
    if rank == 0:
        dist.recv(value, 1, group)
        assert value == 1
    elif rank == 1:
        dist.send(value, 0, group)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="torch does not tell a group of its end")
def test_destroyed_groups_are_freed(rank):
    groups = [dist.new_group() for _ in range(3)]
    for group in groups:
        dist.destroy_process_group(group)
    for _, barrier in _process_sets.released:
        barrier.wait()
    dist.new_group()
    assert [group.backend.members.process_set.process_set_id for group in groups] == [None] * 3


def test_the_store_is_shared(rank):
    store = dist.distributed_c10d._get_default_store()
    store.set(f"from {rank}", str(rank))
    assert [store.get(f"from {peer}") for peer in range(4)] == [b"0", b"1", b"2", b"3"]


def test_gloo_beside_rondel(rank, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    group = dist.new_group(backend="gloo")
    assert dist.get_backend(group) == "gloo"
    assert total(rank, group) == 6


def test_rondel_beside_gloo(shared_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    url = f"file://{shared_path}/store"
    dist.init_process_group("gloo", url, rank=rondel.rank(), world_size=4)
    assert dist.get_backend() == "gloo"
    assert total(rondel.rank(), dist.new_group(backend="rondel")) == 6
    dist.destroy_process_group()


@pytest.mark.parametrize("backends", ["cpu:gloo,cuda:rondel", "cuda:rondel,cpu:gloo"])
def test_a_list_gives_each_device_its_backend(backends, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group(backends)
    for group in (dist.group.WORLD, dist.new_group()):
        calls = rondel.counters().calls
        assert total(dist.get_rank(), group) == 6
        dist.barrier(group)
        dist.monitored_barrier(group)
        assert rondel.counters().calls == calls
        assert group._get_backend(torch.device("cuda")).name() == "rondel"
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.full([1], 1.0 * dist.get_rank())).backward()
    assert model.module.weight.grad == 1.5
    dist.destroy_process_group()


def test_a_list_may_give_rondel_the_cpu(rank, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    group = dist.new_group(backend="cpu:rondel,cuda:gloo")
    calls = rondel.counters().calls
    assert total(rank, group) == 6
    assert rondel.counters().calls == calls + 1
    assert group._get_backend(torch.device("cuda")).name() == "gloo"


def check_ranks_in_any_order(group, ranks):
    own, size = ranks.index(dist.get_rank()), len(ranks)
    assert dist.get_rank(group) == own
    whole, part = torch.empty(size), torch.tensor([1.0 * own])
    dist.all_gather_into_tensor(whole, part, group)
    assert whole.tolist() == list(range(size))
    dist.reduce_scatter_tensor(part, whole, group=group)
    assert part == size * own
    dist.all_to_all_single(whole, whole + 10 * own, group=group)
    assert whole.tolist() == [own + 10 * peer for peer in range(size)]
    parts = [torch.empty(1) for _ in ranks] if own == 0 else None
    dist.gather(part, parts, ranks[0], group)
    assert own or torch.cat(parts).tolist() == [size * peer for peer in range(size)]
    dist.scatter(part, parts and [-each for each in parts], ranks[0], group)
    assert part == -size * own
    dist.reduce_scatter(part, list(torch.arange(1.0 * size).split(1)), group=group)
    assert part == size * own


@pytest.mark.skipif(torch.__version__ < "2.14", reason="this torch splits only NCCL's groups")
def test_a_group_can_be_split_and_have_its_ranks_in_any_order(rank):
    ranks = [3, 0, 2]
    if torch.__version__ < "2.16":  # Its split_group() needs a GPU.
        group = dist.new_group(ranks, sort_ranks=False)
        half = dist.group.WORLD.split_group([rank % 2, rank % 2 + 2], group_name=f"{rank % 2}th")
    else:
        group = dist.split_group(split_ranks=[ranks])
        half = dist.split_group(split_ranks=[[0, 2], [1, 3]])
    if rank in ranks:
        check_ranks_in_any_order(group, ranks)
    assert total(rank, half) == 2 + 2 * (rank % 2)


def check_store():
    store = dist.distributed_c10d._get_default_store()
    store.add("count", 1)
    dist.barrier()
    assert store.add("count", 0) == 4
    assert total(dist.get_rank(), dist.new_group(backend="gloo")) == 6
    dist.barrier()


def test_several_hosts_share_a_store(shared_path, monkeypatch):
    rondel.shutdown()
    monkeypatch.setenv("RONDEL_HOST_ID", str(os.getpid()))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for name in ("MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)
    dist.init_process_group("rondel")
    assert rondel.local_size() == 1
    check_store()
    dist.destroy_process_group()

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = rondel.broadcast_object(taken.getsockname()[1])
        monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
        monkeypatch.setenv("MASTER_PORT", str(port))
        dist.init_process_group("rondel", "env://")
        check_store()
        dist.destroy_process_group()
    dist.init_process_group("rondel", "env://")
    check_store()
    assert dist.TCPStore("127.0.0.1", port).num_keys() > 1
    dist.destroy_process_group()

    dist.init_process_group("rondel", f"file://{shared_path}/store")
    check_store()
    dist.destroy_process_group()
    rondel.shutdown()


def test_a_store_that_cannot_be_reached_says_so(monkeypatch):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    elsewhere = _store.Server("127.0.0.1", "127.0.0.1", [], 1, "token")
    with pytest.raises(RuntimeError, match=r"has no store, since rank \d cannot reach port 1"):
        dist.PrefixStore("group", _store.connect(elsewhere)).get("key")


def test_a_wrong_world_size_is_refused():
    with pytest.raises(ValueError, match=r"world_size=8, but this process is rank \d of 4"):
        dist.init_process_group("rondel", world_size=8)
    assert not dist.is_initialized()
