"""Tests asynchronous calls, threads, and how long arrays are kept alive."""

import ctypes
import gc
import random
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from events import delay_rank, wait_until, when_pending
from samples import assert_same, sample, total

import rondel

pytestmark = pytest.mark.ranks(2)


def test_named_calls_match_in_any_order(rank):
    order = random.Random(rank).sample(range(200), 200)
    handles = {n: rondel.allreduce_async(np.full(n, n * rank), False, f"t{n}") for n in order}
    for n, handle in handles.items():
        assert_same(rondel.synchronize(handle), np.full(n, n))


def test_poll_and_timeouts(rank):
    if rank == 0:
        handle = rondel.allreduce_async(sample(0), False, "late")
        assert not rondel.poll(handle)
        start = time.monotonic()
        with pytest.raises(TimeoutError, match=r"after 0\.25 s"):
            handle.wait(timeout=0.25)
        assert time.monotonic() - start >= 0.25
        with pytest.raises(ValueError, match="timeout is -1"):
            handle.wait(-1)
    rondel.barrier()
    if rank == 1:
        handle = rondel.allreduce_async(sample(1), False, "late")
    wait_until(lambda: rondel.poll(handle))
    assert_same(handle.wait(0), total(2))
    assert handle.wait() is handle.wait()


def test_a_barrier_waits_for_the_last_rank(rank, shared_path):
    delay_rank(1, shared_path)
    if rank == 1:
        (shared_path / "late").touch()
    assert rondel.barrier_async().wait() is None
    assert (shared_path / "late").exists()


def test_waiting_lets_other_threads_run(rank):
    """Rank 1 answers the first call only after the second, which needs the GIL meanwhile."""
    if rank == 0:
        second = when_pending(lambda: rondel.barrier(name="second"))
        rondel.barrier(name="first")
        second.join()
    else:
        rondel.barrier(name="second")
        rondel.barrier(name="first")


def test_the_engine_needs_no_gil(rank, shared_path):
    """Rank 0 keeps the GIL until rank 1 has the result of a call that allocates on both."""
    holding, done = shared_path / "holding", shared_path / "done"
    if rank == 1:
        rondel.barrier()
        wait_until(holding.exists)
        rondel.allgather(sample(rank), "gathered")
        done.touch()
        return
    handle = rondel.allgather_async(sample(rank), "gathered")
    rondel.barrier()
    libc = ctypes.PyDLL(None)  # Its functions do not release the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    libc.mkdir(bytes(holding), 0o700)
    while libc.access(bytes(done), 0) != 0:
        libc.usleep(1000)
    sys.setswitchinterval(interval)
    assert handle.wait().shape == (8, 3)


def test_many_threads_call_at_once(rank):
    def work(thread):
        for step in range(100):
            gathered = rondel.allgather(np.array([thread, step, rank]), f"thread {thread}")
            assert gathered.tolist() == [thread, step, 0, thread, step, 1]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_many_threads_wait_for_one_handle(rank):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            array = np.ones((300, 300)).T
            handle = rondel.allreduce_async_(array, op=rondel.Sum)
            assert all(result is array for result in pool.map(rondel.synchronize, [handle] * 4))
            assert (array == 2).all()


def test_a_dropped_handle_keeps_its_arrays_until_the_call_completes(rank):
    array = np.full(1_000_000, rank + 1.0)
    watch = weakref.ref(array)
    if rank == 0:
        rondel.allreduce_async_(array, False, "dropped")
        del array
        gc.collect()
        rondel.barrier()
        assert watch() is not None
        rondel.barrier()
    else:
        rondel.barrier()
        rondel.barrier()
        assert (rondel.allreduce(array, False, "dropped") == 3).all()
        del array
    wait_until(lambda: not rondel.allreduce(watch() is not None, op=rondel.Max))


def test_a_finished_handle_keeps_its_result_alone(rank):
    class Holder(np.ndarray):
        pass

    array = sample(rank)
    watch = weakref.ref(array)
    handle = rondel.allreduce_async(array)
    del array
    handle.wait()
    assert watch() is None

    cyclic = sample(rank).view(Holder)
    watch = weakref.ref(cyclic)
    cyclic.handle = rondel.allreduce_async_(cyclic)
    cyclic.handle.wait()
    del cyclic
    gc.collect()
    assert watch() is None
