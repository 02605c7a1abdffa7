"""Describe a job, whichever launcher starts it."""

import os
import re
import shlex
import sys
from dataclasses import dataclass, field

from rondel._command import default_hosts, outer_launcher, rank
from rondel._command.cli import CommandError
from rondel._command.hosts import Host, is_this_host

# These describe one host or one login, or are the launcher's to pass on.
NOT_FORWARDED = re.compile(
    "_|HOST|HOSTNAME|HOME|USER|LOGNAME|SHELL|SHLVL|MAIL|PWD|OLDPWD|DISPLAY|TMPDIR|RONDEL_HOST_ID"
    "|K_MPI_JOB_ROLE|NVIDIA_VISIBLE_DEVICES|NVIDIA_DRIVER_CAPABILITIES"
    "|(SSH|XDG|DBUS|SLURMD?|PBS|LSB|OMPI|PRTE|PMIX?|HYDRA)_.*"
)


@dataclass(frozen=True)
class OutputStyle:
    """How the supervisor shows the ranks' output. An MPI's launcher has options for that."""

    tags: bool = False  # Each line starts with its rank and stream.
    timestamps: bool = False
    folder: str = ""  # It gets a copy, in rank.N/stdout and rank.N/stderr.


@dataclass(frozen=True)
class Elasticity:
    """The rules of an elastic job. Its `ranks` are those that its first generation needs."""

    min_ranks: int
    max_ranks: int
    discovery_script: str = ""
    slots_per_host: int = 1  # for a discovered host that has no number
    timeout_seconds: float = 600
    reset_limit: int | None = None
    max_failures: int = 3
    cooldown_seconds: tuple[float, float] | None = None
    silence_seconds: float = 10


@dataclass
class Job:
    command: list[str]
    ranks: int
    hosts: list[Host] = field(default_factory=list)  # each with the ranks that it runs
    per_host: int | None = None  # for hosts that a scheduler has chosen
    variables: dict[str, str] = field(default_factory=dict)  # for all ranks
    bind: bool = True
    like_torchrun: bool = False  # set RANK, LOCAL_RANK and the rest
    launcher_arguments: list[str] = field(default_factory=list)  # for MPI's launcher
    ssh_arguments: list[str] = field(default_factory=list)  # for the supervisor
    output: OutputStyle = OutputStyle()
    elastic: Elasticity | None = None  # If so, each of the hosts has all its slots.

    @property
    def is_local(self) -> bool:
        """Whether all ranks are sure to run on this host."""
        if self.elastic and self.elastic.discovery_script:
            return False
        if not self.hosts:
            return not default_hosts.are_left_to_launcher(self.launcher_arguments)
        return not names_other_hosts(self.hosts, self.launcher_arguments)

    def forwarded_names(self) -> set[str]:
        """List the variables of this process that go to other hosts."""
        inherited = (name for name in os.environ if name.isascii() and name.isidentifier())
        names = {name for name in inherited if not NOT_FORWARDED.fullmatch(name)}
        return names - set(outer_launcher.inherited_rank_variables())

    def rank_variables(self) -> dict[str, str]:
        """Return the job's variables, and those that rank_command() needs."""
        given = os.environ | self.variables
        paths = {kept: given[name] for name, kept in rank.KEPT_PATHS.items() if given.get(name)}
        return self.variables | paths

    def rank_command(self) -> list[str]:
        return [
            *(sys.executable, "-I", "-S", rank.__file__),
            "bind" if self.bind else "float",
            "elastic" if self.elastic else "torchrun" if self.like_torchrun else "plain",
            *map(rank.wrap, self.command),
        ]


def split_arguments(flag: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise CommandError(f"{flag} has {text!r}: {error}") from None


def names_other_hosts(hosts: list[Host], launcher_arguments: list[str]) -> bool:
    is_local = all(is_this_host(host.name) for host in hosts)
    return not is_local or default_hosts.are_named_in(launcher_arguments)
