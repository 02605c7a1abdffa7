"""Tests ranks that torch.multiprocessing starts. The cases are in spawned_jobs.py."""

import re
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("spawned_jobs.py")
CASES = re.findall(r"^def case_(\w+)", SCRIPT.read_text(), re.MULTILINE)


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_the_cases(mpirun, method):
    names = [name for name in CASES if ("spawn" in name) == (method == "spawn")]
    job = mpirun(None, SCRIPT, *names, env={"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"})
    assert names and (job.returncode, job.stdout.split()) == (0, names)


@pytest.mark.slow
def test_each_rank_of_a_launcher_may_start_a_part_of_a_larger_job(mpirun):
    script = """
        import os, torch, torch.distributed as dist
        import rondel.torch.distributed

        def work(index, node):
            url = f"file://{os.getcwd()}/store"
            dist.init_process_group("rondel", url, rank=2 * node + index, world_size=4)
            total = torch.tensor([dist.get_rank()])
            dist.all_reduce(total)
            os.write(1, b"%d\\n" % total)

        node = rondel._lifecycle.peers.read_launch().rank
        torch.multiprocessing.start_processes(work, (node,), 2, start_method="fork")
    """
    job = mpirun(2, script)
    assert (job.returncode, job.stdout) == (0, "6\n" * 4)
