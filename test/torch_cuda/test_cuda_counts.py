"""What a training step costs in steady state. A real GPU can show only that the host goes on."""

import runpy
from functools import partial
from pathlib import Path

import gpu_job
import pytest
import torch
from cuda_training import (
    DDP_WARM_UP,
    batches,
    by_ddp,
    by_fsdp2,
    by_optimizer,
    check_against_one_process,
    network,
    sgd,
    take_step,
)
from gpu_job import REAL
from setups import NCCL, SIZE, Setup, on, shares_gpus
from torch import nn

import rondel.torch as hvd

MIB = 1 << 20
LAYERS = 2
THROUGH_THE_HOST = "host_waits", "bytes_to_host", "bytes_to_device"

needs_counters = pytest.mark.skipif(REAL, reason="only the stand-in has counters")


def train_with_the_last_steps_held(rank, distribute, make, warm_up, held):
    """Give the counts of one step. The host must get through the held steps by itself."""
    model, optimizer = distribute(make())
    all_batches = batches(warm_up + held, width=make.keywords["width"])
    own_batches = all_batches[:, rank].cuda()
    for batch in own_batches[:warm_up]:
        take_step(model, optimizer, batch)
    torch.cuda.synchronize()
    if not REAL:
        gpu_job.reset_counts()
    with gpu_job.held_stream():
        for batch in own_batches[warm_up:]:
            take_step(model, optimizer, batch)
    names = *THROUGH_THE_HOST, "move_bytes", "nccl_launches", "nccl_bytes_between_hosts"
    counts = {} if REAL else gpu_job.counts(*names)
    check_against_one_process(model, make(), all_batches)
    return {name: count / held for name, count in counts.items()}


@on([Setup("nccl", hosts=2), Setup("ipc")])
@pytest.mark.parametrize(
    ("distribute", "warm_up"),
    [(by_ddp, DDP_WARM_UP), (by_fsdp2, 2), (partial(by_fsdp2, copies=2), 2), (by_optimizer, 2)],
    ids=["ddp", "fsdp2", "hsdp", "optimizer"],
)
def test_the_host_runs_steps_ahead_of_the_gpu(rank, distribute, warm_up):
    counts = train_with_the_last_steps_held(rank, distribute, partial(network, width=8), warm_up, 2)
    # The optimizer's check of the replicas reads a sample of the weights, but does not wait for it.
    names = ["host_waits"] if distribute is by_optimizer else THROUGH_THE_HOST
    assert not any(counts.get(name) for name in names), counts


def direct_step(setup, rank, launches, ring_bytes):
    """Give the counts of a step in which each rank sends so many bytes to the next on a ring."""
    hosts = SIZE if shares_gpus() else setup.hosts
    is_last_of_host = hosts > 1 and (rank + 1) % (SIZE // hosts) == 0
    return dict.fromkeys([*THROUGH_THE_HOST, "move_bytes"], 0) | {
        "nccl_launches": launches,
        "nccl_bytes_between_hosts": ring_bytes * is_last_of_host,
    }


@needs_counters
@on(NCCL)
def test_ddp_hands_each_bucket_to_nccl_whole(rank, setup):
    make = partial(network, width=512, layers=LAYERS, bias=False)
    distribute = partial(by_ddp, bucket_cap_mb=1)
    counts = train_with_the_last_steps_held(rank, distribute, make, DDP_WARM_UP, 1)
    assert counts == direct_step(setup, rank, LAYERS, LAYERS * 2 * MIB * (SIZE - 1) / SIZE)


@needs_counters
@on(NCCL)
def test_fsdp2_hands_each_layer_to_nccl_whole(rank, setup):
    make = partial(network, width=1024, layers=LAYERS, bias=False)
    counts = train_with_the_last_steps_held(rank, by_fsdp2, make, 1, 1)
    # A layer is gathered in each pass, and its gradient is scattered.
    assert counts == direct_step(setup, rank, 3 * LAYERS, 3 * LAYERS * MIB * (SIZE - 1))


@needs_counters
@on(NCCL[:1])
@pytest.mark.parametrize("variables", [{"RONDEL_GPU_BUFFER_BYTES": None}], ids=["defaults"])
def test_the_optimizer_needs_few_launches_for_resnet50(rank):
    """Only two ranks train, as the stand-in takes seconds to move this much among four."""
    pair = hvd.add_process_set([0, 1])
    if pair.included():
        sets = runpy.run_path(Path(__file__).parents[2] / "bench/compare/jobs/gradient_sets.py")
        sizes = sets["resnet50"]()[::-1]
        model = nn.ParameterList(torch.zeros(size, device="cuda") for size in sizes)
        optimizer = hvd.DistributedOptimizer(sgd(model), process_set=pair)
        for _ in range(3):
            gpu_job.reset_counts()
            optimizer.zero_grad()
            sum(weight[-1] * (rank + index) for index, weight in enumerate(model)).backward()
        counts = gpu_job.counts("nccl_launches", *THROUGH_THE_HOST)
        assert 1 <= counts.pop("nccl_launches") <= 12
        assert not any(counts.values()), counts
        last = torch.stack([weight.grad[-1] for weight in model])
        assert last.tolist() == [index + 0.5 for index in range(len(sizes))]
    hvd.barrier()
