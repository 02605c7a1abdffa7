"""Tests every call of torch.distributed against values worked out by hand."""

import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from events import HANG_SECONDS, delay_rank, wait_until
from torch import tensor
from torch.distributed import ReduceOp

SIZE = 4
HANG_LIMIT = timedelta(seconds=HANG_SECONDS)
pytestmark = pytest.mark.ranks(SIZE)


def grid(rank):
    return torch.arange(6.0).view(2, 3) + 10 * rank


def strided(values):
    return values.T.contiguous().T


layouts = pytest.mark.parametrize("layout", [torch.clone, strided])


def test_the_group_says_what_it_is(rank):
    assert dist.get_backend() == "rondel"
    assert dist.get_world_size() == SIZE
    assert dist.group.WORLD.name() == "rondel"


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        *[("SUM", 36), ("AVG", 9), ("MIN", 3), ("MAX", 15), ("PRODUCT", 3465)],
        *[("BAND", 3), ("BOR", 15), ("BXOR", 0)],
    ],
)
def test_reductions(rank, op, expected):
    everywhere, at_root, share = (tensor(4 * rank + 3) for _ in range(3))
    dist.all_reduce(everywhere, op := getattr(ReduceOp, op))
    dist.reduce(at_root, 1, op)
    dist.reduce_scatter_tensor(share, share.repeat(SIZE), op)
    assert everywhere == share == expected
    assert at_root == (expected if rank == 1 else 4 * rank + 3)


def test_premultiplied_sum(rank):
    value = tensor([rank + 1.0])
    dist.all_reduce(value, dist._make_nccl_premul_sum(0.25))
    assert value == 2.5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.uint8, torch.complex64])
def test_dtypes(rank, dtype):
    value = tensor([rank, 1], dtype=dtype)
    dist.all_reduce(value)
    assert value.tolist() == [6, 4]


def test_ranks_may_differ_in_shape_and_layout(rank):
    value = [grid(0), strided(grid(1)), grid(2).view(6), grid(3).requires_grad_()][rank]
    dist.all_reduce(value)
    assert value.flatten().tolist() == [60, 64, 68, 72, 76, 80]


def test_sparse(rank):
    dense = torch.zeros(5, 2)
    dense[[0, rank + 1]] = float(rank)
    value = dense.to_sparse(1)
    dist.all_reduce(value)
    assert value.to_dense()[:, 0].tolist() == [6, 0, 1, 2, 3]


@layouts
def test_reduce_and_broadcast(rank, layout):
    value = layout(grid(rank))
    dist.reduce(value, 2)
    assert value.equal(sum(map(grid, range(SIZE))) if rank == 2 else grid(rank))
    dist.broadcast(value, 3)
    assert value.equal(grid(3))


@layouts
def test_gathers_and_scatter(rank, layout):
    everyone = torch.stack([grid(peer) for peer in range(SIZE)])
    parts = [layout(torch.empty(2, 3)) for _ in range(SIZE)]
    dist.all_gather(parts, layout(grid(rank)))
    assert torch.stack(parts).equal(everyone)

    whole = layout(torch.empty(2 * SIZE, 3))
    dist.all_gather_into_tensor(whole, grid(rank))
    assert whole.equal(everyone.flatten(0, 1))

    dist.gather(-grid(rank), parts if rank == 1 else None, 1)
    assert torch.stack(parts).equal(-everyone if rank == 1 else everyone)

    own = layout(torch.empty(2, 3))
    dist.scatter(own, parts if rank == 1 else None, 1)
    assert own.equal(-grid(rank))


@pytest.mark.skipif(torch.__version__ < "2.14", reason="this torch has no gather_single")
def test_gather_into_one_tensor(rank):
    whole = torch.zeros(SIZE) if rank == 1 else None
    dist.gather_single(tensor([1.0 * rank]), whole, 1)
    assert rank != 1 or whole.tolist() == [0, 1, 2, 3]


def test_uneven_lists(rank):
    parts = [torch.empty(peer) for peer in range(SIZE)]
    dist.all_gather(parts, torch.full([rank], float(rank)))
    assert torch.cat(parts).tolist() == [1, 2, 2, 3, 3, 3]
    own = torch.empty(rank)
    dist.reduce_scatter(own, parts)
    assert own.tolist() == [SIZE * rank] * rank


