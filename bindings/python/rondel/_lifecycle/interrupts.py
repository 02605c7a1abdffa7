"""Make Ctrl-C work during those calls of the engine that take no time limit."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

# A signal that goes to another thread does not end a wait on a lock, so the wait must poll. Linux
# gives signals to the main thread, and there an unlimited wait shows the engine that it is blocked.
POLL_SECONDS = None if sys.platform == "linux" else 0.1


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def interruptible(call: Callable[[], T]) -> T:
    """Make the call on another thread, where it goes on if this one is interrupted."""
    results: list[T] = []
    errors: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        try:
            results.append(call())
        except BaseException as error:
            errors.append(error)
        done.set()

    # Only the main thread handles signals, and once it has ended no thread may start.
    if not in_main_thread() or not threading.main_thread().is_alive():
        return call()
    threading.Thread(target=run, name="rondel", daemon=True).start()
    while not done.wait(POLL_SECONDS):
        pass
    if errors:
        raise errors.pop()
    return results[0]


@contextmanager
def fatal_interrupts() -> Iterator[None]:
    """Let Ctrl-C end the process. This is for MPI_Init, which cannot move to another thread."""
    if not in_main_thread() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
