"""Wait for the other ranks at start-up, for at most RONDEL_START_SECONDS."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from rondel._core import RondelError

T = TypeVar("T")

DEFAULT_SECONDS = 600
WARN_SECONDS = 60
SHORTEST_SLEEP = 0.0005
STUCK_SECONDS = 3  # A call that has not polled for so long cannot report for itself.


class Deadline:
    def __init__(self, rank: int, size: int, advice: str = "") -> None:
        text = os.environ.get("RONDEL_START_SECONDS", "")  # The engine reports a bad value.
        self.seconds = (int(text) or math.inf) if text.isdecimal() else DEFAULT_SECONDS
        self.rank = rank
        self.advice = advice  # This ends each message.
        self.longest_sleep = max(0.02, size / 2000)  # All ranks poll one server.
        self.begin = self.last_poll = time.monotonic()
        self.is_given_up = False
        self.is_silent = os.environ.get("RONDEL_LOG") == "error"

    def left(self) -> float:
        return self.begin + self.seconds - time.monotonic()

    def check(self, explain: Callable[[], str]) -> None:
        """Raise once the time is up, and warn once before that."""
        waited = time.monotonic() - self.begin

        def message() -> str:
            return f"start-up has waited {waited:.0f} s: {explain()}{self.advice}"

        if waited >= self.seconds:
            raise RondelError(f"gave up (RONDEL_START_SECONDS): {message()}")
        if waited >= min(WARN_SECONDS, self.seconds / 2) and not self.is_silent:
            self.is_silent = True
            sys.stderr.write(f"rondel[{self.rank}]: warning: {message()}\n")

    def poll(self, attempt: Callable[[], T | None], explain: Callable[[], str]) -> T:
        """Repeat the attempt until it gives a value."""
        first = time.monotonic()
        while (result := attempt()) is None:
            if self.is_given_up:
                raise RondelError("it was interrupted")
            self.last_poll = time.monotonic()
            self.check(explain)
            time.sleep(min(SHORTEST_SLEEP + (time.monotonic() - first) / 10, self.longest_sleep))
        return result

    def run(self, call: Callable[[], T], cause_if_stuck: str) -> T:
        """Make the call on another thread: torch's stores heed neither a timeout nor Ctrl-C."""
        outcome: Future[T] = Future()

        def work() -> None:
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=work, name="rondel", daemon=True)
        try:
            thread.start()
            while not wait([outcome], 0.1).done:
                if time.monotonic() - self.last_poll >= STUCK_SECONDS:
                    self.check(lambda: cause_if_stuck)
        except BaseException:
            self.is_given_up = True
            wait([outcome], 1)  # The call tells the peers, unless it is stuck.
            raise
        return outcome.result()