def test_reduce_scatter_and_all_gather_in_place(rank):
    whole = torch.arange(8.0) + rank
    own = whole[2 * rank : 2 * rank + 2]
    dist.reduce_scatter_tensor(own, whole, ReduceOp.AVG)
    dist.all_gather_into_tensor(whole, own)
    assert whole.equal(torch.arange(8.0) + 1.5)


def test_all_to_all(rank):
    even = torch.empty(SIZE, dtype=torch.int64)
    dist.all_to_all_single(even, torch.arange(SIZE) + 10 * rank)
    assert even.tolist() == [rank + 10 * peer for peer in range(SIZE)]

    uneven = torch.empty(SIZE * rank, 2)
    dist.all_to_all_single(uneven, torch.full([6, 2], float(rank)), [rank] * SIZE, [0, 1, 2, 3])
    assert uneven[:, 1].tolist() == [peer for peer in range(SIZE) for _ in range(rank)]

    parts = [torch.empty(peer) for peer in range(SIZE)]
    dist.all_to_all(parts, [torch.full([rank], 10.0 * peer + rank) for peer in range(SIZE)])
    assert torch.cat(parts).tolist() == [10 * rank + peer for peer in (1, 2, 2, 3, 3, 3)]


def test_coalesced(rank):
    values = [tensor([1.0 * rank]), tensor([1.0, 2.0])]
    with dist.distributed_c10d._coalescing_manager():
        for value in values:
            dist.all_reduce(value)
    assert [value.tolist() for value in values] == [[6], [4, 8]]


def test_the_coalescing_manager_takes_a_device(rank):
    total, received = tensor([1.0 * rank]), torch.empty(1)
    with dist.distributed_c10d._coalescing_manager(None, total.device, async_ops=True) as manager:
        dist.isend(tensor([1.0 * rank]), (rank + 1) % SIZE)
        dist.irecv(received, (rank - 1) % SIZE)
        dist.all_reduce(total)
    manager.wait()
    assert (total, received) == (6, (rank - 1) % SIZE)


@pytest.mark.filterwarnings("ignore:.*all_gather_coalesced")
def test_all_gather_coalesced(rank):
    outputs = [[torch.empty(1), torch.empty(2, 3)] for _ in range(SIZE)]
    dist.all_gather_coalesced(outputs, [tensor([1.0 * rank]), grid(rank)])
    for peer, (first, second) in enumerate(outputs):
        assert first == peer
        assert second.equal(grid(peer))


def test_objects(rank):
    objects = [None] * SIZE
    dist.all_gather_object(objects, {"é" * rank})
    assert objects == [{""}, {"é"}, {"éé"}, {"ééé"}]

    gathered = [None] * SIZE if rank == 2 else None
    dist.gather_object("x" * rank, gathered, 2)
    own = [None]
    dist.scatter_object_list(own, gathered, 2)
    assert own == ["x" * rank]

    dist.broadcast_object_list(own, 3)
    assert own == ["xxx"]


def test_send_and_receive(rank):
    before, after = (rank - 1) % SIZE, (rank + 1) % SIZE
    first, second = strided(torch.empty(2, 3)), torch.empty(1)
    calls = [
        dist.P2POp(dist.isend, grid(rank), after, tag=1),
        dist.P2POp(dist.isend, tensor([-1.0 * rank]), after, tag=2),
        dist.P2POp(dist.irecv, second, before, tag=2),
        dist.P2POp(dist.irecv, first, before, tag=1),
    ]
    for work in dist.batch_isend_irecv(calls):
        work.wait()
    assert first.equal(grid(before))
    assert second == -before


def test_polling_delivers_the_result(rank):
    parts = [torch.empty(1) for _ in range(SIZE)]
    work = dist.all_gather(parts, tensor([1.0 * rank]), async_op=True)
    wait_until(work.is_completed)
    assert torch.cat(parts).tolist() == [0, 1, 2, 3]
    assert work.is_success()


def test_a_callback_may_wait_for_another_future(rank):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait() == 16


