"""torchrun and `accelerate launch` as the command of a take-over.

Each rank runs the launcher, and the ranks exist already. So where the launcher would start
processes, it becomes the script: that keeps the rank's connection to MPI, its signals and its exit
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
    """What is used of torch's."""

    min_nodes: int
    max_nodes: int
    nproc_per_node: int


def is_this_program() -> bool:
    """A script that only calls a launcher's functions has more to do when they return."""
    if sys.argv[0] == "-m":  # Python is still importing the module's packages
        name = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    else:
        name = getattr(sys.modules["__main__"].__spec__, "name", "")
    is_launcher = name in MODULES or os.path.basename(sys.argv[0]) in PROGRAMS
    return is_launcher and environment.ranks_without_group() > 0


def become(command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os.execvpe(command[0], list(command), variables)


def check_size(least: int, most: int) -> None:
    """One process is the launchers' default, and so asks for nothing."""
    size = environment.ranks_without_group()
    if most > 1 and not least <= size <= most:
        sys.exit(
            f"rondel: the launcher in this command is to start {most} processes, but rondel run "
            f"has started {size}: give both the same number, or leave the launcher out"
        )


def bypass_torchrun() -> None:
    """With several GPUs, `accelerate launch` comes this way too."""
    api: Any = sys.modules["torch.distributed.launcher.api"]
    plain = api.launch_agent

    @functools.wraps(plain)
    def launch_agent(
        config: LaunchConfig,
        entrypoint: Callable[..., object] | str,
        args: list[object],
        **options: object,
    ) -> object:
        if not is_this_program():
            return plain(config, entrypoint, args, **options)
        each = config.nproc_per_node
        check_size(config.min_nodes * each, config.max_nodes * each)
        if callable(entrypoint):  # --run-path
            entrypoint = sys.executable
        words = (str(word).replace("${local_rank}", os.environ["LOCAL_RANK"]) for word in args)
        become([entrypoint, *words], os.environ)

    api.launch_agent = launch_agent


def bypass_accelerate_launch() -> None:
    utilities: Any = sys.modules["accelerate.utils.launch"]
    plain = utilities.prepare_simple_launcher_cmd_env

    @functools.wraps(plain)
    def prepare(args: argparse.Namespace) -> object:
        if not is_this_program():
            return plain(args)
        check_size(args.num_processes or 1, args.num_processes or 1)
        args.mpirun_hostfile = None  # or each rank would start an mpirun
        become(*plain(args))

    utilities.prepare_simple_launcher_cmd_env = prepare
