"""Ranks that finish early.

A group ends for all when one member shuts down, and with it the sends between two others. So a
rank that exits only sends each peer a notice, and stays until it has theirs. Its staying must not
hide that it has gone: a wait that grows long looks for notices from the ranks that it needs.
"""

import atexit
import functools
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import timedelta
from typing import ClassVar, TypeVar

import numpy as np

import rondel
from rondel import Handle, RondelError
from rondel._placement import Placement, Process

T = TypeVar("T")

NOTICE_TAG = 1 << 40  # torch's tags have 32 bits
NOTICE = np.empty(0, np.uint8)

LOOK_SECONDS = 0.5
# A rank may have done its part of a call and left, while the last bytes are on their way.
GRACE_LOOKS = 4


class Notices:
    lock = threading.Lock()
    engine: Placement | None = None  # that the receives were made in
    receives: ClassVar[dict[int, Handle[int]]] = {}


def notice_from(peer: int) -> Handle[int]:
    with Notices.lock:
        if Notices.engine is not Process.placement:
            Notices.engine = Process.placement
            Notices.receives.clear()
        if peer not in Notices.receives:
            Notices.receives[peer] = rondel.receive_async(NOTICE, peer, NOTICE_TAG)
        return Notices.receives[peer]


def has_left(peer: int) -> bool:
    try:
        notice_from(peer).wait(0)
    except (TimeoutError, RondelError, ValueError):
        return False  # if the world has ended, no rank stays, and the engine reports them
    return True


def leave() -> None:
    # With two ranks, every call needs the one that leaves.
    if not rondel.is_initialized() or rondel.size() <= 2:
        return
    peers = [peer for peer in range(rondel.size()) if peer != rondel.rank()]
    with suppress(RondelError):  # a rank has shut down or failed, or this is a forked child
        sends = [rondel.send_async(NOTICE, peer, NOTICE_TAG) for peer in peers]
        for handle in (*[notice_from(peer) for peer in peers], *sends):
            handle.wait()


@functools.cache
def stay_for_peers() -> None:
    atexit.register(leave)


class Watch:
    """Gives up on a call for its timeout, or for the exit of its peers. It needs all, or any."""

    def __init__(
        self, what: str, peers: Collection[int], timeout: timedelta, any_one: bool = False
    ) -> None:
        self.what = what
        self.peers = peers
        self.seconds = timeout.total_seconds()
        self.any_one = any_one
        self.begin = self.last_look = time.monotonic()
        self.absences: dict[int, int] = {}  # how many looks have found each peer gone

    def check(self) -> None:
        """For a call that is still pending."""
        now = time.monotonic()
        if now - self.begin >= self.seconds:
            raise RondelError(
                f"{self.what} has not completed within its timeout of {self.seconds:g} s"
            )
        if now - self.last_look >= LOOK_SECONDS:
            self.last_look = now
            self.look()

    def look(self) -> None:
        others = [peer for peer in self.peers if peer != rondel.rank()]
        for peer in others:
            self.absences[peer] = self.absences.get(peer, 0) + has_left(peer)
        decisive = min if self.any_one else max
        if decisive(self.absences.values(), default=0) >= GRACE_LOOKS:
            # Not those that left later, likely for this very error. A notice can be one look late.
            gone = [peer for peer in others if self.absences[peer] >= GRACE_LOOKS - 1]
            who = f"rank {gone[0]} has" if len(gone) == 1 else f"ranks {str(gone)[1:-1]} have"
            raise RondelError(f"{self.what} cannot complete: {who} exited")

    def repeat(self, wait: Callable[[float], T]) -> T:
        """Repeat a wait that raises TimeoutError, while it can succeed."""
        while True:
            try:
                return wait(max(0, min(LOOK_SECONDS, self.seconds)))
            except TimeoutError:
                pass
            self.check()
