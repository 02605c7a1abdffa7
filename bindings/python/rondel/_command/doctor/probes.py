"""Run each check that may crash, hang or load a framework in a process of its own."""

import json
import re
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from rondel._command import launchers
from rondel._command.cli import CommandError
from rondel._command.job import Job
from rondel._command.mpi import Mpi
from rondel._command.mpirun.command_line import Launch
from rondel._command.mpirun.process import run as run_process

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


def outcome_of(run: Callable[[IO[bytes]], int | None]) -> Outcome:
    with tempfile.TemporaryFile() as output:
        try:
            status = run(output)
        except CommandError as error:
            return Outcome(2, str(error))
        output.seek(0)
        return Outcome(status, output.read().decode(errors="replace"))


def run_alone(command: list[str], seconds: float) -> Outcome:
    return outcome_of(lambda output: run_process(Launch(command, {}), output, seconds))


def run_job(job: Job, launcher: Mpi | None, seconds: float) -> Outcome:
    return outcome_of(lambda output: launchers.run(job, launcher, output, seconds))
