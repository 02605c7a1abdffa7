"""Find the hosts of a job whose options name none."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, repeat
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
    if not (launcher := mpi.launcher()) or launcher.family != mpi.OPEN_MPI:
        return False
    folders = [
        *(path.parent.parent / "etc" for path in (launcher.path, launcher.path.resolve())),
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


def slurm_hosts() -> list[hosts.Host]:
    """Slurm writes its numbers of tasks as in "2(x3),1"."""
    listed = hosts.parse_list(os.environ["SLURM_JOB_NODELIST"], "SLURM_JOB_NODELIST")
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_TASKS_PER_NODE", ""))
    tasks = chain.from_iterable(repeat(int(each), int(times or 1)) for each, times in runs)
    return [hosts.Host(host.name, next(tasks, 1)) for host in listed]


def allocation() -> list[hosts.Host]:
    """Read a scheduler's hosts. As under mpirun, they may run more ranks than they have slots."""
    if os.environ.get("SLURM_JOB_NODELIST"):
        listed = slurm_hosts()
    elif text := os.environ.get("LSB_MCPU_HOSTS"):
        listed = hosts.parse_list(text, "LSB_MCPU_HOSTS")
    elif path := os.environ.get("PBS_NODEFILE") or os.environ.get("PE_HOSTFILE"):
        listed = hosts.read_file(Path(path))
    else:
        listed = []
    return [hosts.Host(host.name, host.slots, stated=False) for host in listed]


def find(launcher_arguments: Iterable[str]) -> list[hosts.Host]:
    """Return no hosts if the job is local, or if a scheduler or the launcher's options decide."""
    return [] if is_scheduled() or are_named_in(launcher_arguments) else from_variables()
