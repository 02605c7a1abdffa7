"""Choose between an MPI's launcher and Rondel's own supervisor, and run a job with either.

Wherever a launcher is passed, None stands for the supervisor.
"""

import argparse
from collections.abc import Mapping
from typing import IO

from rondel._command import mpi, signals
from rondel._command.cli import CommandError
from rondel._command.job import Job
from rondel._command.mpi import Mpi
from rondel._command.mpirun import process
from rondel._command.mpirun.command_line import plan
from rondel._command.supervisor import Supervisor, placement
from rondel._command.supervisor.elastic import ElasticSupervisor
from rondel._command.supervisor.loop import Loop


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--no-mpi", action="store_true", help="start the ranks without MPI, even if there is one")
    add("--mpirun", metavar="PROGRAM", help="MPI's launcher, if it is not found")


def choose(
    variables: Mapping[str, str], program: str | None = None, needed_by: str = ""
) -> Mpi | None:
    """Choose for ranks with these variables. `needed_by` names an option that is for MPI."""
    transport = variables.get("RONDEL_TRANSPORT")
    if transport == "mpi":
        needed_by = needed_by or "RONDEL_TRANSPORT=mpi"
    if transport == "ucx" and not (program or needed_by):
        return None
    launcher = mpi.launcher(program)
    if needed_by and not launcher:
        raise CommandError(
            f"{needed_by} needs MPI, but {mpi.absence()}: leave it out, or {mpi.remedy()}"
        )
    return launcher


def chosen(
    options: argparse.Namespace, variables: Mapping[str, str], needed_by: str = ""
) -> Mpi | None:
    """Like choose(), under the options of declare()."""
    if options.no_mpi and needed_by:
        raise CommandError(f"{needed_by} is for MPI's launcher, which --no-mpi leaves out")
    return None if options.no_mpi else choose(variables, options.mpirun, needed_by)


def describe(job: Job, launcher: Mpi | None) -> str:
    """Say what would be started."""
    return plan(job, launcher).as_shell() if launcher else placement.describe(job)


def supervisor_of(job: Job, output: IO[bytes] | None = None) -> Loop:
    return ElasticSupervisor(job, output) if job.elastic else Supervisor(job, output)


def supervise(job: Job, launcher: Mpi | None) -> int:
    """Run the job, pass signals on, and return its status as a shell would. Use the main thread."""
    if launcher:
        return process.supervise(job, launcher)
    supervisor = supervisor_of(job)
    with signals.handled(supervisor.signals_handled, supervisor.handle_signal):
        status = supervisor.run()
    assert status is not None
    return status


def run(
    job: Job, launcher: Mpi | None, output: IO[bytes] | None = None, seconds: float | None = None
) -> int | None:
    """Run the job on any thread, and return its status, or None if it ran out of time.

    With `output`, the job writes there and gets no input.
    """
    if not launcher:
        return supervisor_of(job, output).run(seconds)
    return process.run(plan(job, launcher), output, seconds)
