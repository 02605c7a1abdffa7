"""Elastic training with CUDA tensors."""

import sys

import pytest
import standin_jobs
from elastic_jobs import ElasticJob
from elastic_torch import check_same_bits, check_shrinking_and_growing
from gpu_job import REAL
from pytest_jobs import SCRIPT_SETTINGS

pytestmark = pytest.mark.skipif(REAL, reason="these jobs are started on the stand-in")


def environment(path):
    settings = {"RONDEL_GPU": path, "RONDEL_GPU_BUFFER_BYTES": "2M"}
    settings["PYTHONPATH"] = f"{standin_jobs.HERE}:{SCRIPT_SETTINGS['PYTHONPATH']}"
    return standin_jobs.environment(3) | settings


@pytest.mark.parametrize(
    "path", ["nccl", *(pytest.param(x, marks=pytest.mark.slow) for x in ("ipc", "staged"))]
)
def test_training_shrinks_and_grows_as_one_process_would_train(tmp_path, path):
    check_shrinking_and_growing(tmp_path, "cuda", environment(path))


@pytest.mark.slow
def test_a_run_whose_rank_is_replaced_ends_with_the_same_bits(tmp_path):
    check_same_bits(tmp_path, "cuda", {4: 0}, environment("nccl"))


LATE_ERROR = """
import os, signal
from pathlib import Path
import gpu_job, torch
import rondel.torch as hvd
from elastic_jobs import report
from events import wait_until

hvd.init()
gpu_job.use_gpu(hvd.local_rank())
state = hvd.elastic.TorchState(ones=torch.ones(4, device="cuda"))

@hvd.elastic.run
def train(state):
    report("start", ones=state.ones.tolist())
    if hvd.size() == 2:
        hvd.allreduce_(state.ones)
        torch.cuda.synchronize()
        if hvd.rank() == 1:
            gpu_job.Gate()  # This rank's GPU never gets to the next call.
        state.ones += 1
        hvd.allreduce_(state.ones)
        if hvd.rank() == 1:
            wait_until(Path("returned").exists)
            os.kill(os.getpid(), signal.SIGKILL)
        Path("returned").touch()
        state.commit()

train(state)
"""


def test_a_call_that_fails_after_its_wait_is_not_committed(tmp_path):
    (tmp_path / "job.py").write_text(LATE_ERROR)
    # No worker takes the place of the one that is killed.
    command = ["sh", "-c", '[ ! -e returned ] || exec sleep 1000; exec "$0" job.py', sys.executable]
    with ElasticJob(["-n", 2, "--min-np", 1], command, tmp_path, environment("nccl")) as job:
        assert job.wait() == 0
    assert [x.ones for x in job.found("start", worker=0)] == [[1] * 4] * 2
