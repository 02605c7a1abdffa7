"""The job that `./dev gpu-check` runs on a GPU is itself right, on the CPU."""

import sys
from pathlib import Path

import pytest
from pytest_jobs import run_job


@pytest.mark.slow
def test_on_the_cpu():
    script = Path(__file__).parents[1] / "cuda" / "torch_job.py"
    job = run_job(2, [sys.executable, script, "cpu"])
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("passed on cpu") == 2
