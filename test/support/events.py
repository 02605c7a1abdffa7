"""Waiting for events, in tests and in the scripts that they run.

A test never fails because the machine is slow. Its only time limit is the one for a hang.
"""

import itertools
import json
import os
import re
import tempfile
import threading
import time
from pathlib import Path

import rondel

HANG_SECONDS = 240

delay_numbers = itertools.count()


def wait_until(condition, seconds=HANG_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.005)


def has_pending_call():
    """Whether this rank's flight record shows a call or a new group that has not completed."""
    with tempfile.NamedTemporaryFile() as file:
        rondel.dump_flight_record(file.name)
        record = json.load(file)
    return bool(record["groups_being_made"]) or any(each["pending"] for each in record["groups"])


def when_pending(action):
    """Start and return a thread that calls `action` as soon as this rank has a pending call."""

    def run():
        wait_until(has_pending_call)
        action()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def delay_rank(late_rank, folder, seconds=0):
    """Hold one rank until all others have made their next call, and then for `seconds` more.

    Every rank calls this, with the same folder. The others return at once.
    """
    number = next(delay_numbers)
    markers = {rank: Path(folder, f"pending-{number}-{rank}") for rank in range(rondel.size())}
    own = markers.pop(rondel.rank())
    if rondel.rank() == late_rank:
        wait_until(lambda: all(marker.exists() for marker in markers.values()))
        time.sleep(seconds)
    else:
        when_pending(own.touch)


class StallLog:
    """Sends this process's standard error to a file, which several ranks may share."""

    def __init__(self, path):
        self.path = Path(path)
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)

    def reports(self, seconds):
        """Whether the watchdog has reported a call that has waited for at least that long."""
        waits = re.findall(r"has waited (\d+) s", self.path.read_text())
        return any(int(wait) >= seconds for wait in waits)
