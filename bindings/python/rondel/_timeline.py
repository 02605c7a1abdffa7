"""Control of the Chrome trace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from rondel import _core
from rondel._interrupts import interruptible


def start_timeline(file_path: str | os.PathLike[str], mark_cycles: bool = False) -> None:
    """Start recording, on all ranks. Rondel has no cycles, so `mark_cycles` changes nothing."""
    path = os.fsencode(file_path)
    if b"\0" in path:
        raise ValueError("the timeline's path has a null character")
    interruptible(lambda: _core.timeline_start(path))


def stop_timeline() -> None:
    """Stop recording, on all ranks, and leave one file for the job on rank 0."""
    interruptible(_core.timeline_stop)


def timeline_step(step: int) -> None:
    """Mark the start of a training step, if recording. Optimizers then mark none of their own."""
    _core.steps_mark(int(step))


def mark_step(source: object) -> None:
    """For optimizers and callbacks: a step of `source` has ended, and its next begins.

    `source` must be the same object at every step. Of several, one counts: see bindings/steps.h.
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
