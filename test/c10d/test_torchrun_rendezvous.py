"""Under the real torchrun, a program that does not import PyTorch meets at Rondel's rendezvous."""

import os
import sys
from pathlib import Path

import pytest
from pytest_jobs import run_job

TESTS = Path(__file__).parents[1]
TWO_HOSTS = TESTS / "hosts/two-hosts.sh"

# The first attempt ends with the death of rank 0.
SCRIPT = """
import os, sys
import numpy as np
import rondel

is_first = not os.path.exists("failed")
rondel.init()
total = rondel.allreduce(np.array(2 ** rondel.rank()), op=rondel.Sum)
if is_first and rondel.rank() == 0:
    open("failed", "w").close()
    os._exit(1)
rondel.barrier()
assert "torch" not in sys.modules
os.write(1, f"{total} on {rondel.cross_size()}\\n".encode())
"""


def torchrun(*options):
    options = ["--max-restarts=3", "--monitor-interval=0.1", "--rdzv-backend=c10d", *options]
    return [sys.executable, "-m", "torch.distributed.run", *options, "job.py"]


def test_one_node_with_a_restart(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    command = torchrun(
        "--nproc-per-node=2", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    )
    job = run_job(None, command, {"HOME": str(tmp_path)}, tmp_path)
    assert (job.returncode, job.stdout) == (0, "3 on 1\n" * 2), job.stderr
    assert not (tmp_path / ".rondel-secret").exists()


@pytest.mark.slow
def test_two_nodes_under_srun_with_a_restart(tmp_path):
    """With PMIx, the two workers of a node inherit one MPI rank, which they must not use."""
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    if "TEST_SLURM" not in os.environ or run_job(None, [TWO_HOSTS, "true"], env).returncode:
        pytest.skip("Slurm on two hosts needs root, iproute2 and ./dev test")
    (tmp_path / "job.py").write_text(SCRIPT)
    srun = [TWO_HOSTS, TESTS / "launch/with-slurm.sh", "srun", "--mpi=pmix", "-N2", "-n2"]
    agent = torchrun("--nnodes=2", "--nproc-per-node=2", "--rdzv-endpoint=h1:29400")
    job = run_job(None, [*srun, *agent], env, tmp_path)
    assert (job.returncode, job.stdout) == (0, "15 on 2\n" * 4), job.stderr
