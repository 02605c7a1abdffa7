"""Run each check that may crash, hang or load a framework in a process of its own."""

import json
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rondel._command.job import Job, Launch, plan
from rondel._command.mpi import Mpi
from rondel._command.supervisor import started

MARK = "rondel-doctor:"


@dataclass
class Outcome:
    status: int | None  # None if it had to be stopped
    output: str

    @property
    def records(self) -> list[dict[str, Any]]:
        found = []
        for line in self.output.splitlines():
            with suppress(ValueError):
                found.append(json.loads(line.partition(MARK)[2]))
        return found

    @property
    def cause(self) -> str:
        """The last line of an exception, or else the start of the output without ruled lines."""
        lines = [line for line in self.output.splitlines() if MARK not in line]
        errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception): ", line)]
        words = errors[-1] if errors else re.sub(r"[-=*]{5,}", "", " ".join(lines))
        return " ".join(words.split())[:600] or self.ending

    @property
    def ending(self) -> str:
        if self.status is None:
            return "it did not finish in time"
        if self.status < 0:
            return f"it died of a signal: {signal.strsignal(-self.status)}"
        return f"it ended with status {self.status}"


def report(**record: object) -> None:
    """Print a record as one line in one write, so that those of several hosts do not mix."""
    sys.stdout.write(f"{MARK}{json.dumps(record)}\n")
    sys.stdout.flush()


def main_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs main() of one of the doctor's modules."""
    source = f"import sys, {__package__}.{module} as module; module.main(*sys.argv[1:])"
    return [sys.executable, "-c", source, *arguments]


def run(launch: Launch, seconds: float) -> Outcome:
    with tempfile.TemporaryFile() as output:
        status = None
        with started(launch, output) as process, suppress(subprocess.TimeoutExpired):
            status = process.wait(seconds)
        output.seek(0)
        return Outcome(status, output.read().decode(errors="replace"))


def run_alone(command: list[str], seconds: float) -> Outcome:
    return run(Launch(command, {}), seconds)


def run_job(job: Job, launcher: Mpi, seconds: float) -> Outcome:
    return run(plan(job, launcher), seconds)
