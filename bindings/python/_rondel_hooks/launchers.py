"""Bypass torchrun and `accelerate launch` as the command of `rondel run --take-over`.

Each rank runs the launcher, but the ranks exist already. So where the launcher would start
processes, it execs the script, which keeps the rank's connection to MPI, its signals and its exit
status.
"""

import argparse
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Protocol

from _rondel_hooks import environment

PROGRAMS = ("torchrun", "accelerate", "accelerate-launch")
MODULES = (
    *("torch.distributed.run", "torch.distributed.launch"),
    *("accelerate.commands.launch", "accelerate.commands.accelerate_cli"),
)


class LaunchConfig(Protocol):
    """The fields of torch's LaunchConfig that are used here."""

    min_nodes: int
    max_nodes: int
    nproc_per_node: int


def launcher_is_main() -> bool:
    """Whether the launcher is the main program. A script that calls one must not be replaced."""
    if sys.argv[0] == "-m":  # Python is still importing the module's packages
        name = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    else:
        name = getattr(sys.modules["__main__"].__spec__, "name", "")
    return name in MODULES or os.path.basename(sys.argv[0]) in PROGRAMS


def is_bypassed() -> bool:
    is_rank = environment.REQUEST in os.environ and environment.ranks_without_group() > 0
    return is_rank and launcher_is_main()


def exec_command(command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os.execvpe(command[0], list(command), variables)


def check_size(least: int, most: int) -> None:
    """Exit if the launcher wants another number of ranks. Its default of one always passes."""
    size = environment.ranks_without_group()
    if most > 1 and not least <= size <= most:
        sys.exit(
            f"rondel: the launcher in this command is to start {most} processes, but rondel run "
            f"has started {size}: give both the same number, or leave the launcher out"
        )


def bypass_torchrun() -> None:
    """Patch torchrun, which `accelerate launch` also uses when there are several GPUs."""
    api: Any = sys.modules["torch.distributed.launcher.api"]
    original = api.launch_agent

    @functools.wraps(original)
    def launch_agent(
        config: LaunchConfig,
        entrypoint: Callable[..., object] | str,
        args: list[object],
        **options: object,
    ) -> object:
        if not is_bypassed():
            return original(config, entrypoint, args, **options)
        each = config.nproc_per_node
        check_size(config.min_nodes * each, config.max_nodes * each)
        if callable(entrypoint):  # --run-path
            entrypoint = sys.executable
        words = (str(word).replace("${local_rank}", os.environ["LOCAL_RANK"]) for word in args)
        exec_command([entrypoint, *words], os.environ)

    api.launch_agent = launch_agent


def bypass_accelerate_launch() -> None:
    utilities: Any = sys.modules["accelerate.utils.launch"]
    original = utilities.prepare_simple_launcher_cmd_env

    @functools.wraps(original)
    def prepare(args: argparse.Namespace) -> object:
        if not is_bypassed():
            return original(args)
        check_size(args.num_processes or 1, args.num_processes or 1)
        args.mpirun_hostfile = None  # Otherwise each rank would start an mpirun.
        exec_command(*original(args))

    utilities.prepare_simple_launcher_cmd_env = prepare
