"""Wait for the other ranks at start-up, for at most RONDEL_START_SECONDS."""

import math
import os
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from rondel._core import RondelError

T = TypeVar("T")

DEFAULT_SECONDS = 600
WARN_SECONDS = 60
SHORTEST_SLEEP = 0.0005


class Deadline:
    def __init__(self, rank: int, size: int) -> None:
        text = os.environ.get("RONDEL_START_SECONDS", "")  # The engine reports a bad value.
        self.seconds = (int(text) or math.inf) if text.isdecimal() else DEFAULT_SECONDS
        self.rank = rank
        self.longest_sleep = max(0.02, size / 2000)  # All ranks poll one server.
        self.begin = time.monotonic()
        self.is_silent = os.environ.get("RONDEL_LOG") == "error"

    def left(self) -> float:
        return self.begin + self.seconds - time.monotonic()

    def check(self, explain: Callable[[], str]) -> None:
        """Raise once the time is up, and warn once before that."""
        waited = time.monotonic() - self.begin
        what = f"start-up has waited {waited:.0f} s"
        if waited >= self.seconds:
            raise RondelError(f"gave up (RONDEL_START_SECONDS): {what}: {explain()}")
        if waited >= min(WARN_SECONDS, self.seconds / 2) and not self.is_silent:
            self.is_silent = True
            sys.stderr.write(f"rondel[{self.rank}]: warning: {what}: {explain()}\n")

    def poll(self, attempt: Callable[[], T | None], explain: Callable[[], str]) -> T:
        """Repeat the attempt until it gives a value. Ctrl-C ends the wait."""
        first = time.monotonic()
        while (result := attempt()) is None:
            self.check(explain)
            time.sleep(min(SHORTEST_SLEEP + (time.monotonic() - first) / 10, self.longest_sleep))
        return result
