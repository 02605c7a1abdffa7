"""Runs the jobs of one part of the comparison in turns, and collects their times.

A framework takes longer to start than to measure. So its job is started once, and its ranks say
when a round is over (jobs/timer.py). They are then stopped until their next turn, which keeps
their threads from disturbing another library.
"""

import json
import os
import platform
import re
import shlex
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO, Any

from commands import STORE, Job
from results import BenchError, Part

TURN_SECONDS = 600
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

Row = dict[str, Any]


class Process:
    """A job's command while it runs."""

    def __init__(self, job: Job, options: list[str], errors: IO[str]) -> None:
        self.job, self.errors, self.rows = job, errors, 0
        self.stopped: list[int] = []
        self.launcher = subprocess.Popen(
            [*job.command, *options],
            env=os.environ | AS_ROOT | job.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )

    def signal_ranks(self, number: int) -> None:
        for pid in self.stopped:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def read_round(self) -> list[Row]:
        rows = []
        for line in self.launcher.stdout or ():
            row = json.loads(line) if line.startswith("{") else {}
            if "workload" in row:
                rows.append(row)
            elif "waiting" in row:
                self.stopped.append(row["waiting"])
                if len(self.stopped) == self.job.waiting_ranks:
                    self.signal_ranks(signal.SIGSTOP)
                    return rows
        self.launcher.wait()
        return rows

    def take_turn(self) -> list[Row]:
        """Let the job run until its ranks wait or it ends, and return what it has printed."""
        self.signal_ranks(signal.SIGUSR2)
        self.signal_ranks(signal.SIGCONT)
        self.stopped = []
        limit = threading.Timer(TURN_SECONDS, self.close)
        limit.start()
        try:
            rows = self.read_round()
        finally:
            limit.cancel()
        self.rows += len(rows)
        if self.launcher.returncode or not self.rows:
            raise BenchError(self.failure())
        return rows

    def failure(self) -> str:
        settings = [f"{name}={value}" for name, value in self.job.environment.items()]
        self.errors.seek(0)
        return (
            f"{shlex.join([*settings, *self.job.command])} gave {self.rows} rows and status "
            f"{self.launcher.returncode}:\n{self.errors.read()[-4000:]}"
        )

    def close(self) -> None:
        """SIGTERM comes first, so that mpirun can end its ranks."""
        if self.launcher.poll() is None:
            self.signal_ranks(signal.SIGCONT)
            self.launcher.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.launcher.wait(10)
            self.launcher.kill()
            self.launcher.wait()


def turns(job: Job, rounds: int) -> Generator[list[Row], None, None]:
    """Yield the rows of each of the job's turns."""
    starts = [["--rounds", str(rounds)]] if job.waiting_ranks else [[]] * rounds
    for options in starts:
        with (
            tempfile.TemporaryFile("w+", errors="replace") as errors,
            closing(Process(job, options, errors)) as process,
        ):
            while process.launcher.returncode is None:
                yield process.take_turn()


def record(part: Part, printed: Iterable[tuple[Job, list[Row]]]) -> None:
    """Add a round. If it has several times for a series and workload, their median counts."""
    times = defaultdict(list)
    for job, rows in printed:
        for row in rows:
            workload = str(row["bytes"]) if row["workload"] == "allreduce" else row["workload"]
            for key in filter(row.__contains__, job.series):
                times[job.series[key], job.prefix + workload].append(row[key])
    for (series, workload), us in times.items():
        rounds = part.us.setdefault(series, {}).setdefault(workload, [])
        rounds.append(round(statistics.median(us), 4))


def describe(rounds: int) -> str:
    facts = r"^cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)"
    found = re.search(facts, Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = found.expand(r"\3 (family \1, model \2)") if found else platform.machine()
    cores = len(os.sched_getaffinity(0))
    return f"Measured on {cores} cores of {processor}. Rounds: {rounds}."


def measure(name: str, jobs: list[Job], rounds: int) -> Part:
    part = Part(describe(rounds), {})
    print(f"== Measuring {name}. Seconds in each turn:", end="", flush=True)
    STORE.unlink(missing_ok=True)
    with ExitStack() as stack:
        running = [(job, stack.enter_context(closing(turns(job, rounds)))) for job in jobs]
        while True:
            begin = time.monotonic()
            printed = [(job, next(rest, [])) for job, rest in running]
            if not any(rows for _, rows in printed):
                break
            record(part, printed)
            running.reverse()
            print(f" {time.monotonic() - begin:.0f}", end="", flush=True)
    print()
    return part
