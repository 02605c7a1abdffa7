"""A wait returns before the GPU has the result, which must still arrive if a rank then stops."""

import time

import pytest
import standin_jobs
import torch.distributed as dist
from cuda_calls import CALLS, check, inputs_of_all
from gpu_job import REAL, captured, delay_stream
from pytest_jobs import SCRIPT_SETTINGS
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


LATE_ERROR = """
    import atexit, sys, time
    from pathlib import Path
    import gpu_job, torch, torch.distributed as dist
    import rondel.torch.distributed
    from events import wait_until

    dist.init_process_group("rondel")
    gpu_job.use_gpu(dist.get_rank())
    weights = torch.ones(4, device="cuda")
    dist.all_reduce(weights)
    if dist.get_rank() == 0:
        dist.all_reduce(weights)
        Path("launched").touch()
        torch.save(weights.cpu(), "checkpoint")
    else:
        wait_until(Path("launched").exists)
        atexit.register(Path("handled").touch)
        atexit.register(time.sleep, int(sys.argv[1]))  # A slow handler must not be cut short.
        sys.exit(int(sys.argv[1]))
"""


@pytest.mark.skipif(REAL, reason="this job is started on the stand-in")
@pytest.mark.parametrize("status", [0, pytest.param(3, marks=pytest.mark.slow)])
def test_a_rank_exits_rather_than_read_a_result_that_never_came(mpirun, tmp_path, status):
    settings = {"RONDEL_GPU": "nccl", "RONDEL_GPU_BUFFER_BYTES": "2M"}
    settings["PYTHONPATH"] = f"{standin_jobs.HERE}:{SCRIPT_SETTINGS['PYTHONPATH']}"
    job = mpirun(2, LATE_ERROR, str(status), env=standin_jobs.environment(2) | settings)
    assert "rondel[0]: error: this rank exits, since a call on its GPU has failed" in job.stderr
    assert job.returncode == (status or 1)
    assert (tmp_path / "handled").exists() and not (tmp_path / "checkpoint").exists()
