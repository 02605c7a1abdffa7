"""When one rank fails, the job ends and the peers know why.

The extension deals with an exit status other than 0. What is here must happen sooner: before
Python joins threads that may be in a call, and before mpi4py waits for the peers in MPI_Finalize.
"""

import functools
import importlib
import sys
import traceback
from contextlib import suppress
from types import TracebackType
from typing import NoReturn

from rondel import _core
from rondel._interrupts import in_main_thread


def tell_mpi4py(error: BaseException) -> None:
    """Have it abort the job in place of finalizing, unless this is an exit with status 0."""
    if "mpi4py.MPI" in sys.modules and not _core.forked():
        importlib.import_module("mpi4py.run").set_abort_status(error)


def give_up(error: BaseException, reason: str) -> None:
    # The launcher may kill this rank as soon as a peer has heard.
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    with suppress(ValueError, _core.RondelError):  # shut down, or forked
        _core.abort(reason.encode(errors="backslashreplace"))
    tell_mpi4py(error)


def ends_the_program(error: BaseException) -> bool:
    """A prompt goes on after an error, and libraries call the hook just to print."""
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    return not interactive and getattr(sys, "last_value", None) is error


def watch_exceptions() -> None:
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            show(kind, error, trace)
        finally:
            if ends_the_program(error):
                give_up(error, "".join(traceback.format_exception_only(error)).strip())

    sys.excepthook = hook


class WatchedExit(SystemExit):
    """No hook sees an uncaught SystemExit, but the interpreter reads its code from no frame."""

    def __getattribute__(self, name: str) -> object:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None and value:
            how = f"with status {value}" if isinstance(value, int) else f"saying: {value}"
            give_up(SystemExit(value), f"it exited {how}")
        return value


def watch_sys_exit() -> None:
    plain_exit = sys.exit

    @functools.wraps(plain_exit)
    def watched_exit(status: str | int | None = None, /) -> NoReturn:
        if status and in_main_thread():
            raise WatchedExit(status)
        plain_exit(status)

    sys.exit = watched_exit


@functools.cache
def watch() -> None:
    """Call this before starting MPI."""
    watch_exceptions()
    watch_sys_exit()
