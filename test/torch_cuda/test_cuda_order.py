"""Ordered calls: a mismatch is found behind the launch, and all communicators share one order."""

import random
import time

import pytest
import torch
import torch.distributed as dist
from cuda_calls import check, inputs_of_all
from cuda_training import batches, by_ddp, check_against_one_process, network, take_step
from setups import EACH_PATH, NCCL, SIZE, on
from step_times import TINY, compare

CULPRIT = 2
NAMES_THE_CULPRIT = rf"rank {CULPRIT} passed"
MISTAKES = {
    "size": lambda small, large: dist.all_reduce(large),
    "collective": lambda small, large: dist.broadcast(small, 0),
}


def make_a_mistake(rank, mistake):
    small, large = torch.ones(8, device="cuda"), torch.ones(16, device="cuda")
    # Only a call whose like has run is launched before it is compared.
    dist.all_reduce(small)
    mistake(small, large)
    torch.cuda.synchronize()
    with pytest.raises(RuntimeError, match=NAMES_THE_CULPRIT):
        mistake(small, large) if rank == CULPRIT else dist.all_reduce(small)
        torch.cuda.synchronize()
        dist.barrier()


@on(NCCL[:1])
@pytest.mark.parametrize(
    ("mistake", "variables"),
    [
        ("size", {"STANDIN_NCCL_MISMATCH": "finish"}),
        ("collective", {"STANDIN_NCCL_MISMATCH": "hang"}),
    ],
    ids=["nccl_finishes", "nccl_hangs"],
)
def test_a_mismatch_behind_the_launch_is_reported_on_every_rank(rank, mistake, engine, capfd):
    make_a_mistake(rank, MISTAKES[mistake])
    torch.cuda.synchronize()
    with pytest.raises(RuntimeError, match=NAMES_THE_CULPRIT):
        dist.all_reduce(torch.ones(8, device="cuda"))
    engine.stop()
    # A script that makes no further call must learn of it too.
    assert NAMES_THE_CULPRIT in capfd.readouterr().err


@on(EACH_PATH[1:])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mismatch_on_another_path_leaves_the_group_usable(rank, mistake):
    make_a_mistake(rank, MISTAKES[mistake])
    ones = torch.ones(8, device="cuda")
    dist.all_reduce(ones)
    assert ones.tolist() == [SIZE] * 8


@pytest.fixture
def pytorchs_nccl(rank):
    group = dist.new_group(
        backend="nccl", device_id=torch.device("cuda", torch.cuda.current_device())
    )
    yield group
    torch.cuda.synchronize()
    dist.destroy_process_group(group)


@on(NCCL)
def test_calls_beside_pytorchs_own_nccl_group(rank, setup, pytorchs_nccl):
    """The stand-in runs one NCCL kernel at a time, and aborts if the ranks' orders differ."""
    groups = [dist.group.WORLD, pytorchs_nccl, dist.new_group(), pytorchs_nccl]
    delays = random.Random(SIZE * setup.seed + rank)
    # A size that is new to a group is launched by the engine's thread, and others by the caller.
    inputs = [inputs_of_all(columns=41 + step // 8, step=step) for step in range(24)]
    tensors = [each[rank].cuda() for each in inputs]
    works = []
    for step, tensor in enumerate(tensors):
        time.sleep(delays.choice([0, 0, 0.005]))
        works.append(dist.all_reduce(tensor, group=groups[step % len(groups)], async_op=True))
    for work, tensor, each in zip(works, tensors, inputs, strict=True):
        work.wait()
        check("all_reduce", tensor, each, rank)


@on(NCCL[:1])
def test_ddp_on_rondel_and_on_pytorchs_nccl_in_turn(rank, pytorchs_nccl):
    trainers = [
        by_ddp(network(seed=rank), process_group=group, bucket_cap_mb=1e-4)
        for group in (dist.group.WORLD, pytorchs_nccl)
    ]
    all_batches = batches(steps=3)
    for batch in all_batches[:, rank].cuda():
        for model, optimizer in trainers:
            take_step(model, optimizer, batch)
    for model, _ in trainers:
        check_against_one_process(model, network(), all_batches)


@on(NCCL[:1])
def test_the_timing_of_gpu_check_compares_each_way_to_train(rank, pytorchs_nccl):
    lines = list(compare(TINY, pytorchs_nccl))
    assert [line.partition(":")[0] for line in lines] == ["DDP", "DistributedOptimizer", "FSDP2"]
    assert all(line.endswith(("is met", "is MISSED")) for line in lines)
