"""Describe a job, and build the launcher's command line for it."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from rondel._command import default_hosts, outer_launcher, rank
from rondel._command.cli import CommandError
from rondel._command.hosts import Host, is_ipv6
from rondel._command.mpi import OPEN_MPI, Mpi

HOSTFILE = "rondel-hosts"

# These describe one host or one login, or are the launcher's to pass on.
NOT_FORWARDED = re.compile(
    "_|HOST|HOSTNAME|HOME|USER|LOGNAME|SHELL|SHLVL|MAIL|PWD|OLDPWD|DISPLAY|TMPDIR|RONDEL_HOST_ID"
    "|K_MPI_JOB_ROLE|NVIDIA_VISIBLE_DEVICES|NVIDIA_DRIVER_CAPABILITIES"
    "|(SSH|XDG|DBUS|SLURMD?|PBS|LSB|OMPI|PRTE|PMIX?|HYDRA)_.*"
)


@dataclass
class Job:
    command: list[str]
    ranks: int
    hosts: list[Host] = field(default_factory=list)  # each with the ranks that it runs
    per_host: int | None = None  # for hosts that a scheduler has chosen
    variables: dict[str, str] = field(default_factory=dict)  # for all ranks
    bind: bool = True
    like_torchrun: bool = False  # set RANK, LOCAL_RANK and the rest
    launcher_arguments: list[str] = field(default_factory=list)

    @property
    def is_local(self) -> bool:
        """Whether all ranks are sure to run on this host."""
        if not self.hosts:
            return not default_hosts.are_left_to_launcher(self.launcher_arguments)
        return not names_other_hosts(self.hosts, self.launcher_arguments)

    def unless_given(self, option: str, value: str) -> list[str]:
        """Return the launcher's option and its value, unless the user has passed that option."""
        given = {word.lstrip("-").partition("=")[0] for word in self.launcher_arguments}
        return [] if option.lstrip("-") in given else [option, value]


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


def split_arguments(flag: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise CommandError(f"{flag} has {text!r}: {error}") from None


def names_other_hosts(hosts: list[Host], launcher_arguments: list[str]) -> bool:
    others = {host.name for host in hosts} - {"localhost", "127.0.0.1", os.uname().nodename}
    return bool(others) or default_hosts.are_named_in(launcher_arguments)


def forwarded_names(job: Job, variables: dict[str, str]) -> list[str]:
    """List the variables for other hosts. Values stay off the command line, which all can read."""
    inherited = (name for name in os.environ if name.isascii() and name.isidentifier())
    names = {name for name in inherited if not NOT_FORWARDED.fullmatch(name)}
    names -= set(outer_launcher.inherited_rank_variables())
    return [] if job.is_local else sorted(names | set(variables))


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
    options += job.unless_given("--bind-to", "none")
    options += job.unless_given("--map-by", f"{mapping}:OVERSUBSCRIBE")
    if any(is_ipv6(host.name) for host in job.hosts):  # -H would cut an address at its first colon.
        launch.hostfile = "".join(f"{host.name} slots={host.slots}\n" for host in job.hosts)
        options += ["--hostfile", HOSTFILE]
    elif job.hosts:
        options += ["-H", host_list(job)]
    for name in forwarded_names(job, launch.variables):
        options += ["-x", name]


def add_mpich_options(launch: Launch, job: Job) -> None:
    """MPICH forwards all variables. -genvlist could select some, but drops the last one set."""
    for host in job.hosts:
        if is_ipv6(host.name):
            raise CommandError(
                f"MPICH's launcher cannot take the IPv6 address {host.name}: "
                "give the host a name, in /etc/hosts or ~/.ssh/config"
            )
    launch.arguments += job.unless_given("-bind-to", "none")
    if job.hosts:
        launch.arguments += ["-hosts", host_list(job)]
    if job.per_host:
        launch.arguments += ["-ppn", str(job.per_host)]


def unsetting(names: list[str]) -> list[str]:
    """Return the start of a command line that runs without these variables."""
    return ["/usr/bin/env", *(f"-u{name}" for name in names)] if names else []


def plan(job: Job, launcher: Mpi) -> Launch:
    paths = {kept: (os.environ | job.variables).get(name) for name, kept in rank.KEPT_PATHS.items()}
    variables = job.variables | {kept: value for kept, value in paths.items() if value}
    stale = [name for name in outer_launcher.inherited_rank_variables() if name not in variables]
    launch = Launch([*unsetting(stale), str(launcher.path), "-n", str(job.ranks)], variables)
    if launcher.family == OPEN_MPI:
        add_open_mpi_options(launch, job)
        launch.variables |= open_mpi_settings(job, launcher.major)
    else:
        add_mpich_options(launch, job)
    launch.arguments += [
        *job.launcher_arguments,
        *(sys.executable, "-I", "-S", rank.__file__),
        "bind" if job.bind else "float",
        "torchrun" if job.like_torchrun else "plain",
        *map(rank.wrap, job.command),
    ]
    return launch
