"""Turn horovodrun's options into a job for Rondel's launcher code."""

import argparse
import os
import sys

from horovod._settings import PREFIX, note_ignored, translate
from horovod.runner import _config
from horovod.runner._options import SETTINGS
from rondel._command import cli, default_hosts, elastic_options, hosts, launchers, outer_launcher
from rondel._command.cli import CommandError
from rondel._command.job import Job, OutputStyle, names_other_hosts, split_arguments
from rondel._command.mpi import OPEN_MPI, Mpi
from rondel._command.supervisor import placement

GLOO_NAMES = {
    "RANK": "RANK",
    "SIZE": "WORLD_SIZE",
    "LOCAL_RANK": "LOCAL_RANK",
    "LOCAL_SIZE": "LOCAL_WORLD_SIZE",
}

# Old job files have these with one dash, which Open MPI 5 misreads.
RESPELLED = {option: f"-{option}" for option in ("-bind-to", "-map-by", "-rank-by")}


def as_under_gloo(command: list[str]) -> list[str]:
    """Wrap a command so that it gets the rank variables that Horovod's Gloo launcher sets."""
    assignments = (f'{PREFIX}{name}="${ours}"' for name, ours in GLOO_NAMES.items())
    script = f'exec env {" ".join(assignments)} {PREFIX}HOSTNAME="$(uname -n)" "$@"'
    return ["sh", "-c", script, "horovodrun", *command]


def command_of(options: argparse.Namespace) -> list[str]:
    words: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not words:
        raise CommandError("there is no command, as in: horovodrun -np 2 python train.py")
    return words


def hosts_of(options: argparse.Namespace, launcher_arguments: list[str]) -> list[hosts.Host]:
    listed = hosts.chosen(options)
    if not outer_launcher.is_in_running_job():
        is_discovered = bool(options.host_discovery_script)
        listed = listed or ([] if is_discovered else default_hosts.find(launcher_arguments))
        names_others = is_discovered or names_other_hosts(listed, launcher_arguments)
        outer_launcher.check_started_once(names_others)
    return listed


def option_for_mpi(options: argparse.Namespace) -> str:
    given = {
        "--mpi-args": options.mpi_args,
        "--binding-args": options.binding_args,
        "--mpi": options.controller == "mpi",
    }
    return next((flag for flag, value in given.items() if value), "")


def elastic_job_of(options: argparse.Namespace) -> Job:
    if flag := option_for_mpi(options):
        raise elastic_options.conflict(flag)
    job = Job(command_of(options), options.num_proc or 0, hosts_of(options, []), bind=False)
    if not (job.hosts or "LSB_JOBID" in os.environ):
        job.hosts = [hosts.Host("localhost", stated=False)]
    job.variables[PREFIX + "ELASTIC"] = "1"
    elastic_options.apply(options, job)
    return job


def job_of(options: argparse.Namespace) -> Job:
    """As in Horovod, ranks are not bound to cores, and only LSF's allocation is used for hosts."""
    command = command_of(options)
    arguments = split_arguments("--binding-args", options.binding_args)
    arguments += split_arguments("--mpi-args", options.mpi_args)
    listed = hosts_of(options, arguments)
    if not (ranks := options.num_proc or sum(host.slots for host in listed)):
        raise CommandError("say how many ranks to start, with -np")
    if not (listed or "LSB_JOBID" in os.environ or default_hosts.are_named_in(arguments)):
        listed = [hosts.Host("localhost", ranks)]
    if options.controller == "gloo":
        command = as_under_gloo(command)
    used = hosts.distribute_ranks(listed, ranks) if listed else []
    job = Job(command, ranks, used, bind=False, launcher_arguments=arguments)
    job.like_torchrun = options.controller == "gloo"
    return job


def add_settings(job: Job, options: argparse.Namespace) -> None:
    for setting in SETTINGS:
        if (value := getattr(options, setting.variable)) is not None:
            job.variables[PREFIX + setting.variable] = str(value)
    if options.network_interface:
        job.variables["RONDEL_INTERFACE"] = ",".join(options.network_interface)
    try:
        # A bad value gives one message here, not one for each rank.
        translate(os.environ | job.variables)
    except ValueError as error:
        raise CommandError(str(error)) from None


