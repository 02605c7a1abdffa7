"""Tests each command when its output pipe is closed or its disk is full."""

import os
import sys
from pathlib import Path

import pytest
from events import HANG_SECONDS
from horovod_jobs import HOROVODRUN, PACKAGE

TRACE = Path(__file__).with_name("released") / "trace-v1.json"


def outcome(user, arguments, **streams):
    env = {"PYTHONPATH": f"{PACKAGE}:{user.env['PYTHONPATH']}"}
    job = user.start(sys.executable, *arguments, env=env, **streams)
    message = job.communicate(timeout=HANG_SECONDS)[1]
    return job.returncode, message


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "rondel", "trace", TRACE],
        ["-m", "rondel", "trace", "--json", TRACE],
        ["-m", "rondel", "run", "--dry-run", "-n", 1, "true"],
        ["-m", "rondel", "run", "--help"],
        ["-m", "rondel", "--version"],
        [*HOROVODRUN, "--check-build"],
        [*HOROVODRUN, "--help"],
    ],
)
def test_a_closed_pipe_is_no_error(user, closed_pipe, arguments):
    assert outcome(user, arguments, stdout=closed_pipe) == (0, "")


def test_a_closed_pipe_leaves_the_status_as_it_is(user, closed_pipe):
    doctor = ["-m", "rondel", "doctor", "--mpirun", "/absent"]
    assert outcome(user, doctor, stdout=closed_pipe) == (1, "")
    for mistake in (["trace", "absent.json"], ["run", "--no-such-option"]):
        assert outcome(user, ["-m", "rondel", *mistake], stderr=closed_pipe)[0] == 2


def test_a_closed_pipe_ends_a_job(user, closed_pipe):
    run = ["-m", "rondel", "run", "-n", 1, "sh", "-c", "while echo y; do sleep 0.1; done"]
    status, message = outcome(user, run, stdout=closed_pipe)
    assert status != 0 and "Traceback" not in message


def test_a_full_disk_is_an_error(user):
    with open("/dev/full", "w") as full:
        status, message = outcome(user, ["-m", "rondel", "trace", TRACE], stdout=full)
    assert (status, message) == (
        2,
        "rondel trace: cannot write the output: No space left on device\n",
    )
