"""The signals that a running job gets, whichever launcher has started it."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
GRACE_SECONDS = 30
REPEAT_SECONDS = 0.5  # `timeout` sends each signal twice, which counts as once.


@contextmanager
def handled(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Install a handler for the block. Use the main thread."""
    before = {
        number: signal.signal(number, handler)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN  # Under nohup, SIGHUP stays ignored.
    }
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def ending_of(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"died of signal {-status} ({signal.strsignal(-status)})"
