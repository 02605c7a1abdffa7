"""Counters and flight records, which are always on."""

import os
from dataclasses import dataclass

from rondel import _core

NANOSECOND = 1e-9


@dataclass(frozen=True)
class Lateness:
    """The calls that one rank made last, and how long after the first rank."""

    calls: int
    total_seconds: float
    worst_seconds: float


@dataclass(frozen=True)
class Counters:
    """This rank's totals since `init()`, over all process sets."""

    calls: int
    failed_calls: int
    batches: int
    bytes: int
    blocked_seconds: float
    came_last: tuple[Lateness, ...]  # by rank


def counters() -> Counters:
    """Read the counters. It does not wait for other ranks."""
    calls, failed_calls, batches, size, blocked_ns, ranks = _core.counters()
    came_last = tuple(
        Lateness(count, total_ns * NANOSECOND, worst_ns * NANOSECOND)
        for count, total_ns, worst_ns in ranks
    )
    return Counters(calls, failed_calls, batches, size, blocked_ns * NANOSECOND, came_last)


def dump_flight_record(file_path: str | os.PathLike[str]) -> None:
    """Write this rank's counters, pending calls and last calls to a JSON file."""
    path = os.fsencode(file_path)
    if b"\0" in path:
        raise ValueError("the flight record's path has a null character")
    _core.dump(path)