def test_a_callback_may_wait_for_a_later_future(rank):
    group = dist.new_group()
    if rank:
        dist.barrier()
    first, second = (dist.all_reduce(x, group=group, async_op=True).get_future() for x in ones(2))
    both = first.then(lambda future: future.value()[0] + second.wait()[0])
    if not rank:
        dist.barrier()
    assert both.wait() == 2 * SIZE


def test_pending_futures_share_their_threads(rank):
    group, count = dist.new_group(), 100
    threads = threading.active_count()
    if rank:
        dist.barrier()
    works = [dist.all_reduce(x, group=group, async_op=True) for x in ones(count)]
    works += [dist.irecv(x, (rank + 1) % SIZE) for x in ones(count)]
    futures = [work.get_future() for work in works]
    assert threading.active_count() <= threads + 3
    if not rank:
        dist.barrier()
    assert [future.wait()[0] for future in futures[:count]] == [SIZE] * count
    sends = [dist.isend(tensor([1.0 * index]), (rank - 1) % SIZE) for index in range(count)]
    assert [future.wait()[0] for future in futures[count:]] == list(range(count))
    assert all(work.wait() for work in sends)


def test_the_future_is_complete_after_a_wait(rank):
    work = dist.all_reduce(torch.ones(1), async_op=True)
    future = work.get_future()
    work.wait()
    assert future.done() and future.value()[0] == SIZE


def test_the_short_forms_of_the_groups_methods(rank):
    group, value, parts = dist.group.WORLD, tensor([1.0 * rank]), ones()
    group.allgather(parts, value).wait()
    assert torch.cat(parts).tolist() == [0, 1, 2, 3]
    group.reduce(value, 1, ReduceOp.MAX).wait()
    group.broadcast(value, root=1).wait()
    assert value == 3
    group.reduce_scatter(input_tensors=[parts], output_tensors=[value]).wait()
    assert value == SIZE * rank


def test_a_mismatch_fails_everywhere_and_the_group_goes_on(rank):
    value = torch.ones(2 if rank == 3 else 1)
    with pytest.raises(RuntimeError, match=r"rank 3 passed .*float32\[2\]"):
        dist.all_reduce(value)
    work = dist.all_reduce(value, async_op=True)
    with pytest.raises(RuntimeError, match="rank 3 passed"):
        work.get_future().wait()
    assert not work.is_success()
    dist.all_reduce(value[:1])
    assert value[0] == SIZE


def test_outputs_that_do_not_fit(rank):
    with pytest.raises(ValueError, match=r"have \[2, 2, 2, 2\] elements, but this rank passes 1"):
        dist.all_gather([torch.empty(2)] * SIZE, torch.ones(1))
    with pytest.raises(ValueError, match=r"splits are \[4, 0, 0, 0\], but \[1, 1, 1, 1\]"):
        dist.all_to_all_single(torch.empty(4), torch.ones(4), [4, 0, 0, 0], [1] * 4)


def test_a_wait_can_time_out_and_be_repeated(rank):
    group = dist.new_group()
    value = torch.ones(1)
    if rank == 0:
        work = dist.all_reduce(value, group=group, async_op=True)
        with pytest.raises(RuntimeError, match=r"all_reduce .* 0\.05 s: ranks 1, 2, 3 have not"):
            work.wait(timedelta(seconds=0.05))
    dist.barrier()
    (work if rank == 0 else dist.all_reduce(value, group=group, async_op=True)).wait()
    assert value == SIZE


def test_a_monitored_barrier_names_the_missing_rank(rank):
    group = dist.new_group()
    dist.monitored_barrier(group)
    if rank in (1, 3):
        work = dist.barrier(group, async_op=True)
    dist.barrier()
    if rank == 0:
        with pytest.raises(RuntimeError, match=r"monitored_barrier .*: rank 2 has not made the"):
            dist.monitored_barrier(group, timedelta(seconds=0.05))
    dist.barrier()
    if rank:
        (dist.barrier(group, async_op=True) if rank == 2 else work).wait()


def test_a_barrier_has_its_own_timeout(rank):
    group, options = dist.new_group(), dist.BarrierOptions()
    options.timeout = timedelta(seconds=0.05)
    if rank == 0:
        with pytest.raises(RuntimeError, match=r"barrier .* timeout of 0\.05 s"):
            group.barrier(options).wait()
    dist.barrier()
    if rank:
        dist.barrier(group)


