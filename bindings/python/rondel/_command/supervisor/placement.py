"""Where each rank of a job runs, and the command and the variables that it gets."""

import os
import shlex
from dataclasses import dataclass
from itertools import islice

from rondel._command import default_hosts, hosts
from rondel._command.cli import CommandError
from rondel._command.hosts import Host
from rondel._command.job import Job
from rondel._command.supervisor import connection


@dataclass(frozen=True)
class Slot:
    host: Host
    variables: dict[str, str]  # torchrun's


def hosts_of(job: Job) -> list[Host]:
    """Return the hosts with their numbers of ranks. Without MPI, an allocation is read here."""
    if job.hosts:
        return hosts.join_local(job.hosts)
    available = default_hosts.allocation() or [Host("localhost", stated=False)]
    if not job.per_host:
        return hosts.distribute_ranks(available, job.ranks)
    if (count := job.ranks // job.per_host) > len(available):
        raise CommandError(f"--nnodes is {count}, but the job has {len(available)} to run on")
    return [Host(host.name, job.per_host) for host in available[:count]]


def slots_of(used: list[Host]) -> list[Slot]:
    """List the ranks in order. Those of a host are consecutive."""
    size = sum(host.slots for host in used)
    slots: list[Slot] = []
    for index, host in enumerate(used):
        for local_rank in range(host.slots):
            numbers = {"RANK": len(slots), "WORLD_SIZE": size, "GROUP_RANK": index}
            numbers |= {"LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": host.slots}
            slots.append(Slot(host, {name: str(value) for name, value in numbers.items()}))
    return slots


def first_workers(job: Job) -> list[Slot]:
    """List the workers with which an elastic job would start on the hosts that it has now."""
    assert job.elastic
    slots = (Slot(x, {"LOCAL_RANK": str(slot)}) for x in job.hosts for slot in range(x.slots))
    return list(islice(slots, job.elastic.max_ranks))


def shared_variables(job: Job, host: Host) -> dict[str, str]:
    """Return what all ranks of a host get. Those on this host also inherit the environment."""
    names = [] if hosts.is_this_host(host.name) else job.forwarded_names()
    inherited = {name: os.environ[name] for name in names if name in os.environ}
    return inherited | job.rank_variables() | {"RONDEL_TRANSPORT": "ucx"}


def describe(job: Job) -> str:
    """Show each host's connection and ranks. The meeting point and the secret come at the start."""
    lines = []
    for slot in first_workers(job) if job.elastic else slots_of(hosts_of(job)):
        if slot.variables["LOCAL_RANK"] == "0":
            shell = connection.remote_shell(slot.host, job.ssh_arguments)
            lines.append(
                f"# {slot.host.name}" + (f", through {shlex.join(shell)}" if shell else "")
            )
        variables = job.variables | slot.variables
        variables.pop("RONDEL_SECRET", None)
        settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        lines.append(" ".join([*settings, shlex.join(job.command)]))
    return "\n".join(lines)
