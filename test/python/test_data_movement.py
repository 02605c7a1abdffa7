"""Tests the calls that move arrays and objects without reducing them."""

import numpy as np
import pytest
from samples import COMPLEX, MOVED_ONLY, REAL, assert_same, sample, samples

import rondel

pytestmark = pytest.mark.ranks(1, 2, 3)


def ragged(size):
    return [sample(rank, (2 * rank, 3)) for rank in range(size)]


def test_any_dtype_can_be_moved(rank, size):
    for dtype in [*REAL, *COMPLEX, bool, *MOVED_ONLY]:
        arrays = samples(size, (4, 3), dtype)
        assert_same(rondel.broadcast(arrays[rank], size - 1), arrays[-1])
        assert_same(rondel.allgather(arrays[rank]), np.concatenate(arrays))


def test_broadcast_in_each_form(rank, size):
    root = size - 1
    array = sample(rank)
    assert_same(rondel.broadcast(array, root), sample(root))
    assert_same(rondel.broadcast_async(array, root).wait(), sample(root))
    assert_same(array, sample(rank))
    assert rondel.broadcast_(array, root) is array
    assert_same(array, sample(root))
    array = sample(rank)
    assert rondel.broadcast_async_(array, 0).wait() is array
    assert_same(array, sample(0))


def test_allgather_takes_any_number_of_rows(rank, size):
    joined = np.concatenate(ragged(size))
    assert_same(rondel.allgather(ragged(size)[rank]), joined)
    assert_same(rondel.allgather_async(ragged(size)[rank]).wait(), joined)
    assert_same(rondel.allgather(np.int16(rank)), np.arange(size, dtype=np.int16))
    arrays = [ragged(size)[rank], np.empty((rank, 0)), rank]
    for results in rondel.grouped_allgather(arrays), rondel.grouped_allgather_async(arrays).wait():
        assert_same(results[0], joined)
        assert_same(results[1], np.empty((sum(range(size)), 0)))
        assert_same(results[2], np.arange(size))


def test_a_gathered_array_is_an_ordinary_one(rank, size):
    part = rondel.allgather(sample(rank))[:4]
    assert part.ctypes.data % 64 == 0
    for _ in range(20):  # This would reuse the memory if it had been freed.
        rondel.allgather(np.zeros((4, 3), np.float32))
    part += 1
    assert_same(part, sample(0) + 1)


def test_out_may_be_strided_and_on_some_ranks_only(rank, size):
    joined = np.concatenate(ragged(size))
    out = np.empty(joined.shape[::-1], np.float32).T if rank == size - 1 else None
    result = rondel.allgather(ragged(size)[rank], out=out)
    assert out is None or result is out
    assert_same(result, joined)


def test_gather_and_scatter(rank, size):
    root = size - 1
    array = ragged(size)[rank]
    for result in rondel.gather(array, root), rondel.gather_async(array, root).wait():
        if rank == root:
            assert_same(result, np.concatenate(ragged(size)))
        else:
            assert result is None
    share = np.array_split(sample(root), size)[rank]
    assert_same(rondel.scatter(sample(rank), root), share)
    out = np.empty_like(share)
    assert rondel.scatter_async(sample(rank), root, out=out).wait() is out
    assert_same(out, share)


def test_alltoall_with_equal_splits(rank, size):
    arrays = [sample(peer, (size * (peer + 1), 2)) for peer in range(size)]
    expected = np.concatenate([np.split(array, size)[rank] for array in arrays])
    assert_same(rondel.alltoall(arrays[rank]), expected)
    assert_same(rondel.alltoall_async(arrays[rank]).wait(), expected)


def test_alltoall_with_splits_tells_those_received(rank, size):
    splits = np.arange(size * size, dtype=np.int32).reshape(size, size)
    arrays = [sample(peer, (splits[peer].sum(), 2)) for peer in range(size)]
    parts = [np.split(arrays[peer], splits[peer].cumsum())[rank] for peer in range(size)]
    for result, received in (
        rondel.alltoall(arrays[rank], splits[rank]),
        rondel.alltoall_async(arrays[rank], splits[rank].tolist()).wait(),
    ):
        assert_same(result, np.concatenate(parts))
        assert_same(received, splits[:, rank].astype(np.int64))


def test_send_and_receive_round_a_ring(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    sends = [rondel.send_async(sample(rank) + tag, after, tag) for tag in (1, 2)]
    room = np.empty((3, 4), np.float32).T
    assert rondel.receive(room, before, tag=2) == before
    assert_same(room, sample(before) + 2)
    assert rondel.receive(room, tag=1) == before
    assert_same(room, sample(before) + 1)
    assert [send.wait() for send in sends] == [None, None]

    arrival = rondel.receive_async(room)
    rondel.send(sample(rank), after)
    assert arrival.wait() == before
    assert_same(room, sample(before))


def test_objects(rank, size):
    objects = [{"rank": peer, "text": "é" * 100_000 * peer} for peer in range(size)]
    assert rondel.allgather_object(objects[rank]) == objects
    assert rondel.broadcast_object(objects[rank], size - 1, "state") == objects[-1]
    assert rondel.broadcast_object(None if rank == 0 else (n for n in ())) is None


def test_a_lambda_travels_by_cloudpickle(rank):
    assert rondel.broadcast_object(lambda x: x + rank)(5) == 5


def test_an_object_that_cannot_be_pickled_fails_everywhere(rank):
    thing = (n for n in ()) if rank == 0 else 1
    kind, text = (TypeError, "generator") if rank == 0 else (RuntimeError, "rank 0 cannot pickle")
    for call in rondel.broadcast_object, rondel.allgather_object:
        with pytest.raises(kind, match=text):
            call(thing)
    assert rondel.broadcast_object(rank) == 0


def test_equal_rows_need_no_exchange_of_sizes(rank, size):
    own, whole = np.full((size, 2), rank), np.repeat(np.arange(size), 2 * size).reshape(-1, 2)
    before = rondel.counters().batches
    assert rondel.allgather(own, equal_rows=True).tolist() == whole.tolist()
    assert rondel.counters().batches == before + 1
    gathered = rondel.gather(own, 0, out=np.empty_like(whole), equal_rows=True)
    assert gathered is None if rank else gathered.tolist() == whole.tolist()
    handle = rondel.alltoall_async(own, equal_rows=True)
    assert handle.wait().tolist() == whole[::size].tolist() and handle.queued()
    if size > 1:
        with pytest.raises(rondel.RondelError, match="shape"):
            rondel.allgather(own[:rank], equal_rows=True)
