"""Tests the extension on device memory, which the stand-in for the CUDA driver provides."""

import os
import sys
from pathlib import Path

import pytest
from pytest_jobs import run_job

TESTS = Path(__file__).parents[1]
STANDIN = TESTS.parent / "build/plain/test/cuda/standin/.libs"

pytestmark = pytest.mark.skipif(
    not (STANDIN / "libnccl.so.2").exists(), reason="`./dev test plain` builds the stand-in driver"
)
ENV = {
    "LD_LIBRARY_PATH": os.pathsep.join([str(STANDIN), os.environ.get("LD_LIBRARY_PATH", "")]),
    "RONDEL_GPU_BUFFER_BYTES": "64K",
}


def test_calls_follow_their_stream_and_keep_their_tensors():
    job = run_job(2, [sys.executable, TESTS / "cuda/adapter_job.py"], ENV)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("passed by the nccl path") == 2


def test_the_doctor_says_which_path_is_taken_and_why():
    command = [sys.executable, "-m", "rondel", "doctor"]
    job = run_job(None, command, ENV | {"STANDIN_GPUS": "1"})
    text = " ".join(job.stdout.split())
    assert "the ipc path for device tensors" in text, text
    assert "shares its GPU with rank 1" in text
