"""Find the hosts of a job whose options name none."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rondel._command import hosts, mpi
from rondel._command.cli import CommandError

SCHEDULER_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE")

# Kubeflow's MPIJob sets one of these. Each launcher reads only its own, and Open MPI 5 would run
# all ranks in the launcher's pod, so they are read here.
HOSTFILE_VARIABLES = (
    "OMPI_MCA_orte_default_hostfile",
    "PRTE_MCA_prte_default_hostfile",
    "HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOST_FILE",
)
HOST_LIST_VARIABLES = ("OMPI_MCA_orte_default_dash_host", "PRTE_MCA_prte_default_dash_host")

HOST_OPTION = re.compile(
    r"--?(H|f|rf|hosts?|(default-)?hostfile|machinefile|rankfile)(=.*)?"
    r"|\w+_default_(hostfile|dash_host)|rankfile:.*"
)
# These match a line that names other hosts, in each of Open MPI's configuration files.
HOST_LINES = {
    "*-default-hostfile": re.compile(r"^\s*[^#\s]", re.MULTILINE),
    "*mca-params*.conf": re.compile(r"^\s*\w+_default_(hostfile|dash_host)\b", re.MULTILINE),
}


def is_scheduled() -> bool:
    return any(os.environ.get(name) for name in SCHEDULER_VARIABLES)


def are_named_in(launcher_arguments: Iterable[str]) -> bool:
    return any(map(HOST_OPTION.fullmatch, launcher_arguments))


def are_configured() -> bool:
    """Whether Open MPI's files for this site or this user name hosts."""
    if mpi.library().family != mpi.OPEN_MPI:
        return False
    folders = [
        *(prefix / "etc" for prefix in mpi.library().path.parents[1:3]),
        *Path("/etc").glob("openmpi*"),
        *(Path(os.path.expanduser("~"), name) for name in (".openmpi", ".prte")),
    ]
    for folder in folders:
        for pattern, line in HOST_LINES.items():
            with suppress(OSError):
                if any(line.search(x.read_text(errors="replace")) for x in folder.glob(pattern)):
                    return True
    return False


def are_left_to_launcher(launcher_arguments: Iterable[str]) -> bool:
    """Whether the launcher, given no hosts, may find others than this one."""
    return is_scheduled() or are_named_in(launcher_arguments) or are_configured()


def from_variables() -> list[hosts.Host]:
    for name in HOST_LIST_VARIABLES:
        if text := os.environ.get(name):
            return hosts.parse_list(text, name)
    for name in HOSTFILE_VARIABLES:
        if os.environ.get(name, "") not in ("", "none"):  # To Open MPI, "none" means no file.
            try:
                return hosts.read_file(Path(os.environ[name]))
            except CommandError as error:
                raise CommandError(f"{name} is set: {error}") from None
    return []


def find(launcher_arguments: Iterable[str]) -> list[hosts.Host]:
    """Return no hosts if the job is local, or if a scheduler or the launcher's options decide."""
    return [] if is_scheduled() or are_named_in(launcher_arguments) else from_variables()