def test_polling_sees_the_timeout(rank):
    group = dist.new_group()
    value = torch.ones(1)
    if rank == 0:
        group.set_timeout(timedelta(seconds=0.05))
        work = dist.all_reduce(value, group=group, async_op=True)
        wait_until(work.is_completed)
        assert not work.is_success()
        with pytest.raises(RuntimeError, match=r"timeout of 0\.05 s"):
            work.wait(HANG_LIMIT)
    dist.barrier()
    (work if rank == 0 else dist.all_reduce(value, group=group, async_op=True)).wait(HANG_LIMIT)
    assert value == SIZE


def ones(count=SIZE, **options):
    return [torch.ones(1, **options) for _ in range(count)]


# Each key is the expected error. Each call is valid if `bad` is False.
REFUSALS = {
    "3 tensors for 4": lambda bad: dist.all_gather(ones(SIZE - bad), torch.ones(1)),
    "5 tensors for 4": lambda bad: dist.reduce_scatter(torch.ones(1), ones(SIZE + bad)),
    "BOR takes integers": lambda bad: dist.all_reduce(
        tensor([1.0]), ReduceOp.BOR if bad else ReduceOp.SUM
    ),
    "takes ReduceOp.SUM": lambda bad: dist.all_reduce(
        torch.ones(1).to_sparse(), ReduceOp.MAX if bad else ReduceOp.SUM
    ),
    "has no rank 9": lambda bad: dist.group.WORLD.broadcast(ones(1), 9 * bad).wait(),
    "meta device": lambda bad: dist.group.WORLD.allreduce(
        [*ones(1), *ones(1, device="meta" if bad else "cpu"), *ones(1)]
    ).wait(),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_argument_on_one_rank_fails_on_all(rank, cause):
    with pytest.raises(ValueError, match=cause if rank == 1 else f"rank 1 refused.*{cause}"):
        REFUSALS[cause](rank == 1)
    value = torch.ones(1)
    dist.all_reduce(value)
    assert value == SIZE


@layouts
def test_a_call_may_use_the_outputs_of_pending_ones(rank, layout, shared_path):
    value, whole = layout(grid(rank)), layout(torch.zeros(2 * SIZE, 3))
    delay_rank(3, shared_path)
    dist.all_reduce(value, async_op=True)
    dist.all_gather_into_tensor(whole, value, async_op=True)
    dist.all_reduce(whole[2:4], async_op=True).wait()
    total = sum(map(grid, range(SIZE)))
    assert whole.equal(torch.cat([total, SIZE * total, total, total]))


def test_calls_on_other_memory_do_not_wait_but_the_last_wait_finishes_all(rank):
    other, parts, halves = dist.new_group(), ones(), torch.ones(2, 3)
    if rank:
        dist.barrier(other)
    dist.all_gather(parts, tensor([2.0 * rank]), async_op=True)
    works = [dist.all_reduce(half, async_op=True) for half in halves]
    if not rank:
        dist.barrier(other)
    works[-1].wait()
    assert torch.cat(parts).tolist() == [0, 2, 4, 6]
    assert halves.equal(torch.full([2, 3], 4.0))


def test_a_failure_that_nobody_waits_for_is_reported_once(rank):
    dist.all_reduce(torch.ones(2 if rank == 3 else 1), async_op=True)
    with pytest.raises(RuntimeError, match=r"an earlier all_reduce has failed: .*rank 3 passed"):
        dist.barrier()
    dist.barrier()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
def test_versions_are_bumped_by_the_calls_that_bump_them_in_gloo(rank):
    def ones(count=SIZE):
        return torch.ones(count)

    def bumps(call):
        call(output := ones())
        return output._version > 0

    assert bumps(lambda x: dist.all_gather([x, ones(), ones(), ones()], ones()))
    assert bumps(lambda x: dist.all_gather_into_tensor(x, ones(1)))
    assert bumps(lambda x: dist.reduce_scatter_tensor(x, ones(SIZE * SIZE)))
    assert bumps(lambda x: dist.reduce_scatter(x, [ones()] * SIZE))
    assert bumps(lambda x: dist.all_reduce_coalesced([x, ones()]))
    assert not bumps(dist.all_reduce)
    assert not bumps(lambda x: dist.broadcast(x, 0))
