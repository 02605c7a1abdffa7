"""Adding and removing process sets. All ranks take part, so that they agree on the ids."""

import itertools
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from rondel import _core, _newcomers
from rondel._collectives import barrier
from rondel._lifecycle.interrupts import interruptible
from rondel._objects import allgather_object
from rondel._placement import Process, placement, size
from rondel._process_set import ProcessSet, Ranks, global_process_set, mpi_ranks_of

CALL_NAME = "adding or removing a process set"

# This is held while a set is added or removed, and during shutdown().
lock = threading.RLock()
added: dict[int, ProcessSet] = {}

# An elastic job may shrink below a set's ranks, which are then left out until they return.
wanted: dict[int, tuple[int, ...]] = {}
# These are the ids from earlier generations that the program has not added in this one.
inherited: set[int] = set()


class Change(NamedTuple):
    action: str
    ranks: tuple[int, ...] | None  # None for a communicator, which may differ by rank

    def __str__(self) -> str:
        return f"{self.action} {'a communicator' if self.ranks is None else list(self.ranks)}"


def agree(change: Change, ranks: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Check that all ranks make this change, and return the distinct `ranks` that they pass."""
    answers = allgather_object((change, ranks), CALL_NAME)
    if len(answers) < size():
        raise ValueError("process sets cannot change while a rank has joined")
    ranks_by_change = defaultdict(list)
    for rank, (theirs, _) in enumerate(answers):
        ranks_by_change[theirs].append(rank)
    if len(ranks_by_change) > 1:
        details = "; ".join(f"ranks {who} {what}" for what, who in ranks_by_change.items())
        raise ValueError(f"ranks disagree on a process set: {details}")
    return sorted({theirs for _, theirs in answers if theirs})


def ranks_in(process_set: ProcessSet) -> tuple[int, ...]:
    if process_set.mpi_comm is None:
        return tuple(process_set.ranks or ())
    if (seen := sys.modules["mpi4py.MPI"].COMM_WORLD.Get_size()) < size():
        raise ValueError(
            f"mpi4py sees {seen} of this job's {size()} ranks, so its communicators cannot name "
            "them: make the process set from a list of ranks, or start the job with mpirun"
        )
    job = {mpi_rank: rank for rank, mpi_rank in enumerate(Process.mpi_ranks or range(size()))}
    return tuple(sorted(job.get(rank, -1) for rank in mpi_ranks_of(process_set.mpi_comm)))


def find(ranks: list[int] | None) -> ProcessSet | None:
    return next((each for each in list(added.values()) if intended_ranks(each) == ranks), None)


def intended_ranks(process_set: ProcessSet) -> list[int] | None:
    """Return a set's ranks with any that an elastic job lacks for now, or None for the job's."""
    if process_set.process_set_id == 0:
        return None
    return list(wanted.get(process_set.process_set_id or 0, process_set.ranks or ()))


def check(ranks: tuple[int, ...]) -> None:
    if len(set(ranks)) < len(ranks) or not all(0 <= rank < size() for rank in ranks):
        raise ValueError(f"a process set needs distinct ranks below {size()}, not {list(ranks)}")
    for other in (global_process_set, *added.values()):
        if other.ranks == list(ranks):
            raise ValueError(f"{other} has the same ranks")


def register(process_set: ProcessSet, ranks: tuple[int, ...], set_id: int = 0) -> None:
    set_id = set_id or next(number for number in itertools.count(1) if number not in added)
    present = [rank for rank in ranks if rank < size()]
    _core.add_set(set_id, tuple(present))
    process_set.ranks, process_set.process_set_id = present, set_id
    added[set_id], wanted[set_id] = process_set, ranks


def adopt(process_set: ProcessSet, ranks: tuple[int, ...]) -> bool:
    """Let a newcomer, or code that runs again, have a set that the job has added already."""
    for set_id in inherited:
        if added[set_id] is process_set or wanted[set_id] == ranks:
            inherited.remove(set_id)
            process_set.__dict__ = added[set_id].__dict__  # Later generations change both.
            return True
    return False


def add(process_set: ProcessSet) -> None:
    """Add the set. For a communicator that has been split, add each of its parts."""
    own = ranks_in(process_set)
    with lock:
        if adopt(process_set, own):
            return
        parts = agree(Change("add", own if process_set.mpi_comm is None else None), own)
        if not parts:
            raise ValueError("a process set needs at least one rank")
        for ranks in parts:
            check(ranks)
        for ranks in parts:
            register(process_set if ranks == (own or parts[0]) else ProcessSet(ranks), ranks)


def remove(process_set: ProcessSet) -> bool:
    with lock:
        if process_set.process_set_id is None:
            return False
        own = wanted[process_set.process_set_id]
        parts = agree(Change("remove", own if process_set.mpi_comm is None else None), own)
        if process_set.included():
            # After the barrier, calls that all members have made are agreed, and so will finish.
            with suppress(_core.RondelError):
                barrier(process_set, name=CALL_NAME)
        for set_id in list(added):
            if wanted[set_id] in parts:
                _core.remove_set(set_id)
                forget(set_id)
    return True


def add_process_set(process_set: ProcessSet | Ranks) -> ProcessSet:
    """Make a set usable, and give it. All ranks call this, members or not."""
    placement()
    chosen = process_set if isinstance(process_set, ProcessSet) else ProcessSet(process_set)
    interruptible(lambda: add(chosen))
    return chosen


def remove_process_set(process_set: ProcessSet) -> bool:
    """End a set, on all ranks. Returns False for the global set, and for one that is not added."""
    return process_set is not global_process_set and interruptible(lambda: remove(process_set))


def forget(set_id: int) -> None:
    added.pop(set_id).process_set_id = None
    del wanted[set_id]
    inherited.discard(set_id)


def forget_all() -> None:
    for set_id in list(added):
        forget(set_id)


# Each set by its id, with the ranks that it is meant to have.
Listing = dict[int, tuple[ProcessSet, tuple[int, ...]]]


def listing() -> Listing:
    return {set_id: (added[set_id], wanted[set_id]) for set_id in added}


def inherit(earlier: Listing | None) -> None:
    """Make an elastic job's sets again, as the lowest survivor had them. Newcomers pass None.

    A newcomer also learns here whether the others will wait for it in a sync.
    """
    own = None if earlier is None else {set_id: ranks for set_id, (_, ranks) in earlier.items()}
    with lock:
        _newcomers.set_waiting(False)
        is_in_run = _newcomers.Worker.is_in_run
        answers = allgather_object((own, is_in_run), "the process sets of the last generation")
        _newcomers.set_waiting(not is_in_run and any(waits for _, waits in answers))
        table: dict[int, tuple[int, ...]] = next((x for x, _ in answers if x is not None), {})
        for set_id, ranks in sorted(table.items()):
            process_set, had = (earlier or {}).get(set_id, (None, ()))
            register(process_set if process_set and had == ranks else ProcessSet([]), ranks, set_id)
            inherited.add(set_id)
