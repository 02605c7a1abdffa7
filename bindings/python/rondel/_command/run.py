"""Start a command on several ranks."""

import argparse
import importlib
import os
import shutil
import sys

from rondel._command import hosts, mpi
from rondel._command.errors import CommandError, count
from rondel._command.hosts import Host
from rondel._command.job import Job, is_scheduled, plan
from rondel._command.supervisor import supervise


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
    add("--mpirun", metavar="PROGRAM", help="the launcher, if it is not found")
    add(
        "--mpi-args",
        default="",
        metavar="TEXT",
        help="more for it, as in --mpi-args='--tag-output'",
    )
    add("--dry-run", action="store_true", help="print the command line, and start nothing")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    add = parser.add_argument_group("as in torchrun").add_argument
    add("--nproc-per-node", "--nproc_per_node", type=count, metavar="N", help="ranks on each host")
    add("--nnodes", type=count, metavar="N", help="how many of the hosts to use")
    add("-m", "--module", action="store_true", help="SCRIPT is a module's name")
    add("--no-python", "--no_python", action="store_true", help="SCRIPT is a program")
    # There is no rendezvous to set up.
    add("--standalone", action="store_true", help=argparse.SUPPRESS)
    add("--master-addr", "--master_addr", "--master-port", "--master_port", help=argparse.SUPPRESS)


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
    if options.take_over:
        os.environ.update(variables)  # it adds to PYTHONPATH
        variables |= importlib.import_module("rondel._takeover").environment()
    return variables


def job_by_host(options: argparse.Namespace, listed: list[Host], command: list[str]) -> Job:
    each, nodes = options.nproc_per_node, options.nnodes or len(listed) or 1
    if options.ranks not in (None, each * nodes):
        raise CommandError(
            f"-n is {options.ranks}, but {nodes} times --nproc-per-node {each} is not"
        )
    if nodes > max(len(listed), 1) and (listed or not is_scheduled()):
        raise CommandError(
            f"--nnodes {nodes} needs that many hosts in -H or --hostfile: "
            "rondel run is started once, and itself starts the ranks on all hosts"
        )
    used = [Host(host.name, each) for host in listed[:nodes]]
    return Job(command, each * nodes, used, None if listed else each, like_torchrun=True)


def job_of(options: argparse.Namespace) -> Job:
    listed, command = hosts.chosen(options), command_of(options)
    if options.nproc_per_node:
        return job_by_host(options, listed, command)
    if options.nnodes:
        raise CommandError("--nnodes needs --nproc-per-node")
    if not (ranks := options.ranks or sum(host.slots for host in listed)):
        raise CommandError("say how many ranks to start, with -n, -H or --nproc-per-node")
    return Job(command, ranks, hosts.share_out(listed, ranks) if listed else [])


def main(options: argparse.Namespace) -> int:
    job = job_of(options)
    job.variables, job.bind = variables_of(options), not options.no_bind
    job.like_torchrun |= options.take_over
    job.add_launcher_text("--mpi-args", options.mpi_args)
    launcher = mpi.launcher(options.mpirun)
    if options.dry_run:
        sys.stdout.buffer.write(os.fsencode(plan(job, launcher).as_shell() + "\n"))
        return 0
    return supervise(job, launcher)
