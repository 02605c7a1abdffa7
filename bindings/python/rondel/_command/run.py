"""Start a command on several ranks."""

import argparse
import os
import shutil
import sys

from _rondel_hooks import environment
from rondel._command import cli, default_hosts, elastic_options, hosts, launchers, outer_launcher
from rondel._command.cli import CommandError, count
from rondel._command.hosts import Host
from rondel._command.job import Job, names_other_hosts, split_arguments
from rondel._command.mpi import Mpi
from rondel._command.supervisor import placement


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s -n N [OPTION...] COMMAND [ARGUMENT...]\n"
        "       %(prog)s --nproc-per-node N [OPTION...] SCRIPT [ARGUMENT...]"
    )
    add = parser.add_argument
    add("-n", "-np", "--np", dest="ranks", type=count, metavar="N", help="ranks in all")
    hosts.declare(parser)
    add("--timeline", metavar="FILE", help="record a Chrome trace")
    add("--take-over", action="store_true", help='serve a script that asks for "nccl" or "gloo"')
    add("--no-bind", action="store_true", help="let every rank run on any core")
    add("-x", action="append", default=[], metavar="NAME[=VALUE]", help="a variable for all ranks")
    launchers.declare(parser)
    add(
        "--mpi-args",
        default="",
        metavar="TEXT",
        help="more for MPI's launcher, as in --mpi-args='--tag-output'",
    )
    add("--dry-run", action="store_true", help="print what would run, and start nothing")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    elastic_options.declare(parser)

    add = parser.add_argument_group("as in torchrun").add_argument
    add("--nproc-per-node", "--nproc_per_node", type=count, metavar="N", help="ranks on each host")
    add("--nnodes", type=count, metavar="N", help="how many of the hosts to use")
    add("-m", "--module", action="store_true", help="SCRIPT is a module's name")
    add("--no-python", "--no_python", action="store_true", help="SCRIPT is a program")
    add("--standalone", action="store_true", help="a job of its own, even under srun or the like")
    # The command chooses where the ranks meet. These two only reveal that each node starts it.
    add("--node-rank", "--node_rank", type=int, default=0, help=argparse.SUPPRESS)
    add("--rdzv-endpoint", "--rdzv_endpoint", help=argparse.SUPPRESS)
    for name in ("master-addr", "master-port", "rdzv-backend", "rdzv-id", "rdzv-conf"):
        add(f"--{name}", f"--{name.replace('-', '_')}", help=argparse.SUPPRESS)


def command_of(options: argparse.Namespace) -> list[str]:
    words: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not words:
        raise CommandError("there is no command, as in: rondel run -n 2 python train.py")
    if options.module:
        return [sys.executable, "-u", "-m", *words]
    is_program = shutil.which(words[0]) is not None
    if words[0].endswith(".py"):
        is_script = bool(options.nproc_per_node) or not is_program
    else:
        is_script = bool(options.nproc_per_node) and not is_program
    return [sys.executable, "-u", "--", *words] if is_script and not options.no_python else words


def variables_of(options: argparse.Namespace) -> dict[str, str]:
    variables = {}
    for setting in options.x:
        name, equals, value = setting.partition("=")
        if not (name.isascii() and name.isidentifier()):
            raise CommandError(f"-x has {setting!r}, but must have NAME or NAME=VALUE")
        if not equals and name not in os.environ:
            raise CommandError(f"-x names {name}, which is not set")
        variables[name] = value if equals else os.environ[name]
    if options.timeline is not None:
        variables["RONDEL_TIMELINE"] = os.path.abspath(options.timeline)
    return variables


def check_started_once(options: argparse.Namespace, names_others: bool) -> None:
    if options.node_rank or (options.rdzv_endpoint and (options.nnodes or 1) > 1):
        flag = f"--node-rank {options.node_rank}" if options.node_rank else "--rdzv-endpoint"
        raise CommandError(
            f"{flag} is for a command that each node starts, but rondel run is started once, and "
            "itself starts the ranks on all hosts: name those with -H or --hostfile, or keep "
            "torchrun, under which Rondel works too"
        )
    outer_launcher.check_started_once(names_others, "pass --standalone")


