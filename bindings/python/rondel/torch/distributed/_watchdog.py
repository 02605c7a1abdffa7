"""End the job when a call that is queued on a GPU times out, or loses a peer.

The program does not wait for such a call on the host, but inside CUDA, where no timeout applies.
"""

import threading
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import rondel
from rondel import Handle, RondelError
from rondel.torch.distributed._early_exit import POLL_SECONDS, WaitMonitor
from rondel.torch.distributed._members import Members


class Launch(NamedTuple):
    what: str
    handle: Handle[Any]
    timeout: timedelta


class Watchdog:
    """A group's calls end in order, so it is enough to watch one, and after it the latest."""

    def __init__(self, members: Members) -> None:
        self.members = members
        self.lock = threading.Condition()  # It guards the two fields below.
        self.latest: Launch | None = None
        self.is_running = False

    def add(self, launch: Launch) -> None:
        with self.lock:
            self.latest = launch
            if not self.is_running:
                threading.Thread(target=self.run, name="rondel-watchdog", daemon=True).start()
                self.is_running = True

    def run(self) -> None:
        while launch := self.next_launch():
            with suppress(RondelError, ValueError):  # The engine may have shut down.
                self.watch(launch)

    def next_launch(self) -> Launch | None:
        with self.lock:
            self.lock.wait(POLL_SECONDS)
            launch, self.latest = self.latest, None
            self.is_running = launch is not None
            return launch

    def watch(self, launch: Launch) -> None:
        members = self.members
        monitor = WaitMonitor(launch.what, members.ranks, launch.timeout, members.process_set)
        while not launch.handle.done():
            try:
                monitor.check()
            except RondelError as error:
                rondel.abort(str(error))
                return
            time.sleep(POLL_SECONDS)
