"""Counters, flight records and control of the timeline."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rondel import _core, _newcomers
from rondel._lifecycle.interrupts import interruptible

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
    zero_copy_bytes: int = 0


def counters() -> Counters:
    """Read the counters. It does not wait for other ranks."""
    calls, failed_calls, batches, size, blocked_ns, ranks, zero_copy_bytes = _core.counters()
    came_last = tuple(
        Lateness(count, total_ns * NANOSECOND, worst_ns * NANOSECOND)
        for count, total_ns, worst_ns in ranks
    )
    blocked_seconds = blocked_ns * NANOSECOND
    return Counters(calls, failed_calls, batches, size, blocked_seconds, came_last, zero_copy_bytes)


def dump_flight_record(file_path: str | os.PathLike[str]) -> None:
    """Write this rank's counters, pending calls and last calls to a JSON file."""
    path = os.fsencode(file_path)
    if b"\0" in path:
        raise ValueError("the flight record's path has a null character")
    _core.dump(path)


def start_timeline(file_path: str | os.PathLike[str], mark_cycles: bool = False) -> None:
    """Start recording, on all ranks. Rondel has no cycles, so `mark_cycles` changes nothing."""
    path = os.fsencode(file_path)
    if b"\0" in path:
        raise ValueError("the timeline's path has a null character")
    if not _newcomers.is_waiting():
        interruptible(lambda: _core.timeline_start(path))


def stop_timeline() -> None:
    """Stop recording, on all ranks, and leave one file for the job on rank 0."""
    if not _newcomers.is_waiting():
        interruptible(_core.timeline_stop)


def timeline_step(step: int) -> None:
    """Mark the start of a training step, if recording. Optimizers then mark none of their own."""
    _core.steps_mark(int(step))


def mark_step(source: object) -> None:
    """Report that a step of an optimizer or callback has ended, and that its next begins.

    `source` must be the same object at every step. See bindings/common/steps.h.
    """
    _core.steps_report(id(source))


@contextmanager
def timeline_span(name: str) -> Iterator[None]:
    """Show the time spent inside this block, if recording."""
    begin_ns = _core.clock_ns()
    try:
        yield
    finally:
        _core.timeline_span(name, begin_ns)
