"""Start the command in the background, and watch its ranks."""

import os
import select
import sys
from pathlib import Path

import pytest
from events import HANG_SECONDS, wait_until

MPI_FLAVOURS = [
    "default",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("openmpi5", "mpich")),
]
# Runs the command with a very long grace period, so that a job that needs it to end hangs.
LONG_GRACE = """import sys
from rondel._command import main, signals
signals.GRACE_SECONDS *= 1000
sys.exit(main(sys.argv[1:]))
"""


def in_background(user, *arguments, terminal=None):
    """Start the command in a session of its own, with default signal handlers."""
    session = ["env", "--default-signal", "setsid", *["--ctty"] * bool(terminal)]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal) if terminal else {}
    return user.start(*session, sys.executable, "-c", LONG_GRACE, "run", *arguments, **streams)


def line_from(job):
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([job.stdout], [], [], HANG_SECONDS)[0], "the job is silent"
        letter = os.read(job.stdout.fileno(), 1)
        assert letter, job.stderr.read()
        line += letter
    return line.decode()


def assert_gone(pids):
    def is_running(pid):
        try:
            return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False

    wait_until(lambda: not any(map(is_running, pids)))
