"""torch.cuda.graph captures collectives, and each replay reduces the values of that moment."""

import pytest
import torch.distributed as dist
from cuda_calls import PLAIN, check, inputs_of_all
from cuda_training import (
    DDP_WARM_UP,
    batches,
    by_ddp,
    check_against_one_process,
    network,
    take_step,
)
from gpu_job import captured
from setups import EACH_PATH, NCCL, on


@on(NCCL)
def test_collectives(rank):
    own = inputs_of_all()[rank].cuda()

    def make_all_calls():
        results = {name: call.start(own.clone())() for name, call in PLAIN.items()}
        blocking = own.clone()
        dist.all_reduce(blocking)
        return [*results.items(), ("all_reduce", blocking)]

    make_all_calls()
    graph, results = captured(make_all_calls)
    for step in range(1, 4):
        inputs = inputs_of_all(step=step)
        own.copy_(inputs[rank])
        graph.replay()
        # Calls outside the graph share its communicator.
        for name, result in [*make_all_calls(), *results]:
            check(name, result, inputs, rank)


@on(NCCL[:1])
def test_a_ddp_step(rank):
    model, optimizer = by_ddp(network(seed=rank), bucket_cap_mb=1e-4)
    all_batches = batches(DDP_WARM_UP + 2)
    for batch in all_batches[:DDP_WARM_UP, rank].cuda():
        take_step(model, optimizer, batch)
    graph, _ = captured(lambda: take_step(model, optimizer, batch))
    for later in all_batches[DDP_WARM_UP:, rank]:
        batch.copy_(later)
        graph.replay()
    check_against_one_process(model, network(), all_batches)


@on(EACH_PATH)
def test_a_call_that_cannot_be_captured_says_so(rank, setup):
    # On the nccl path, the reason is that no call of this size has run.
    inputs = inputs_of_all(columns=37)
    own = inputs[rank].cuda()
    if setup.path != "nccl":
        dist.all_reduce(own.clone())
    with pytest.raises(RuntimeError, match=r"(?i)captur.*graph|graph.*captur"):
        captured(lambda: dist.all_reduce(own.clone()))
    dist.all_reduce(own)
    check("all_reduce", own, inputs, rank)
