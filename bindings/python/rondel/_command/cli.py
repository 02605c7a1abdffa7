"""What all commands share: their errors, and printing to a reader that may stop, like `head`."""

import argparse
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

LIBRARIES = Path(__file__).parents[1] / "_lib"
BENCH = LIBRARIES / "rondel-bench"


class CommandError(Exception):
    """An error that the user can correct. It prints no traceback, and the exit status is 2."""


def count(text: str) -> int:
    """Parse an option that must be a positive whole number."""
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def write(file: TextIO | None, text: str) -> None:
    """Write and flush. If the reader has gone, drop the text and keep the exit status."""
    if file is None:  # It was closed before Python started.
        return
    try:
        file.write(text)
        file.flush()
    except OSError as error:
        # Python flushes again as it exits, and would report that failure too.
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), file.fileno())
        if not isinstance(error, BrokenPipeError):
            raise CommandError(f"cannot write the output: {error.strerror}") from None


def show(text: str, errors: str = "backslashreplace") -> None:
    """Print a line. `errors` says what to do with characters that do not fit the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=errors)
    write(sys.stdout, text + "\n")


def status_of(name: str, command: Callable[[], int]) -> int:
    """Run a command, print any CommandError, and return the exit status."""
    try:
        try:
            return command()
        finally:
            for file in (sys.stdout, sys.stderr):
                write(file, "")  # This flushes what argparse has printed.
    except CommandError as error:
        with suppress(CommandError):
            write(sys.stderr, f"{name}: {error}\n")
        return 2
    except KeyboardInterrupt:
        return 130
