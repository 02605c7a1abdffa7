"""Give Rondel to the PyTorch scripts that a command starts."""

import argparse
import os
import signal

from _rondel_hooks import environment
from rondel._command.cli import CommandError


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s COMMAND [ARGUMENT...]"
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def main(options: argparse.Namespace) -> int:
    words: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not (words and words[0]):
        raise CommandError("there is no command, as in: rondel take-over torchrun train.py")
    variables = {environment.SWITCH: "1", "PYTHONPATH": environment.startup_path()}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, os.environ | variables)
    except OSError as error:
        raise CommandError(f"cannot run {words[0]}: {error.strerror}") from None
