"""What the user can mend."""

import argparse
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

BENCH = Path(__file__).parents[1] / "_lib/rondel-bench"


class CommandError(Exception):
    """Its text is shown with no traceback, and the command exits with 2."""


def count(text: str) -> int:
    """An option's type."""
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def write(stream: TextIO | None, text: str) -> None:
    """Text that nobody reads any more is dropped, and the exit status stays what it would be."""
    if stream is None:  # it was closed before Python started
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        # Python flushes again as it exits, and would report that failure too.
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise CommandError(f"cannot write the output: {error.strerror}") from None


def show(text: str, errors: str = "backslashreplace") -> None:
    """`errors` is for names that do not fit the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=errors)
    write(sys.stdout, text + "\n")


def status_of(name: str, command: Callable[[], int]) -> int:
    """Run a command, and give its exit status. What the user can mend gets no traceback."""
    try:
        try:
            return command()
        finally:
            for stream in (sys.stdout, sys.stderr):
                write(stream, "")  # what argparse has left in the buffer
    except CommandError as error:
        with suppress(CommandError):
            write(sys.stderr, f"{name}: {error}\n")
        return 2
    except KeyboardInterrupt:
        return 130
