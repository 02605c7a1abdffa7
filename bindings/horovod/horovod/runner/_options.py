"""horovodrun's options. Most stand for a HOROVOD_* variable, which init() then translates."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from horovod._settings import LOG_LEVELS, PREFIX
from rondel._command import elastic_options, hosts
from rondel._command.cli import count


def mebibytes(text: str) -> int:
    return int(float(text) * 2**20)


def level(text: str) -> str:
    if text.lower() not in LOG_LEVELS:
        raise ValueError(text)
    return text


@dataclass(frozen=True)
class Setting:
    variable: str
    key: str  # In a configuration file. After a "!", false there sets the variable to 1.
    flag: str
    read: Callable[[str], object] | None = None  # None for a switch
    off: str = ""  # the flag that sets a switch to 0


def switch(variable: str, key: str, name: str) -> Setting:
    return Setting(variable, key, f"--{name}", off=f"--no-{name}")


def tuning(name: str, read: Callable[[str], object]) -> Setting:
    flag = "--autotune-" + name.replace("_", "-")
    return Setting(f"AUTOTUNE_{name.upper()}", f"autotune.{name}", flag, read)


SETTINGS = (
    Setting("FUSION_THRESHOLD", "params.fusion_threshold_mb", "--fusion-threshold-mb", mebibytes),
    Setting("CYCLE_TIME", "params.cycle_time_ms", "--cycle-time-ms", float),
    Setting("CACHE_CAPACITY", "params.cache_capacity", "--cache-capacity", int),
    switch("HIERARCHICAL_ALLREDUCE", "params.hierarchical_allreduce", "hierarchical-allreduce"),
    switch("HIERARCHICAL_ALLGATHER", "params.hierarchical_allgather", "hierarchical-allgather"),
    switch("TORUS_ALLREDUCE", "params.torus_allreduce", "torus-allreduce"),
    switch("AUTOTUNE", "autotune.enabled", "autotune"),
    Setting("AUTOTUNE_LOG", "autotune.log_file", "--autotune-log-file", str),
    tuning("warmup_samples", int),
    tuning("steps_per_sample", int),
    tuning("bayes_opt_max_samples", int),
    tuning("gaussian_process_noise", float),
    Setting("TIMELINE", "timeline.filename", "--timeline-filename", str),
    switch("TIMELINE_MARK_CYCLES", "timeline.mark_cycles", "timeline-mark-cycles"),
    Setting("STALL_CHECK_DISABLE", "!stall_check.enabled", "--no-stall-check", off="--stall-check"),
    Setting("STALL_CHECK_TIME_SECONDS", "stall_check.warning_time_seconds",
            "--stall-check-warning-time-seconds", int),
    Setting("STALL_SHUTDOWN_TIME_SECONDS", "stall_check.shutdown_time_seconds",
            "--stall-check-shutdown-time-seconds", int),
    switch("MPI_THREADS_DISABLE", "library_options.mpi_threads_disable", "mpi-threads-disable"),
    Setting("NUM_NCCL_STREAMS", "library_options.num_nccl_streams", "--num-nccl-streams", int),
    Setting("THREAD_AFFINITY", "library_options.thread_affinity", "--thread-affinity", str),
    Setting("GLOO_TIMEOUT_SECONDS", "library_options.gloo_timeout_seconds",
            "--gloo-timeout-seconds", int),
    Setting("LOG_LEVEL", "logging.level", "--log-level", level),
    switch("LOG_HIDE_TIME", "logging.hide_timestamp", "log-hide-timestamp"),
    Setting("LOG_HIDE_TIME", "!logging.with_timestamp", "--log-without-timestamp",
            off="--log-with-timestamp"),
)  # fmt: skip

CONTROLLERS = {"mpi": "run on MPI", "gloo": "run without MPI, on UCX", "jsrun": "ignored"}


def declare_launch(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-v", "--version", action="store_true", help="print the version of Horovod's interface")
    add("-cb", "--check-build", action="store_true", help="list what can be used")
    add("-np", "--num-proc", type=count, metavar="N", help="ranks in all")
    hosts.declare(parser)
    add("-p", "--ssh-port", type=count, metavar="PORT")
    add("-i", "--ssh-identity-file", metavar="FILE")
    add("--network-interface", "--network-interfaces", action="append", metavar="LIST")
    add("--tcp", action="store_true", help="use no other network")
    add("--mpi-args", default="", metavar="TEXT", help="as in --mpi-args='--map-by node'")
    add("--binding-args", default="", metavar="TEXT", help="likewise")
    add("--output-filename", metavar="FOLDER", help="keep each rank's output there")
    add("-prefix-timestamp", "--prefix-output-with-timestamp", action="store_true")
    add("--verbose", action="store_true", help="print what is started")
    add("--config-file", metavar="FILE", help="settings in YAML, which flags override")
    add("--start-timeout", type=int, metavar="SECONDS", help="ignored")
    add("--disable-cache", action="store_true", help="ignored")
    controllers = parser.add_mutually_exclusive_group()
    for name, meaning in CONTROLLERS.items():
        controllers.add_argument(
            f"--{name}", dest="controller", action="store_const", const=name, help=meaning
        )
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def declare_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("flags that set a variable").add_argument
    for setting in SETTINGS:
        common: dict[str, Any] = {"dest": setting.variable, "help": PREFIX + setting.variable}
        if setting.read:
            add(setting.flag, type=setting.read, metavar="VALUE", **common)
        else:
            add(setting.flag, action="store_const", const=1, **common)
            add(setting.off, action="store_const", const=0, dest=setting.variable)


def make_parser(allow_abbrev: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="horovodrun",
        usage="%(prog)s -np N [OPTION...] COMMAND [ARGUMENT...]",
        description="Start a command on several ranks, with Rondel in place of Horovod.",
        allow_abbrev=allow_abbrev,
    )
    declare_launch(parser)
    declare_settings(parser)
    elastic_options.declare(parser)
    return parser


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Try without abbreviations first, or argparse would trip on the command's own, like --log."""
    options, unknown = make_parser(allow_abbrev=False).parse_known_args(arguments)
    return make_parser(allow_abbrev=True).parse_args(arguments) if unknown else options
