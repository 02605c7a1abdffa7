"""Running a launcher, and passing signals on to its ranks.

Asked to end a job, Open MPI's launcher sends SIGTERM whatever it was sent, and SIGKILL within a
second. That is too soon to save a checkpoint, so ranks on this host get the signal from here.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from rondel._command.job import Job, Launch, plan
from rondel._command.mpi import OPEN_MPI, Mpi

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PASSING = (signal.SIGUSR1, signal.SIGUSR2)
GRACE_SECONDS = 30
LAUNCHER_GRACE_SECONDS = 10
ECHO_SECONDS = 0.5  # `timeout` signals its child, and then the child's group
PR_SET_PDEATHSIG = 1


def owns_terminal() -> bool:
    """If so the launcher must stay in this process group, for rank 0's input and ssh's prompts."""
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def children_of(parents: list[int]) -> list[int]:
    children = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) in parents:
                children.append(int(status.parent.name))
    return children


def end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(LAUNCHER_GRACE_SECONDS)
    process.kill()


@contextmanager
def started(launch: Launch, output: IO[bytes] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """The launcher's process, which does not outlive the block. With `output` it has no input."""
    with tempfile.TemporaryDirectory(prefix="rondel-") as folder:
        process = subprocess.Popen(
            launch.with_hostfile_in(Path(folder)),
            env=os.environ | launch.variables,
            stdin=subprocess.DEVNULL if output else None,
            stdout=output,
            stderr=output,
            close_fds=False,  # as in --config <(...)
            process_group=None if owns_terminal() else 0,
            preexec_fn=end_with_parent,  # noqa: PLW1509  it takes no lock
        )
        try:
            yield process
        finally:
            end(process)


class OutOfPatience(Exception):
    """The job must end now."""


class Relay:
    """The signal handlers of a running job."""

    def __init__(self, job: Job, launcher: Mpi) -> None:
        self.job, self.launcher = job, launcher
        self.process: subprocess.Popen[bytes] | None = None
        self.ended_by, self.ended_at = 0, 0.0
        self.ranks_decide = False  # the exit status
        self.shares_terminal = owns_terminal()

    def tell_ranks(self, process: subprocess.Popen[bytes], number: int) -> bool:
        """Only if all can be told. Each leads a process group, with whatever it has started."""
        ranks = children_of([process.pid]) if self.job.is_local else []
        if self.launcher.family != OPEN_MPI:
            ranks = children_of(ranks)  # a proxy stands between
        if len(ranks) != self.job.ranks:
            return False
        for pid in ranks:
            with suppress(ProcessLookupError):
                os.killpg(pid, number)
        return True

    def pass_on(self, number: int, _: object) -> None:
        if self.process and not self.tell_ranks(self.process, number):
            self.process.send_signal(number)

    def end_job(self, number: int, _: object) -> None:
        """The first signal asks. A second one, or the alarm, insists."""
        if self.ended_by:
            if time.monotonic() - self.ended_at > ECHO_SECONDS:
                raise OutOfPatience
            return
        self.ended_by, self.ended_at = number, time.monotonic()
        if not self.process:
            raise OutOfPatience
        signal.alarm(GRACE_SECONDS)
        self.ranks_decide = self.tell_ranks(self.process, number)
        if number == signal.SIGINT and self.shares_terminal:
            self.ranks_decide = False  # the launcher has had it too, and takes a second for force
        elif not self.ranks_decide:
            self.process.send_signal(signal.SIGTERM if number == signal.SIGHUP else number)

    @contextmanager
    def installed(self) -> Iterator[None]:
        before = {
            number: signal.signal(number, self.pass_on if number in PASSING else self.end_job)
            for number in (*ENDING, *PASSING, signal.SIGALRM)
            if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
        }
        try:
            yield
        finally:
            signal.alarm(0)
            for number, handler in before.items():
                signal.signal(number, handler)


def supervise(job: Job, launcher: Mpi) -> int:
    """Run the job to its end, and give its exit status as a shell would. Main thread only."""
    launch, relay = plan(job, launcher), Relay(job, launcher)
    with suppress(OutOfPatience), relay.installed(), started(launch) as relay.process:
        status = relay.process.wait()
        if relay.ranks_decide or not relay.ended_by:
            return status if status >= 0 else 128 - status
    return 128 + relay.ended_by
