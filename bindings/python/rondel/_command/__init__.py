"""The commands `rondel` and `rondel-bench`. The first loads no framework and starts no MPI."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from rondel import _core
from rondel._command import cli, doctor, run, take_over, trace

# Each module has declare(parser) and main(options). Its docstring's first line is its help.
SUBCOMMANDS = {"run": run, "take-over": take_over, "doctor": doctor, "trace": trace}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rondel", description="Start and check Rondel's jobs.")
    parser.add_argument("--version", action="version", version=f"rondel {_core.VERSION}")
    choices = parser.add_subparsers(dest="subcommand", required=True)
    for name, module in SUBCOMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.declare(
            choices.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    return parser


def dispatch(words: Sequence[str]) -> int:
    options = make_parser().parse_args(words)
    return int(SUBCOMMANDS[options.subcommand].main(options))


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    return cli.status_of(" ".join(["rondel", *words[:1]]), lambda: dispatch(words))


def bench() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    os.execv(cli.BENCH, ["rondel-bench", *sys.argv[1:]])
