"""Tests Ray Train, Ray's actors and Horovod's RayExecutor. The cases are in ray_jobs.py.

Ray runs in namespaces that have only loopback, so it contacts nothing outside, and leaves no
process behind.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import pytest
from events import HANG_SECONDS
from horovod_jobs import PACKAGE
from pytest_jobs import SCRIPT_PATH, run_job

SCRIPT = Path(__file__).with_name("ray_jobs.py")
CASES = re.findall(r"^def case_(\w+)", SCRIPT.read_text(), re.MULTILINE)
ISOLATED = [
    *("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
]
SETTINGS = {
    "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
    "PYTHONPATH": os.pathsep.join([str(SCRIPT.with_name("offline")), str(PACKAGE), *SCRIPT_PATH]),
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Otherwise it looks for its route to a DNS server.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEDUP_LOGS": "0",
}


@pytest.fixture(scope="module")
def output():
    if (trial := run_job(None, [*ISOLATED, "true"], SETTINGS)).returncode:
        pytest.skip(f"Ray's namespaces need root and iproute2: {trial.stderr.strip()}")
    # The path must be short, since Ray puts sockets below it.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        env = SETTINGS | {"HOME": home, "RAY_TMPDIR": home}
        command = [*ISOLATED, sys.executable, SCRIPT, *CASES]
        job = run_job(None, command, env, home, 2 * HANG_SECONDS)
    print(job.stdout, job.stderr, sep="\n")
    assert job.returncode == 0
    return job.stdout + job.stderr


@pytest.mark.parametrize("name", CASES)
def test_a_case(output, name):
    assert f"passed: {name}\n" in output


def test_what_the_examples_print(output):
    for rank in range(2):
        assert f"rank {rank} on rondel: y = 3.000 x + 1.000" in output
    assert "[[3.0, 3.0, 3.0], [3.0, 3.0, 3.0]]" in output
