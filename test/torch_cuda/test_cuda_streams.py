"""Results belong to streams: each call follows the work before it, and a wait orders the rest."""

import contextlib
import time

import pytest
import torch
import torch.distributed as dist
from cuda_calls import CALLS, COPIED, NEGOTIATED, PLAIN, RAGGED, SENDS, check, inputs_of_all
from events import wait_until
from gpu_job import held_stream, late_stream
from setups import DIRECT, EACH_PATH, EVERY, SIZE, on

import rondel.torch as hvd

INPUTS = inputs_of_all()


@pytest.fixture
def own(rank):
    return INPUTS[rank].cuda()


def overwrite_free_memory(like):
    """Fill the blocks that the allocator would give out next for the current stream."""
    return [torch.full_like(like, -99) for _ in range(2 * SIZE)]


@on(EVERY)
def test_a_call_follows_its_input_and_another_stream_follows_the_wait(rank, own):
    producer = torch.cuda.Stream()
    # The second time, an ordered call is launched before the ranks have compared it.
    for name in 2 * list(CALLS):
        with late_stream(producer):
            with torch.cuda.stream(producer):
                wait = CALLS[name].start(own.clone())
                overwrite_free_memory(own)
            result = wait().clone()
        check(name, result, INPUTS, rank)


@on(EACH_PATH)
def test_a_temporary_lives_until_a_late_stream_has_copied_it_back(rank, own):
    consumer = torch.cuda.Stream()
    for name, call in COPIED.items():
        wait = call.start(own.clone())
        with late_stream(consumer):
            with torch.cuda.stream(consumer):
                result = wait()
            overwrite_free_memory(own)
        torch.cuda.synchronize()
        check(name, result, INPUTS, rank)


@on(EACH_PATH)
@pytest.mark.parametrize("first", ["wait", "poll", "later call"])
def test_a_wait_follows_a_copy_back_that_another_stream_began(rank, own, first):
    strided = own.t().contiguous().t()
    parts = [torch.zeros_like(own) for _ in range(SIZE)]
    works = [dist.all_reduce(strided, async_op=True), dist.all_gather(parts, own, async_op=True)]
    other = torch.cuda.Stream()
    # Calls end in order, so both exchanges are over after this one.
    hvd.allreduce(own).cpu()
    with late_stream(other):
        with torch.cuda.stream(other):
            later = (
                dist.all_reduce(torch.ones_like(own), async_op=True) if "call" in first else None
            )
            for work in [] if later else works:
                work.wait() if first == "wait" else wait_until(work.is_completed)
        for work in works:
            work.wait()
        results = strided.clone(), torch.stack(parts)
    if later:
        later.wait()
    check("all_reduce", results[0], INPUTS, rank)
    check("all_gather into a list", results[1], INPUTS, rank)


@on(DIRECT)
def test_no_call_holds_the_host(rank, own, setup):
    names = [*PLAIN, *COPIED, *NEGOTIATED, *(RAGGED | SENDS if setup.path == "nccl" else [])]
    for hold in contextlib.nullcontext, held_stream:
        with hold():
            results = [CALLS[name].start(own.clone())() for name in names]
            total = own.clone()
            dist.all_reduce(total)
            # Nor may a call on the host queue behind those.
            assert hvd.allreduce(torch.ones(1), op=hvd.Sum).item() == SIZE
            dist.all_reduce(torch.ones(1))
        for name, result in zip([*names, "all_reduce"], [*results, total], strict=True):
            check(name, result, INPUTS, rank)


@on(EACH_PATH)
def test_a_call_does_not_wait_for_later_work(rank, own):
    consumer = torch.cuda.Stream()
    for name, call in (PLAIN | NEGOTIATED).items():
        call.start(own.clone())().cpu()
        # The fault shows if rank 0 has queued its later work before the ranks agree.
        time.sleep(0.02 if rank else 0)
        wait = call.start(own.clone())
        with held_stream(), torch.cuda.stream(consumer):
            check(name, wait(), INPUTS, rank)


@on(EACH_PATH)
def test_a_futures_callback_runs_on_the_ranks_gpu_and_sees_the_result(rank, own):
    def doubled(future):
        return future.value()[0] * torch.full((), 2.0, device="cuda")

    producer = torch.cuda.Stream()
    with late_stream(producer):
        with torch.cuda.stream(producer):
            future = dist.all_reduce(own.clone(), async_op=True).get_future().then(doubled)
        result = future.wait() / 2
    assert result.device == own.device
    check("all_reduce", result, INPUTS, rank)


@on(EACH_PATH)
@pytest.mark.parametrize("async_ops", [False, True])
def test_coalescing_with_a_device(rank, own, async_ops):
    with late_stream(torch.cuda.current_stream()):
        tensors = [own.clone(), own.clone()]
        with dist._coalescing_manager(device=own.device, async_ops=async_ops) as manager:
            for tensor in tensors:
                dist.all_reduce(tensor)
        manager.wait()
        results = [tensor.clone() for tensor in tensors]
    for result in results:
        check("all_reduce", result, INPUTS, rank)
