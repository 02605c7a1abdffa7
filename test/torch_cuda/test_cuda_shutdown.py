"""A wait returns before the GPU has the result, which must still arrive if a rank then stops."""

import time

import pytest
import torch.distributed as dist
from cuda_calls import CALLS, check, inputs_of_all
from gpu_job import captured, delay_stream
from setups import NCCL, Setup, on

INPUTS = inputs_of_all()


@on([Setup("nccl"), Setup("ipc")])
@pytest.mark.parametrize("name", ["all_reduce", "hvd.allreduce"])
def test_a_result_that_was_waited_for_survives_the_shutdown(rank, name, engine, capfd):
    own = INPUTS[rank].cuda()
    CALLS[name].start(own.clone())().cpu()
    # One rank's host is late, and another's GPU.
    time.sleep(0.05 if rank == 1 else 0)
    delay_stream(200_000 if rank == 2 else 0)
    result = CALLS[name].start(own.clone())()
    engine.stop()
    check(name, result, INPUTS, rank)
    assert "warning" not in capfd.readouterr().err


@on(NCCL[:1])
def test_the_engine_stops_while_a_graph_is_alive(rank, engine, capfd):
    """NCCL cannot free a communicator before its graphs, and scripts keep those until they exit."""
    own = INPUTS[rank].cuda()
    dist.all_reduce(own.clone())
    graph, _ = captured(lambda: dist.all_reduce(own))
    graph.replay()
    engine.stop()
    check("all_reduce", own, INPUTS, rank)
    assert "warning" not in capfd.readouterr().err
