"""Build the launcher's command line for a job."""

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from rondel._command import outer_launcher
from rondel._command.cli import CommandError
from rondel._command.hosts import is_ipv6
from rondel._command.job import Job
from rondel._command.mpi import OPEN_MPI, Mpi

HOSTFILE = "rondel-hosts"


@dataclass
class Launch:
    arguments: list[str]
    variables: dict[str, str]  # added to this process's own
    hostfile: str = ""  # the text of the file that the word HOSTFILE stands for

    def as_shell(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        line = " ".join([*settings, shlex.join(self.arguments)])
        if self.hostfile:
            return f"printf '%s\\n' {shlex.join(self.hostfile.splitlines())} >{HOSTFILE}\n{line}"
        return line

    def with_hostfile_in(self, folder: Path) -> list[str]:
        if not self.hostfile:
            return self.arguments
        (folder / HOSTFILE).write_text(self.hostfile)
        at = self.arguments.index("--hostfile") + 1
        return [*self.arguments[:at], str(folder / HOSTFILE), *self.arguments[at + 1 :]]


def unless_given(job: Job, option: str, value: str) -> list[str]:
    """Return the launcher's option and its value, unless the user has passed that option."""
    given = {word.lstrip("-").partition("=")[0] for word in job.launcher_arguments}
    return [] if option.lstrip("-") in given else [option, value]


def host_list(job: Job) -> str:
    return ",".join(f"{host.name}:{host.slots}" for host in job.hosts)


def open_mpi_settings(job: Job, major: int) -> dict[str, str]:
    settings = {}
    if job.hosts:
        settings[("OMPI_MCA_orte" if major < 5 else "PRTE_MCA_prte") + "_keep_fqdn_hostnames"] = "1"
    if major < 5 and job.hosts:
        settings["OMPI_MCA_regx"] = "naive"  # The default garbles or refuses unusual names.
    if major < 5 and job.is_local and not shutil.which("ssh"):
        settings["OMPI_MCA_plm"] = "isolated"  # Otherwise it demands an ssh that it never uses.
    return {name: value for name, value in settings.items() if name not in os.environ}


def add_open_mpi_options(launch: Launch, job: Job) -> None:
    options = launch.arguments
    if os.geteuid() == 0:
        options.append("--allow-run-as-root")
    mapping = f"ppr:{job.per_host}:node" if job.per_host else "slot"
    options += unless_given(job, "--bind-to", "none")
    options += unless_given(job, "--map-by", f"{mapping}:OVERSUBSCRIBE")
    if any(is_ipv6(host.name) for host in job.hosts):  # -H would cut an address at its first colon.
        launch.hostfile = "".join(f"{host.name} slots={host.slots}\n" for host in job.hosts)
        options += ["--hostfile", HOSTFILE]
    elif job.hosts:
        options += ["-H", host_list(job)]
    # Values stay off the command line, which all can read.
    for name in [] if job.is_local else sorted(job.forwarded_names() | set(launch.variables)):
        options += ["-x", name]


def add_mpich_options(launch: Launch, job: Job) -> None:
    """MPICH forwards all variables. -genvlist could select some, but drops the last one set."""
    for host in job.hosts:
        if is_ipv6(host.name):
            raise CommandError(
                f"MPICH's launcher cannot take the IPv6 address {host.name}: "
                "give the host a name, in /etc/hosts or ~/.ssh/config"
            )
    launch.arguments += unless_given(job, "-bind-to", "none")
    if job.hosts:
        launch.arguments += ["-hosts", host_list(job)]
    if job.per_host:
        launch.arguments += ["-ppn", str(job.per_host)]


def unsetting(names: list[str]) -> list[str]:
    """Return the start of a command line that runs without these variables."""
    return ["/usr/bin/env", *(f"-u{name}" for name in names)] if names else []


def plan(job: Job, launcher: Mpi) -> Launch:
    variables = job.rank_variables()
    stale = [name for name in outer_launcher.inherited_rank_variables() if name not in variables]
    launch = Launch([*unsetting(stale), str(launcher.path), "-n", str(job.ranks)], variables)
    if launcher.family == OPEN_MPI:
        add_open_mpi_options(launch, job)
        launch.variables |= open_mpi_settings(job, launcher.major)
    else:
        add_mpich_options(launch, job)
    launch.arguments += [*job.launcher_arguments, *job.rank_command()]
    return launch
