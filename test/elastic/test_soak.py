"""A short soak, and with --slow one of 320 faults."""

import os
import sys
from pathlib import Path

import pytest
from pytest_jobs import SCRIPT_SETTINGS, run_job

SOAK = Path(__file__).with_name("soak.py")
TWO_HOSTS = Path(__file__).parents[1] / "hosts/two-hosts.sh"

LONG = "kill:70 freeze:14 kill_two:14 kill_and_freeze:6 kill_in_sync:16 freeze_in_sync:6"
LONG += " kill_in_start_up:16 terminate:6"
SOAKS = {
    "one host": "kill:14 freeze kill_two kill_in_sync kill_in_start_up:2 terminate",
    "two hosts": "kill:2 kill_two cut",
    "one host, long": LONG,
    "two hosts, long": f"{LONG} cut:14 cut_in_sync:4 freeze_host:6",
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * x.endswith("long")) for x in SOAKS]
)
def test_a_job_recovers_from_each_fault(tmp_path, name):
    env = SCRIPT_SETTINGS | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    hosts = [TWO_HOSTS] * name.startswith("two")
    if hosts and (trial := run_job(None, [*hosts, "true"], env)).returncode:
        pytest.skip(f"two hosts need root and iproute2: {trial.stderr.strip()}")
    seed, silence_seconds = os.environ.get("TEST_SEED", "1"), 3
    command = [*hosts, sys.executable, SOAK, tmp_path, seed, silence_seconds, *SOAKS[name].split()]
    job = run_job(None, command, env, seconds=3600)
    assert job.returncode == 0, job.stdout + job.stderr
    print(job.stdout.splitlines()[-1])
