"""End a rank in order that multiprocessing has started.

multiprocessing catches the child's exception, so that sys.excepthook never sees it. It ends a
forked child with os._exit(), which runs no exit handler, and which the peers would take for a kill.
"""

import functools
import os
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from rondel import _core
from rondel._lifecycle import exits

FORKING_MODULES = ("multiprocessing.popen_fork", "multiprocessing.forkserver")


def watch_exceptions() -> None:
    show: Callable[..., None] = traceback.print_exc

    @functools.wraps(show)
    def print_exc(*args: object, **kwargs: object) -> None:
        show(*args, **kwargs)
        if exits.is_childs_main(sys._getframe(1)) and (error := sys.exc_info()[1]):
            exits.report_failure(1, exits.summary_of(error))

    traceback.print_exc = print_exc


def finish(status: int) -> None:
    for handler in exits.handlers[::-1]:
        exits.run_handler(handler)
    exits.flush_output()
    _core.prepare_exit(status % 256)


def watch_exit() -> None:
    original = os._exit

    @functools.wraps(original)
    def exit_in_order(status: int) -> NoReturn:
        try:
            if sys._getframe(1).f_globals.get("__name__") in FORKING_MODULES and not _core.forked():
                finish(status)
        finally:
            original(status)

    os._exit = exit_in_order


@functools.cache
def watch() -> None:
    """Install the hooks. exits.watch() has one for a child's SystemExit already."""
    watch_exceptions()
    watch_exit()
