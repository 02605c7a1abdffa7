"""What changes for the calls while a worker catches up with a running elastic job."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from rondel import _core
from rondel._placement import size
from rondel._process_set import ProcessSet, global_process_set


class Worker:
    is_in_run = False  # It is inside a function that elastic.run() has decorated.
    is_waiting = False
    source: int | None = None  # During a sync, this is the rank with the newest commit.


class Numbering(Protocol):
    """Objects that ranks match by the order in which they have made them, such as optimizers."""

    def describe(self) -> object:
        """Return a picklable description of this rank's objects."""

    def agree(self, descriptions: list[Any]) -> None:
        """Number them anew, given each rank's description, or None where it has none."""


# After a change of workers, a sync has the ranks agree on each of these.
numberings: dict[str, Numbering] = {}


def is_waiting() -> bool:
    """Whether the other ranks wait in a sync that this process has yet to reach."""
    return Worker.is_waiting


def set_waiting(waits: bool) -> None:
    """While a newcomer waits, its calls fail at once, since no peer would make them."""
    Worker.is_waiting = waits
    _core.refuse_calls(waits)


@contextmanager
def alone(is_alone: bool) -> Iterator[None]:
    """Have any rank's calls treated as those of a newcomer that waits."""
    set_waiting(is_alone)
    try:
        yield
    finally:
        set_waiting(False)


def root_for(root_rank: int, process_set: ProcessSet = global_process_set) -> int:
    """Return the rank that a broadcast from `root_rank` comes from."""
    if Worker.source and root_rank == 0 and process_set.size() == size():
        return Worker.source
    return root_rank


@contextmanager
def broadcasts_from(source: int) -> Iterator[None]:
    """Let `source` stand for rank 0. Users' states broadcast from there, but it may be new."""
    Worker.source = source
    _core.replace_root(source)
    try:
        yield
    finally:
        Worker.source = None
        _core.replace_root(0)
