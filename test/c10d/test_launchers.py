"""Tests init_process_group("rondel") in processes that mpirun has not started."""

import json
import re

import pytest

SCRIPT = """
    import os, sys
    import torch, torch.distributed as dist
    import rondel.torch as hvd
    import rondel.torch.distributed

    dist.init_process_group("rondel") if sys.argv[1] == "backend" else hvd.init()
    os.write(1, f"trained as {hvd.size()}\\n".encode())
"""

# This tries each set of variables. A refusal leaves MPI started, and a later attempt may succeed.
ATTEMPTS = """
    import json, os, sys
    from unittest.mock import patch
    import torch.distributed as dist
    import rondel.torch.distributed

    for variables, arguments in json.loads(sys.argv[1]):
        with patch.dict(os.environ, variables):
            try:
                dist.init_process_group("rondel", **arguments)
                print("trained as", dist.get_world_size())
                dist.destroy_process_group()
            except (RuntimeError, ValueError) as error:
                print(dist.is_initialized(), error)
"""


def torchrun(count):
    """Its rendezvous stays on loopback, on any free port."""
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return ["-m", "torch.distributed.run", f"--nproc-per-node={count}", *rendezvous]


interfaces = pytest.mark.parametrize(
    "interface", ["backend", pytest.param("hvd", marks=pytest.mark.slow)]
)


@pytest.mark.slow
@interfaces
def test_one_process_under_torchrun_works(mpirun, interface):
    job = mpirun(None, SCRIPT, interface, via=torchrun(1))
    assert (job.returncode, job.stdout) == (0, "trained as 1\n")


@interfaces
def test_several_under_torchrun_are_told_what_to_run(mpirun, interface):
    job = mpirun(None, SCRIPT, interface, via=torchrun(2))
    assert job.returncode != 0 and "trained" not in job.stdout
    assert re.search(r"one of 2 started by torchrun.*rondel run -n 2", job.stderr)


def test_other_starts_as_one_of_several_are_refused(mpirun):
    attempts = {
        "unset RANK and WORLD_SIZE": ({"RANK": "1", "WORLD_SIZE": "2"}, {}),
        "another MPI's launcher": ({"PMI_RANK": "1", "PMI_SIZE": "2"}, {}),
        "started by srun": ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, {}),
        "rank=1 and world_size=2": ({}, {"rank": 1, "world_size": 2}),
    }
    job = mpirun(None, ATTEMPTS, json.dumps([*attempts.values(), ({}, {})]))
    *refusals, last = job.stdout.splitlines()
    assert last == "trained as 1"
    for cause, line in zip(attempts, refusals, strict=True):
        assert line.startswith("False") and cause in line and "rondel run -n" in line
