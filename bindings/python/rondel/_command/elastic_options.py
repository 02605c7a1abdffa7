"""The options of an elastic job, which rondel run and horovodrun share."""

import argparse
import math
import os
import sys
from collections.abc import Callable
from dataclasses import replace

from rondel._command import default_hosts, hosts
from rondel._command.cli import CommandError, count
from rondel._command.hosts import Host
from rondel._command.job import Elasticity, Job
from rondel._command.supervisor.elastic import discovery

SILENCE_VARIABLE = "RONDEL_SILENCE_SECONDS"


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


COOLDOWN = "blacklist_cooldown_range"  # It takes two values.
# Each option's reader, the name of its value, and its help.
OPTIONS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "min_np": (count, "N", "go on with as few ranks"),
    "max_np": (count, "N", "grow to as many ranks"),
    "host_discovery_script": (str, "FILE", "prints the hosts, and is run every second"),
    "slots_per_host": (count, "N", "for a host that has no number"),
    "elastic_timeout": (seconds, "SECONDS", "how long to wait for enough ranks"),
    "reset_limit": (whole_number, "N", "how often the ranks may change"),
    "max_failures": (count, "N", "of one slot in a row, until its host is set aside"),
    COOLDOWN: (seconds, "SECONDS", "the least and the most time for which a host is set aside"),
}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for a job that goes on when ranks come and go").add_argument
    for name, (read, metavar, meaning) in OPTIONS.items():
        flags = dict.fromkeys([flag_of(name), flag_of(name).replace("-np", "-num-proc")])
        add(*flags, type=read, nargs=2 if name == COOLDOWN else None, metavar=metavar, help=meaning)


def value_of(name: str, value: object, where: str = "") -> object:
    """Check an option's value that does not come from a command line."""
    read = OPTIONS[name][0]
    try:
        if value is None or name != COOLDOWN:
            return None if value is None else read(str(value))
        if not (isinstance(value, list) and len(value) == 2):
            raise argparse.ArgumentTypeError(f"{value!r} is not a list of two numbers")
        return [read(str(each)) for each in value]
    except argparse.ArgumentTypeError as error:
        raise CommandError(f"{where or name}: {error}") from None


def are_given(options: argparse.Namespace) -> bool:
    if options.min_np is not None or options.host_discovery_script is not None:
        return True
    for name in OPTIONS:
        if getattr(options, name) is not None:
            raise CommandError(
                f"{flag_of(name)} is for an elastic job: add --min-np or --host-discovery-script"
            )
    return False


def conflict(what: str) -> CommandError:
    return CommandError(
        f"{what} cannot be used in an elastic job, which starts its workers without MPI "
        "and gives them their ranks in init()"
    )


def silence_seconds(text: str) -> int:
    try:
        return count(text.strip())
    except argparse.ArgumentTypeError as error:
        raise CommandError(f"{SILENCE_VARIABLE}: {error}") from None


def rules_of(options: argparse.Namespace, ranks: int, silence: str | None) -> Elasticity:
    least = options.min_np or ranks
    most = options.max_np or (sys.maxsize if options.host_discovery_script else ranks)
    if least > ranks:
        raise CommandError(f"--min-np is {least}, but the job starts with only {ranks} ranks")
    if most < ranks:
        raise CommandError(f"--max-np is {most}, but the job starts with {ranks} ranks")
    if (cooldown := options.blacklist_cooldown_range) and cooldown[0] > cooldown[1]:
        raise CommandError("--blacklist-cooldown-range must have the smaller number first")
    given = {
        "discovery_script": options.host_discovery_script,
        "slots_per_host": options.slots_per_host,
        "timeout_seconds": options.elastic_timeout,
        "reset_limit": options.reset_limit,
        "max_failures": options.max_failures,
        "cooldown_seconds": cooldown and tuple(cooldown),
        "silence_seconds": silence_seconds(silence) if silence else None,
    }
    return Elasticity(least, most, **{name: x for name, x in given.items() if x is not None})


def fixed_hosts(options: argparse.Namespace, job: Job) -> list[Host]:
    """List the hosts with all their slots, since those beyond the first ranks are spare."""
    listed = job.hosts or default_hosts.allocation() or [Host("localhost", stated=False)]
    if each := options.slots_per_host:
        listed = [host if host.stated else Host(host.name, each) for host in listed]
    if job.ranks:
        used = {host.name: host.slots for host in hosts.distribute_ranks(listed, job.ranks)}
        listed = [replace(x, slots=max(x.slots, used.get(x.name, 0))) for x in listed]
    return hosts.join_local(listed)


def apply(options: argparse.Namespace, job: Job) -> None:
    """Make a job elastic. It comes with the hosts that were listed, and 0 ranks if -n is absent."""
    variables = os.environ | job.variables
    if variables.get("RONDEL_TRANSPORT") == "mpi":
        raise conflict("RONDEL_TRANSPORT=mpi")
    if (script := options.host_discovery_script) is None:
        names_hosts = options.hosts or options.hostfile or any(x.stated for x in job.hosts)
        if not (job.ranks or names_hosts):
            raise CommandError("say how many ranks to start, with -n or -H")
        job.hosts = fixed_hosts(options, job)
        job.ranks = job.ranks or min(sum(x.slots for x in job.hosts), options.max_np or sys.maxsize)
    elif not script.strip():
        raise CommandError("--host-discovery-script is empty")
    elif options.hosts or options.hostfile:
        raise CommandError("--host-discovery-script lists the hosts: leave out -H and --hostfile")
    elif not (job.ranks or options.min_np):
        raise CommandError("say how many ranks the job needs to start, with -n or --min-np")
    job.ranks = job.ranks or options.min_np
    job.elastic = rules_of(options, job.ranks, variables.get(SILENCE_VARIABLE))
    if script:
        job.hosts = discovery.Script(job.elastic).run()
        job.bind = False  # A host's slots may change, and a running worker's cores cannot.