def hosts_of(options: argparse.Namespace, launcher_arguments: list[str]) -> list[Host]:
    listed = hosts.chosen(options)
    if not (options.standalone or outer_launcher.is_in_running_job()):
        listed = listed or default_hosts.find(launcher_arguments)
        check_started_once(options, names_other_hosts(listed, launcher_arguments))
        return listed
    # One of several jobs must not take the whole allocation, nor any job a default hostfile.
    if outer_launcher.evidence() or not default_hosts.are_left_to_launcher(launcher_arguments):
        return listed or [Host("localhost", stated=False)]
    return listed


def ranks_for_each_host() -> int:
    """Read the number that a PyTorchJob passes to torchrun, if the command line has none."""
    if not (text := os.environ.get("PET_NPROC_PER_NODE")):
        raise CommandError("say how many ranks to start, with -n, -H or --nproc-per-node")
    try:
        return count(text)
    except argparse.ArgumentTypeError as error:
        raise CommandError(f"PET_NPROC_PER_NODE: {error}; pass --nproc-per-node") from None


def job_by_host(options: argparse.Namespace, listed: list[Host], arguments: list[str]) -> Job:
    each, nodes = options.nproc_per_node, options.nnodes or len(listed) or 1
    if options.ranks not in (None, each * nodes):
        raise CommandError(
            f"-n is {options.ranks}, but {nodes} times --nproc-per-node {each} is not"
        )
    if nodes > max(len(listed), 1) and (
        listed or not default_hosts.are_left_to_launcher(arguments)
    ):
        raise CommandError(
            f"--nnodes {nodes} needs that many hosts in -H or --hostfile: "
            "rondel run is started once, and itself starts the ranks on all hosts"
        )
    used = [Host(host.name, each) for host in listed[:nodes]]
    job = Job(command_of(options), each * nodes, used, like_torchrun=True)
    job.per_host, job.launcher_arguments = None if listed else each, arguments
    return job


def job_of(options: argparse.Namespace) -> Job:
    arguments = split_arguments("--mpi-args", options.mpi_args)
    listed = hosts_of(options, arguments)
    names_hosts = options.hosts or options.hostfile or any(host.stated for host in listed)
    if not (options.ranks or options.nproc_per_node or options.nnodes or names_hosts):
        options.nproc_per_node = ranks_for_each_host()
    if options.nproc_per_node:
        return job_by_host(options, listed, arguments)
    if options.nnodes:
        raise CommandError("--nnodes needs --nproc-per-node")
    ranks = options.ranks or sum(host.slots for host in listed)
    used = hosts.distribute_ranks(listed, ranks) if listed else []
    return Job(command_of(options), ranks, used, launcher_arguments=arguments)


def elastic_job_of(options: argparse.Namespace) -> Job:
    for name in ("mpirun", "mpi_args", "take_over", "nproc_per_node", "nnodes"):
        if getattr(options, name):
            raise elastic_options.conflict(elastic_options.flag_of(name))
    job = Job(command_of(options), options.ranks or 0, bind=not options.no_bind)
    job.variables = variables_of(options)
    if not options.host_discovery_script:
        job.hosts = hosts_of(options, [])
    elif not (options.standalone or outer_launcher.is_in_running_job()):
        check_started_once(options, names_others=True)
    elastic_options.apply(options, job)
    return job


def ordinary_job_of(options: argparse.Namespace) -> tuple[Job, Mpi | None]:
    job = job_of(options)
    job.variables, job.bind = variables_of(options), not options.no_bind
    needed_by = "--mpi-args" if options.mpi_args else ""
    if not (launcher := launchers.chosen(options, os.environ | job.variables, needed_by)):
        job.hosts = placement.hosts_of(job)
    if options.take_over:
        os.environ.update(job.variables)  # The take-over extends a PYTHONPATH that -x has given.
        job.variables |= environment.for_takeover([host.slots for host in job.hosts])
        job.like_torchrun = True
    return job, launcher


def main(options: argparse.Namespace) -> int:
    is_elastic = elastic_options.are_given(options)
    job, launcher = (elastic_job_of(options), None) if is_elastic else ordinary_job_of(options)
    if options.dry_run:
        cli.show(launchers.describe(job, launcher), errors="surrogateescape")
        return 0
    return launchers.supervise(job, launcher)
