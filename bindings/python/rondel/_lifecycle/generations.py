"""This process as a worker of an elastic job, in which each engine is one generation."""

import os

from rondel import _core, _set_registry
from rondel._lifecycle import engine, peers
from rondel._lifecycle.interrupts import interruptible
from rondel._placement import is_initialized


def is_elastic() -> bool:
    return peers.read_launch().is_elastic


def number() -> int:
    """The generation's number, from 1. In an ordinary job it is 0."""
    return _core.generation()[0]


def has_failed() -> bool:
    """Whether a fault or another rank has ended this generation, so that the next can go on."""
    return is_initialized() and not _core.forked() and _core.generation()[1]


def commit(on_disk: bool = False) -> bool:
    """Say that this worker has the job's state. Return whether the members are to change."""
    return number() > 0 and interruptible(lambda: _core.commit(bool(on_disk)))


def is_changing() -> bool:
    """Ask the same between commits, which alone count as the job's progress."""
    return number() > 0 and interruptible(lambda: _core.commit(None))


def reset() -> None:
    """Go on to the next generation, with the same process sets. A dismissed worker exits here."""
    with engine.lock:
        sets = _set_registry.listing()
        engine.shutdown()
        # Newcomers start with these too, though they last only for init(), as Horovod's do.
        gone = {k: x for k, x in engine.Started.variables.items() if os.environ.get(k) != x}
        engine.start_generation(peers.Peers(settings=gone), sets)