def add_ssh_options(job: Job, options: argparse.Namespace, launcher: Mpi | None) -> None:
    words = ["-p", str(options.ssh_port)] if options.ssh_port else []
    if path := options.ssh_identity_file:
        if launcher and " " in path:
            raise CommandError(f"MPI cannot pass {path!r} to ssh, since it has a space")
        words += ["-i", path]
    if not launcher:
        job.ssh_arguments = words
        return
    if launcher.family != OPEN_MPI:
        name = "HYDRA_LAUNCHER_EXTRA_ARGS"
    else:
        name = "OMPI_MCA_plm_rsh_args" if launcher.major < 5 else "PRTE_MCA_plm_ssh_args"
    if words:
        job.variables[name] = " ".join([*os.environ.get(name, "").split(), *words])


def add_open_mpi_options(job: Job, options: argparse.Namespace, major: int) -> None:
    """As under Horovod, each line of output is tagged with its rank."""
    job.launcher_arguments = [RESPELLED.get(word, word) for word in job.launcher_arguments]
    folder, stamps = options.output_filename, options.prefix_output_with_timestamp
    if major < 5:
        job.launcher_arguments += ["--tag-output", *["--timestamp-output"] * stamps]
        job.launcher_arguments += ["--output-filename", folder] if folder else []
    else:
        styles = ["tag", *["timestamp"] * stamps, *([f"dir={folder}"] if folder else [])]
        job.launcher_arguments += ["--output", ",".join(styles)]
    if options.tcp:
        job.variables |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader,tcp"}


def add_mpich_options(job: Job, options: argparse.Namespace) -> None:
    if folder := options.output_filename:
        try:
            for rank in range(job.ranks):
                os.makedirs(f"{folder}/rank.{rank}", exist_ok=True)
        except OSError as error:
            raise CommandError(f"cannot make {error.filename}: {error.strerror}") from None
        for file in ("out", "err"):
            pattern = f"{folder.replace('%', '%%')}/rank.%r/std{file}"
            job.launcher_arguments += [f"-{file}file-pattern", pattern]


def add_supervisor_options(job: Job, options: argparse.Namespace) -> None:
    if not job.elastic:
        job.hosts = placement.hosts_of(job)
    job.output = OutputStyle(
        tags=True,
        timestamps=options.prefix_output_with_timestamp,
        folder=options.output_filename or "",
    )
    if options.tcp:
        job.variables["UCX_TLS"] = "tcp"


def launcher_of(options: argparse.Namespace) -> Mpi | None:
    """As in Horovod, --gloo means a job without MPI. But options for MPI's launcher are kept."""
    needed_by = option_for_mpi(options)
    if options.controller == "gloo" and not needed_by:
        return None
    return launchers.choose(os.environ, needed_by=needed_by)


def ignored_flags(options: argparse.Namespace, launcher: Mpi | None) -> list[str]:
    names = ["start_timeout", "disable_cache"]
    if launcher and launcher.family != OPEN_MPI:
        names += ["tcp", "prefix_output_with_timestamp"]
    flags = ["--" + name.replace("_", "-") for name in names if getattr(options, name)]
    if options.controller not in (None, "mpi" if launcher else "gloo"):
        flags.append(f"the choice of {options.controller}")
    return flags


def prepare(options: argparse.Namespace) -> tuple[Job, Mpi | None]:
    """Return the job that the options describe, and the launcher for it."""
    unknown = _config.fill_in(options, options.config_file) if options.config_file else []
    if elastic_options.are_given(options):
        job, launcher = elastic_job_of(options), None
    else:
        job, launcher = job_of(options), launcher_of(options)
    add_settings(job, options)
    add_ssh_options(job, options, launcher)
    if not launcher:
        add_supervisor_options(job, options)
    elif launcher.family == OPEN_MPI:
        add_open_mpi_options(job, options, launcher.major)
    else:
        add_mpich_options(job, options)
    if ignored := ignored_flags(options, launcher) + [
        f"{x} in {options.config_file}" for x in unknown
    ]:
        note_ignored(", ".join(ignored))
    if options.verbose:
        cli.write(sys.stderr, launchers.describe(job, launcher) + "\n")
    return job, launcher
