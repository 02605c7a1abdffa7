"""Let a rank exit early without ending the sends between other ranks.

A group ends for all members when one shuts down. So a rank that exits sends each peer a notice, and
waits until it has theirs. A call that needs that rank must still fail, so a long wait polls for
notices from its peers.
"""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import timedelta
from typing import ClassVar, TypeVar

import numpy as np

import rondel
from rondel import Handle, ProcessSet, RondelError, _core
from rondel._placement import Placement, Process, who_has

T = TypeVar("T")

NOTICE_TAG = 1 << 40  # torch's tags have 32 bits
NOTICE = np.empty(0, np.uint8)

POLL_SECONDS = 0.5
# A rank may have done its part of a call and left, while the last bytes are on their way.
GRACE_POLLS = 4


class ExitNotices:
    lock = threading.Lock()
    engine: Placement | None = None  # This identifies the engine that made the receives.
    receives: ClassVar[dict[int, Handle[int]]] = {}


def notice_from(peer: int) -> Handle[int]:
    with ExitNotices.lock:
        if ExitNotices.engine is not Process.placement:
            ExitNotices.engine = Process.placement
            ExitNotices.receives.clear()
        if peer not in ExitNotices.receives:
            ExitNotices.receives[peer] = rondel.receive_async(NOTICE, peer, NOTICE_TAG)
        return ExitNotices.receives[peer]


def has_exited(peer: int) -> bool:
    try:
        notice_from(peer).wait(0)
    except (TimeoutError, RondelError, ValueError):
        return False  # The world may have ended, which the engine itself reports.
    return True


def exchange_exit_notices() -> None:
    # With two ranks, every call needs the one that leaves.
    if not rondel.is_initialized() or rondel.size() <= 2:
        return
    peers = [peer for peer in range(rondel.size()) if peer != rondel.rank()]
    with suppress(RondelError):  # A rank has shut down or failed, or this is a forked child.
        sends = [rondel.send_async(NOTICE, peer, NOTICE_TAG) for peer in peers]
        for handle in (*[notice_from(peer) for peer in peers], *sends):
            handle.wait()


class WaitMonitor:
    """Fails a call on its timeout, or once the peers that it needs have exited."""

    def __init__(
        self,
        what: str,
        peers: Collection[int],
        timeout: timedelta,
        process_set: ProcessSet | None = None,
        needs_any: bool = False,
    ) -> None:
        self.what = what
        self.peers = peers
        self.seconds = timeout.total_seconds()
        self.process_set = process_set  # That of a collective.
        self.needs_any = needs_any
        self.begin = self.last_poll = time.monotonic()
        self.polls_gone: dict[int, int] = {}  # How many polls have found each peer gone.

    def check(self) -> None:
        """Raise if a call that is still pending can no longer complete."""
        now = time.monotonic()
        if now - self.begin >= self.seconds:
            missing = self.find_missing()
            raise RondelError(
                f"{self.what} has not completed within its timeout of {self.seconds:g} s"
                + (f": {who_has(missing)} not made the call" if missing else "")
            )
        if now - self.last_poll >= POLL_SECONDS:
            self.last_poll = now
            self.poll_peers()

    def find_missing(self) -> list[int]:
        """Ask the peers' engines, which answer whatever their programs are doing."""
        if self.process_set and self.process_set.process_set_id is not None:
            with suppress(RondelError, ValueError):  # The group may have ended.
                return _core.missing_ranks(self.process_set.process_set_id)
        return []

    def poll_peers(self) -> None:
        others = [peer for peer in self.peers if peer != rondel.rank()]
        for peer in others:
            self.polls_gone[peer] = self.polls_gone.get(peer, 0) + has_exited(peer)
        decisive = min if self.needs_any else max
        if decisive(self.polls_gone.values(), default=0) >= GRACE_POLLS:
            # Name the first to exit, allowing for one poll's delay. Later ones may be victims.
            gone = [peer for peer in others if self.polls_gone[peer] >= GRACE_POLLS - 1]
            # A rank may exit long before its GPU has run a collective that it has made.
            if self.process_set is None or set(gone) & set(self.find_missing()):
                raise RondelError(f"{self.what} cannot complete: {who_has(gone)} exited")

    def repeat(self, wait: Callable[[float], T]) -> T:
        """Repeat a wait that raises TimeoutError, for as long as the call can complete."""
        while True:
            try:
                left = self.begin + self.seconds - time.monotonic()
                return wait(max(0, min(POLL_SECONDS, left)))
            except TimeoutError:
                pass
            self.check()
