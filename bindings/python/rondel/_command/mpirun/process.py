"""Run a launcher, and forward signals to its ranks.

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
from functools import partial
from pathlib import Path
from typing import IO

from rondel._command import signals
from rondel._command.job import Job
from rondel._command.mpi import OPEN_MPI, Mpi
from rondel._command.mpirun.command_line import Launch, plan

LAUNCHER_GRACE_SECONDS = 10
PR_SET_PDEATHSIG = 1


def owns_terminal() -> bool:
    """If so, the launcher must stay in this process group, for rank 0's input and ssh prompts."""
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def prepare_child(own_process_group: bool) -> None:
    """Run in the child, which must end with its parent."""
    if own_process_group:
        os.setpgid(0, 0)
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
    """Start the launcher, and stop it when the block ends. With `output` it gets no input."""
    with tempfile.TemporaryDirectory(prefix="rondel-") as folder:
        process = subprocess.Popen(
            launch.with_hostfile_in(Path(folder)),
            env=os.environ | launch.variables,
            stdin=subprocess.DEVNULL if output else None,
            stdout=output,
            stderr=output,
            close_fds=False,  # The command may use a descriptor, as in --config <(...).
            preexec_fn=partial(prepare_child, not owns_terminal()),  # noqa: PLW1509  it takes no lock
        )
        try:
            yield process
        finally:
            end(process)


def run(launch: Launch, output: IO[bytes] | None, seconds: float | None) -> int | None:
    """Return the status, or None if the time has run out."""
    with started(launch, output) as process, suppress(subprocess.TimeoutExpired):
        return process.wait(seconds)
    return None


class ForcedStop(Exception):
    """The job must end now."""


class SignalForwarder:
    """The signal handlers of a running job."""

    def __init__(self, job: Job, launcher: Mpi) -> None:
        self.job, self.launcher = job, launcher
        self.process: subprocess.Popen[bytes] | None = None
        self.ended_by, self.ended_at = 0, 0.0
        self.keeps_job_status = False  # If not, the exit status is that of the signal.
        self.shares_terminal = owns_terminal()

    def signal_ranks(self, process: subprocess.Popen[bytes], number: int) -> bool:
        """Signal each rank's process group and return True, or signal none if some are not here."""
        ranks = children_of([process.pid]) if self.job.is_local else []
        if self.launcher.family != OPEN_MPI:
            ranks = children_of(ranks)  # MPICH's ranks are the children of a proxy.
        if len(ranks) != self.job.ranks:
            return False
        for pid in ranks:
            with suppress(ProcessLookupError):
                os.killpg(pid, number)
        return True

    def forward(self, number: int, _: object) -> None:
        if self.process and not self.signal_ranks(self.process, number):
            self.process.send_signal(number)

    def end_job(self, number: int, _: object) -> None:
        """Forward the first signal to the ranks. A second one, or the alarm, forces the stop."""
        if self.ended_by:
            if time.monotonic() - self.ended_at > signals.REPEAT_SECONDS:
                raise ForcedStop
            return
        self.ended_by, self.ended_at = number, time.monotonic()
        if not self.process:
            raise ForcedStop
        signal.alarm(signals.GRACE_SECONDS)
        self.keeps_job_status = self.signal_ranks(self.process, number)
        if number == signal.SIGINT and self.shares_terminal:
            self.keeps_job_status = False  # The launcher got it too, and a second would kill.
        elif not self.keeps_job_status:
            self.process.send_signal(signal.SIGTERM if number == signal.SIGHUP else number)

    @contextmanager
    def installed(self) -> Iterator[None]:
        with (
            signals.handled(signals.USER_SIGNALS, self.forward),
            signals.handled([*signals.STOP_SIGNALS, signal.SIGALRM], self.end_job),
        ):
            try:
                yield
            finally:
                signal.alarm(0)


def supervise(job: Job, launcher: Mpi) -> int:
    """Run the job to its end, and return its status as a shell would. Use the main thread."""
    launch, forwarder = plan(job, launcher), SignalForwarder(job, launcher)
    with suppress(ForcedStop), forwarder.installed(), started(launch) as forwarder.process:
        status = forwarder.process.wait()
        if forwarder.keeps_job_status or not forwarder.ended_by:
            return signals.shell_status(status)
    return 128 + forwarder.ended_by
