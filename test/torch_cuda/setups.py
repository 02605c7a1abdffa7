"""The paths and hosts on which a test runs. One job of four ranks goes through all of them.

The job runs on the stand-in, or with TEST_CUDA_DRIVER=real on this host's GPUs. The ranks share
those if there are too few.
"""

import os
from typing import NamedTuple

import gpu_job
import pytest
import standin_jobs
import torch
import torch.distributed as dist
from gpu_job import HANG_SECONDS, REAL

import rondel
import rondel.torch.distributed

SIZE = 4
SEED = int(os.environ.get("TEST_SEED", "1"))

JOB_ENVIRONMENT = {} if REAL or gpu_job.ON_STANDIN else standin_jobs.environment(SIZE)


class Setup(NamedTuple):
    path: str
    hosts: int = 1
    seed: int = SEED

    def __str__(self):
        return f"{self.path}_on_{self.hosts}_seed_{self.seed}"


NCCL = [Setup("nccl"), Setup("nccl", hosts=2)]
# On these no data crosses host memory, so the host need not wait for the GPU.
DIRECT = [*NCCL, Setup("ipc")]
EVERY = [*DIRECT, Setup("ipc", hosts=2), Setup("staged")]
EACH_PATH = [setup for setup in EVERY if setup.hosts == 1]


def on(setups):
    """Run a test on every rank, once for each setup. The slow tests add two more seeds."""
    more = [setup._replace(seed=SEED + step) for step in (1, 2) for setup in setups]
    values = [*setups, *(pytest.param(setup, marks=pytest.mark.slow) for setup in more)]
    on_ranks = pytest.mark.ranks(SIZE, env=JOB_ENVIRONMENT, seconds=HANG_SECONDS)
    return lambda test: on_ranks(pytest.mark.parametrize("setup", values, ids=str)(test))


def shares_gpus():
    return torch.cuda.device_count() < SIZE


def variables_of(setup, rank):
    """Any two setups differ on every rank, so all ranks restart together."""
    host = f"host{rank * setup.hosts // SIZE}of{setup.hosts}"
    variables = {
        "RONDEL_GPU": setup.path,
        "RONDEL_HOST_ID": host,
        # The stand-in fills what it allocates, so large buffers make each group slow to start.
        "RONDEL_GPU_BUFFER_BYTES": "2M",
        "RONDEL_EXIT_ON_LATE_ERROR": "0",  # The job has further tests to run.
        "STANDIN_SEED": str(SIZE * setup.seed + rank),
        "STANDIN_NCCL_SERIAL": "1",
    }
    # NCCL takes ranks on one GPU only if it thinks that they are on different hosts.
    if shares_gpus():
        variables |= {"NCCL_HOSTID": f"rank{rank}", "NCCL_SOCKET_IFNAME": "lo"}
    return variables


class Engine:
    """This rank's engine and default group, which last for as long as tests want the same."""

    def __init__(self):
        self.variables = {}

    def use(self, setup, changes):
        """`changes` sets more variables, or with None leaves one at its default."""
        rank = rondel.rank()
        wanted = variables_of(setup, rank) | changes
        wanted = {name: value for name, value in wanted.items() if value is not None}
        if wanted == self.variables:
            return
        self.stop()
        self.variables = wanted
        os.environ.update(wanted)
        device = gpu_job.use_gpu(rank)
        dist.init_process_group("rondel")
        dist.all_reduce(torch.ones(1, device=device))
        assert rondel.gpu_path() == setup.path

    def stop(self):
        if dist.is_initialized():
            dist.destroy_process_group()
        rondel.shutdown()
        for name in self.variables:
            del os.environ[name]
        self.variables = {}
