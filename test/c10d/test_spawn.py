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
