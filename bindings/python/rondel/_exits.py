"""When one rank fails, the job ends and the peers know why."""

import functools
import sys
import traceback
from contextlib import suppress
from types import TracebackType

from rondel import _core


def give_up(reason: str) -> None:
    # The launcher may kill this rank as soon as a peer has heard.
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    with suppress(ValueError, _core.RondelError):  # shut down, or forked
        _core.abort(reason.encode(errors="backslashreplace"))


def ends_the_program(error: BaseException) -> bool:
    """A prompt goes on after an error, and libraries call the hook just to print."""
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    return not interactive and getattr(sys, "last_value", None) is error


@functools.cache
def watch() -> None:
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            show(kind, error, trace)
        finally:
            if ends_the_program(error):
                give_up("".join(traceback.format_exception_only(error)).strip())

    sys.excepthook = hook
