"""The backend "rondel" treats CUDA tensors as PyTorch's NCCL backend does."""

import threading

import gpu_job
import pytest
import standin_jobs
import torch
import torch.distributed as dist
from events import wait_until
from gpu_job import REAL, held_stream, late_stream
from pytest_jobs import SCRIPT_SETTINGS
from setups import DIRECT, EACH_PATH, NCCL, SIZE, on

import rondel

MIB = 1 << 20


def full(count, value, **options):
    return torch.full([count], float(value), device="cuda", **options)


@on(DIRECT)
@pytest.mark.parametrize("async_op", [False, True])
def test_memory_is_reused_while_the_host_runs_ahead(rank, async_op):
    def step():
        share, whole = full(MIB // 4, 0), full(SIZE * MIB // 4, rank)
        if work := dist.reduce_scatter_tensor(share, whole, async_op=async_op):
            work.wait()
        return share[0].clone()

    step()
    torch.cuda.synchronize()
    reserved, allocated = torch.cuda.memory_reserved(), torch.cuda.memory_allocated()
    with held_stream():
        results = [step() for _ in range(8)]
        assert torch.cuda.memory_reserved() == reserved
        assert torch.cuda.memory_allocated() < allocated + MIB
    assert torch.stack(results).tolist() == [6] * 8


@on(EACH_PATH)
@pytest.mark.parametrize("waiter", ["nobody", "another stream"])
def test_an_input_outlives_its_call(rank, waiter):
    """The allocator would give the input's block straight back to the caller's stream."""
    caller, other, whole = torch.cuda.current_stream(), torch.cuda.Stream(), full(SIZE, -1)
    dist.all_gather_into_tensor(whole, full(1, 0))
    # This holds up the group's side stream, and not the caller's.
    with late_stream(other):
        with torch.cuda.stream(other):
            dist.all_reduce(full(1, 0), async_op=True)
        work = dist.all_gather_into_tensor(whole, full(1, rank), async_op=True)
        if waiter != "nobody":
            with torch.cuda.stream(other):
                work.wait()
        del work
        overwritten = [full(1, -1) for _ in range(4)]
    dist.all_reduce(overwritten[0])
    caller.wait_stream(other)
    assert whole.tolist() == list(range(SIZE))


@on(DIRECT)
def test_a_future_completes_at_the_launch_and_polling_follows_the_gpu(rank):
    threads = []

    def doubled(future):
        threads.append(threading.current_thread())
        return 2 * future.value()[0]

    def call():
        work = dist.all_reduce(full(3, rank), async_op=True)
        future = work.get_future()
        assert future.done()
        return work, future.then(doubled).wait()

    call()
    with held_stream():
        work, result = call()
        assert not work.is_completed()
    wait_until(work.is_completed)
    assert result.tolist() == [12] * 3
    assert threads == [threading.current_thread()] * 2


@on(EACH_PATH)
def test_calls_take_effect_in_order_without_waits(rank):
    value, parts = full(4, rank).view(2, 2).t(), [full(4, -1) for _ in range(SIZE)]
    with late_stream(torch.cuda.current_stream()):
        dist.all_reduce(value, async_op=True)
        dist.all_gather(parts, value, async_op=True)
        dist.all_reduce(parts[1])
        result = torch.stack(parts)
    assert result[:, 0].tolist() == [6, 24, 6, 6]


def lists_and_ragged_calls(rank):
    """Rank r has r + 1 elements wherever sizes may differ."""
    results = {}
    parts = results["all_gather"] = [full(peer + 1, -1) for peer in range(SIZE)]
    dist.all_gather(parts, full(rank + 1, rank))
    (share,) = results["ragged reduce_scatter"] = [full(rank + 1, -1)]
    dist.reduce_scatter(share, parts)
    (share,) = results["reduce_scatter"] = [full(2, -1)]
    dist.reduce_scatter(share, [full(2, peer) for peer in range(SIZE)])
    received = results["all_to_all"] = [full(rank + 1, -1) for _ in range(SIZE)]
    dist.all_to_all(received, [part + 10 * rank for part in parts])
    gathered = [full(peer + 1, -1) for peer in range(SIZE)] if rank == 1 else None
    dist.gather(full(rank + 1, rank), gathered, 1)
    results["gather"] = gathered or parts
    (share,) = results["scatter"] = [full(2, -1)]
    dist.scatter(share, [full(2, peer) for peer in range(SIZE)] if rank == 1 else None, 1)
    (bits,) = results["bitwise"] = [full(1, 1 << rank, dtype=torch.int32)]
    dist.all_reduce(bits, dist.ReduceOp.BOR)
    return results


@on(EACH_PATH)
def test_lists_and_ragged_calls_stay_on_the_gpu(rank, setup):
    results = lists_and_ragged_calls(rank)
    if setup in DIRECT:
        torch.cuda.synchronize()
        if not REAL:
            gpu_job.reset_counts()
        with held_stream():
            results = lists_and_ragged_calls(rank)
        assert REAL or not any(gpu_job.counts("bytes_to_host", "bytes_to_device").values())
    everyone = [peer for peer in range(SIZE) for _ in range(peer + 1)]
    assert {name: torch.cat(tensors).tolist() for name, tensors in results.items()} == {
        "all_gather": everyone,
        "ragged reduce_scatter": [SIZE * rank] * (rank + 1),
        "reduce_scatter": [SIZE * rank] * 2,
        "all_to_all": [rank + 10 * peer for peer in range(SIZE) for _ in range(rank + 1)],
        "gather": everyone,
        "scatter": [rank] * 2,
        "bitwise": [15],
    }


@on(NCCL[:1])
@pytest.mark.filterwarnings("ignore:.*all_reduce_coalesced")
def test_equal_sizes_are_launched_without_the_peers(rank):
    """Only a call that needs no exchange of sizes can return before the peers have made theirs."""
    own, whole, parts = full(5, rank), full(5 * SIZE, 0), [full(5, 0) for _ in range(SIZE)]

    def calls():
        dist.all_gather(parts, own)
        dist.reduce_scatter(own, parts)
        dist.scatter(own, parts if rank == 0 else None, 0)
        dist.gather_single(own, whole if rank == 0 else None, 0)
        dist.all_to_all_single(torch.empty_like(whole), whole)
        dist.all_reduce_coalesced(parts)

    calls()
    torch.cuda.synchronize()
    own.fill_(rank)
    if rank:
        rondel.barrier(name="rank 0 has made its calls")
    calls()
    if not rank:
        rondel.barrier(name="rank 0 has made its calls")
    assert torch.stack(parts)[:, 0].tolist() == [SIZE * peer for peer in range(SIZE)]


@on(EACH_PATH)
def test_sends_may_come_before_all_receives(rank):
    before, after = (rank - 1) % SIZE, (rank + 1) % SIZE
    strided, plain = full(6, -1).view(2, 3).t(), full(MIB // 2, -1)
    with late_stream(torch.cuda.current_stream()):
        sends = [dist.isend(full(6, rank), after), dist.isend(full(MIB // 2, rank), after)]
        future = dist.irecv(strided, before).get_future()
        assert dist.recv(plain) == before
        results = future.wait()[0].min(), plain.min()
        assert all(work.wait() for work in sends)
    assert results == (before, before)

    with dist._coalescing_manager(device=plain.device):
        dist.send(full(6, rank), before)
        dist.recv(strided, after)
    assert strided.min() == after


@on(EACH_PATH[:1])
def test_a_barrier_waits_for_the_stream(rank):
    group = dist.new_group(device_id=torch.device("cuda", torch.cuda.current_device()))
    for options in {"group": group}, {"device_ids": [torch.cuda.current_device()]}:
        with late_stream(torch.cuda.current_stream()):
            dist.barrier(**options)
            assert torch.cuda.current_stream().query()


@on(NCCL[:1])
def test_a_bound_group_splits_and_a_list_gives_the_cpu_to_gloo(rank, engine, monkeypatch):
    from torch.distributed.device_mesh import init_device_mesh

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    device = torch.device("cuda", torch.cuda.current_device())
    for backend in "rondel", "cpu:gloo,cuda:rondel":
        dist.destroy_process_group()
        dist.init_process_group(backend, device_id=device)
        assert dist.group.WORLD.bound_device_id == device
        group = init_device_mesh("cuda", (2, 2)).get_group(1)
        on_gpu, on_cpu = full(1, rank), torch.full([1], rank)
        calls = rondel.counters().calls
        dist.all_reduce(on_cpu, group=group)
        assert rondel.counters().calls - calls == (backend == "rondel")
        dist.all_reduce(on_gpu, group=group)
        assert on_gpu.item() == on_cpu.item() == [1, 5][rank // 2]
    engine.stop()


FAILURES = """
    import datetime
    from pathlib import Path
    import gpu_job, pytest, torch, torch.distributed as dist
    import rondel.torch.distributed
    from events import wait_until

    def start():
        dist.init_process_group("rondel")
        gpu_job.use_gpu(dist.get_rank())
        tensors = [torch.ones(count, device="cuda") for count in (2, 3)]
        for tensor in tensors:
            dist.all_reduce(tensor)
        dist.barrier()
        return tensors[dist.get_rank()]

    own = start()
    with pytest.raises(RuntimeError, match="timeout of 0.1 s: rank 1 has not made the call"):
        if dist.get_rank() == 0:
            dist.set_timeout(datetime.timedelta(seconds=0.1))
            dist.all_reduce(own)
            torch.cuda.synchronize()
        rondel.barrier(name="after the call")
    dist.destroy_process_group()
    rondel.shutdown()

    own = start()
    with pytest.raises(RuntimeError, match="rank 1 passed"):
        work = dist.all_reduce(own, async_op=True)
        wait_until(work.is_completed)
        work.wait()
    Path(f"done-{dist.get_rank()}").touch()
    wait_until(lambda: len(list(Path().glob("done-*"))) == 2)
"""


@pytest.mark.slow
@pytest.mark.skipif(REAL, reason="NCCL's behaviour after a mismatch is undefined")
def test_failures_behind_a_launch(mpirun, tmp_path):
    """A call times out while the host waits inside CUDA, and then a wait raises a mismatch.

    This is a job of its own, since one that has lost a group exits without finalizing MPI.
    """
    settings = {"RONDEL_GPU_BUFFER_BYTES": "2M", "STANDIN_NCCL_MISMATCH": "hang"}
    settings["RONDEL_EXIT_ON_LATE_ERROR"] = "0"
    settings["PYTHONPATH"] = f"{standin_jobs.HERE}:{SCRIPT_SETTINGS['PYTHONPATH']}"
    mpirun(2, FAILURES, env=standin_jobs.environment(2) | settings)
    assert len(list(tmp_path.glob("done-*"))) == 2
